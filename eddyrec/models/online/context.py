"""How much more or less each item is chosen under each condition, such as device = phone."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.conditions import Conditions
from eddyrec.models.items.slots import add_shares, bump, drop_slots, offer_slots, slots_dtype, squash, weight_in
from eddyrec.models.jit import lean_kernel
from eddyrec.models.tables import Memory

_SMOOTHING = 20.0
_DAMPING = 20.0
_FADE = 0.002


class Context(Model):
    """The ranker sees an item's lift under the query's conditions, and its share of their latest events."""

    name = "context"
    features = (Feature("lift", 0.7), Feature("best_lift"), Feature("worst_lift"), Feature("lately", 0.1))

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self._conditions = Conditions(memory)
        self.conditions = self._conditions.table
        self.liked = self.conditions.column("liked", np.int64)
        self.lately = self.conditions.column("lately", slots_dtype(128))
        self.item_liked = memory.items.column("context.liked", np.int64)
        self.item_conditions = memory.items.column("context.conditions", slots_dtype(64))
        self.all_liked = memory.array("context.liked", np.zeros(1, np.int64))

    def learn(self, batch: Batch) -> None:
        conditions = self._conditions.admit(batch)
        if conditions.size:
            columns = [
                array
                for c in (self.liked, self.lately, self.item_liked, self.item_conditions)
                for array in (c.values, c.changed)
            ]
            _learn(batch.steps.take(batch.at), batch.freshness, conditions, self.all_liked, *columns)

    def retire(self, gone: np.ndarray) -> None:
        drop_slots(gone, self.lately)

    def offer(self, queries: Queries) -> list[Offer]:
        conditions = self.conditions.find(queries.context)
        if not conditions.size:
            return []
        return [offer_slots(self.lately.values, conditions, np.ones(conditions.shape), _DAMPING, 25)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        conditions = self.conditions.find(queries.context)
        if not conditions.size:
            return
        shares = self.liked.values[conditions] / max(self.all_liked[0], 1)
        _lifts(self.item_conditions.values, self.item_liked.values, conditions, shares, *candidates, out, evidence)
        np.log(out[:3], out=out[:3])
        known = conditions >= 0
        weights = known / np.maximum(known.sum(axis=1, keepdims=True), 1)
        add_shares(self.lately.values, conditions, weights[None], _DAMPING, candidates, self.memory.marks(), out[3:])
        squash(out[3], 300)

    def explain(self, evidence: int) -> str:
        field, value = self._conditions.names.values[evidence]
        return f"popular where {field} is {value}"


@lean_kernel
def _learn(
    steps: np.ndarray,
    freshness: np.ndarray,
    conditions: np.ndarray,
    all_liked: np.ndarray,
    liked: np.ndarray,
    liked_changed: np.ndarray,
    lately: np.ndarray,
    lately_changed: np.ndarray,
    item_liked: np.ndarray,
    item_changed: np.ndarray,
    item_conditions: np.ndarray,
    conditions_changed: np.ndarray,
) -> None:
    for event in range(len(steps)):
        item, counted = steps[event]["item"], 0
        for condition in conditions[event]:
            if condition >= 0 and steps[event]["weight"] > 0:
                liked[condition] += 1
                liked_changed[condition] = item_changed[item] = True
                bump(lately, lately_changed, condition, item, freshness[event], _FADE)
                bump(item_conditions, conditions_changed, item, condition, 1.0, 0.0)
                counted = 1
        item_liked[item] += counted
        all_liked[0] += counted


@lean_kernel
def _lifts(
    item_conditions: np.ndarray,
    item_liked: np.ndarray,
    conditions: np.ndarray,
    shares: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """The product, largest and smallest of P(condition | item) / P(condition), each shrunk towards 1."""
    for query in range(len(conditions)):
        for place in range(starts[query], starts[query + 1]):
            item, product, best, worst = candidates[place], 1.0, 1.0, 1.0
            for n in range(conditions.shape[1]):
                if conditions[query, n] < 0:
                    continue
                smoothing = 1 + _SMOOTHING * shares[query, n]
                events = weight_in(item_conditions, item, conditions[query, n])
                lift = (events + smoothing) / (item_liked[item] * shares[query, n] + smoothing)
                if lift > max(best, 1.2):
                    evidence[place] = conditions[query, n]
                product, best, worst = product * lift, max(best, lift), min(worst, lift)
            out[0, place], out[1, place], out[2, place] = min(max(product, 1e-3), 1e3), best, worst
