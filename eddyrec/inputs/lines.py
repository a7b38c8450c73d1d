"""Frames as the JSON lines that are published."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from eddyrec.inputs import frames
from eddyrec.inputs.events import Columns, Refusals, check
from eddyrec.inputs.items import read_items, read_users
from eddyrec.inputs.records import write_records
from eddyrec.inputs.values import MAX_RECORD_BYTES, milliseconds

_LINES_AT_ONCE = 10_000


class Lines(NamedTuple):
    """Lines in the order of publishing. An empty one stands for a refused row, and is not sent."""

    lines: Iterable[bytes]
    refusals: Refusals
    numbering: int = 0  # changes with the order of the rows, and with which were refused


def of_events(table: Any) -> Lines:
    return of_columns(frames.read_frame(table))


def of_columns(columns: Columns) -> Lines:
    """Events in time order. Those with no time come last: each user's a millisecond apart, ending now."""
    size, now_s = len(columns.user), time.time()
    ages_ms, later = np.zeros(size), Counter[str]()
    for n in np.flatnonzero(np.isnan(columns.ts))[::-1].tolist():
        ages_ms[n] = later[columns.user[n]]
        later[columns.user[n]] += 1
    events, refusals = check(columns, now_s * 1000 - ages_ms, now_s)
    order = np.argsort(milliseconds(columns.ts), kind="stable")

    def lines() -> Iterator[bytes]:
        for low in range(0, size, _LINES_AT_ONCE):
            rows = order[low : low + _LINES_AT_ONCE]
            written = write_records(columns, events.rows["ts"], rows)
            yield from (b"" if row in refusals else line for row, line in zip(rows.tolist(), written, strict=True))

    return Lines(lines(), refusals, xxh3_64_intdigest(np.append(order, sorted(refusals)).tobytes()))


def of_dicts(entries: Sequence[Mapping[str, Any]], field: str) -> Lines:
    """Items or users, as `field` says."""
    lines = list(map(msgspec.json.encode, entries))
    refusals = (read_items if field == "item" else read_users)(entries)[1] | too_large(lines)
    return Lines([b"" if n in refusals else line for n, line in enumerate(lines)], refusals)


def too_large(lines: Sequence[bytes]) -> Refusals:
    return {
        n: f"too large: {len(line):,} bytes as JSON, and the limit is {MAX_RECORD_BYTES:,}"
        for n, line in enumerate(lines)
        if len(line) > MAX_RECORD_BYTES
    }
