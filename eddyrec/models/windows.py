"""Time-window compression of a user's events.

Events fall in calendar windows of L days, and a window keeps one row for each item: its clicks and its number of
events. A row's weight is its clicks divided by the window's mean age in days, so the decay is hyperbolic and is
applied when reading. An item's merged weight is the sum over its windows.
"""

import numpy as np

from eddyrec.models.arrays import DAY_MS, WINDOW
from eddyrec.models.jit import kernel

MAX_WINDOW_ROWS = 50_000
_MAX_SUM = 2**32 - 1


def as_windows(rows: np.ndarray) -> np.ndarray:
    """Events as window rows that hold one event each."""
    windows = rows.copy().view(WINDOW)
    windows["events"] = 1
    return windows


def compress(windows: np.ndarray, window_days: int) -> np.ndarray:
    """Merge the rows of one window, item and type, keeping rated and unrated apart; the latest rating wins.

    The result does not depend on the order of the rows, nor on which of them were merged before.
    Past MAX_WINDOW_ROWS, the oldest are dropped.
    """
    if not len(windows):
        return windows
    keys = np.stack(
        [windows["type"], np.isnan(windows["rating"]), windows["item"], windows["ts"] // (window_days * DAY_MS)]
    )
    order = np.lexsort((windows["rating"], windows["ts"], *keys))
    windows, keys = windows.take(order), keys[:, order]
    ends = np.flatnonzero(np.append((keys[:, 1:] != keys[:, :-1]).any(axis=0), True))
    merged = windows.take(ends)
    for name in ("count", "events"):
        merged[name] = np.minimum(np.diff(windows[name].cumsum(dtype=np.int64)[ends], prepend=0), _MAX_SUM)
    return merged[-MAX_WINDOW_ROWS:]


@kernel
def mean_age_days(ts: int, now: int, window_days: int) -> float:
    """The mean age of the days in the window of `ts`, where the last day of the window of `now` has age 1."""
    length = window_days * DAY_MS
    return max(now // length - ts // length, 0) * window_days + (window_days + 1) / 2
