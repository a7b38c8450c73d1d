"""How much an event says, and whether for or against: from its type, and its rating on whatever scale is in use."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import ROW, type_keys
from eddyrec.models.base import STEP
from eddyrec.models.jit import kernel
from eddyrec.models.tables import Memory

MAX_RATING = 1000
CLICK_STARS = 4.0  # the level of an event with no rating, unless it is a dislike
LIKED_STARS = 3.75
_FOR_EVER = 2**63 - 1
_DISLIKE_BELOW = 0.3  # of the way up the scale: one or two stars of five, up to 2 of 10


class Weights:
    """Turns stored rows into steps."""

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        self._items = memory.items
        self._fixed_scale = config.rating_scale
        names = list(config.type_weights | config.repeat_hours)
        self._types = (
            type_keys(names),
            np.array([config.type_weights.get(name, 1) for name in names], np.float32),
            np.array([config.repeat_hours.get(name, -1) * 3_600_000 for name in names], np.int64),
        )
        self._histogram = memory.array("ratings.histogram", np.zeros(2 * MAX_RATING + 1, np.int64))
        self._sum = memory.array("ratings.sum", np.zeros(2))  # and their number
        self._events = memory.array("ratings.events", np.zeros(1, np.int64))

    def observe(self, ratings: np.ndarray) -> None:
        """Note which ratings are in use; NaN is no rating."""
        self._events += len(ratings)
        ratings = ratings[~np.isnan(ratings)]
        self._sum += ratings.sum(dtype=np.float64), len(ratings)
        np.add.at(self._histogram, np.floor(ratings).astype(np.int64) + MAX_RATING, 1)

    @property
    def rated(self) -> bool:
        return bool(self._sum[1])

    def stars(self, ratings: np.ndarray) -> np.ndarray:
        """Ratings on a scale of 1 to 5."""
        low, high = self.scale()
        return (1 + 4 * (ratings - low) / (high - low)).clip(1, 5)

    def ratings(self, stars: np.ndarray) -> np.ndarray:
        """The reverse of `stars`."""
        low, high = self.scale()
        return low + (stars.clip(1, 5) - 1) * (high - low) / 4

    def mean_stars(self) -> float:
        return float(self.stars(self._sum[0] / self._sum[1])) if self.rated else 3.0

    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating. One in a hundred may lie outside, so that a stray value changes nothing."""
        return self._fixed_scale or _scale(self._histogram, self._events[0])

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """ROW or WINDOW values as STEP values."""
        items, merged = self._items.find(rows["item"]), rows.dtype != ROW
        return _steps(rows.view(ROW), merged, items, *self._types, *self.scale())


@kernel
def stars_of(rating: float, weight: float, low: float, high: float) -> float:
    """An opinion from 1 to 5: a rating on the scale from `low` to `high`, or else a click or a dislike."""
    if np.isnan(rating):
        return 1.0 if weight < 0 else CLICK_STARS
    return min(max(1 + 4 * (rating - low) / (high - low), 1.0), 5.0)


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
    pauses_ms: np.ndarray,
    low: float,
    high: float,
) -> np.ndarray:
    steps = np.empty(len(rows), STEP)
    for n in range(len(rows)):
        row, step = rows[n], steps[n]
        weight, pause_ms = 1.0, -1
        for k in range(len(types)):
            if types[k] == row["type"]:
                weight, pause_ms = type_weights[k], pauses_ms[k]
        if not np.isnan(row["rating"]) and weight > 0:
            height = min(max((row["rating"] - low) / (high - low), 0.0), 1.0)
            weight *= 2 * height - 1 if height < _DISLIKE_BELOW else 0.5 + 0.7 * height
        step["ts"], step["item"], step["weight"] = row["ts"], items[n], weight
        step["rating"], step["count"], step["sketch"] = row["rating"], row["count"], row["sketch"]
        step["bars_until"] = _FOR_EVER if pause_ms < 0 or weight < 0 else row["ts"] + pause_ms if pause_ms else 0
        # A window row keeps its frequency where an event has its session.
        step["session"], step["events"] = 0 if merged else row["session"], row["session"] if merged else 1
    return steps
