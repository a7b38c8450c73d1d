"""Scorers that the train stage fits: their data, and how their versions are judged."""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from eddyrec.models.arrays import COUNTER, Ragged, starts_of
from eddyrec.models.base import Queries, Users
from eddyrec.models.fitted.trained import Arrays, Histories, Trained
from eddyrec.models.ranking.queries import queries_of
from eddyrec.models.scorers import Rater, Scorer
from eddyrec.models.sparse import Sparse

_USERS_AT_ONCE = 2000
_RIVALS = 30


class Fitted(Scorer, Trained):
    """A version names items and traits by their rows, which are never renumbered. One that takes over the row of an
    expired one has that one's parameters until the next version.

    It is judged by how often it puts a liked item above, or a disliked one below, items drawn from the other judged
    events. Drawn from older ones, they would reward a version for not knowing the new items.
    """

    _trial: Any = None

    @staticmethod
    def open(arrays: Arrays) -> Any:
        return arrays

    @property
    def fitted(self) -> Any:
        return super().fitted if self._trial is None else self._trial

    @property
    def ready(self) -> bool:
        return self.fitted is not None and super().ready

    def trying(self, fitted: Any) -> Self:
        """This model with another opened version."""
        other = copy.copy(self)
        other._trial = fitted
        return other

    def judge(self, histories: Histories, fitted: Any, judged: np.ndarray) -> np.ndarray:
        steps = histories.steps.values
        if fitted is None:
            return np.full(len(judged), 0.5)
        items = np.random.default_rng(0).choice(steps["item"][judged], (len(judged), _RIVALS + 1))
        items[:, 0] = steps["item"][judged]
        candidates = Ragged(items.ravel(), np.arange(len(judged) + 1) * items.shape[1])
        scores = self.trying(fitted).scores(self.before(histories, judged), candidates).reshape(items.shape)
        return 0.5 + np.sign(steps["weight"][judged]) * np.sign(scores[:, :1] - scores[:, 1:]).mean(axis=1) / 2

    def unheard(self, queries: Queries) -> np.ndarray:
        """(queries, members of the version's panel): who is not to be asked, being the user or having been erased."""
        members = self.fitted["keys"]
        return np.asarray((queries.users.keys[:, None] == members) | (self.memory.erased.find(members) >= 0))

    def before(self, histories: Histories, steps: np.ndarray) -> Queries:
        """For each of `steps`, its user as just before it."""
        return self._queries(histories, histories.owners(steps), steps, histories.steps.values["ts"][steps])

    def known(self, histories: Histories, clicks: bool) -> Sparse:
        """Each user's `opinions` at the cutoff."""
        counts = np.add.reduceat(histories.steps.values["ts"] <= histories.cutoff, histories.steps.starts[:-1])
        stops, now, parts = histories.steps.starts[:-1] + counts, np.full(len(counts), histories.cutoff), []
        for users in np.split(np.arange(len(counts)), range(_USERS_AT_ONCE, len(counts), _USERS_AT_ONCE)):
            parts.append(self._queries(histories, users, stops[users], now[users]).taste)
        return self.opinions(Ragged.chain(parts), clicks)

    def _queries(self, histories: Histories, users: np.ndarray, stops: np.ndarray, now: np.ndarray) -> Queries:
        (steps, starts), none = histories.steps, np.zeros(len(users), np.int64)
        counters = Ragged(np.empty(0, COUNTER), starts_of(none))
        about = Users(histories.user_keys[users], stops - starts[users], counters, histories.traits.take(users))
        ranges, context = ((steps, starts[users], stops), (steps, none, none)), np.empty((len(users), 0), np.int64)
        return queries_of(
            *ranges, about, context, none > 0, now, histories.cutoff, self.config.window_days, self.memory
        )


class FittedRater(Fitted, Rater):
    """It is judged by its squared error in stars, and has to beat the mean rating."""

    reason: ClassVar[str] = "rated highly by people with your taste"

    def lacks(self, histories: Histories) -> str:
        return histories.lack_of_ratings()

    def predicts(self, steps: np.ndarray) -> np.ndarray:
        return ~np.isnan(steps["rating"])

    def judge(self, histories: Histories, fitted: Any, judged: np.ndarray) -> np.ndarray:
        steps, predicted = histories.steps.values[judged], np.full(len(judged), self.weights.mean_stars())
        if fitted is not None:
            candidates = Ragged(steps["item"].copy(), np.arange(len(judged) + 1))
            predicted = self.trying(fitted).stars(self.before(histories, judged), candidates).clip(1, 5)
        return -((predicted - self.weights.stars(steps["rating"])) ** 2)
