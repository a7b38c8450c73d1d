"""The routes for operators."""

import asyncio
from typing import Any

import msgspec

from eddyrec.streams.status import Status
from eddyrec.web.routing import Call, Routes

routes = Routes()


class Health(msgspec.Struct):
    healthy: bool


@routes.add("GET", "/healthz", "none", Health)
async def health(call: Call) -> Any:
    """Whether Kafka and Redis answer."""
    await asyncio.to_thread(call.service.client.status)
    return Health(True)


@routes.add("GET", "/v1/status", "admin", Status)
async def status(call: Call) -> Any:
    """Counts, lag and live quality."""
    return await asyncio.to_thread(call.service.client.status)
