"""The profile stage on Kafka and Redis: the one writer of a shard's users."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from eddyrec.config import DAY_S, Settings
from eddyrec.models.arrays import IMPRESSION, Events, keys_of
from eddyrec.models.users.bots import FULLY_HEARD
from eddyrec.models.users.commands import Commands, Erased
from eddyrec.stages.accounts import obey, remove, screen
from eddyrec.stages.profile import profile, sample_rate
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Head
from eddyrec.state.lists import Lists, RankedList
from eddyrec.state.shards import OwnedShards, Shards, by_shard
from eddyrec.streams import probes, wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.erasures import Erasures
from eddyrec.streams.idle_users import idle_users
from eddyrec.streams.stage import FencedStage, Output, sweep_pause_s
from eddyrec.streams.topics import Admin, Partition, Record

_SWEEP_SHARE = 0.1
_LIVE_MS = 300_000
_SPARE_SAMPLES_PER_S = 10  # always affordable, so that a slow stream still teaches the ranker about a new network
_QUIET_STEP_EVENTS = 500  # a step this small is no backfill, whatever its events' times


class Profile(FencedStage):
    step_bytes = 400_000
    _sweep: Iterator[tuple[int, list[str]]] | None

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._erasures, self._stepped_at = Erasures(admin, self.topics.erased), 0.0
        self._idle_s, self._sweep = settings.user_idle_days * DAY_S, None
        self._sweep_at = time.monotonic() + sweep_pause_s(self._idle_s)

    @property
    def inputs(self) -> list[str]:
        return [self.topics.by_user]

    def own(self, partitions: set[Partition]) -> dict[Partition, int]:
        owned, offsets = set(self.heads), super().own(partitions)
        if offsets.keys() - owned:
            self._erasures.follow()
        return offsets

    def apply(self, step: Step) -> Output:
        """Events before a command are absorbed before it. So what it sends on is the same however steps are cut."""
        self.advance(step)
        heads = {partition[1]: self.heads[partition] for partition in step}
        users = OwnedShards(self.client, self.keys, self.settings.shards, heads, self._erasures.cutoffs)
        output, batches = Output(), list[Events]()
        for partition, chunk in step.items():
            head, source = self.heads[partition], self.source(partition)
            for record in chunk.records:
                message = wire.decode(record.value, wire.EVENTS)
                # What was sent again after a crash is no duplicate of the producer's, so it is not counted as one.
                new = (head.marks.admit if isinstance(message, Events) else head.marks.admit_runs)(message.origins)
                message.origins = wire.origins(source, record.offset, np.arange(len(message)))
                if isinstance(message, Events):
                    kept = new[head.marks.admit(message.file_origins.take(new))]
                    head.progress.count("duplicate", len(new) - len(kept))
                    batches.append(message if len(kept) == len(message) else message.take(kept))
                elif len(new):
                    self._absorb(batches, heads, users, output)
                    self._obey(message.take(new), users, output)
                    batches = []
        self._absorb(batches, heads, users, output)
        headers = {shard: probes.passed_on(chunk.records) for (_, shard), chunk in step.items()}
        output.hints = [hint._replace(headers=headers.pop(hint.partition, ())) for hint in output.hints]
        output.commits = [(head, users.writes.get(shard, {})) for shard, head in heads.items()]
        return output

    def tick(self) -> float:
        """Drop some idle users. Looking in vain takes only a small share of the time."""
        if (started := time.monotonic()) < self._sweep_at:
            return self._sweep_at - started
        if self._sweep is None:
            readers, shards = Shards(self.client, self.keys, self.settings.shards), [own[1] for own in self.heads]
            self._sweep = ((shard, own) for shard in shards for own in idle_users(readers, shard, self._idle_s))
        used_s = time.thread_time()
        shard, user_ids = next(self._sweep, (-1, []))
        if user_ids and (head := self.heads.get((self.topics.by_user, shard))):
            remove(user_ids, users := OwnedShards(self.client, self.keys, self.settings.shards, {shard: head}, {}))
            head.progress.count("expired", len(user_ids))
            self.store.commit([(head, users.writes[shard])])
            # Rank would drop their lists too, but only in time that live users leave it.
            gone = RankedList(0, [], [], [])
            Lists(self.client, self.keys).write({shard: [(user_id, gone) for user_id in user_ids]}, time.time())
        # Where users are found, it has to keep up with their arrival.
        self._sweep_at = started + (time.thread_time() - used_s) / (1 if user_ids else _SWEEP_SHARE)
        if shard < 0:
            self._sweep, self._sweep_at = None, started + sweep_pause_s(self._idle_s)
        return 0

    def _absorb(self, batches: list[Events], heads: dict[int, Head], users: OwnedShards, output: Output) -> None:
        def count(name: str, user_keys: np.ndarray) -> None:
            for shard, events in enumerate(np.bincount(user_keys % self.settings.shards).tolist()):
                if events:
                    heads[shard].progress.count(name, events)

        if not any(map(len, batches)):
            return
        events, forwarded, erased = screen(Events.join(batches), users)
        count("erased", erased)
        if forwarded:
            output.send_events(self.topics.by_user, self.settings.shards, forwarded)
        if not len(events):
            return
        profiled = profile(events, users, self.settings.model, self._sample_rate(len(events)))
        users.write(profiled.changes)
        output.send(self.topics.lessons, 0, lessons := profiled.lessons)
        count("applied", lessons.user_keys)
        count("sampled", lessons.user_keys[lessons.targets > 0])
        count("duplicate", np.delete(events.user_keys, profiled.taken))
        count("impressions", events.user_keys[profiled.taken[events.rows["type"][profiled.taken] == IMPRESSION]])
        named = np.flatnonzero(profiled.clicks)
        for shard, own in by_shard(events.user_keys[named], self.settings.shards):
            users.count_clicks(shard, profiled.clicks[named[own]])
        live = (events.rows["ts"] > time.time() * 1000 - _LIVE_MS) | (len(events) <= _QUIET_STEP_EVENTS)
        # A bot's list is costly to make, so it waits for the rank worker's spare time.
        live &= ~np.isin(events.user_keys, lessons.user_keys[lessons.events_before > FULLY_HEARD])
        self._hint(events.user_ids[profiled.taken[live[profiled.taken]]].tolist(), output)

    def _obey(self, message: Commands, users: OwnedShards, output: Output) -> None:
        outcome = obey(message.commands, users, self.settings.model)
        causes, sent = np.array([cause for cause, _ in outcome.sent], np.int64), [own for _, own in outcome.sent]
        output.send_commands(self.topics.by_user, self.settings.shards, sent, message.origins.take(causes))
        if outcome.erased:
            output.records += map(self._erasures.record, outcome.erased)
            output.records.append(Record(self.topics.lessons, 0, wire.encode(Erased(np.array(outcome.erased)))))
        self._hint(outcome.changed, output)

    def _hint(self, user_ids: Sequence[str], output: Output) -> None:
        user_ids = list(dict.fromkeys(user_ids))
        for shard, own in by_shard(keys_of(user_ids), self.settings.shards):
            output.hints.append(Record(self.topics.changed, shard, wire.encode([user_ids[n] for n in own.tolist()])))

    def _sample_rate(self, events: int) -> float:
        shards = self.settings.shards
        sampled = np.mean([head.progress.counts.get("sampled", 0) for head in self.heads.values()]) * shards
        idle_s, self._stepped_at = min(time.monotonic() - self._stepped_at, 1), time.monotonic()
        return max(sample_rate(int(sampled)), _SPARE_SAMPLES_PER_S * idle_s * len(self.heads) / shards / events)
