"""How far each stage is behind, and whether it is still moving."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from eddyrec.state.beats import Beat
from eddyrec.streams.topics import Partition


class Backlog(NamedTuple):
    """What waits in one partition."""

    size: int  # records; for rank, users
    offset: int | None = None  # of the first; rank has none
    ts: float | None = None  # of the first


class PartitionLag(msgspec.Struct):
    topic: str
    partition: int
    events: int  # the stage's, shared out by records
    seconds: float


class StageLag(msgspec.Struct):
    stage: str
    events: int  # for rank, users whose list is behind their latest event
    seconds: float
    stuck_s: float  # for how long it has had work and made no progress
    stalled: bool
    workers: int  # with a fresh heartbeat
    partitions: list[PartitionLag]


class LagWatch:
    """Judges progress by what it has seen itself, since producers may put any time on their records."""

    def __init__(self, stall_s: float) -> None:
        self._stall_s = stall_s
        self._waiting: dict[Hashable, tuple[object, float]] = {}

    def forget(self) -> None:
        """While a server is down, the stages are not to blame."""
        self._waiting.clear()

    def judge(
        self, stage: str, events: int, backlogs: Mapping[Partition, Backlog], beats: Sequence[Beat], now: float
    ) -> StageLag:
        """`beats` are those of this stage's workers.

        A partition may wait for others to catch up with it in time. So it is stuck by itself only if no live worker
        has it. A worker's steps count as progress, as the learner commits seldom under load, but not those of one
        that has just started: it may keep crashing before its first commit.
        """
        live = [beat for beat in beats if beat.silent_s(now) <= self._stall_s]
        owned = {partition for beat in live for partition in beat.partitions}
        proven = beats if stage == "rank" else [beat for beat in beats if now - beat.started > self._stall_s]
        total = sum(own.size for own in backlogs.values())
        events = max(events, total)  # a stage's events are counted a moment before its records
        mark = [own.offset for own in backlogs.values()], [beat.vitals.steps for beat in proven if beat.vitals.steps]
        stuck_s = stage_s = self._unmoved_s(stage, total > 0, mark, now)
        partitions = []
        for partition, own in backlogs.items():
            orphaned_s = self._unmoved_s(partition, own.size > 0 and partition not in owned, own.offset, now)
            stuck_s = max(stuck_s, orphaned_s)
            if own.size:
                age_s = max(stage_s if own.ts is None else now - own.ts, orphaned_s)
                partitions.append(PartitionLag(*partition, max(round(events * own.size / total), 1), round(age_s, 3)))
            else:
                partitions.append(PartitionLag(*partition, 0, 0.0))
        seconds = max([stuck_s, *(own.seconds for own in partitions)])
        stalled = stuck_s >= self._stall_s
        return StageLag(stage, events, round(seconds, 3), round(stuck_s, 3), stalled, len(live), partitions)

    def _unmoved_s(self, name: Hashable, has_work: bool, mark: object, now: float) -> float:
        if not has_work:
            self._waiting.pop(name, None)
            return 0.0
        if name not in self._waiting or self._waiting[name][0] != mark:
            self._waiting[name] = mark, now
        return max(now - self._waiting[name][1], 0.0)
