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
_DECAYS = np.array([0.8, 0.0, 0.98, 0.8], np.float32)[:, None] ** np.arange(64, dtype=np.float32)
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
            _learn(self.catalogue.item_traits.values, self.lately.values, self.lately.changed, batch.steps, batch.at)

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
def _learn(traits: np.ndarray, lately: np.ndarray, changed: np.ndarray, steps: np.ndarray, at: np.ndarray) -> None:
    for place in at:
        item = steps[place]["item"]
        for n in range(traits[item]["count"] * (steps[place]["weight"] > 0)):
            bump(lately, changed, traits[item]["rows"][n], item, 1.0, _FADE)


@kernel
def _rarities(traits: np.ndarray, holders: np.ndarray, items: int, item: int, out: np.ndarray) -> int:
    """Write the item's trait weights, scaled to about unit length, and return how many it has."""
    count, squares = traits[item]["count"], np.float32(1)
    for n in range(count):
        # A trait that only this item has can match nothing.
        held = holders[traits[item]["rows"][n]]
        out[n] = np.sqrt(np.sqrt(np.float32((items + 1) / held))) - 1 if held > 1 else 0
        squares += out[n] * out[n]
    for n in range(count):
        out[n] /= np.sqrt(squares)
    return count


@kernel
def _seeds(traits: np.ndarray, holders: np.ndarray, items: int, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seeds = np.full((len(recent), _SEED_TRAITS), -1, np.int32)
    weights = np.zeros(seeds.shape, np.float32)
    rarities = np.empty(len(traits[0]["rows"]), np.float32)
    for query in range(len(recent)):
        filled = 0
        for back in range(8):
            item = recent[query, back]["item"]
            if item >= 0 and recent[query, back]["weight"] > 0:
                for n in range(_rarities(traits, holders, items, item, rarities)):
                    if filled < _SEED_TRAITS and rarities[n] > 0:
                        seeds[query, filled] = traits[item]["rows"][n]
                        weights[query, filled] = rarities[n] * _DECAYS[0, back]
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
    rarities = np.empty(len(traits[0]["rows"]), np.float32)
    for query in range(len(recent)):
        for back in range(recent.shape[1]):
            item, liked = recent[query, back]["item"], recent[query, back]["weight"] > 0
            if item >= 0 and recent[query, back]["weight"] != 0:
                for n in range(_rarities(traits, holders, items, item, rarities)):
                    for k in range(len(_DECAYS)):
                        sums[traits[item]["rows"][n], k] += rarities[n] * _DECAYS[k, back] * (liked != (k == _DISLIKED))
        for place in range(starts[query], starts[query + 1]):
            item, best = candidates[place], 0.002
            for n in range(_rarities(traits, holders, items, item, rarities)):
                trait = traits[item]["rows"][n]
                for k in range(len(_DECAYS)):
                    out[k, place] += rarities[n] * sums[trait, k]
                if rarities[n] * sums[trait, 0] > best:
                    best, evidence[place] = rarities[n] * sums[trait, 0], trait
        for step in recent[query]:
            for n in range(traits[step["item"]]["count"] * (step["item"] >= 0)):
                for k in range(len(_DECAYS)):
                    sums[traits[step["item"]]["rows"][n], k] = 0
