"""How much an event says, and whether for or against: from its type, and its rating on whatever scale is in use."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import ROW, keys_of
from eddyrec.models.base import STEP
from eddyrec.models.jit import kernel
from eddyrec.models.tables import Memory

MAX_RATING = 1000
_DISLIKE_BELOW = 0.3  # of the way up the scale: one or two stars of five, up to 2 of 10


class Weights:
    """Turns stored rows into steps."""

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        self._items = memory.items
        self._fixed_scale = config.rating_scale
        self._types = keys_of(config.type_weights).astype(np.uint32)
        self._type_weights = np.array(list(config.type_weights.values()), np.float32)
        self._histogram = memory.array("ratings.histogram", np.zeros(2 * MAX_RATING + 1, np.int64))
        self._events = memory.array("ratings.events", np.zeros(1, np.int64))

    def observe(self, ratings: np.ndarray) -> None:
        """Note which ratings are in use; NaN is no rating."""
        self._events += len(ratings)
        np.add.at(self._histogram, np.floor(ratings[~np.isnan(ratings)]).astype(np.int64) + MAX_RATING, 1)

    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating. One in a hundred may lie outside, so that a stray value changes nothing."""
        return self._fixed_scale or _scale(self._histogram, self._events[0])

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """ROW or WINDOW values as STEP values."""
        items, merged = self._items.find(rows["item"]), rows.dtype != ROW
        return _steps(rows.view(ROW), merged, items, self._types, self._type_weights, *self.scale())


@kernel
def _scale(histogram: np.ndarray, events: int) -> tuple[float, float]:
    total, running, low, high = histogram.sum(), 0, 1, 1
    for place in range(len(histogram)):
        if running <= total // 100:
            low = place - MAX_RATING
        running += histogram[place]
        if running >= total - total // 100:
            high = place - MAX_RATING
            break
    # Thumbs, shares of 1, or a log that gives every event a 1. A few ratings of 1 among clicks are single stars.
    if total and high <= 1 and (low <= 0 or 2 * total > events):
        return float(min(low, 0)), 1.0
    return float(min(low, 1) if total else 1), float(max(high, 5))


@kernel
def _steps(
    rows: np.ndarray,
    merged: bool,
    items: np.ndarray,
    types: np.ndarray,
    type_weights: np.ndarray,
    low: float,
    high: float,
) -> np.ndarray:
    steps = np.empty(len(rows), STEP)
    for n in range(len(rows)):
        row, step = rows[n], steps[n]
        weight = 1.0
        for k in range(len(types)):
            if types[k] == row["type"]:
                weight = type_weights[k]
        if not np.isnan(row["rating"]) and weight > 0:
            height = min(max((row["rating"] - low) / (high - low), 0.0), 1.0)
            weight *= 2 * height - 1 if height < _DISLIKE_BELOW else 0.5 + 0.7 * height
        step["ts"], step["item"], step["weight"] = row["ts"], items[n], weight
        step["rating"], step["count"] = row["rating"], row["count"]
        # A window row keeps its frequency where an event has its session.
        step["session"], step["events"] = 0 if merged else row["session"], row["session"] if merged else 1
    return steps
