"""One user for people to read: history, windows, profile and list, with items' titles."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from eddyrec.client import Client
from eddyrec.config import DAY_S
from eddyrec.listing import with_titles
from eddyrec.models.symbolic.words import Level

_TITLE_FIELDS = ("title", "name")
_EVENTS, _WINDOWS, _FAVOURITES, _K = 50, 26, 3, 10


class Choice(msgspec.Struct):
    item: str
    title: str
    score: float
    reason: str


class Choices(msgspec.Struct):
    fallback: str | None
    items: list[Choice]


class Deed(msgspec.Struct):
    item: str
    title: str
    type: str
    ts: float
    rating: float | None


class Window(msgspec.Struct):
    start: float
    events: int
    items: int
    favourites: list[str]  # titles


class Person(msgspec.Struct):
    user: str
    events: int
    attributes: dict[str, Any]
    context: list[str]
    joined: str | None
    history: list[Deed]  # the latest first, as are the windows
    window_days: int
    windows: list[Window]
    profile: list[Level]


def _titles(client: Client) -> Callable[[str], str]:
    @cache
    def title_of(item_id: str) -> str:
        record = client.item(item_id) or {}
        title = next(filter(None, map(record.get, _TITLE_FIELDS)), item_id)
        return ", ".join(map(str, title)) if isinstance(title, list) else str(title)

    return title_of


def choices(client: Client, user_id: str) -> Choices:
    found, title_of = client.recommend(user_id, _K), _titles(client)
    items = [Choice(own.item, title_of(own.item), own.score, with_titles(own.reason, title_of)) for own in found]
    return Choices(found.fallback, items)


def person(client: Client, user_id: str) -> Person:
    kept, title_of, days = client.export_user(user_id), _titles(client), client.settings.model.window_days
    latest = kept["recent"][: -_EVENTS - 1 : -1]
    windows: dict[float, Counter[str]] = defaultdict(Counter)
    for row in [*reversed(kept["recent"]), *kept["windows"]]:
        windows[row["ts"] - row["ts"] % (days * DAY_S)][row["item"]] += row.get("events", 1)
    return Person(
        user=user_id,
        events=kept["events"],
        attributes=kept["attributes"],
        context=kept["last_context"],
        joined=kept["joined"],
        history=[Deed(row["item"], title_of(row["item"]), row["type"], row["ts"], row["rating"]) for row in latest],
        window_days=days,
        windows=[
            Window(start, own.total(), len(own), [title_of(item) for item, _ in own.most_common(_FAVOURITES)])
            for start, own in sorted(windows.items(), reverse=True)[:_WINDOWS]
        ],
        profile=client.profile(user_id) if kept["events"] else [],
    )
