"""Content-based methods: they compare a user's own items with each candidate, and need no other user."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged, spans, starts_of
from eddyrec.models.base import Batch, Offer, Queries
from eddyrec.models.items.trait_index import TraitIndex
from eddyrec.models.ranking.candidates import top
from eddyrec.models.scorers import Rater, Scorer
from eddyrec.models.sparse import Sparse
from eddyrec.models.symbolic import modal
from eddyrec.models.symbolic.descriptions import ByContent
from eddyrec.models.tables import Memory

MAX_PROFILE_ITEMS = 128  # the latest
_SEEDS = 4  # traits of each of the two highest levels
_NEAREST = 5
_NEUTRAL = 3.0


class Cmbf(Scorer):
    """Content-based filtering with modal profiles: an item's closeness to each level, weighted from -2 to 2.

    The profile is worked out from the user's latest opinion of each item. So every event updates it, and a changed
    rating leaves its old level.
    """

    name = "cmbf"
    reason = "matches the kinds of item you like"

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.descriptions, self.index = ByContent(memory), TraitIndex(memory)

    @property
    def ready(self) -> bool:
        return self.descriptions.catalogue.traits.size > 0

    def learn(self, batch: Batch) -> None:
        self.index.learn(batch)

    def retire(self, gone: np.ndarray) -> None:
        self.index.retire(gone)

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.ready:
            return []
        profiles, count = queries.once(self.profiles), len(queries)
        best = np.hstack(np.split(top(profiles.values, profiles.starts[-2 * count - 1 :], _SEEDS), 2))
        return [
            self.index.offer(np.append(profiles.columns, np.int32(-1))[best], np.append(profiles.values, 0)[best], 10)
        ]

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """The method's score, less that of an item with nothing in common with any level."""
        closeness, levels = self._closeness(queries, candidates), np.flatnonzero(modal.LEVEL_WEIGHTS)
        apart = 1 - modal.disjoint(modal.VARIANTS[self.config.symbolic_variant or "a"])
        return 30 * modal.LEVEL_WEIGHTS[levels] @ np.maximum(closeness[levels] - apart, 0)

    def published_scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        return modal.LEVEL_WEIGHTS @ self._closeness(queries, candidates)

    def profiles(self, queries: Queries) -> Sparse:
        return self.descriptions.profiles(self.latest(queries))

    def latest(self, queries: Queries) -> Sparse:
        return self.opinions(queries.taste, clicks=True).take(np.arange(len(queries)), MAX_PROFILE_ITEMS)

    def _closeness(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """(levels, candidates): 1 less the dissimilarity; 0 for a level that is empty, or that has no weight."""
        profiles, items = queries.once(self.profiles), self.descriptions.of(candidates.values)
        used = (profiles.lengths > 0) & (modal.LEVEL_WEIGHTS != 0).repeat(len(queries))
        lows, lengths = (np.tile(own, modal.LEVELS) for own in (candidates.starts[:-1], candidates.lengths))
        variant, closeness = modal.VARIANTS[self.config.symbolic_variant or "a"], np.zeros(lengths.sum(), np.float32)
        closeness[used.repeat(lengths)] = 1 - self.descriptions.compare(
            profiles, items, lows, lows + lengths * used, variant
        )
        return closeness.reshape(modal.LEVELS, -1)


class KnnContent(Rater):
    """The mean of the user's ratings of the five most similar items, weighted by the mean cosine over attributes."""

    name = "knn_cb"
    reason = "like items that you rated highly"

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.descriptions = ByContent(memory)

    @property
    def ready(self) -> bool:
        return self.descriptions.catalogue.traits.size > 0

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        sums, weights, means = self._nearest(queries, candidates)
        return np.where(weights > 1e-6, sums / np.maximum(weights, 1e-6), means)

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """Unlike the rating, this grows with the similarity, so it also ranks for a user who only clicks."""
        sums, weights, _ = self._nearest(queries, candidates)
        return (sums - _NEUTRAL * weights) / 2

    def _nearest(self, queries: Queries, candidates: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each candidate, the sums of similarity times stars and of similarity, and its user's mean stars."""
        own = self.opinions(queries.taste, clicks=True).take(np.arange(len(queries)), MAX_PROFILE_ITEMS)
        lows, highs = (ends.repeat(candidates.lengths) for ends in (own.starts[:-1], own.starts[1:]))
        described = self.descriptions.of(candidates.values), self.descriptions.of(own.columns)
        similar = 1 - self.descriptions.compare(*described, lows, highs, modal.COSINE)
        nearest = top(similar, starts_of(highs - lows), _NEAREST)
        weights, stars = np.append(similar, 0)[nearest], np.append(own.values[spans(lows, highs)], 0)[nearest]
        means = np.where(own.lengths, own.sums(own.values) / np.maximum(own.lengths, 1), self.weights.mean_stars())
        return (weights * stars).sum(axis=1), weights.sum(axis=1), means.repeat(candidates.lengths)
