"""Time-window compression of users' events.

Events fall in calendar windows of L days, and a window keeps one row for each item: its clicks and its frequency, the
number of events merged. A row's weight is its clicks divided by the window's mean age in days, so the decay is
hyperbolic and is applied when reading. An item's merged weight is the sum over its windows.
"""

from typing import Any

import numpy as np

from eddyrec.models.arrays import DAY_MS, WINDOW
from eddyrec.models.jit import kernel

MAX_WINDOW_ROWS = 50_000
_BLOCKS = 8  # old windows merge into blocks that lie at least this many of their own lengths back
_MAX_SUM = 2**32 - 1

MERGED = np.dtype([("item", "i8"), ("weight", "f8"), ("events", "i8")])


def as_windows(rows: np.ndarray) -> np.ndarray:
    """Events as window rows that hold one event each."""
    windows = rows.copy().view(WINDOW)
    windows["events"] = 1
    return windows


def compress(windows: np.ndarray, window_days: int) -> np.ndarray:
    """One user's per-window form: the rows of one window, item and type become one.

    Rated and unrated rows stay apart, and the latest rating wins. The result does not depend on the order of the rows,
    nor on which of them were merged before.
    """
    return _merge(windows, windows["ts"] // (window_days * DAY_MS))


def compact(windows: np.ndarray, window_days: int) -> np.ndarray:
    """`compress`, with old windows merged into blocks of 2, 4, 8 and so on. This is what is stored.

    Blocks are aligned, so as time passes they only ever merge, and the result is still the same in any order. A row
    takes the time of its latest event, which makes it less than a seventh heavier. Past MAX_WINDOW_ROWS, the oldest go.
    """
    return _merge(windows, _block_starts(windows["ts"] // (window_days * DAY_MS)))[-MAX_WINDOW_ROWS:]


def merged(windows: np.ndarray, now: int, window_days: int) -> np.ndarray:
    """The merged form: for each item, its weight at `now` and its frequency."""
    items, owners = np.unique(windows["item"], return_inverse=True)
    rows = np.empty(len(items), MERGED)
    rows["item"], rows["events"] = items, np.bincount(owners, windows["events"])
    rows["weight"] = np.bincount(owners, windows["count"] / mean_age_days(windows["ts"].copy(), now, window_days))
    return rows


@kernel
def mean_age_days(ts: Any, now: Any, window_days: int) -> Any:
    """The mean age of the days in the window of each `ts`, where the last day of the window of `now` has age 1."""
    length = window_days * DAY_MS
    return np.maximum(now // length - ts // length, 0) * window_days + (window_days + 1) / 2


def _merge(windows: np.ndarray, periods: np.ndarray) -> np.ndarray:
    if not len(windows):
        return windows
    keys = np.stack([windows["type"], np.isnan(windows["rating"]), windows["item"], periods])
    order = np.lexsort((windows["sketch"], windows["rating"], windows["ts"], *keys))
    windows, keys = windows.take(order), keys[:, order]
    ends = np.flatnonzero(np.append((keys[:, 1:] != keys[:, :-1]).any(axis=0), True))
    rows = windows.take(ends)
    for name in ("count", "events"):
        rows[name] = np.minimum(np.diff(windows[name].cumsum(dtype=np.int64)[ends], prepend=0), _MAX_SUM)
    return rows


@kernel
def _block_starts(numbers: np.ndarray) -> np.ndarray:
    """The first window of the longest block that each window may be merged into."""
    starts, latest = np.empty_like(numbers), numbers.max() if len(numbers) else 0
    for n, number in enumerate(numbers):
        level = 0
        while (latest >> (level + 1)) - (number >> (level + 1)) >= _BLOCKS:
            level += 1
        starts[n] = number >> level << level
    return starts
