"""Incremental matrix factorisation for events of any kind."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.pool import Pool
from eddyrec.models.jit import dot, kernel, lean_kernel, mix, uniform
from eddyrec.models.tables import Memory

FACTORS = 32
_STEPS = 16
_NEGATIVES = 8
_RATE = 0.5
_DECAY = 0.85

# `source` is how an item speaks for a user who chose it, `target` how it is matched. Each has Adagrad's sum.
_ITEM = np.dtype(
    [("source", "<f4", (FACTORS,)), ("target", "<f4", (FACTORS,)), ("source_sum", "<f4"), ("target_sum", "<f4")]
)
_DECAYS = np.array([_DECAY, 0.3, 0.98], np.float32)[:, None] ** np.arange(64, dtype=np.float32)
_DECAYS[:2, _STEPS:] = 0


class ClickFactors(Model):
    """The implicit half of SVD++: a user's factors are folded in as a weighted sum over the latest items.

    Each event takes one Adagrad step on a softmax between its item and a few items of other recent events. Since those
    are drawn by popularity, the score is a lift over popularity.
    """

    name = "click_factors"
    relates = True
    features = (Feature("recent", 0.4), Feature("last"), Feature("many"), Feature("trained"))

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column("click_factors", _ITEM)
        self.pool = Pool(memory, self.name)

    def learn(self, batch: Batch) -> None:
        self.pool.add(batch.steps["item"][batch.at])
        seed = mix(self.config.seed, batch.learned)
        _learn(self.items.values, self.items.changed, self.pool.filled, batch.steps, batch.first, batch.at, seed)

    def offer(self, queries: Queries) -> list[Offer]:
        users = _fold_in(self.items.values, queries.recent, _DECAYS[:1])[:, 0]
        items, counts = self.pool.distinct()
        scores = users @ self.items.values["target"][items].T + np.log(counts, dtype=np.float32)
        return [self.pool.offer(scores, np.count_nonzero(users, axis=1) > 0, 50)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        _match(self.items.values, _fold_in(self.items.values, queries.recent, _DECAYS), *candidates, out)
        np.log1p(out[-1], out=out[-1])
        out[-1] /= 3
        evidence[out[0] > 0] = 0

    def explain(self, evidence: int) -> str:
        return "similar to what you chose lately"


@kernel
def _fold_in(items: np.ndarray, recent: np.ndarray, decays: np.ndarray) -> np.ndarray:
    users = np.zeros((len(recent), len(decays), FACTORS), np.float32)
    for query in range(len(recent)):
        for k in range(len(decays)):
            squares = 1e-9
            for n in range(recent.shape[1]):
                step = recent[query, n]
                if step["item"] >= 0 and step["weight"] > 0 and decays[k, n] > 0:
                    weight, source = decays[k, n] * np.sqrt(step["weight"]), items[step["item"]]["source"]
                    squares += weight * weight
                    for factor in range(FACTORS):
                        users[query, k, factor] += weight * source[factor]
            unit = np.float32(1 / np.sqrt(squares))
            for factor in range(FACTORS):
                users[query, k, factor] *= unit
    return users


@lean_kernel
def _match(items: np.ndarray, users: np.ndarray, candidates: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for query in range(len(users)):
        for place in range(starts[query], starts[query + 1]):
            target = items[candidates[place]]["target"]
            for k in range(users.shape[1]):
                out[k, place] = min(max(float(dot(target, users[query, k])), -8), 8)
            out[-1, place] = items[candidates[place]]["target_sum"]


@kernel
def _learn(
    items: np.ndarray,
    changed: np.ndarray,
    pool: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    seed: int,
) -> None:
    user, gradient = np.empty(FACTORS, np.float32), np.empty(FACTORS, np.float32)
    sources, weights = np.empty(_STEPS, np.int32), np.empty(_STEPS, np.float32)
    targets, errors = np.empty(_NEGATIVES + 1, np.int32), np.empty(_NEGATIVES + 1, np.float32)
    for event in range(len(at)):
        row = steps[at[event]]["item"]
        if items[row]["source_sum"] == 0:
            changed[row], items[row]["source_sum"] = True, 0.05
            for factor in range(FACTORS):
                items[row]["source"][factor] += 0.2 * (uniform(seed + row, factor) - 0.5)
        count, squares = 0, np.float32(0)
        for n in range(min(_STEPS, at[event] - first[event])):
            step = steps[at[event] - 1 - n]
            if step["item"] >= 0 and step["item"] != row and step["weight"] > 0:
                sources[count], weights[count] = step["item"], _DECAYS[0, n] * np.sqrt(step["weight"])
                squares += weights[count] ** 2
                count += 1
        if count == 0 or steps[at[event]]["weight"] <= 0:
            continue
        user[:], gradient[:] = 0, 0
        for n in range(count):
            weights[n] /= np.sqrt(squares)
            source = items[sources[n]]["source"]
            for factor in range(FACTORS):
                user[factor] += weights[n] * source[factor]
        total = np.float32(0)
        for n in range(len(targets)):
            targets[n] = pool[mix(seed + event, n) % len(pool)] if n else row
            score = dot(items[targets[n]]["target"], user)
            errors[n] = np.exp(np.minimum(np.maximum(score, np.float32(-30)), np.float32(30)))
            # The user's own items are never candidates, so they make no useful negatives.
            for m in range(count):
                if sources[m] == targets[n]:
                    errors[n] = 0
            total += errors[n]
        user_size = dot(user, user)
        for n in range(len(targets)):
            error = np.float32((n == 0) - errors[n] / total)
            item = items[targets[n]]
            changed[targets[n]] = True
            item["target_sum"] += error * error * user_size
            step_size, target = np.float32(_RATE * error / np.sqrt(item["target_sum"] + 0.05)), item["target"]
            for factor in range(FACTORS):
                gradient[factor] += error * target[factor]
                target[factor] += step_size * user[factor]
        gradient_size = dot(gradient, gradient)
        for n in range(count):
            item = items[sources[n]]
            changed[sources[n]] = True
            item["source_sum"] += weights[n] ** 2 * gradient_size
            step_size, source = np.float32(_RATE * weights[n] / np.sqrt(item["source_sum"] + 1e-6)), item["source"]
            for factor in range(FACTORS):
                source[factor] += step_size * gradient[factor]
