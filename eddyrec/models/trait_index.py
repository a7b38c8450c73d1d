"""From a trait to the items with it that were chosen lately."""

import numpy as np

from eddyrec.models.base import Batch, Offer
from eddyrec.models.catalogue import Catalogue
from eddyrec.models.jit import kernel
from eddyrec.models.slots import bump, drop_slots, offer_slots, slots_dtype
from eddyrec.models.tables import Memory

_FADE = 0.005
_DAMPING = 5.0


class TraitIndex:
    """Several models may hold one; they share its memory."""

    def __init__(self, memory: Memory) -> None:
        self._catalogue = Catalogue(memory)
        self._lately = self._catalogue.traits.column("lately", slots_dtype(32))

    def learn(self, batch: Batch) -> None:
        if self._catalogue.traits.size and batch.first_for("traits"):
            traits, lately = self._catalogue.item_traits.values, self._lately
            _learn(traits, lately.values, lately.changed, batch.steps, batch.at, batch.freshness)

    def retire(self, gone: np.ndarray) -> None:
        drop_slots(gone, self._lately)

    def offer(self, traits: np.ndarray, weights: np.ndarray, quota: int) -> Offer:
        """What was lately chosen under `traits`, (queries, seeds); -1 pads."""
        return offer_slots(self._lately.values, traits, weights, _DAMPING, quota)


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
