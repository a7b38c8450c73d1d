"""The train role on Redis. It reads no topic: users' stored windows are its data."""

import logging
import os
import threading
import time
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import msgspec
from redis import RedisError

from eddyrec.config import Settings
from eddyrec.errors import FencedError
from eddyrec.models import registry
from eddyrec.models.fitted.trained import Histories, Trained
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.ranking.quality import Figures
from eddyrec.stages import train
from eddyrec.stages.histories import read_histories
from eddyrec.state.checkpoints import load_models
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Heads
from eddyrec.state.hold import Hold
from eddyrec.state.keys import Keys
from eddyrec.state.lease import LEASE_S, Lease
from eddyrec.state.shards import Shards
from eddyrec.state.versions import Ledger, RedisVersions
from eddyrec.streams.heart import Heart

log = logging.getLogger(__name__)

_POLL_S = 1.0
_LEAST_EVENTS = 1000  # for training on a schedule or on drift
_DRIFT_WAIT = 1 / 12  # of the schedule, so that a restless stream does not keep the trainer busy
_BEHIND_EVENTS = 2000  # while the learner is further behind, ingest needs the machine
_PATIENCE_S = 300  # but a learner that never catches up does not put training off for ever
_STALLED_S = 30
_BUSY_BUDGETS = 3  # the heartbeat may rest for this many: reviewing, preparing and validating come on top of the fit


class _Progress(NamedTuple):
    learned: int
    applied: int  # events in users' state
    drift: int  # how many were learned at the last drift


class Trainer:
    def __init__(self, settings: Settings, client: Redis) -> None:
        self._settings, self._client, self._keys = settings, client, Keys(settings.prefix)
        self._lease, self._epoch = Lease(client, self._keys), self._read_epoch()
        self._versions = RedisVersions(client, self._keys, self._lease.token)
        self._names = [kind.name for kind in registry.trained(settings.model)]
        self._started, self._heart = time.time(), Heart("train", settings, client)

    def run(self) -> None:
        """Work until interrupted, on time that no other process wants."""
        threading.Thread(target=self._keep_lease, daemon=True).start()
        _step_back()
        try:
            while True:
                self._heart.beat()
                try:
                    if self._names and self._take_lease():
                        self.work()
                except FencedError as error:
                    log.warning("%s", error)
                time.sleep(_POLL_S)
        finally:
            self._heart.close()
            with suppress(RedisError):
                self._lease.hold(0)

    def work(self) -> None:
        """Do what is due. The caller holds the lease."""
        for name in self._names:
            train.close_interrupted(name, self._versions)
        if not any(map(any, self._due().values())):
            return
        self._await_quiet()
        due, events = self._due(), self._progress().learned
        self._heart.beat(busy_s=(busy_s := _STALLED_S + _BUSY_BUDGETS * self._settings.train_budget_s))
        ensemble, histories = self._read()
        # The ranker must not be trained on events that a serving network already knows.
        self._await_learner()
        for model in ensemble.models:
            if isinstance(model, Trained) and any(due[model.name]):
                self._heart.beat(busy_s=busy_s)
                train.review(model, histories, self._versions)
                if due[model.name][0]:
                    effort = train.effort_for(self._versions.ledger(model.name), events, self._settings.model)
                    effort.seconds = self._settings.train_budget_s
                    train.train(model, histories, self._versions, events, effort, time.time())

    def _due(self) -> dict[str, tuple[bool, bool]]:
        """For each model, whether a training is due, and whether a review is."""
        learned, _, drift = self._progress()
        ledgers = {name: self._versions.ledger(name) for name in self._names}
        return {
            name: (self._training_is_due(ledger, learned, drift), learned >= train.review_due(ledger))
            for name, ledger in ledgers.items()
        }

    def _training_is_due(self, ledger: Ledger, learned: int, drift: int) -> bool:
        events, ts = (last.events, last.ts) if (last := train.last_attempt(ledger)) else (0, self._started)
        waited = (time.time() - ts) / self._settings.train_every_s
        scheduled = waited > 1 and learned > events and learned >= _LEAST_EVENTS
        drifted = waited > _DRIFT_WAIT and drift >= events + _LEAST_EVENTS
        return scheduled or drifted or learned >= train.training_due(ledger, self._settings.model)

    def _progress(self) -> _Progress:
        applied, learner = Heads(self._client).read_learning(self._keys, self._settings.shards)
        figures = msgspec.json.decode(learner.note, type=Figures) if learner.note else Figures()
        return _Progress(learner.counts.get("learned", 0), applied, figures.last_drift_event or 0)

    def _await_quiet(self) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline and (now := self._progress()).learned < now.applied - _BEHIND_EVENTS:
            self._heart.beat()
            time.sleep(_POLL_S)

    def _await_learner(self) -> None:
        """Wait until it has learned all that is now in users' state, or has stopped moving, as after a loss."""
        start = last = self._progress()
        moved_at = time.monotonic()
        while last.learned < start.applied and time.monotonic() < moved_at + _STALLED_S:
            self._heart.beat()
            time.sleep(_POLL_S / 5)
            if (now := self._progress()).learned != last.learned:
                last, moved_at = now, time.monotonic()

    def _read(self) -> tuple[Ensemble, Histories]:
        """The catalogue and the histories. Users come in no order, so those read in time are a fair sample."""
        ensemble = load_models(self._client, self._keys, self._settings.model, self._names)
        deadline = time.monotonic() + self._settings.train_budget_s
        chunks = Shards(self._client, self._keys, self._settings.shards).chunks()
        return ensemble, read_histories(ensemble, takewhile(lambda _: time.monotonic() < deadline, chunks))

    def _take_lease(self) -> bool:
        self._epoch = self._read_epoch()
        return self._renew_lease()

    def _renew_lease(self) -> bool:
        """A restore drops the lease. It is not taken again for work that began before, so that is never published."""
        return self._epoch is not None and self._epoch == self._read_epoch() and self._lease.hold()

    def _read_epoch(self) -> int | None:
        """None during a restore."""
        if Hold(self._client, self._keys).purpose() == "restore":
            return None
        return Heads(self._client).read([self._keys.model("head")])[0].epoch

    def _keep_lease(self) -> None:
        while True:
            with suppress(RedisError):  # the main thread meets the same fault, and reports it
                self._renew_lease()
            time.sleep(LEASE_S / 4)


def _step_back() -> None:
    """Lower the priority of this thread, and of those that it starts, as far as the system allows."""
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
