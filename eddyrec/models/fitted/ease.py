"""A low-rank EASE (Steck, 2019): a ridge regression of each item on all the others, over users' whole histories."""

from typing import NamedTuple

import numpy as np

from eddyrec.errors import TrainingError
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Offer, Queries
from eddyrec.models.fitted.offline import Fitted
from eddyrec.models.fitted.trained import Arrays, Effort, Histories
from eddyrec.models.jit import dot, kernel, lean_kernel
from eddyrec.models.svd.updates import truncated
from eddyrec.models.tables import Table

RANK = 64
MAX_ITEMS = 50_000
_RIDGE = 60.0
_SHORTLIST = 512  # the items with the most users, among which it looks for candidates
_TASTE_ITEMS = 512  # a user's latest
_DECAY = 0.95
_SCALE = 60.0


class _Version(NamedTuple):
    table: Table
    vectors: np.ndarray  # (items, RANK)
    gains: np.ndarray


class Ease(Fitted):
    """The weight of item i for j is w_i . w_j / (1 - |w_j|²), with W = V S / sqrt(S² + ridge) from X = U S V'.

    Unlike counts of pairs, that leaves out what the user's other items already explain. Rows of X are scaled down with
    their length, so that heavy users do not decide everything.
    """

    name = "ease"
    features = (Feature("recent", 0.2), Feature("weighted", 0.2))
    reason = "often chosen by people with your history"

    @staticmethod
    def open(arrays: Arrays) -> _Version:
        vectors = arrays["vectors"]
        return _Version(Table.of(arrays["keys"]), vectors, _SCALE / np.maximum(1 - (vectors**2).sum(axis=1), 0.1))

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        chosen = self.known(histories, clicks=True)
        chosen = chosen.where((chosen.lengths > 1).repeat(chosen.lengths))
        if not len(items := chosen.commonest(MAX_ITEMS)):
            raise TrainingError("No user has chosen two items.")
        items = items[np.argsort(-np.bincount(chosen.columns)[items], kind="stable")]
        chosen = chosen.within(items)
        chosen = chosen.holding(((chosen.lengths + 1) ** -0.25).repeat(chosen.lengths))
        basis, values = truncated(chosen.matrix(len(items)).T, RANK, effort.seed)
        vectors = np.ascontiguousarray(basis * values / np.sqrt(values**2 + _RIDGE), np.float32)
        return {"keys": self.memory.items.keys.values[items], "vectors": vectors}

    def learn(self, batch: Batch) -> None:
        """New events reach it through the queries."""

    def offer(self, queries: Queries) -> list[Offer]:
        if (version := self.fitted) is None:
            return []
        items = self.memory.items.find(version.table.keys.values[: min(version.table.size, _SHORTLIST)])
        users = queries.once(self._fold_in).sum(axis=1)
        scores = users @ version.vectors[: len(items)].T * version.gains[: len(items)]
        return [Offer.to_all(items, scores, users.any(axis=1), 20)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        if (version := self.fitted) is not None:
            numbers = version.table.find(self.memory.items.keys.values[candidates.values])
            _match(version.vectors, version.gains, queries.once(self._fold_in), numbers, candidates.starts, out)
            np.arcsinh(out, out=out)
            evidence[out[1] > 0.2] = 0

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        out = np.zeros((len(self.features), len(candidates.values)), np.float32)
        self.describe(queries, candidates, out, np.empty(len(candidates.values)))
        return out.mean(axis=0)

    def _fold_in(self, queries: Queries) -> np.ndarray:
        taste, starts = queries.taste
        numbers = self.fitted.table.find(self.memory.items.keys.values[taste["item"]])
        return _fold_in(self.fitted.vectors, numbers, taste, starts)


@kernel
def _fold_in(vectors: np.ndarray, numbers: np.ndarray, taste: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Two sums of each user's items' vectors: weighted by how recent, and by the time windows."""
    users = np.zeros((len(starts) - 1, 2, RANK), np.float32)
    for query in range(len(users)):
        recent, weighted = users[query, 0], users[query, 1]
        recency, recent_squares, squares = np.float32(1), np.float32(1e-9), np.float32(1e-9)
        for n in range(starts[query], min(starts[query + 1], starts[query] + _TASTE_ITEMS)):
            if taste[n]["weight"] > 0:
                weight = np.sqrt(abs(taste[n]["weight"]))
                for k in range(RANK if numbers[n] >= 0 else 0):
                    recent[k] += recency * vectors[numbers[n], k]
                    weighted[k] += weight * vectors[numbers[n], k]
                recent_squares, squares = recent_squares + recency * recency, squares + weight * weight
                recency *= np.float32(_DECAY)
        for k in range(RANK):
            recent[k], weighted[k] = recent[k] / np.sqrt(recent_squares), weighted[k] / np.sqrt(squares)
    return users


@lean_kernel
def _match(
    vectors: np.ndarray, gains: np.ndarray, users: np.ndarray, numbers: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    for query in range(len(users)):
        for place in range(starts[query], starts[query + 1]):
            for line in range(2 if numbers[place] >= 0 else 0):
                out[line, place] = gains[numbers[place]] * dot(vectors[numbers[place]], users[query, line])
