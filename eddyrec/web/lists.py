"""The routes that read lists."""

import asyncio
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from eddyrec.config import MAX_K
from eddyrec.inputs.requests import Request, request_of
from eddyrec.inputs.terms import Terms
from eddyrec.listing import ClickThrough, Kind, Recommendation
from eddyrec.web.routing import Call, Routes, decoded

MAX_REQUESTS = 100

routes = Routes()


class ListQuery(Terms):
    k: Annotated[int, Meta(ge=0, le=MAX_K)] = 10


class List(msgspec.Struct):
    """Items, best first. Events that name `id` count towards click-through. Send `next` as `after` for more."""

    id: str
    fallback: str | None
    next: str | None
    items: list[Recommendation]


Requests = Request | Annotated[list[Request], Meta(max_length=MAX_REQUESTS)]


async def _one(call: Call, kind: Kind, **fields: Any) -> dict[str, Any]:
    if call.query == ListQuery(k=call.query.k):  # most requests, and these need no second check
        request = Request(kind, k=call.query.k, **fields)
    else:
        request = request_of(kind, call.query.k, **call.query.fields(), **fields)
    return (await call.service.answer([request]))[0].as_data()


@routes.add("GET", "/v1/users/{user}/recommendations", "read", List, ListQuery)
async def recommend(call: Call) -> Any:
    """The best items that the user has no event on. An unknown user gets what is trending."""
    return await _one(call, "user", user=call.id)


@routes.add("GET", "/v1/items/{item}/similar", "read", List, ListQuery)
async def similar(call: Call) -> Any:
    """The items nearest to one, by who chose them and by their attributes."""
    return await _one(call, "similar", items=[call.id])


@routes.add("GET", "/v1/trending", "read", List, ListQuery)
async def trending(call: Call) -> Any:
    """What a stranger is most likely to choose. A filter gives a category's list."""
    return await _one(call, "trending")


@routes.add("POST", "/v1/lists", "read", List | list[List], body=Requests)
async def lists(call: Call) -> Any:
    """A list of any kind, for a request or for each of several: also baskets, re-ranking and predicted ratings."""
    if isinstance(asked := decoded(call.body, Requests), Request):
        return (await call.service.answer([asked]))[0].as_data()
    return [own.as_data() for own in await call.service.answer(asked)]


@routes.add("GET", "/v1/click-through", "admin", list[ClickThrough])
async def click_through(call: Call) -> Any:
    """Impressions and clicks that named a list, by its kind and model version."""
    return await asyncio.to_thread(call.service.client.click_through)
