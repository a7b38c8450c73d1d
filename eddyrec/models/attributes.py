"""Items that share rare traits with what a user chose."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.catalogue import Catalogue
from eddyrec.models.jit import kernel
from eddyrec.models.slots import bump, offer_slots, slots_dtype, squash
from eddyrec.models.tables import Memory

_FADE = 0.005
_SEED_TRAITS = 24
_STEPS = 32
_ROOTS = np.concatenate([[0, 0], np.arange(2, 4096) ** -0.25]).astype(np.float32)
_DECAYS = np.array([0.8, 0.0, 0.98, 0.8], np.float32)[:, None] ** np.arange(_STEPS, dtype=np.float32)
_DECAYS *= np.array([0.2, 1, 0.03, 0.2], np.float32)[:, None]
_DISLIKED = 3  # the line of _DECAYS that is applied to dislikes


class Attributes(Model):
    """Cosine between items' traits, each weighted by its rarity. Candidates are what lately sold under those traits."""

    name = "attributes"
    features = (
        Feature("recent", 0.3, opinion=1),
        Feature("last"),
        Feature("many", 0.3),
        Feature("disliked", opinion=-1),
    )

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.catalogue = Catalogue(memory)
        self.lately = self.catalogue.traits.column("lately", slots_dtype(32))
        self._sums = np.zeros((0, len(_DECAYS)), np.float32)

    def learn(self, batch: Batch) -> None:
        if self.catalogue.traits.size:
            _learn(
                self.catalogue.item_traits.values,
                self.lately.values,
                self.lately.changed,
                batch.steps,
                batch.at,
                batch.freshness,
            )

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.catalogue.traits.size:
            return []
        seeds, weights = _seeds(
            self.catalogue.item_traits.values, self.catalogue.holders.values, self.memory.items.size, queries.recent
        )
        return [offer_slots(self.lately.values, seeds, weights, 5.0, 20)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        catalogue = self.catalogue
        if not catalogue.traits.size:
            return
        if len(self._sums) < catalogue.traits.size:
            self._sums = np.zeros((catalogue.traits.capacity, len(_DECAYS)), np.float32)
        known = (catalogue.item_traits.values, catalogue.holders.values, self.memory.items.size)
        _describe(*known, queries.recent, self._sums, *candidates, out, evidence)
        squash(out, 40)

    def explain(self, evidence: int) -> str:
        field, value = self.catalogue.names.values[evidence]
        return f"like what you chose ({field}: {value})"


@kernel
def _learn(
    traits: np.ndarray,
    lately: np.ndarray,
    changed: np.ndarray,
    steps: np.ndarray,
    at: np.ndarray,
    freshness: np.ndarray,
) -> None:
    for event, place in enumerate(at):
        item = steps[place]["item"]
        for n in range(traits[item]["count"] * (steps[place]["weight"] > 0)):
            bump(lately, changed, traits[item]["rows"][n], item, freshness[event], _FADE)


@kernel
def _rarity(held: int, scale: np.float32) -> np.float32:
    """(items / holders) ** 0.25 - 1, given `scale` = items ** 0.25. A trait of one item alone can match nothing."""
    root = _ROOTS[held] if held < len(_ROOTS) else np.float32(held**-0.25)
    return max(scale * root - np.float32(1), np.float32(0))


@kernel
def _length(own: np.ndarray, count: int, holders: np.ndarray, scale: np.float32) -> np.float32:
    squares = np.float32(1)
    for n in range(count):
        squares += _rarity(holders[own[n]], scale) ** 2
    return np.sqrt(squares)


@kernel
def _seeds(traits: np.ndarray, holders: np.ndarray, items: int, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seeds = np.full((len(recent), _SEED_TRAITS), -1, np.int32)
    weights, scale = np.zeros(seeds.shape, np.float32), np.float32(items**0.25)
    for query in range(len(recent)):
        filled = 0
        for back in range(8):
            item = recent[query, back]["item"]
            if item >= 0 and recent[query, back]["weight"] > 0:
                own, count = traits[item]["rows"], traits[item]["count"]
                unit = _DECAYS[0, back] / _length(own, count, holders, scale)
                for n in range(count):
                    if filled < _SEED_TRAITS and holders[own[n]] > 1:
                        seeds[query, filled], weights[query, filled] = own[n], unit * _rarity(holders[own[n]], scale)
                        filled += 1
    return seeds, weights


@kernel
def _describe(
    traits: np.ndarray,
    holders: np.ndarray,
    items: int,
    recent: np.ndarray,
    sums: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    evidence: np.ndarray,
) -> None:
    scale = np.float32(items**0.25)
    for query in range(len(recent)):
        for back in range(_STEPS):
            item, opinion = recent[query, back]["item"], recent[query, back]["weight"]
            if item >= 0 and opinion != 0:
                own, count = traits[item]["rows"], traits[item]["count"]
                unit = np.float32(1) / _length(own, count, holders, scale)
                for n in range(count):
                    weight = unit * _rarity(holders[own[n]], scale)
                    for k in range(len(_DECAYS)):
                        if (opinion < 0) == (k == _DISLIKED):
                            sums[own[n], k] += weight * _DECAYS[k, back]
        for place in range(starts[query], starts[query + 1]):
            own = traits[candidates[place]]["rows"]
            squares, best, best_trait = np.float32(1), np.float32(0), -1
            lately = last = many = disliked = np.float32(0)
            for n in range(traits[candidates[place]]["count"]):
                trait, weight = own[n], _rarity(holders[own[n]], scale)
                squares += weight * weight
                lately, last = lately + weight * sums[trait, 0], last + weight * sums[trait, 1]
                many, disliked = many + weight * sums[trait, 2], disliked + weight * sums[trait, _DISLIKED]
                if weight * sums[trait, 0] > best:
                    best, best_trait = weight * sums[trait, 0], trait
            unit = np.float32(1) / np.sqrt(squares)
            out[0, place], out[1, place] = lately * unit, last * unit
            out[2, place], out[_DISLIKED, place] = many * unit, disliked * unit
            if best * unit > 0.002:
                evidence[place] = best_trait
        for back in range(_STEPS):
            item = recent[query, back]["item"]
            for n in range(traits[item]["count"] * (item >= 0)):
                for k in range(len(_DECAYS)):
                    sums[traits[item]["rows"][n], k] = 0
