"""The profile stage on Kafka and Redis: the one writer of a shard's users."""

import time

import numpy as np

from eddyrec.models.arrays import Events, UserUpdates
from eddyrec.stages.profile import profile, sample_rate, set_traits
from eddyrec.state.heads import Head
from eddyrec.state.shards import OwnedShards, by_shard
from eddyrec.streams import wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.stage import FencedStage, Output, Record
from eddyrec.streams.topics import Partition

_LIVE_MS = 300_000
_SPARE_SAMPLES_PER_S = 10  # always affordable, so that a slow stream still teaches the ranker about a new network
_QUIET_STEP_EVENTS = 500  # a step this small is no backfill, whatever its events' times


class Profile(FencedStage):
    step_bytes = 400_000
    _stepped_at = 0.0

    @property
    def inputs(self) -> list[str]:
        return [self.topics.by_user]

    def head_key(self, partition: Partition) -> str:
        return self.keys.shard(partition[1], "head")

    def process(self, step: Step) -> Output:
        self.advance(step)
        heads = {partition[1]: self.heads[partition] for partition in step}
        users, output = OwnedShards(self.client, self.keys, self.settings.shards, heads), Output()
        if any(map(len, batches := self._admit(step, users))):
            self._absorb(Events.join(batches), heads, users, output)
        output.commits = [(head, users.writes.get(shard, {})) for shard, head in heads.items()]
        return output

    def _absorb(self, events: Events, heads: dict[int, Head], users: OwnedShards, output: Output) -> None:
        shards = self.settings.shards
        sampled = np.mean([head.progress.counts.get("sampled", 0) for head in self.heads.values()]) * shards
        idle_s, self._stepped_at = min(time.monotonic() - self._stepped_at, 1), time.monotonic()
        spare = _SPARE_SAMPLES_PER_S * idle_s * len(self.heads) / shards / len(events)
        profiled = profile(events, users, self.settings.model, max(sample_rate(int(sampled)), spare))
        users.write(profiled.changes)
        output.send(self.topics.lessons, 0, lessons := profiled.lessons)
        offered = np.bincount(events.user_keys % shards, minlength=shards)
        live = (events.rows["ts"] > time.time() * 1000 - _LIVE_MS) | (len(events) <= _QUIET_STEP_EVENTS)
        for shard, own in by_shard(lessons.user_keys, shards):
            heads[shard].progress.count("applied", len(own))
            heads[shard].progress.count("sampled", int(np.count_nonzero(lessons.targets[own])))
            offered[shard] -= len(own)
            fresh = profiled.fresh[own]
            if waiting := list(dict.fromkeys(events.user_ids[fresh[live[fresh]]].tolist())):
                output.hints.append(Record(self.topics.changed, shard, wire.encode(waiting)))
        for shard, head in heads.items():
            head.progress.count("duplicate", int(offered[shard]))

    def _admit(self, step: Step, users: OwnedShards) -> list[Events]:
        """The events that their shards have not had, with their place in `step` as their origin.

        Users' new attributes go straight into `users`.
        """
        batches = []
        for partition, chunk in step.items():
            head, source = self.heads[partition], self.source(partition)
            for record in chunk.records:
                events = wire.decode(record.value, wire.EVENTS)
                # What route sent again after a crash is no duplicate of the producer's, so it is not counted as one.
                new = head.marks.admit(events.origins)
                if isinstance(events, UserUpdates):
                    users.write(set_traits(events.take(new), users))
                    continue
                kept = new[head.marks.admit(events.file_origins.take(new))]
                head.progress.count("duplicate", len(new) - len(kept))
                events.origins = wire.origins(source, record.offset, np.arange(len(events)))
                batches.append(events if len(kept) == len(events) else events.take(kept))
        return batches
