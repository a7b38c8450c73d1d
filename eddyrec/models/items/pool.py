"""The items of the latest events: a bounded set in which factor models look for candidates."""

import numpy as np

from eddyrec.models.base import Offer
from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.tables import Memory

POOL_EVENTS = 4096


class Pool:
    """A ring of item rows. Scanning it costs the same for any catalogue; rare items come from the neighbours."""

    def __init__(self, memory: Memory, name: str) -> None:
        self.ring = memory.array(f"{name}.pool", np.zeros(POOL_EVENTS, np.int32))
        self.added = memory.array(f"{name}.pool_added", np.zeros(1, np.int64))
        self._distinct, self._marks = (0, (self.ring[:0], self.ring[:0])), memory.marks

    @property
    def filled(self) -> np.ndarray:
        return self.ring[: self.added[0]]

    def add(self, items: np.ndarray) -> None:
        _add(self.ring, self.added, items)

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The items, and how often each occurs."""
        if self._distinct[0] != self.added[0]:
            self._distinct = (int(self.added[0]), _distinct(self.filled, self._marks()))
        return self._distinct[1]

    def offer(self, scores: np.ndarray, active: np.ndarray, quota: int) -> Offer:
        """Offer the distinct items by `scores`, (queries, items), to the queries that are `active`."""
        return Offer.to_all(self.distinct()[0], scores, active, quota)


@lean_kernel
def _add(ring: np.ndarray, added: np.ndarray, items: np.ndarray) -> None:
    for item in items:
        ring[added[0] % POOL_EVENTS] = item
        added[0] += 1


@kernel
def _distinct(ring: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    items, count = np.empty(len(ring) + 1, np.int32), 0
    for item in ring:
        items[count] = item
        count += marks[item] == 0
        marks[item] += 1
    counts = np.empty(count, np.int32)
    for n in range(count):
        counts[n], marks[items[n]] = marks[items[n]], 0
    return items[:count], counts
