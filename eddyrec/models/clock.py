"""The stream's own time, which one wrong clock cannot move."""

import numpy as np

from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.tables import Memory

_WITNESSES = 3
_FRESH_MS = 7 * 86_400_000  # an event this late counts half


class Clock:
    """The latest time that three different users have reached; with fewer users, that all have reached."""

    def __init__(self, memory: Memory) -> None:
        self._leaders = memory.array("clock", np.full((_WITNESSES, 2), -1, np.int64))  # (user key, ts), latest first

    @property
    def now(self) -> int:
        return _now(self._leaders)

    def advance(self, user_keys: np.ndarray, ts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in events, and return their times, held back to the clock, and their freshness."""
        return _advance(self._leaders, user_keys, ts)


@lean_kernel
def _now(leaders: np.ndarray) -> int:
    for place in range(_WITNESSES - 1, -1, -1):
        if leaders[place, 1] >= 0:
            return leaders[place, 1]
    return 0


@kernel
def _advance(leaders: np.ndarray, user_keys: np.ndarray, ts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    held, freshness = np.empty_like(ts), np.empty(len(ts))
    for event in range(len(ts)):
        place = 0
        while place < _WITNESSES - 1 and leaders[place, 0] != user_keys[event]:
            place += 1
        if ts[event] > leaders[place, 1]:
            while place > 0 and leaders[place - 1, 1] < ts[event]:
                leaders[place, 0], leaders[place, 1] = leaders[place - 1, 0], leaders[place - 1, 1]
                place -= 1
            leaders[place, 0], leaders[place, 1] = user_keys[event], ts[event]
        held[event] = min(ts[event], _now(leaders))
        freshness[event] = 1 / (1 + ((_now(leaders) - held[event]) / _FRESH_MS) ** 2)
    return held, freshness
