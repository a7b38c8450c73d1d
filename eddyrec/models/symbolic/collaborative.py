"""Collaborative methods: what the most similar members of a panel thought of an item. They differ in who is similar."""

from abc import abstractmethod

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Queries
from eddyrec.models.fitted import panel
from eddyrec.models.fitted.offline import Fitted
from eddyrec.models.fitted.trained import Arrays, Effort, Histories
from eddyrec.models.scorers import Rater
from eddyrec.models.sparse import Sparse, places_in
from eddyrec.models.symbolic import modal
from eddyrec.models.symbolic.content import MAX_PROFILE_ITEMS
from eddyrec.models.symbolic.descriptions import ByContent, ByRatings, Descriptions
from eddyrec.models.tables import Memory

_NEUTRAL = 3.0  # the mean of a user who has only clicked
_FULL_TRUST = 50  # co-rated items


class Neighbourhood(Fitted, Rater):
    """Predicts the user's mean, plus the neighbours' departures from theirs, weighted by similarity.

    A rating divides by the similarities of the neighbours who rated the item. Ranking divides by those of all
    neighbours, so that one enthusiast does not outweigh many.
    """

    reason = "liked by people with your taste"
    neighbours = 30

    @property
    def ready(self) -> bool:
        return self.fitted is not None

    @abstractmethod
    def similarities(self, opinions: Sparse) -> np.ndarray:
        """(users, members)."""

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        members, opinions = panel.choose(self.known(histories, clicks=True))
        means, items = (
            self._means(self.known(histories, clicks=False).take(members)),
            opinions.commonest(panel.MAX_ITEMS),
        )
        departures = opinions.holding(opinions.values - means.repeat(opinions.lengths)).within(items)
        arrays = {"keys": histories.user_keys[members], "items": items} | departures.as_arrays("departures")
        return arrays | self._describe(opinions, items).as_arrays("members")

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        sums, weights, _ = queries.once(self._sums)
        means = self._means(self.opinions(queries.taste, clicks=False), self.weights.mean_stars())
        return means.repeat(candidates.lengths) + self._at(sums / np.maximum(weights, 1e-9), candidates)

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        sums, _, totals = queries.once(self._sums)
        return 3 * self._at(sums / np.maximum(totals, 1e-9)[:, None], candidates)

    def _describe(self, opinions: Sparse, items: np.ndarray) -> Sparse:
        """What `similarities` needs of the members."""
        return opinions.within(items)

    def _sums(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arrays, similar = self.fitted, self.similarities(self.opinions(queries.taste, clicks=True))
        similar[self.unheard(queries)] = 0
        departures = Sparse.stored(arrays, "departures")
        return panel.neighbour_sums(similar, departures, len(arrays["items"]), self.neighbours, self.neighbours)

    def _at(self, matrix: np.ndarray, candidates: Ragged) -> np.ndarray:
        return panel.at_candidates(matrix, places_in(self.fitted["items"], candidates.values), candidates.lengths)

    @staticmethod
    def _means(stars: Sparse, otherwise: float = _NEUTRAL) -> np.ndarray:
        return np.where(stars.lengths, stars.sums(stars.values) / np.maximum(stars.lengths, 1), otherwise)


class KnnCollaborative(Neighbourhood):
    """Pearson's r on the co-rated items, shrunk when those are few. Users who only click are similar to nobody."""

    name = "knn_cf"

    def lacks(self, histories: Histories) -> str:
        return histories.lack_of_ratings()

    def similarities(self, opinions: Sparse) -> np.ndarray:
        items = self.fitted["items"]
        sums = panel.co_rated(opinions.within(items), Sparse.stored(self.fitted, "members"), len(items))
        count, own, other, products, own_squares, other_squares = sums.astype(np.float64)
        spread = (count * own_squares - own**2).clip(0) * (count * other_squares - other**2).clip(0)
        pearson = np.where(spread > 1e-3, (count * products - own * other) / np.sqrt(spread + 1e-30), 0)
        return (pearson * np.minimum(count / _FULL_TRUST, 1)).astype(np.float32)


class ByProfile(Neighbourhood):
    """Similarity is the mean closeness of two profiles' levels; a level that either lacks counts as 0."""

    descriptions: Descriptions

    @property
    @abstractmethod
    def variant(self) -> int: ...

    def similarities(self, opinions: Sparse) -> np.ndarray:
        own, members = self._describe(opinions, self.fitted["items"]), Sparse.stored(self.fitted, "members")
        size = members.rows // modal.LEVELS
        lows = (np.arange(modal.LEVELS) * size).repeat(opinions.rows)
        closeness = 1 - self.descriptions.compare(own, members, lows, lows + size, self.variant)
        both = (own.lengths > 0).reshape(modal.LEVELS, -1, 1) & (members.lengths > 0).reshape(modal.LEVELS, 1, -1)
        return np.asarray((closeness.reshape(both.shape) * both).mean(axis=0))

    def _describe(self, opinions: Sparse, items: np.ndarray) -> Sparse:
        return self.descriptions.profiles(opinions.take(np.arange(opinions.rows), MAX_PROFILE_ITEMS))


class Hmbf(ByProfile):
    """Hybrid filtering: profiles of the items' attributes find the neighbours."""

    name = "hmbf"

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.descriptions = ByContent(memory)

    @property
    def variant(self) -> int:
        return modal.VARIANTS[self.config.symbolic_variant or "a"]

    @property
    def ready(self) -> bool:
        """A replica may not yet have all the traits that the version names."""
        return super().ready and self.fitted["traits"] <= self.memory.table("traits").size

    def lacks(self, histories: Histories) -> str:
        return "" if self.memory.table("traits").size else "No item has attributes."

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        return super().fit(histories, previous, effort) | {"traits": np.array([self.memory.table("traits").size])}


class Smcf(ByProfile):
    """Symbolic collaborative filtering: profiles of the items' rating histograms find the neighbours.

    A query's profile uses today's histograms, and the members' those of when the version was fitted.
    """

    name = "smcf"
    descriptions: ByRatings

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.descriptions = ByRatings(memory, self.weights)

    @property
    def variant(self) -> int:
        """Popular items get every level, and A cannot tell equal supports apart."""
        return modal.VARIANTS[self.config.symbolic_variant or "b"]

    def learn(self, batch: Batch) -> None:
        super().learn(batch)
        self.descriptions.learn(batch)
