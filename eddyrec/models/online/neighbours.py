"""Item neighbours: what people chose just after, and just before, each item."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import VISIT_MS, Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.slots import add_shares, bump, drop_slots, offer_slots, slots_dtype, squash
from eddyrec.models.jit import lean_kernel
from eddyrec.models.tables import Memory

_REACH = 10  # earlier events that an event is paired with
_SEEDS = 32  # recent events that a query looks up
_DAMPING = 20.0
_MOMENT_MS = 120_000
_FADE = 0.002
_LATELY_FADE = 0.02
_DECAYS = np.array([0.7, 0.0, 0.95], np.float32)[:, None, None] ** np.arange(_SEEDS, dtype=np.float32)


class Neighbours(Model):
    """Sequential rules, counted online: each event is paired with its user's previous ones.

    A pair weighs less the further apart it is, in steps and in time. A like and a dislike make no pair.
    """

    name = "neighbours"
    relates = True
    features = (
        Feature("after_recent", 0.4, opinion=1),
        Feature("after_last", 0.1),
        Feature("after_many", 0.3),
        Feature("after_moment"),
        Feature("after_disliked", opinion=-1),
        Feature("before_recent", 0.2, opinion=1),
        Feature("before_last"),
        Feature("before_many", 0.2),
        Feature("before_moment"),
        Feature("before_disliked", opinion=-1),
        Feature("lately_recent", 0.2),
        Feature("lately_last"),
    )

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.after = memory.items.column("neighbours.after", slots_dtype(128))
        self.before = memory.items.column("neighbours.before", slots_dtype(128))
        self.lately = memory.items.column("neighbours.lately", slots_dtype(32))

    def learn(self, batch: Batch) -> None:
        tables = [
            array for column in (self.after, self.before, self.lately) for array in (column.values, column.changed)
        ]
        _learn(batch.steps, batch.first, batch.at, batch.freshness, *tables)

    def retire(self, gone: np.ndarray) -> None:
        drop_slots(gone, self.after, self.before, self.lately)

    def offer(self, queries: Queries) -> list[Offer]:
        recent = queries.recent[:, :12]
        weights = recent["weight"] * _DECAYS[0, :, :12] ** 0.5
        return [
            offer_slots(self.after.values, recent["item"], weights, _DAMPING, 60),
            offer_slots(self.before.values, recent["item"][:, :6], weights[:, :6], _DAMPING, 25),
            offer_slots(self.lately.values, recent["item"][:, :3], weights[:, :3], _DAMPING, 15),
        ]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        recent = queries.recent[:, :_SEEDS]
        seeds, liked = recent["item"], np.maximum(recent["weight"], 0)
        weights = np.empty((5, *seeds.shape), np.float32)
        weights[:3] = liked * _DECAYS
        weights[2] *= 0.3
        weights[3] = 0.5 * liked / (1 + (np.maximum(queries.now[:, None] - recent["ts"], 0) / _MOMENT_MS) ** 2)
        weights[4] = (liked - recent["weight"]) * _DECAYS[0]
        marks = self.memory.marks()
        follows = add_shares(self.after.values, seeds, weights, _DAMPING, candidates, marks, out[:5])
        precedes = add_shares(self.before.values, seeds, weights, _DAMPING, candidates, marks, out[5:10])
        add_shares(self.lately.values, seeds[:, :8], weights[:2, :, :8], _DAMPING, candidates, marks, out[10:])
        squash(out, 200)
        evidence[:] = np.where(follows >= 0, 2 * follows, np.maximum(2 * precedes + 1, -1))

    def explain(self, evidence: int) -> str:
        return ("often follows ", "often chosen with ")[evidence % 2] + self.memory.item_ids.values[evidence // 2]


@lean_kernel
def _learn(
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    freshness: np.ndarray,
    after: np.ndarray,
    after_changed: np.ndarray,
    before: np.ndarray,
    before_changed: np.ndarray,
    lately: np.ndarray,
    lately_changed: np.ndarray,
) -> None:
    for event in range(len(at)):
        step = steps[at[event]]
        for distance in range(1, min(_REACH, at[event] - first[event]) + 1):
            earlier = steps[at[event] - distance]
            if earlier["item"] < 0 or earlier["item"] == step["item"] or earlier["weight"] * step["weight"] <= 0:
                continue
            same_session = step["session"] != 0 and step["session"] == earlier["session"]
            closeness = 1.0 if same_session else 0.2 + 0.8 / (1 + (step["ts"] - earlier["ts"]) / VISIT_MS)
            weight = closeness * np.sqrt(abs(step["weight"]) / distance)
            bump(after, after_changed, earlier["item"], step["item"], weight, _FADE)
            bump(before, before_changed, step["item"], earlier["item"], weight, _FADE)
            if distance <= 3:
                bump(
                    lately,
                    lately_changed,
                    earlier["item"],
                    step["item"],
                    freshness[event] * weight / distance,
                    _LATELY_FADE,
                )
