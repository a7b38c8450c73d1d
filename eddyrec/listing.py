"""A list as callers get it, with its id and the cursor of its next page. This module imports little."""

import base64
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

import msgspec
from xxhash import xxh3_64_digest

from eddyrec.errors import InputError

Kind = Literal["user", "session", "similar", "trending", "rerank", "ratings"]
KINDS: tuple[str, ...] = (*get_args(Kind), "other")

_ID = re.compile(rf"({'|'.join(KINDS)})-([0-9]{{1,6}})-[0-9a-f]+")
_NAMING = re.compile(r"(often follows |often chosen with )(.+)()|(people who chose )(.+)( chose this too)", re.DOTALL)
_KEY_BYTES = 8


class Recommendation(msgspec.Struct, frozen=True, gc=False):
    """One item of a list. `score` is its share of the next choice among the candidates, or a predicted rating."""

    item: str
    score: float
    reason: str


class Listing(list[Recommendation]):
    """Items, best first. Events that name `id` count towards click-through. Pass `next` as `after` for more."""

    __slots__ = ("fallback", "id", "next")

    def __init__(
        self, items: Iterable[Recommendation], id: str, fallback: str | None = None, next: str | None = None
    ) -> None:
        super().__init__(items)
        self.id, self.fallback, self.next = id, fallback, next

    def as_data(self) -> dict[str, Any]:
        return {"id": self.id, "fallback": self.fallback, "next": self.next, "items": list(self)}


class ClickThrough(msgspec.Struct, order=True):
    """How the lists of one kind fared, while one version of the first trained model was serving."""

    kind: str
    version: int
    impressions: int
    clicks: int
    rate: float | None = None

    def __post_init__(self) -> None:
        self.rate = self.clicks / self.impressions if self.impressions else None


def new_id(kind: str, model_version: int) -> str:
    """An id says itself what it is counted under, so no list has to be remembered."""
    return f"{kind}-{model_version}-{secrets.token_hex(6)}"


def code_of(list_id: str) -> int:
    """The kind and model version of a list as one number, or 0 for no id. An id of the caller's own is "other"."""
    kind, version = found.groups() if (found := _ID.fullmatch(list_id)) else ("other", 0)
    return int(version) << 8 | KINDS.index(kind) + 1 if list_id else 0


def click_through(counts: Mapping[int, int]) -> list[ClickThrough]:
    """`counts` has the impressions of a list under twice its code, and its clicks under that plus 1."""
    return sorted(
        ClickThrough(KINDS[(code & 255) - 1], code >> 8, counts.get(2 * code, 0), counts.get(2 * code + 1, 0))
        for code in {own >> 1 for own in counts}
    )


def with_titles(reason: str, title_of: Callable[[str], str]) -> str:
    """A reason with the title of the item that it names.

    >>> with_titles("people who chose 17 chose this too", {"17": "Tea"}.__getitem__)
    'people who chose Tea chose this too'
    """
    if not (found := _NAMING.fullmatch(reason)):
        return reason
    before, item, after = (part for part in found.groups() if part is not None)
    return before + title_of(item) + after


def item_key(item_id: str) -> bytes:
    """The key of an item as a cursor holds it: big-endian."""
    return xxh3_64_digest(item_id.encode())


def keys_in(cursor: str | None) -> list[bytes]:
    """The keys of the items on all earlier pages. So a page repeats nothing, however the list changes meanwhile."""
    try:
        data = base64.b64decode((cursor or "") + "=" * (-len(cursor or "") % 4), b"-_", validate=True)
    except ValueError:
        data = b"?"
    if len(data) % _KEY_BYTES:
        raise InputError(f"after must be the `next` of an earlier list, not {cursor!r:.60}.")
    return [data[low : low + _KEY_BYTES] for low in range(0, len(data), _KEY_BYTES)]


def cursor_of(keys: Iterable[bytes]) -> str:
    return base64.urlsafe_b64encode(b"".join(keys)).decode().rstrip("=")
