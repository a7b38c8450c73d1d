"""The rules for an event, wherever it came from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.listing import code_of
from eddyrec.models.arrays import MAX_TYPES, ORIGIN, ROW, Events, keys_of, objects, sketches_of
from eddyrec.models.weights import MAX_RATING

Refusals = dict[int, str]  # index -> reason


@dataclass
class Columns:
    """Unchecked events. Missing text is empty, a missing number is NaN, and an unreadable number is infinite."""

    user: list[str]
    item: list[str]
    type: list[str]
    id: list[str]
    session: list[str]
    list_id: list[str]
    rating: np.ndarray
    ts: np.ndarray  # Unix seconds or milliseconds
    count: np.ndarray
    context: np.ndarray  # (events, width) keys of conditions
    conditions: dict[int, tuple[str, str]]
    given: Callable[[str, int], object]  # what a field of an event was, for messages


def check(columns: Columns, arrival_ms: np.ndarray, now_s: float) -> tuple[Events, Refusals]:
    """All events as arrays, and the reasons why some must be left out. `arrival_ms` dates those with no time."""
    refusals: Refusals = {}

    def refuse(faulty: np.ndarray, field: str, fault: str) -> None:
        for n in faulty.nonzero()[0].tolist():
            given = columns.given(field, n)
            shown = "" if given is None or given == "" else f": {given!r:.60}"
            refusals.setdefault(n, f"{field} {fault}{shown}")

    for field in ("user", "item"):
        lengths = np.fromiter(map(len, getattr(columns, field)), np.int64, len(arrival_ms))
        refuse(lengths == 0, field, "is missing")
        refuse(lengths > values.MAX_ID_LENGTH, field, f"is longer than {values.MAX_ID_LENGTH} characters")
    refuse(np.abs(columns.rating) > MAX_RATING, "rating", f"is not a number from -{MAX_RATING} to {MAX_RATING}")
    count = np.where(np.isnan(columns.count), 1, columns.count)
    bad_count = (count < 1) | (count > values.MAX_COUNT) | (count != np.floor(count))
    refuse(bad_count, "count", f"is not a whole number from 1 to {values.MAX_COUNT:,}")
    arrival_ms = np.minimum(arrival_ms, now_s * 1000).clip(0)
    ts = np.where(np.isnan(columns.ts), arrival_ms, values.milliseconds(columns.ts))
    refuse(np.isinf(ts), "ts", "is not Unix seconds, Unix milliseconds or an ISO 8601 time")
    refuse(ts < 0, "ts", "is before 1970")
    refuse(ts > (now_s + values.MAX_AHEAD_S) * 1000, "ts", "is more than a day in the future")
    too_wide = (columns.context != 0).sum(axis=1) > values.MAX_CONTEXT_FIELDS
    refuse(too_wide, "context", f"has more than {values.MAX_CONTEXT_FIELDS} fields")

    rows = np.zeros(len(ts), ROW)
    # An event from a clock that runs ahead would outweigh all others until its time came.
    rows["ts"] = np.where(ts > (now_s + values.CLOCK_SLACK_S) * 1000, arrival_ms, ts.clip(0))
    rows["item"] = keys_of(columns.item)
    rated = ~np.isnan(columns.rating)
    rows["rating"] = np.where(rated, columns.rating.clip(-MAX_RATING, MAX_RATING) + 0.0, np.nan)
    names = list(map(str.lower, columns.type))
    types = _optional_keys(names)
    rows["type"] = np.where(types == 0, _DEFAULT_TYPES[rated.astype(np.int64)], types).astype(np.uint32)
    rows["session"] = _optional_keys(columns.session).astype(np.uint32)
    rows["count"] = np.where(bad_count, 1, count)
    context = np.ascontiguousarray(values.in_order(columns.context)[:, : values.MAX_CONTEXT_FIELDS])
    rows["sketch"] = sketches_of(context) * rated
    events = Events(
        rows,
        keys_of(columns.user),
        _optional_keys(columns.id),
        context,
        np.zeros(len(rows), ORIGIN),
        np.zeros(len(rows), ORIGIN),
        objects(columns.user),
        objects(columns.item),
        np.fromiter(map(code_of, columns.list_id), np.int64) if any(columns.list_id) else np.zeros(len(rows), np.int64),
        np.minimum(rows["ts"], arrival_ms).astype(np.int64),
        columns.conditions,
        sorted(name for name in set(names) if 0 < len(name) <= 100)[:MAX_TYPES],
    )
    return events, refusals


def raise_reason(refusals: Refusals) -> None:
    """For input of one record."""
    for reason in refusals.values():
        raise InputError(f"{reason}. Nothing was changed.")


def accepted(count: int, refusals: Refusals) -> np.ndarray:
    """The indices that were not refused."""
    return np.delete(np.arange(count), list(refusals))


_DEFAULT_TYPES = keys_of(["click", "rating"])
_EMPTY = keys_of([""])[0]


def _optional_keys(names: list[str]) -> np.ndarray:
    if not any(names):
        return np.zeros(len(names), np.int64)
    keys = keys_of(names)
    keys[keys == _EMPTY] = 0
    return keys
