"""The items of the latest events: a bounded set in which factor models look for candidates."""

import numpy as np

from eddyrec.models.base import Offer
from eddyrec.models.tables import Memory

POOL_EVENTS = 4096


class Pool:
    """A ring of item rows. Scanning it costs the same for any catalogue; rare items come from the neighbours."""

    def __init__(self, memory: Memory, name: str) -> None:
        self.ring = memory.array(f"{name}.pool", np.zeros(POOL_EVENTS, np.int32))
        self.added = memory.array(f"{name}.pool_added", np.zeros(1, np.int64))
        self._distinct = (0, (self.ring[:0], self.ring[:0]))

    @property
    def filled(self) -> np.ndarray:
        return self.ring[: self.added[0]]

    def add(self, items: np.ndarray) -> None:
        self.ring[(self.added[0] + np.arange(len(items))) % POOL_EVENTS] = items
        self.added += len(items)

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The items, and how often each occurs."""
        if self._distinct[0] != self.added[0]:
            self._distinct = (int(self.added[0]), np.unique(self.filled, return_counts=True))
        return self._distinct[1]

    def offer(self, scores: np.ndarray, active: np.ndarray, quota: int) -> Offer:
        """Offer the distinct items by `scores`, (queries, items), to the queries that are `active`."""
        lows = np.arange(len(scores)) * scores.shape[1]
        return Offer(
            np.tile(self.distinct()[0], len(scores)), lows, lows + active * scores.shape[1], quota, scores.ravel()
        )
