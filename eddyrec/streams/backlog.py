"""Fetched records, handed out in steps that keep partitions level in time.

Without this, a stage that is catching up runs hours ahead in one partition, and the models learn out of order.
"""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from eddyrec.streams.topics import Partition

_MAX_HELD_BYTES = 32 * 1024 * 1024  # past this, a partition no longer waits for slower ones
_timestamp = attrgetter("timestamp")


@dataclass
class Chunk:
    """All committed records of a partition from offset `start` up to `end`. Transactions leave gaps between them."""

    start: int
    end: int
    records: list[Any]
    more: bool = False  # the broker has records after `end`

    @property
    def record_bytes(self) -> float:
        """The mean size of a record, from a sample."""
        sample = self.records[:: 1 + len(self.records) // 16]
        return sum(max(record.serialized_value_size, 64) for record in sample) / len(sample)


Step = dict[Partition, Chunk]


class Backlog:
    def __init__(self, step_bytes: int, urgent: Collection[str] = ()) -> None:
        self._step_bytes, self._urgent = step_bytes, urgent
        self._held: Step = {}

    def align(self, offsets: Mapping[Partition, int]) -> dict[Partition, int]:
        """Forget whatever does not go on from `offsets`, and return where to fetch from."""
        self._held = {
            partition: held
            if (held := self._held.get(partition)) and held.start == offset
            else Chunk(offset, offset, [])
            for partition, offset in offsets.items()
        }
        return {partition: held.end for partition, held in self._held.items()}

    def add(self, fetched: Step) -> None:
        for partition, chunk in fetched.items():
            held = self._held[partition]
            held.records += chunk.records
            held.end, held.more = chunk.end, chunk.more

    @property
    def hungry(self) -> bool:
        """Whether to fetch before the next step."""
        sizes = [len(held.records) * held.record_bytes for held in self._held.values() if held.records]
        waiting = any(held.more and not held.records for held in self._held.values())
        return not sizes or (waiting and max(sizes) < _MAX_HELD_BYTES)

    def take(self) -> Step:
        """About `step_bytes` of records, none later than what another partition has still to give."""
        filled = {partition: held for partition, held in self._held.items() if held.records}
        quotas = {
            partition: 1 + int(self._step_bytes / len(filled) / held.record_bytes) for partition, held in filled.items()
        }
        limits = {
            partition: held.records[min(quotas[partition], len(held.records)) - 1].timestamp
            for partition, held in filled.items()
            if held.more or len(held.records) > quotas[partition]
        }
        limit = min(limits.values(), default=float("inf"))
        step = {}
        for partition, held in self._held.items():
            count = min(quotas.get(partition, 0), len(held.records))
            if limits.get(partition) != limit and partition[0] not in self._urgent:
                count = bisect_right(held.records, limit, hi=count, key=_timestamp)
            end = held.records[count].offset if count < len(held.records) else held.end
            if end > held.start:
                step[partition] = Chunk(held.start, end, held.records[:count])
                held.start, held.records = end, held.records[count:]
        return step
