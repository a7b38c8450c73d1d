"""Two ways to describe an item: by its attributes, or by the ratings that it has had."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from eddyrec.models.arrays import LESSON_HISTORY, RECENT
from eddyrec.models.base import Batch
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.jit import kernel
from eddyrec.models.sparse import Sparse
from eddyrec.models.symbolic import modal
from eddyrec.models.tables import Memory
from eddyrec.models.weights import Weights, stars_of


class Descriptions(ABC):
    ordered: ClassVar[bool] = False
    _marks = np.zeros(0, np.int32)

    @abstractmethod
    def attributes(self) -> tuple[np.ndarray, int]:
        """Each category's attribute, and how many attributes there are."""

    @abstractmethod
    def _counts(self, items: np.ndarray) -> Sparse: ...

    def of(self, items: np.ndarray) -> Sparse:
        """A description for each of these rows; empty for -1."""
        modal.normalise(rows := self._counts(items), *self.attributes())
        return rows

    def profiles(self, opinions: Sparse) -> Sparse:
        levels = modal.levels_of(opinions.values)
        return modal.profiles(self.of(opinions.columns), levels, opinions.starts, *self.attributes(), self._scratch())

    def compare(self, first: Sparse, second: Sparse, lows: np.ndarray, highs: np.ndarray, variant: int) -> np.ndarray:
        return modal.dissimilarities(
            first, second, lows, highs, *self.attributes(), variant, self.ordered, self._scratch()
        )

    def _scratch(self) -> np.ndarray:
        if len(self._marks) < len(fields := self.attributes()[0]):
            self._marks = np.zeros(len(fields), np.int32)
        return self._marks


class ByContent(Descriptions):
    """Categories are traits, with equal weights within an attribute."""

    def __init__(self, memory: Memory) -> None:
        self.catalogue = Catalogue(memory)

    def attributes(self) -> tuple[np.ndarray, int]:
        return self.catalogue.trait_fields.values, self.catalogue.attributes

    def _counts(self, items: np.ndarray) -> Sparse:
        traits = self.catalogue.traits_of(items)
        return Sparse(traits.starts, traits.values, np.ones(len(traits.values), np.float32))


class ByRatings(Descriptions):
    """Categories are the five levels, weighted by how many users put the item there."""

    ordered = True

    def __init__(self, memory: Memory, weights: Weights) -> None:
        self._histograms = memory.items.column("levels", np.dtype([("users", "<i4", (modal.LEVELS,))]))
        self._weights = weights

    def attributes(self) -> tuple[np.ndarray, int]:
        return np.zeros(modal.LEVELS, np.int32), 1

    def learn(self, batch: Batch) -> None:
        histograms = self._histograms
        _count(histograms.values, histograms.changed, batch.steps, batch.first, batch.at, *self._weights.scale())

    def _counts(self, items: np.ndarray) -> Sparse:
        counts = self._histograms.values["users"][items] * (items >= 0)[:, None]
        owners, levels = np.nonzero(counts)
        return Sparse.of(owners, levels, counts[owners, levels], len(items))


@kernel
def _count(
    histograms: np.ndarray,
    changed: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    low: float,
    high: float,
) -> None:
    """A changed opinion leaves its old level, if that is among the user's recent events. A click changes no rating."""
    for event, place in enumerate(at):
        step, old = steps[place], -1
        reach = LESSON_HISTORY if np.isnan(step["rating"]) else RECENT
        for n in range(max(first[event], place - reach), place):
            if steps[n]["item"] == step["item"] and (old < 0 or not np.isnan(steps[n]["rating"])):
                old = n
        if old >= 0 and np.isnan(step["rating"]):
            continue
        users, changed[step["item"]] = histograms[step["item"]]["users"], True
        if old >= 0:
            level = int(stars_of(steps[old]["rating"], steps[old]["weight"], low, high) - 0.5)
            users[level] = max(users[level] - 1, 0)
        users[int(stars_of(step["rating"], step["weight"], low, high) - 0.5)] += 1
