"""One look at the whole system, from outside the workers. What a server that is down would have told is left out."""

import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import msgspec

from eddyrec.config import Settings
from eddyrec.monitoring.lag import Backlog, LagWatch, StageLag
from eddyrec.monitoring.sources import Source
from eddyrec.roles import Role
from eddyrec.state.beats import Beat, Beats
from eddyrec.state.cluster import primaries
from eddyrec.state.connection import Redis, connect
from eddyrec.state.heads import Progress
from eddyrec.state.hold import Hold
from eddyrec.state.keys import Keys
from eddyrec.state.versions import RedisVersions, Version
from eddyrec.streams import status as counting
from eddyrec.streams.peek import Peeker
from eddyrec.streams.status import Listed, Status
from eddyrec.streams.topics import Admin, Partition, Topics


class RedisMemory(msgspec.Struct):
    used_bytes: int
    limit_bytes: int  # 0 unless every node has a maxmemory


class Snapshot(msgspec.Struct):
    ts: float
    servers: dict[str, bool]
    problems: list[str] = []  # they name no address and no user, so anyone may read them
    status: Status | None = None  # its lag is 0 without Kafka
    stages: list[StageLag] = []
    workers: list[Beat] = []
    versions: dict[str, list[Version]] = {}
    redis: RedisMemory | None = None


class _Stored(NamedTuple):
    progress: dict[Partition, Progress]
    listed: Listed
    beats: list[Beat]
    versions: dict[str, list[Version]]
    memory: RedisMemory
    hold: str | None
    ts: float  # when the progress was read: all ages are counted up to then


class _Kafka(NamedTuple):
    admin: Admin
    peeker: Peeker


class Observer:
    """It has connections of its own, so that it holds up no request. Use it from one thread at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics, self._keys = settings, Topics(settings), Keys(settings.prefix)
        self._kafka = Source("Kafka", self._connect_kafka)
        self._redis = Source("Redis", lambda stack: stack.enter_context(closing(connect(settings.redis))))
        self._stages, self._watch = counting.stages_of(self._topics), LagWatch(settings.stall_s)
        # Until Kafka says otherwise.
        self._partitions = [(topic, n) for topic in self._stages for n in range(self._topics.layout[topic][0])]

    def close(self) -> None:
        self._kafka.close()
        self._redis.close()

    def look(self) -> Snapshot:
        found = self._kafka.ask(lambda kafka: counting.find_partitions(self._topics, kafka.admin))
        self._partitions = self._partitions if found is None else found
        stored = self._redis.ask(self._read)
        behind = self._kafka.ask(lambda kafka: _behind(kafka, stored.progress)) if stored and self._kafka.up else None
        servers = {own.name.lower(): own.up for own in (self._kafka, self._redis)}
        snapshot = Snapshot(stored.ts if stored else time.time(), servers)
        snapshot.problems = [f"{own.name} does not answer." for own in (self._kafka, self._redis) if not own.up]
        if stored:
            snapshot.status = counting.status_of(
                self._topics, stored.progress, behind[0] if behind else {}, stored.listed
            )
            snapshot.workers, snapshot.versions, snapshot.redis = stored.beats, stored.versions, stored.memory
        if stored and behind and snapshot.status:
            snapshot.stages = self._judge(snapshot.status, stored, *behind, snapshot.ts)
        else:
            self._watch.forget()
        snapshot.problems += [
            f"The {own.stage} stage has had work and made no progress for {own.stuck_s:.0f} s."
            for own in snapshot.stages
            if own.stalled
        ]
        if snapshot.problems and stored and stored.hold:
            snapshot.problems.append(f"A {stored.hold} is holding the workers back.")
        return snapshot

    def _judge(
        self, status: Status, stored: _Stored, unread: dict[Partition, range], times: dict[Partition, float], now: float
    ) -> list[StageLag]:
        backlogs: dict[str, dict[Partition, Backlog]] = {stage: {} for stage in status.lag_by_stage}
        for partition, offsets in unread.items():
            backlogs[self._stages[partition[0]]][partition] = Backlog(len(offsets), offsets.start, times.get(partition))
        dirty = {(self._topics.changed, shard): Backlog(own.dirty) for shard, own in stored.listed.shards.items()}
        events = status.lag_by_stage | {Role.RANK.value: sum(own.size for own in dirty.values())}
        return [
            self._watch.judge(stage, events[stage], own, [beat for beat in stored.beats if beat.role == stage], now)
            for stage, own in (backlogs | {Role.RANK.value: dirty}).items()
        ]

    def _connect_kafka(self, stack: ExitStack) -> _Kafka:
        admin = stack.enter_context(closing(Admin(self._settings)))
        return _Kafka(admin, stack.enter_context(closing(Peeker(admin))))

    def _read(self, client: Redis) -> _Stored:
        infos = [node.info("memory") for node in primaries(client)]
        limits = [info.get("maxmemory", 0) for info in infos]
        return _Stored(
            listed=counting.read_listed(self._settings, client),
            beats=Beats(client, self._keys).read(time.time()),
            versions=RedisVersions(client, self._keys).all(),
            memory=RedisMemory(sum(info["used_memory"] for info in infos), sum(limits) if all(limits) else 0),
            hold=Hold(client, self._keys).purpose(),
            progress=counting.read_progress(self._topics, client, self._partitions),
            ts=time.time(),
        )


def _behind(
    kafka: _Kafka, progress: dict[Partition, Progress]
) -> tuple[dict[Partition, range], dict[Partition, float]]:
    unread = counting.find_unread(kafka.admin, progress)
    return unread, kafka.peeker.times({partition: offsets.start for partition, offsets in unread.items() if offsets})
