"""Durations in fixed buckets. Unlike prometheus-client's, these take weights and no lock, and can travel."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Self

import msgspec

BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Histogram(msgspec.Struct):
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))  # the last has no bound
    total_s: float = 0.0

    def observe(self, seconds: float, times: int = 1) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += times
        self.total_s += seconds * times

    def since(self, earlier: Self) -> list[int]:
        return [max(now - then, 0) for now, then in zip(self.counts, earlier.counts, strict=False)]


def added(counts: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip_longest(*counts, fillvalue=0)))


def quantile(counts: Sequence[int], share: float) -> float | None:
    """Interpolated within its bucket, as Prometheus does it. None if nothing was counted.

    >>> quantile([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4], 0.5)
    0.75
    """
    left, low = share * sum(counts), 0.0
    if not left:
        return None
    for count, high in zip(counts, BOUNDS_S, strict=False):
        if count >= left:
            return low + (high - low) * left / count
        left, low = left - count, high
    return low
