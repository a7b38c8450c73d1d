"""Context-split counters: how each item fares under each condition, such as device = phone."""

from collections import Counter

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import UNRATED, Ragged, level_of
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.jit import kernel, mix
from eddyrec.models.slots import add_shares, bump, offer_slots, slots_dtype, squash, weight_in
from eddyrec.models.tables import Memory

MAX_FIELDS = 64
MAX_VALUES = 1000  # of one field
MAX_CELLS = 8_000_000
_SMOOTHING = 20.0
_DAMPING = 20.0
_FADE = 0.002

# Condition -1 counts all of an item's events.
_CELL = np.dtype([("item", "<i4"), ("condition", "<i4"), ("level", "<i4"), ("events", "<u4")])


class Context(Model):
    """Keeps a histogram of rating levels for each item, overall and under each condition.

    The other side of a condition is the difference of the two, which is all that a splitting criterion needs. The
    ranker sees an item's lift under the query's conditions, and its share of their latest events.
    """

    name = "context"
    features = (Feature("lift", 0.7), Feature("best_lift"), Feature("worst_lift"), Feature("lately", 0.1))

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.conditions = memory.table("conditions")
        self.names = self.conditions.column("name", object)
        self.liked = self.conditions.column("liked", np.int64)
        self.lately = self.conditions.column("lately", slots_dtype(128))
        self.item_liked = memory.items.column("context.liked", np.int64)
        self.item_conditions = memory.items.column("context.conditions", slots_dtype(64))
        self.all_liked = memory.array("context.liked", np.zeros(1, np.int64))
        self.cells = memory.table("context_cells")
        self.counts = self.cells.column("counts", _CELL)
        self._values: Counter[str] = Counter()

    def learn(self, batch: Batch) -> None:
        conditions = self._admit(batch)
        steps = batch.steps.take(batch.at)
        keys, cells = _cells_of(steps, conditions)
        rows = self.cells.add(keys) if self.cells.size < MAX_CELLS else self.cells.find(keys)
        _count(self.counts.values, self.counts.changed, rows, cells)
        if conditions.size:
            columns = [
                array
                for c in (self.liked, self.lately, self.item_liked, self.item_conditions)
                for array in (c.values, c.changed)
            ]
            _learn(steps, batch.freshness, conditions, self.all_liked, *columns)

    def histograms(self) -> dict[tuple[str, tuple[str, str] | None, float | None], int]:
        """Events by (item id, condition or None for all, rating level or None for unrated)."""
        return {
            (
                self.memory.item_ids.values[item],
                None if condition < 0 else tuple(self.names.values[condition]),
                None if level == UNRATED else level / 100,
            ): events
            for item, condition, level, events in self.counts.values[: self.cells.size].tolist()
        }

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
        field, value = self.names.values[evidence]
        return f"popular where {field} is {value}"

    def _admit(self, batch: Batch) -> np.ndarray:
        """The rows of the batch's conditions. New ones get a row while their field has room."""
        rows = self.conditions.find(batch.context)
        unknown = batch.context[(rows < 0) & (batch.context != 0)]
        if not len(unknown):
            return rows
        values = self._values
        values.update(field for field, _ in self.names.values[values.total() : self.conditions.size])
        admitted = []
        for key in dict.fromkeys(unknown.tolist()):
            field = batch.conditions[key][0]
            if values[field] < MAX_VALUES and (field in values or len(values) < MAX_FIELDS):
                values[field] += 1
                admitted.append(key)
        self.conditions.add(np.array(admitted, np.int64), [batch.conditions[key] for key in admitted])
        return self.conditions.find(batch.context)


@kernel
def _cells_of(steps: np.ndarray, conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = np.empty(len(steps) + conditions.size, _CELL)
    keys = np.empty(len(cells), np.int64)
    filled = 0
    for event in range(len(steps)):
        item, level = steps[event]["item"], level_of(steps[event]["rating"])
        for n in range(-1, conditions.shape[1]):
            condition = conditions[event, n] if n >= 0 else -1
            if n < 0 or condition >= 0:
                cells[filled]["item"], cells[filled]["condition"], cells[filled]["level"] = item, condition, level
                keys[filled] = mix(mix(item, condition), level)
                filled += 1
    return keys[:filled], cells[:filled]


@kernel
def _count(counts: np.ndarray, changed: np.ndarray, rows: np.ndarray, cells: np.ndarray) -> None:
    for n, row in enumerate(rows):
        if row >= 0:
            cells[n]["events"] = counts[row]["events"] + 1
            counts[row], changed[row] = cells[n], True


@kernel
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


@kernel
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
