"""Models that are fitted now and then, on many users' histories, and served in versions."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Model

Arrays = dict[str, np.ndarray]  # all of a version


@dataclass
class Histories:
    """What some users did. Events after `cutoff` are held out: they judge a version, and must not shape it."""

    steps: Ragged  # STEP, oldest first: window rows, and then the latest events one by one
    events: np.ndarray  # how many each user has had in all
    user_keys: np.ndarray
    traits: Ragged
    cutoff: int = 0

    def owners(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.steps.starts, steps, "right") - 1

    def take(self, users: np.ndarray) -> "Histories":
        parts = self.steps.take(users), self.events[users], self.user_keys[users], self.traits.take(users)
        return Histories(*parts, self.cutoff)

    def lack_of_ratings(self) -> str:
        return "There are no ratings." if np.isnan(self.steps.values["rating"]).all() else ""

    def around(self, steps: np.ndarray) -> tuple["Histories", np.ndarray]:
        """Only the users who own `steps`, and where those steps are then."""
        users, places = np.unique(owners := self.owners(steps), return_inverse=True)
        some = self.take(users)
        return some, steps - self.steps.starts[owners] + some.steps.starts[places]


@dataclass
class Effort:
    """What one fit may use. It stops at `rows` steps read, counting repeats, or after `seconds`."""

    rows: int
    seed: int = 0
    seconds: float = math.inf
    device: str = "auto"
    used: str = "cpu"  # the kind of device that the fit ran on


class Trained(Model):
    """`fit` and `judge` run in the train stage. Wherever the model serves, `fitted` is the version in use."""

    @property
    def fitted(self) -> Any:
        """What `open` made of the serving version, or None if there is none."""
        return self.memory.fitted.get(self.name)

    def learn(self, batch: Batch) -> None:
        """New events reach the model through the queries."""

    def lacks(self, histories: Histories) -> str:
        """Why this model has no use for such a log, if it has none."""
        return ""

    def predicts(self, steps: np.ndarray) -> np.ndarray:
        """Which steps are of a kind to judge a version by."""
        return np.ones(len(steps), np.bool_)

    @staticmethod
    @abstractmethod
    def open(arrays: Arrays) -> Any:
        """Make a version ready for use. This may be slow, and runs in a thread of its own."""

    @abstractmethod
    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        """A new version, from the events up to the cutoff. Raises TrainingError if there can be none."""

    @abstractmethod
    def judge(self, histories: Histories, fitted: Any, judged: np.ndarray) -> np.ndarray:
        """How well an opened version predicts each of the steps `judged`: higher is better, and NaN if it is not to.

        With None for `fitted`, the same for the simple baseline that a first version has to reach.
        """
