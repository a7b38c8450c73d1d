"""The learn stage on Kafka and Redis: the one writer of the item model."""

import time

import msgspec
import numpy as np

from eddyrec.config import DAY_S, Settings
from eddyrec.models.arrays import ItemUpdates, Lessons, keys_of
from eddyrec.models.users.commands import Erased
from eddyrec.serving.versions import Serving
from eddyrec.stages import expiry
from eddyrec.stages.learn import learn, live_quality
from eddyrec.state.beats import TableSize
from eddyrec.state.checkpoints import StoredModel
from eddyrec.state.connection import Redis
from eddyrec.state.versions import RedisVersions
from eddyrec.streams import wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.stage import FencedStage, Output, sweep_pause_s
from eddyrec.streams.topics import Admin, Partition

_SWEEP_AGAIN_S = 5
_FEW_EVENTS = 20
_CHECKPOINT_S = 1.0
_MAX_PAUSE_S = 15
_CHECKPOINT_SHARE = 0.04  # of the time, when many events are coming


class Learn(FencedStage):
    gather_s = 0.2
    _model: StoredModel

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._serving = Serving(RedisVersions(client, self.keys), settings.model)
        self._item_idle_s, self._user_idle_s = settings.item_idle_days * DAY_S, settings.user_idle_days * DAY_S

    @property
    def inputs(self) -> list[str]:
        return [self.topics.lessons]

    def own(self, partitions: set[Partition]) -> dict[Partition, int]:
        had = bool(self.heads)
        offsets = super().own(partitions)
        if self.heads and not had:
            # Only after the claim is the stored model sure to match the stored offset.
            self._model = StoredModel(self.client, self.keys, self.settings.model)
            self._model.follow()
            self._quality = live_quality(self._model.ensemble)
            self._unsaved, self._saved_at, self._pause_s = False, 0.0, 0.0
            self._learned_at = self._swept_at = time.monotonic()
            self._measure()
        return offsets

    def apply(self, step: Step) -> Output:
        ((partition, chunk),) = step.items()
        head, ensemble = self.heads[partition], self._model.ensemble
        ensemble.memory.fitted = self._serving.fitted
        for record in chunk.records:
            self.on_progress()
            message: Lessons | ItemUpdates | Erased = wire.decode(record.value, wire.LESSONS)
            if isinstance(message, Erased):
                ensemble.forget(message.user_keys)
                continue
            if len(new := head.marks.admit_together(message.origins)) < len(message):
                message = message.take(new)
            if isinstance(message, Lessons):
                learn(ensemble, message, self._on_scored)
                item_keys = message.rows["item"][message.at]
                for table in expiry.user_tables(ensemble):
                    expiry.touch(table, message.user_keys, time.time(), self._user_idle_s)
            else:
                ensemble.catalogue.update(message)
                item_keys = keys_of(message.item_ids)
            expiry.touch(ensemble.memory.items, item_keys, time.time(), self._item_idle_s)
        self.advance(step)
        self._unsaved, self._learned_at = True, time.monotonic()
        return Output()

    def _on_scored(self, ranks: np.ndarray, learned: int) -> None:
        self._quality.update(ranks, learned)
        self.on_progress()

    def tick(self) -> float:
        """Checkpoint at once if that is little work, or nothing more is coming. Otherwise pages gather more changes."""
        self._serving.follow()
        pause_s = sweep_pause_s(min(self._item_idle_s, self._user_idle_s))
        if self.heads and time.monotonic() > self._swept_at + pause_s:
            retired = expiry.expire(self._model.ensemble, time.time(), self._item_idle_s, self._user_idle_s)
            self.heads[self.topics.lessons, 0].progress.count("retired", retired)
            self._unsaved |= bool(retired)
            self._swept_at = time.monotonic() - (pause_s - _SWEEP_AGAIN_S) * (retired == expiry.MAX_RETIRED)
        if self.heads and self._unsaved:
            (head,), now = self.heads.values(), time.monotonic()
            few = self._model.ensemble.learned - head.progress.counts.get("learned", 0) <= _FEW_EVENTS
            quiet = now > self._learned_at + 2 * self.gather_s
            if now >= self._saved_at + (self.gather_s / 2 if few or quiet else self._pause_s):
                self._checkpoint()
        return self.gather_s

    def _checkpoint(self) -> None:
        (head,), started = self.heads.values(), time.monotonic()
        head.progress.counts["learned"] = self._model.ensemble.learned
        head.progress.counts["items"] = self._model.ensemble.memory.items.count
        head.progress.note = msgspec.json.encode(self._quality.figures())
        self.store.commit([(head, self._model.checkpoint(head))])
        self._unsaved, self._saved_at = False, time.monotonic()
        self._pause_s = min(max(_CHECKPOINT_S, (self._saved_at - started) / _CHECKPOINT_SHARE), _MAX_PAUSE_S)
        self._measure()

    def _measure(self) -> None:
        """The size of each table's arrays, with their spare capacity and without the text of names."""
        for name, table in self._model.ensemble.memory.tables.items():
            size = table.index.nbytes + sum(own.values.nbytes + own.changed.nbytes for own in table.columns.values())
            self.vitals.tables[name] = TableSize(table.count, size)
