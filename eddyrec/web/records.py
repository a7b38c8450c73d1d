"""The routes for events, items and users."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException

from eddyrec.client import WAIT_S
from eddyrec.errors import InputError
from eddyrec.inputs.records import ENTRIES, Event, parse
from eddyrec.inputs.requests import Id
from eddyrec.web.routing import Call, Routes, decoded, reply

MAX_RECORDS = 10_000

routes = Routes()


class Waiting(msgspec.Struct, forbid_unknown_fields=True):
    wait: Annotated[bool, Meta(description="Answer only once lists reflect what was sent.")] = False


class Accepted(msgspec.Struct):
    """Kafka has this many records."""

    accepted: int


class Item(TypedDict):
    """Other fields are attributes."""

    item: Id
    hidden: NotRequired[bool]
    expires: NotRequired[float | str | None]


class User(TypedDict):
    """Other fields are attributes."""

    user: Id


class Visitor(msgspec.Struct, forbid_unknown_fields=True):
    visitor: Id


Attributes = dict[str, Any]


def _one_or_many(kind: Any) -> Any:
    return kind | Annotated[list[kind], Meta(max_length=MAX_RECORDS)]


def _records(body: bytes) -> list[bytes]:
    if not body.lstrip().startswith(b"["):
        return [body]
    return list(map(bytes, decoded(body, Annotated[list[msgspec.Raw], Meta(max_length=MAX_RECORDS)])))


def _entry(record: bytes, field: str, given_id: str | None = None) -> dict[str, Any]:
    entry: dict[str, Any] = parse(record, ENTRIES)
    if given_id is not None and str(entry.setdefault(field, given_id)) != given_id:
        raise InputError(f"The {field} in the body is not the one in the path.")
    if field == "user" and "erased" in entry:
        raise InputError("A user is erased with DELETE /v1/users/{user}, which needs the right 'admin'.")
    return entry


async def _send_many(call: Call, field: str) -> Any:
    def send() -> int:
        entries = [_entry(record, field) for record in _records(call.body)]
        call.service.client.send_entries(field, entries, WAIT_S * call.query.wait)
        return len(entries)

    return reply(Accepted(await call.service.waiting(send)), 200 if call.query.wait else 202)


async def _change(call: Call, work: Callable[..., None], *arguments: Any) -> Accepted:
    await call.service.waiting(work, *arguments)
    return Accepted(1)


@routes.add("POST", "/v1/events", "write", Accepted, Waiting, _one_or_many(Event))
async def send_events(call: Call) -> Any:
    """One event or several, acknowledged once Kafka has them. If any is bad, none is taken."""
    if records := _records(call.body):
        offsets, user_ids = await call.service.publish(records)
        if call.query.wait:
            await call.service.waiting(call.service.client.wait_for, offsets, user_ids, WAIT_S)
    return reply(Accepted(len(records)), 200 if call.query.wait else 202)


@routes.add("POST", "/v1/items", "write", Accepted, Waiting, _one_or_many(Item))
async def add_items(call: Call) -> Any:
    """Add or replace items. If any is bad, none is taken."""
    return await _send_many(call, "item")


@routes.add("GET", "/v1/items/{item}", "read", Item)
async def read_item(call: Call) -> Any:
    """An item's attributes, with `hidden` and `expires`."""
    if (item := await asyncio.to_thread(call.service.client.item, call.id)) is None:
        raise HTTPException(404, "That item is not in the catalogue.")
    return item


@routes.add("PUT", "/v1/items/{item}", "write", Accepted, body=Attributes)
async def put_item(call: Call) -> Any:
    """Add an item, or replace its attributes. A body with only `hidden` or `expires` leaves them."""
    return await _change(call, call.service.client.change, "item", _entry(call.body, "item", call.id))


@routes.add("PATCH", "/v1/items/{item}", "write", Accepted, body=Attributes)
async def update_item(call: Call) -> Any:
    """Change these attributes, `hidden` or `expires`, and keep the others. null removes one."""
    return await _change(call, call.service.client.update_item, call.id, _entry(call.body, "item", call.id))


@routes.add("DELETE", "/v1/items/{item}", "write", Accepted)
async def delete_item(call: Call) -> Any:
    """Drop an item's attributes, and keep it out of all lists until it is added again."""
    return await _change(call, call.service.client.delete_item, call.id)


@routes.add("POST", "/v1/users", "write", Accepted, Waiting, _one_or_many(User))
async def add_users(call: Call) -> Any:
    """Replace the attributes of users. If any is bad, none is taken."""
    return await _send_many(call, "user")


@routes.add("GET", "/v1/users/{user}", "admin", Attributes)
async def export_user(call: Call) -> Any:
    """All that is kept of a user."""
    return await asyncio.to_thread(call.service.client.export_user, call.id)


@routes.add("PUT", "/v1/users/{user}", "write", Accepted, body=Attributes)
async def put_user(call: Call) -> Any:
    """Replace a user's attributes."""
    return await _change(call, call.service.client.change, "user", _entry(call.body, "user", call.id))


@routes.add("DELETE", "/v1/users/{user}", "admin", Accepted)
async def erase_user(call: Call) -> Any:
    """Remove all that is kept of a user, and of the visitors who joined them."""
    return await _change(call, call.service.client.erase_user, call.id)


@routes.add("POST", "/v1/users/{user}/join", "write", Accepted, body=Visitor)
async def join(call: Call) -> Any:
    """At login: the visitor's history, and any later events under that id, become the user's."""
    return await _change(call, call.service.client.join, decoded(call.body, Visitor).visitor, call.id)
