"""What Kafka still has of a partition, and how a reader goes on when that is not what it needs."""

from collections.abc import Collection
from typing import NamedTuple

from eddyrec.state.heads import Progress
from eddyrec.streams.topics import Admin, Partition


class Extent(NamedTuple):
    topic_id: str
    first: int
    end: int

    def loss(self, progress: Progress) -> str | None:
        """Why the partition cannot be read on from `progress`, if it cannot."""
        if progress.offset is None:
            return None
        if progress.topic_id != self.topic_id:
            return "was deleted and created again"
        if progress.offset < self.first:
            return f"no longer has the offsets {progress.offset} to {self.first - 1}, which are still to be read"
        if progress.offset > self.end:
            return f"ends at offset {self.end}, but was read up to {progress.offset}"
        return None

    def resume(self, progress: Progress) -> None:
        """Move `progress` to the first record that is left and that it has not had."""
        if progress.offset is None or progress.topic_id != self.topic_id:
            progress.topic_id, progress.offset = self.topic_id, self.first
        elif progress.offset > self.end:
            progress.count("losses", 1)  # offsets will be used again, so they need a new source
        progress.offset = min(max(progress.offset, self.first), self.end)


def find_extents(admin: Admin, partitions: Collection[Partition]) -> dict[Partition, Extent]:
    firsts, ends = admin.first_offsets(partitions), admin.end_offsets(partitions)
    facts = admin.describe({topic for topic, _ in partitions})
    return {own: Extent(facts[own[0]].id, firsts[own], ends[own]) for own in partitions}
