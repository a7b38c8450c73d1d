"""Models that come down to one number for a user and an item. They work in stars: ratings mapped onto 1 to 5."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.pool import Pool
from eddyrec.models.jit import kernel
from eddyrec.models.sparse import Sparse
from eddyrec.models.tables import Memory
from eddyrec.models.weights import Weights, stars_of

_SEARCHED = 200
_CLEAR = 0.2  # a score above this is worth giving as a reason


class Predictor(ABC):
    @abstractmethod
    def predict(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Each query's rating of its item (-1 if unknown), on the users' own scale; NaN before any rating."""


class Scorer(Model):
    """Looks for candidates among the items that the latest events were most often on."""

    features: ClassVar[tuple[Feature, ...]] = (Feature("score", 0.3),)
    reason: ClassVar[str]

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.weights, self.pool = Weights(memory, config), Pool(memory, self.name)

    @property
    def ready(self) -> bool:
        """Whether `scores` has anything to go by."""
        return True

    @abstractmethod
    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """Of a size near 1, and 0 for no opinion."""

    def learn(self, batch: Batch) -> None:
        self.pool.add(batch.steps["item"][batch.at])

    def offer(self, queries: Queries) -> list[Offer]:
        items, counts = self.pool.distinct()
        return self._search(queries, items[np.argsort(-counts, kind="stable")[:_SEARCHED]], 15)

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        if self.ready:
            out[0] = self.scores(queries, candidates).clip(-8, 8)
            evidence[out[0] > _CLEAR] = 0

    def explain(self, evidence: int) -> str:
        return self.reason

    def opinions(self, taste: Ragged, clicks: bool) -> Sparse:
        """Each user's latest stars for each item, newest first. With `clicks`, unrated events get a level too."""
        return _opinions(*taste, clicks, *self.weights.scale())

    def _search(self, queries: Queries, items: np.ndarray, quota: int) -> list[Offer]:
        if not self.ready:
            return []
        searched = Ragged(np.tile(items, len(queries)), np.arange(len(queries) + 1) * len(items))
        scores = self.scores(queries, searched).reshape(len(queries), len(items))
        return [Offer.to_all(items, scores, np.ones(len(queries), np.bool_), quota)]


class Rater(Scorer, Predictor):
    """Its score is the predicted rating, less the mean of all ratings."""

    @property
    def ready(self) -> bool:
        return self.weights.rated

    @abstractmethod
    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """The predicted ratings. A candidate may be -1."""

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        return self.stars(queries, candidates) - self.weights.mean_stars()

    def predict(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        if not self.weights.rated:
            return np.full(len(items), np.nan)
        stars = self.stars(queries, Ragged(items, np.arange(len(items) + 1))) if self.ready else None
        return self.weights.ratings(np.full(len(items), self.weights.mean_stars()) if stars is None else stars)


@kernel
def _opinions(taste: np.ndarray, starts: np.ndarray, clicks: bool, low: float, high: float) -> Sparse:
    found, filled = Sparse(np.zeros_like(starts), np.empty(len(taste), np.int32), np.empty(len(taste), np.float32)), 0
    for user in range(len(starts) - 1):
        for own in taste[starts[user] : starts[user + 1]]:
            if clicks or not np.isnan(own["rating"]):
                found.columns[filled], found.values[filled] = (
                    own["item"],
                    stars_of(own["rating"], own["weight"], low, high),
                )
                filled += 1
        found.starts[user + 1] = filled
    return Sparse(found.starts, found.columns[:filled], found.values[:filled])
