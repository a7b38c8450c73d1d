"""Long-term taste: the items that share users with those that weigh most in a user's time windows."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import LESSON_HISTORY, RECENT, Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.slots import add_shares, bump, drop_slots, offer_slots, slots_dtype, squash
from eddyrec.models.jit import kernel, lean_kernel, mix
from eddyrec.models.tables import Memory

_PAIRS = 8
_SEEDS = 48
_DAMPING = 40.0
_FADE = 0.001
_AGAIN = 2**31 - 1  # as evidence; all other values are item rows


class WindowTaste(Model):
    """Item-to-item filtering, weighted by the merged window aggregates.

    Each event is paired, both ways, with a few of its user's earlier events, however long before. A user's score for an
    item is the sum of its shares among the companions of the user's heaviest items, each times that item's weight.
    Where repeats are allowed, the user's own items are candidates too.
    """

    name = "windows"
    features = (
        Feature("weighted", 0.3, opinion=1),
        Feature("plain"),
        Feature("disliked", opinion=-1),
        Feature("again", 1.0),
    )
    relates = True

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.companions = memory.items.column("windows.companions", slots_dtype(128))

    def learn(self, batch: Batch) -> None:
        companions = self.companions
        _learn(
            companions.values,
            companions.changed,
            batch.steps,
            batch.first,
            batch.at,
            mix(self.config.seed, batch.learned),
        )

    def retire(self, gone: np.ndarray) -> None:
        drop_slots(gone, self.companions)

    def offer(self, queries: Queries) -> list[Offer]:
        seeds, weights = _heaviest(*queries.taste, 16)
        offers = [offer_slots(self.companions.values, seeds, weights, _DAMPING, 40)]
        if self.config.repeat_hours:
            taste, starts = queries.taste
            offers.append(Offer(taste["item"], starts[:-1], starts[1:], 30, taste["weight"]))
        return offers

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        seeds, signed = _heaviest(*queries.taste, _SEEDS)
        weights = np.stack([np.maximum(signed, 0), signed > 0, np.maximum(-signed, 0)])
        weights[::2] /= np.abs(signed).sum(axis=1, keepdims=True) + 1e-9
        weights[1] /= weights[1].sum(axis=1, keepdims=True) + 1
        evidence[:] = add_shares(self.companions.values, seeds, weights, _DAMPING, candidates, self.memory.marks(), out)
        squash(out[:-1], 1000)
        if self.config.repeat_hours:
            _chosen_before(*queries.taste, *candidates, self.memory.marks(), out[-1])
            evidence[out[-1] > 0] = _AGAIN

    def explain(self, evidence: int) -> str:
        if evidence == _AGAIN:
            return "you chose this before"
        return f"people who chose {self.memory.item_ids.values[evidence]} chose this too"


@lean_kernel
def _learn(
    companions: np.ndarray, changed: np.ndarray, steps: np.ndarray, first: np.ndarray, at: np.ndarray, seed: int
) -> None:
    for event in range(len(at)):
        step = steps[at[event]]
        reach = min(at[event] - first[event], LESSON_HISTORY if np.isnan(step["rating"]) else RECENT)
        pairs = min(reach, _PAIRS)
        offset = mix(seed, event) % max(reach, 1)
        for pair in range(pairs):
            earlier = steps[at[event] - 1 - (offset + pair * reach // pairs) % reach]
            if earlier["item"] >= 0 and earlier["item"] != step["item"] and earlier["weight"] * step["weight"] > 0:
                bump(companions, changed, earlier["item"], step["item"], 1.0, _FADE)
                bump(companions, changed, step["item"], earlier["item"], 1.0, _FADE)


@lean_kernel
def _chosen_before(
    taste: np.ndarray,
    taste_starts: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    marks: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(len(starts) - 1):
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = place + 1
        for own in taste[taste_starts[query] : taste_starts[query + 1]]:
            if marks[own["item"]] and own["weight"] > 0:
                out[marks[own["item"]] - 1] = 0.5 + np.log1p(4 * own["weight"])
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = 0


@kernel
def _heaviest(taste: np.ndarray, starts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` items of each user with the largest weights, liked or not. The latest wins a tie."""
    items = np.full((len(starts) - 1, count), -1, np.int32)
    weights = np.zeros(items.shape, np.float32)
    for query in range(len(items)):
        for n in range(starts[query], starts[query + 1]):
            weight = taste[n]["weight"]
            if abs(weight) <= abs(weights[query, -1]):
                continue
            place = min(n - starts[query], count - 1)
            while place > 0 and abs(weights[query, place - 1]) < abs(weight):
                items[query, place], weights[query, place] = items[query, place - 1], weights[query, place - 1]
                place -= 1
            items[query, place], weights[query, place] = taste[n]["item"], weight
    return items, weights
