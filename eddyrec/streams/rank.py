"""The rank stage on Kafka and Redis: keeps the lists of some shards current, against a replica of the item model.

Work comes in this order: users who have just acted; all lists of a shard, if the model has grown much since they were
made; users marked dirty; and, in spare time, lists that have merely aged. Kafka only says who has just acted. What
still needs a list is marked in Redis, so nothing depends on a hint arriving.
"""

import time
from collections.abc import Iterator
from itertools import islice

from eddyrec.config import Settings
from eddyrec.listing import new_id
from eddyrec.models.arrays import keys_of
from eddyrec.serving.versions import Serving
from eddyrec.stages.rank import rank
from eddyrec.state.checkpoints import StoredModel
from eddyrec.state.connection import Redis
from eddyrec.state.lists import TRENDING, TRENDING_SIZE, Lists, RankedList, Refresh
from eddyrec.state.shards import Shards, by_shard
from eddyrec.state.users import NOBODY, StoredUsers
from eddyrec.state.versions import RedisVersions
from eddyrec.streams import probes, wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.stage import Output, Stage
from eddyrec.streams.topics import Admin, Partition

_USERS_PER_TURN = 128
_USERS_PER_SPARE_TURN = 12  # while live users keep coming, who wait for the turn to end
_POLL_S = 0.2
_REFRESH_S_PER_USER = 0.005  # a small system refreshes sooner than `refresh_s`, at a few percent of a core
_BUSY_EVENTS = 10_000
_CHECK_S = 0.5
# Shares of the time for work that nobody is waiting for.
_BUSY_SHARE = 0.02
_SPARE_SHARE = 0.1


class Rank(Stage):
    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._model = StoredModel(client, self.keys, settings.model)
        self._model.follow()
        self._serving = Serving(RedisVersions(client, self.keys), settings.model)
        self._users, self._lists = Shards(client, self.keys, settings.shards), Lists(client, self.keys)
        self._offsets: dict[Partition, int] = {}
        self._live: dict[str, None] = {}  # an ordered set
        self._jobs: dict[str, Iterator[list[str]]] = {}
        self._live_at = self._swept_at = self._polled_at = self._checked_at = self._rested_at = 0.0
        self._following: Iterator[None] | None = None
        self._busy = False
        self._trending_stamp: bytes | None = None
        self._stopwatch = probes.Stopwatch()
        self.vitals.latency = self._stopwatch.histogram

    @property
    def inputs(self) -> list[str]:
        return [self.topics.changed]

    @property
    def _stamp(self) -> bytes:
        return self._model.stamp + self._serving.stamp

    def own(self, partitions: set[Partition]) -> dict[Partition, int]:
        if (partitions := self.allowed(partitions, self._offsets)) != self._offsets.keys():
            self._offsets, self._jobs, self._trending_stamp = self.admin.end_offsets(partitions), {}, None
        return dict(self._offsets)

    def process(self, step: Step) -> Output:
        for partition, chunk in step.items():
            for record in chunk.records:
                self._live.update(dict.fromkeys(user_ids := wire.decode(record.value, wire.USERS)))
                self._stopwatch.expect(record, user_ids)
            self._offsets[partition] = chunk.end
        self._live_at = time.monotonic()
        self._rank_live()
        return Output()

    def tick(self) -> float:
        started = time.monotonic()
        self._serving.follow()
        if self._following is None and started > self._polled_at + _POLL_S:
            self._following = self._model.follow_in_turns()
        if self._following is not None:
            for _ in self._following:
                return 0  # one turn at a time
            self._following = None
            self._poll(started)
        if self._live:
            self._rank_live()
            return 0
        kind = next((kind for kind in ("grown", "dirty", "aged") if kind in self._jobs), None)
        if kind is None or started < self._rested_at:
            if kind:
                self.on_progress()  # leaving the machine to ingest is no stall
            return min(self._rested_at - started, _POLL_S) if kind else _POLL_S
        used_s = time.thread_time()  # not the wall clock: a turn that was starved or frozen earns no longer rest
        if (user_ids := next(self._jobs[kind], None)) is None:
            del self._jobs[kind]
            self._polled_at = 0
        else:
            self._rank(user_ids)
        spare = kind == "aged" or started < self._live_at + 1
        share = _BUSY_SHARE if self._busy else _SPARE_SHARE if spare else 1
        self._rested_at = started + (time.thread_time() - used_s) / share
        return 0

    def _poll(self, now: float) -> None:
        if now > self._checked_at + _CHECK_S:
            # Lists made while the learner is far behind would only have to be made again.
            applied, learner = self.store.read_learning(self.keys, self.settings.shards)
            self._busy, self._checked_at = applied - learner.counts.get("learned", 0) > _BUSY_EVENTS, now
        shards, learned = sorted(shard for _, shard in self._offsets), self._model.ensemble.learned
        if 0 in shards and self._trending_stamp != self._stamp:
            (trending,) = self._lists_for(NOBODY, max(TRENDING_SIZE, self.settings.list_size))
            self._lists.write_trending(trending, time.time())
            self._trending_stamp = self._stamp
        facts = self._lists.facts(shards)
        for shard in sorted(shards, key=lambda shard: facts[shard].refresh):
            last = facts[shard].refresh
            aged_s = min(self.settings.refresh_s, facts[shard].users * self.settings.shards * _REFRESH_S_PER_USER)
            if facts[shard].outgrown(learned):
                self._jobs.setdefault("grown", self._refresh(shard))
            elif last.stamp != self._stamp and time.time() > last.ts + aged_s:
                self._jobs.setdefault("aged", self._refresh(shard))
        # While hints are coming, most marks belong to users whose hint is on its way.
        dirty = [shard for shard in shards if facts[shard].dirty]
        if dirty and "dirty" not in self._jobs and now > min(self._live_at + _POLL_S, self._swept_at + 1):
            self._swept_at = now
            self._jobs["dirty"] = (user_ids for shard in dirty for user_ids in self._scan(shard, "dirty"))
        self._polled_at = time.monotonic()

    def _refresh(self, shard: int) -> Iterator[list[str]]:
        refresh = Refresh(time.time(), self._model.ensemble.learned, self._stamp)
        yield from self._scan(shard, "users")
        self._lists.note_refreshed(shard, refresh)

    def _scan(self, shard: int, part: str) -> Iterator[list[str]]:
        for user_ids in self._users.scan(shard, part, _USERS_PER_TURN):
            size = _USERS_PER_SPARE_TURN if time.monotonic() < self._live_at + 1 else _USERS_PER_TURN
            for low in range(0, len(user_ids), size):
                yield user_ids[low : low + size]

    def _rank_live(self) -> None:
        user_ids = list(islice(self._live, _USERS_PER_TURN))
        for user_id in user_ids:
            del self._live[user_id]
        self._rank(user_ids)

    def _lists_for(self, users: StoredUsers, k: int) -> list[RankedList]:
        self._model.ensemble.memory.fitted = self._serving.fitted
        lists = rank(self._model.ensemble, users, k, int(time.time() * 1000))
        for own in lists:
            own.id = new_id(TRENDING if users is NOBODY else "user", self._serving.number)
        return lists

    def _rank(self, user_ids: list[str]) -> None:
        if user_ids:
            lists = self._lists_for(self._users.read(user_ids), self.settings.list_size)
            shards = by_shard(user_keys := keys_of(user_ids), self.settings.shards)
            self._lists.write(
                {shard: [(user_ids[n], lists[n]) for n in own.tolist()] for shard, own in shards}, time.time()
            )
            self._stopwatch.listed(user_keys)
            self.on_progress()
