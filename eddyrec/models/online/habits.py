"""When in a user's life an item is chosen: first of all or late, at the start of a visit or in the middle of one."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.slots import add_shares, bump, drop, offer_slots, slots_dtype, squash
from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.tables import Memory

_EVENT_STEPS = np.array([1, 3, 8, 16, 32, 64, 128, 256])
_GAP_STEPS_MS = np.array([1, 60_000, 1_800_000, 86_400_000, 14 * 86_400_000])
_AGES = len(_EVENT_STEPS) + 1
_SITUATIONS = _AGES + len(_GAP_STEPS_MS) + 1
_SMOOTHING = 10.0
_DAMPING = 20.0
_FADE = 0.0005


class Habits(Model):
    """Counts each item's events by how many the user had before, and by the time since the user's last."""

    name = "habits"
    features = (Feature("by_history", 0.2), Feature("by_gap", 0.1), Feature("lately", 0.4))

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column("habits", np.dtype([("events", "<f4", (_SITUATIONS,))]))
        self.totals = memory.array("habits.totals", np.zeros(_SITUATIONS))
        self.lately = memory.array("habits.lately", np.zeros(_AGES, slots_dtype(256)))

    def learn(self, batch: Batch) -> None:
        ts = batch.steps["ts"]
        situations = _situations(batch.events_before, ts[batch.at] - ts[np.maximum(batch.at - 1, batch.first)])
        _learn(
            self.items.values,
            self.items.changed,
            self.totals,
            self.lately,
            batch.steps,
            batch.at,
            situations,
            batch.freshness,
        )

    def retire(self, gone: np.ndarray) -> None:
        drop(self.lately, np.zeros(_AGES, np.bool_), gone)

    def offer(self, queries: Queries) -> list[Offer]:
        ages = self._situations(queries)[:, :1]
        return [offer_slots(self.lately, ages, np.ones(ages.shape), _DAMPING, 30)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        situations = self._situations(queries)
        _lifts(self.items.values, self.totals, situations, *candidates, out, evidence)
        np.log(out[:2], out=out[:2])
        ages = situations[:, :1]
        add_shares(self.lately, ages, np.ones((1, *ages.shape)), _DAMPING, candidates, self.memory.marks(), out[2:])
        squash(out[2], 1000)

    def explain(self, evidence: int) -> str:
        return ("popular with newcomers", "popular with regulars")[evidence]

    def _situations(self, queries: Queries) -> np.ndarray:
        return _situations(queries.users.events, np.maximum(queries.now - queries.recent["ts"][:, 0], 1))


@kernel
def _situations(events: np.ndarray, gaps_ms: np.ndarray) -> np.ndarray:
    situations = np.empty((len(events), 2), np.int32)
    for n in range(len(events)):
        situations[n, 0], situations[n, 1] = 0, _AGES if events[n] else -1
        for step in _EVENT_STEPS:
            situations[n, 0] += events[n] >= step
        for step in _GAP_STEPS_MS:
            situations[n, 1] += events[n] > 0 and gaps_ms[n] >= step
    return situations


@kernel
def _learn(
    items: np.ndarray,
    changed: np.ndarray,
    totals: np.ndarray,
    lately: np.ndarray,
    steps: np.ndarray,
    at: np.ndarray,
    situations: np.ndarray,
    freshness: np.ndarray,
) -> None:
    unused = np.zeros(len(lately), np.bool_)
    for event in range(len(at)):
        item = steps[at[event]]["item"]
        if steps[at[event]]["weight"] > 0:
            changed[item] = True
            bump(lately, unused, situations[event, 0], item, freshness[event], _FADE)
            for kind in range(2):
                if situations[event, kind] >= 0:
                    items[item]["events"][situations[event, kind]] += freshness[event]
                    totals[situations[event, kind]] += freshness[event]


@lean_kernel
def _lifts(
    items: np.ndarray,
    totals: np.ndarray,
    situations: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """P(situation | item) / P(situation), shrunk towards 1."""
    for query in range(len(situations)):
        for kind in range(2):
            low, high = (_AGES, _SITUATIONS) if kind else (0, _AGES)
            situation = situations[query, kind]
            share = (totals[situation] + 1) / (totals[low:high].sum() + high - low)
            smoothing = 1 + _SMOOTHING * share
            for place in range(starts[query], starts[query + 1]):
                events, total = items[candidates[place]]["events"], np.float32(0)
                for n in range(low, high):
                    total += events[n]
                out[kind, place] = (
                    (events[situation] + smoothing) / (total * share + smoothing) if situation >= 0 else 1
                )
                if kind == 0 and out[0, place] > 1.3 and (situation < 3 or situation > 4):
                    evidence[place] = situation > 4
