"""The route for refused records."""

import asyncio
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from eddyrec.streams.dead import DeadLetter
from eddyrec.web.routing import Call, Routes

routes = Routes()


class Latest(msgspec.Struct, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


@routes.add("GET", "/v1/dead-letters", "admin", list[DeadLetter], Latest)
async def dead_letters(call: Call) -> Any:
    """The latest refused records, newest first, with their reasons."""
    return await asyncio.to_thread(call.service.client.dead_letters, call.query.limit)
