"""What every stage is to its Faust agent, and how a stage comes to own a partition."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from eddyrec.config import DAY_S, Settings
from eddyrec.errors import FencedError, StateError
from eddyrec.models.arrays import Events, keys_of
from eddyrec.models.users.commands import Command, Commands
from eddyrec.state.beats import Vitals
from eddyrec.state.connection import Redis, prepare
from eddyrec.state.heads import Head, Heads, Progress, Writes
from eddyrec.state.hold import Hold
from eddyrec.state.keys import Keys
from eddyrec.state.shards import by_shard
from eddyrec.streams import epochs, probes
from eddyrec.streams.backlog import Step
from eddyrec.streams.extents import Extent, find_extents
from eddyrec.streams.topics import Admin, Partition, Record, Topics
from eddyrec.streams.wire import Message, encode_parts

log = logging.getLogger(__name__)

HOLD_POLL_S = 0.25


@dataclass
class Output:
    """What is to happen, in this order: Kafka acknowledges `records`, Redis takes `commits`, and `hints` go out."""

    records: list[Record] = field(default_factory=list)
    commits: list[tuple[Head, Writes]] = field(default_factory=list)
    hints: list[Record] = field(default_factory=list)  # losing one costs time, never data

    def send(self, topic: str, partition: int, message: Message, headers: probes.Headers = ()) -> None:
        if len(message):
            self.records += [Record(topic, partition, part) for part in encode_parts(message)]
            self.records[-1] = self.records[-1]._replace(headers=headers)

    def send_events(self, topic: str, shards: int, events: Events, arrived_ms: np.ndarray | None = None) -> None:
        for shard, own in by_shard(events.user_keys, shards):
            probe = () if arrived_ms is None else probes.pick(events.user_keys, arrived_ms, own)
            self.send(topic, shard, events.take(own), probe)

    def send_commands(self, topic: str, shards: int, commands: list[Command], origins: np.ndarray) -> None:
        for shard, own in by_shard(keys_of(command.user for command in commands), shards):
            self.send(topic, shard, Commands(commands, origins).take(own))


class Stage(ABC):
    held_by: ClassVar[tuple[str, ...]] = ("restore",)
    step_bytes: ClassVar[int] = 1_000_000
    gather_s: ClassVar[float] = 0  # how long records may wait to share a step, when many are coming

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        self.settings, self.client, self.admin = settings, client, admin
        self.keys, self.topics, self.store = Keys(settings.prefix), Topics(settings), Heads(client)
        self.held, self._hold, self._asked_at = False, Hold(client, self.keys), 0.0
        self.vitals = Vitals()  # for the heartbeat
        self.on_progress: Callable[[], None] = lambda: None  # to be called within a step that may take long

    @property
    @abstractmethod
    def inputs(self) -> list[str]:
        """The topics that the stage reads."""

    @property
    def urgent(self) -> set[str]:
        """Those of them that do not wait for the others to catch up."""
        return set()

    @abstractmethod
    def own(self, partitions: set[Partition]) -> dict[Partition, int]:
        """Take exactly these partitions, and return the next offset to read in each."""

    @abstractmethod
    def process(self, step: Step) -> Output:
        """Work through records that go on from the offsets that `own` returned."""

    def allowed(self, partitions: set[Partition], owned: Collection[Partition]) -> set[Partition]:
        """`partitions`, or none during a hold."""
        if time.monotonic() > self._asked_at + HOLD_POLL_S or (not self.held and partitions.difference(owned)):
            purpose, self._asked_at = self._hold.purpose(), time.monotonic()
            if purpose == "restore" and not self.held:
                log.warning("Pausing for `eddyrec restore` or `rebuild`. If that was interrupted, run it again.")
            if self.held and purpose is None:
                prepare(self.client, self.settings)  # a rebuild may have changed the fixed settings
            self.held = purpose in self.held_by
        return set() if self.held else partitions

    def tick(self) -> float:
        """Do work that needs no new record, and return the seconds until there may be more."""
        return 1.0

    def check(self) -> None:
        """Raise if what the stage owns was taken or changed under it."""
        return


class FencedStage(Stage):
    """A stage whose offsets are in Redis, beside what they produced."""

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self.heads: dict[Partition, Head] = {}
        self._epoch = 0

    @abstractmethod
    def apply(self, step: Step) -> Output:
        """`process`, for the records that a restore has not made void."""

    def process(self, step: Step) -> Output:
        output = self.apply({own: epochs.current(chunk, self.heads[own].progress.epoch) for own, chunk in step.items()})
        fed = (self.topics.by_user, self.topics.lessons)
        output.records = [epochs.stamped(own, self._epoch) if own.topic in fed else own for own in output.records]
        return output

    def own(self, partitions: set[Partition]) -> dict[Partition, int]:
        if (partitions := self.allowed(partitions, self.heads)) != self.heads.keys():
            kept = {partition: head for partition, head in self.heads.items() if partition in partitions}
            self.heads = kept | self._claim(partitions - kept.keys(), kept.values())
        return {partition: head.progress.offset or 0 for partition, head in self.heads.items()}

    def check(self) -> None:
        self.store.check(list(self.heads.values()))
        facts = self.admin.describe(self.inputs) if self.heads else {}
        for (topic, _), head in self.heads.items():
            if topic in facts and facts[topic].id != head.progress.topic_id:
                raise FencedError(f"The topic {topic} was deleted and created again.")

    def source(self, partition: Partition) -> int:
        """Names a run of offsets that never starts again."""
        progress = self.heads[partition].progress
        return int(
            keys_of([f"{partition[0]}/{partition[1]}/{progress.topic_id}/{progress.counts.get('losses', 0)}"])[0]
        )

    def advance(self, step: Step) -> None:
        for partition, chunk in step.items():
            self.heads[partition].progress.offset = chunk.end

    def _claim(self, partitions: set[Partition], kept: Collection[Head]) -> dict[Partition, Head]:
        if not partitions:
            return {}
        heads = {partition: self.store.claim(self.topics.head_key(partition)) for partition in partitions}
        for partition, extent in find_extents(self.admin, heads).items():
            self._resume(partition, heads[partition].progress, extent)
        epoch = epochs.latest(self.store.read(map(self.topics.head_key, self.topics.internal)))
        # It is ours only if every head is still ours after it was read.
        self.store.check(list(kept))
        self.store.commit([(head, {}) for head in heads.values()])
        self._epoch = epoch
        return heads

    def _resume(self, partition: Partition, progress: Progress, extent: Extent) -> None:
        topic, number = partition
        # An input topic may well be older than we are, but no stage may miss what an earlier one sent.
        if progress.offset is None and extent.first and topic not in self.topics.inputs:
            raise StateError(
                f"Redis has no state for {topic}, and that topic no longer reaches back to its start. Run "
                "`eddyrec restore` with a backup, or `eddyrec rebuild`."
            )
        if loss := extent.loss(progress):
            if not self.settings.resume_after_loss:
                raise StateError(
                    f"Partition {number} of {topic} {loss}, so events may be lost. To go on with what Kafka "
                    "still has, start once with EDDYREC_RESUME_AFTER_LOSS=true."
                )
            log.warning("Partition %d of %s %s. Going on, as resume_after_loss is set.", number, topic, loss)
        extent.resume(progress)


def sweep_pause_s(idle_s: float) -> float:
    """The time before a worker first looks for what has expired, in which it can catch up, and between looks."""
    return min(idle_s / 8, DAY_S / 24)
