"""From a trait to the items with it that were chosen lately."""

import numpy as np

from eddyrec.models.base import Batch, Offer
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.items.slots import bump, drop_slots, offer_slots, slots_dtype
from eddyrec.models.jit import lean_kernel
from eddyrec.models.tables import Memory

_FADE = 0.005
_DAMPING = 5.0


class TraitIndex:
    """Several models may hold one; they share its memory."""

    def __init__(self, memory: Memory) -> None:
        self._catalogue = Catalogue(memory)
        self._lately = self._catalogue.traits.column("lately", slots_dtype(32))
        # Each event counts by the square of its number, so that these follow the latest third or so of the stream.
        self.chosen = self._catalogue.traits.column("chosen", np.float64)
        self.all_chosen = memory.array("traits.chosen", np.zeros(1))

    def learn(self, batch: Batch) -> None:
        if self._catalogue.traits.size and batch.first_for("traits"):
            traits, weight = self._catalogue.item_traits.values, (batch.learned + 1000.0) ** 2
            columns = [array for own in (self._lately, self.chosen) for array in (own.values, own.changed)]
            _learn(traits, batch.steps, batch.at, batch.freshness, weight, self.all_chosen, *columns)

    def retire(self, gone: np.ndarray) -> None:
        drop_slots(gone, self._lately)

    def offer(self, traits: np.ndarray, weights: np.ndarray, quota: int) -> Offer:
        """What was lately chosen under `traits`, (queries, seeds); -1 pads."""
        return offer_slots(self._lately.values, traits, weights, _DAMPING, quota)


@lean_kernel
def _learn(
    traits: np.ndarray,
    steps: np.ndarray,
    at: np.ndarray,
    freshness: np.ndarray,
    weight: float,
    all_chosen: np.ndarray,
    lately: np.ndarray,
    changed: np.ndarray,
    chosen: np.ndarray,
    chosen_changed: np.ndarray,
) -> None:
    for event, place in enumerate(at):
        item = steps[place]["item"]
        all_chosen[0] += weight * (steps[place]["weight"] > 0)
        for trait in traits[item]["rows"][: traits[item]["count"] * (steps[place]["weight"] > 0)]:
            bump(lately, changed, trait, item, freshness[event], _FADE)
            chosen[trait], chosen_changed[trait] = chosen[trait] + weight, True
