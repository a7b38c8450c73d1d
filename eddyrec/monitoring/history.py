"""The last minutes of rates, lag and latency, so that the dashboard opens with its charts filled."""

from collections import deque

import msgspec

from eddyrec.monitoring.snapshot import Snapshot
from eddyrec.state.histogram import Histogram, added, quantile

KEPT_S = 600
_RATE_S = 4  # the learner reports in bursts
_LATENCY_S = 10


class Point(msgspec.Struct):
    """None where a server was down, or there was nothing to measure."""

    ts: float
    applied_per_s: float | None = None
    learned_per_s: float | None = None
    lag_s: dict[str, float] = {}
    latency_p50_s: float | None = None
    latency_p99_s: float | None = None


class History:
    def __init__(self) -> None:
        self.points: list[Point] = []  # replaced whole, so other threads may read it
        self._recent: deque[Snapshot] = deque()

    def add(self, snapshot: Snapshot) -> None:
        point = Point(snapshot.ts, lag_s={own.stage: own.seconds for own in snapshot.stages})
        if (now := snapshot.status) and self._recent:
            earlier = self._before(snapshot.ts - _RATE_S)
            if (then := earlier.status) and (seconds := snapshot.ts - earlier.ts) > 0:
                point.applied_per_s = round(max(now.events_applied - then.events_applied, 0) / seconds, 2)
                point.learned_per_s = round(max(now.events_learned - then.events_learned, 0) / seconds, 2)
            counts = _timed_between(self._before(snapshot.ts - _LATENCY_S), snapshot)
            point.latency_p50_s, point.latency_p99_s = quantile(counts, 0.5), quantile(counts, 0.99)
        if now:
            self._recent.append(snapshot)
        while len(self._recent) > 1 and self._recent[1].ts < snapshot.ts - _LATENCY_S:
            self._recent.popleft()
        self.points = [*(own for own in self.points if own.ts > snapshot.ts - KEPT_S), point]

    def _before(self, ts: float) -> Snapshot:
        """The latest snapshot up to `ts`, or else the oldest."""
        return next((own for own in reversed(self._recent) if own.ts <= ts), self._recent[0])


def _timed_between(earlier: Snapshot, later: Snapshot) -> list[int]:
    then = {(beat.name, beat.started): beat.vitals.latency for beat in earlier.workers}
    return added(
        beat.vitals.latency.since(then.get((beat.name, beat.started)) or Histogram())
        for beat in later.workers
        if beat.vitals.latency
    )
