"""The stages in a row, with memory behind them."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Events
from eddyrec.models.fitted.trained import Trained
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.users.commands import Command, Describe
from eddyrec.stages import train
from eddyrec.stages.accounts import obey, screen
from eddyrec.stages.catalogue import Revised
from eddyrec.stages.histories import read_histories
from eddyrec.stages.learn import learn, live_quality
from eddyrec.stages.profile import profile, sample_rate
from eddyrec.stages.rank import ask
from eddyrec.state.users import MemoryUsers
from eddyrec.state.versions import MemoryVersions

_SLICE_EVENTS = 8192


class InProcess:
    def __init__(self, config: ModelConfig) -> None:
        self.ensemble = Ensemble(config)
        self.users = MemoryUsers()
        self.items: dict[str, bytes] = {}
        self.versions = MemoryVersions()
        self._trained = [model for model in self.ensemble.models if isinstance(model, Trained)]
        self.serving = {model.name: 0 for model in self._trained}  # the number of each one's version
        self.quality = live_quality(self.ensemble)
        self.sampled = 0
        self._next_due = self._due()

    @property
    def events_until_training(self) -> float:
        return self._next_due - self.ensemble.learned

    def absorb(self, events: Events) -> None:
        """Learn `events` in time order, and retrain when their count says so.

        Nobody reads a list in the middle of a call. So there, training waits until the events have doubled.
        """
        events, forwarded, _ = screen(events, self.users)
        while forwarded:
            own, forwarded, _ = screen(forwarded, self.users)
            events = Events.join([events, own])
        order = np.argsort(events.rows["ts"], kind="stable")
        ts, low, trained_at = events.rows["ts"][order], 0, 0
        while low < len(order):
            # Cut between timestamps where possible, so that a basket stays whole.
            due = max(self._next_due, 2 * trained_at)
            size = int(min(_SLICE_EVENTS, max(due - self.ensemble.learned, 1)))
            high = min(int(np.searchsorted(ts, ts[: low + size][-1], "right")), low + 2 * _SLICE_EVENTS)
            profiled = profile(
                events.take(order[low:high]), self.users, self.ensemble.config, sample_rate(self.sampled)
            )
            self.users.write(profiled.changes)
            self.users.clicks.update(profiled.clicks[profiled.clicks != 0].tolist())
            self.sampled += int(np.count_nonzero(profiled.lessons.targets))
            learn(self.ensemble, profiled.lessons, self.quality.update)
            low = high
            if self.ensemble.learned >= (due if low < len(order) else self._next_due):
                self._look_after_versions()
                trained_at = self.ensemble.learned

    def records(self, item_ids: Sequence[str]) -> list[bytes | None]:
        return list(map(self.items.get, item_ids))

    def revise(self, revised: Revised) -> None:
        self.ensemble.catalogue.update(revised.updates)
        for item_id, record in revised.records.items():
            if record is None:
                self.items.pop(item_id, None)
            else:
                self.items[item_id] = record

    def obey(self, commands: Iterable[Command]) -> None:
        """Each is carried out with all that follows from it, before the next."""
        for _, run in groupby(commands, lambda own: isinstance(own, Describe) or id(own)):
            due = list(run)
            while due:
                outcome = obey(due, self.users, self.ensemble.config)
                self.ensemble.forget(np.array(outcome.erased, np.int64))
                due = [command for _, command in outcome.sent]

    def install(self) -> None:
        """Serve the versions that the ledgers name."""
        self.serving = train.install(map(type, self._trained), self.versions, self.ensemble.memory.fitted)
        self._next_due = self._due()

    def _look_after_versions(self) -> None:
        """Review and retrain what is due. Only counts of events decide that, so a replay repeats."""
        events, config = self.ensemble.learned, self.ensemble.config
        histories = cache(lambda: read_histories(self.ensemble, self.users.chunks()))
        for model in self._trained:
            train.close_interrupted(model.name, self.versions)
            ledger = self.versions.ledger(model.name)
            if events >= (due := train.training_due(ledger, config)) or events >= train.review_due(ledger):
                train.review(model, histories(), self.versions)
                if events >= due:
                    effort = train.effort_for(ledger, events, config)
                    effort.rows = min(effort.rows, 2 * config.train_events * config.train_passes)
                    train.train(model, histories(), self.versions, events, effort)
                self.serving |= train.install([type(model)], self.versions, self.ensemble.memory.fitted)
        self._next_due = self._due()

    def _due(self) -> float:
        """The count of events at which a trained model next needs attention."""
        ledgers, config = [self.versions.ledger(model.name) for model in self._trained], self.ensemble.config
        return min((min(train.training_due(own, config), train.review_due(own)) for own in ledgers), default=math.inf)

    def predict_rating(
        self, user_id: str, item_key: int, context: np.ndarray | None, model: str | None = None
    ) -> float:
        """NaN until a rating has been learned."""
        queries = ask(self.ensemble, self.users.read([user_id]), context)
        rows = self.ensemble.memory.items.find(np.array([item_key]))
        return float(self.ensemble.predictor(model, context is not None).predict(queries, rows)[0])
