"""Biased SVD and SVD++, by gradient descent on each rating as it comes. They keep a row for every user who rates."""

from typing import ClassVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import RECENT, Ragged
from eddyrec.models.base import Batch, Queries
from eddyrec.models.jit import dot, kernel, uniform
from eddyrec.models.scorers import Rater
from eddyrec.models.tables import TOUCHED, Memory

FACTORS = 16
RATE = 0.03
PENALTY = 0.08
_REPLAYED = 5  # of the user's earlier ratings, with each new one: one step alone learns little but the biases
_SPREAD = 0.1

VECTOR = np.dtype([("bias", "<f4"), ("factors", "<f4", (FACTORS,))])


class Svd(Rater):
    """Predicts mean + b_u + b_i + q_i . p_u."""

    name = "svd"
    reason = "rated highly by people with your taste"
    history: ClassVar[int] = 0  # how many of the user's latest items add to p_u

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.table = memory.table(f"{self.name}.users")
        self.table.column(TOUCHED, np.uint32)
        self.users, self.items = (table.column(self.name, VECTOR) for table in (self.table, memory.items))
        self.implicit = memory.items.column(f"{self.name}.implicit", VECTOR) if self.history else self.items

    def learn(self, batch: Batch) -> None:
        if (rated := ~np.isnan(batch.steps["rating"][batch.at])).any():
            at, users = batch.at[rated], self.table.add(batch.user_keys[rated])
            self.pool.add(batch.steps["item"][at])
            events, first = np.arange(len(at)).repeat(_REPLAYED + 1), np.maximum(batch.first[rated], at - RECENT)
            shares = np.random.default_rng([self.config.seed, batch.learned]).random((len(at), _REPLAYED + 1))
            places = (
                at[:, None] - np.ceil(shares * np.arange(_REPLAYED + 1).clip(max=1) * (at - first)[:, None])
            ).ravel()
            steps = batch.steps.take(places.astype(np.int64))
            kept = ~np.isnan(steps["rating"]) & (steps["item"] >= 0)
            events, items, stars = events[kept], steps["item"][kept], self.weights.stars(steps["rating"][kept])
            tables = self.users.values, self.items.values, self.implicit.values, self.implicit.changed
            earlier = batch.steps, np.maximum(first, at - self.history)[events], at[events]
            _learn(*tables, users[events], items, stars - self.weights.mean_stars(), *earlier, self.config.seed)
            self.users.changed[users] = self.items.changed[items] = True

    def forget(self, user_keys: np.ndarray) -> None:
        rows = self.table.find(user_keys)
        self.table.free(rows[rows >= 0])

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        rows, recent = self.table.find(queries.users.keys), queries.recent["item"][:, : self.history]
        users = np.where(rows >= 0, self.users.values[rows], np.zeros(1, VECTOR))
        implicit = (self.implicit.values["factors"][recent] * (recent >= 0)[..., None]).sum(axis=1)
        users["factors"] += implicit / np.sqrt(np.maximum((recent >= 0).sum(axis=1, keepdims=True), 1))
        users, items = users.repeat(candidates.lengths), self.items.values[candidates.values]
        own = items["bias"] + (items["factors"] * users["factors"]).sum(axis=1)
        return self.weights.mean_stars() + users["bias"] + own * (candidates.values >= 0)


class SvdPlusPlus(Svd):
    """Adds to p_u the sum of y_j over the user's latest items, divided by the root of their number."""

    name = "svd_plus_plus"
    history = RECENT


@kernel
def descend(
    user: np.ndarray,
    item: np.ndarray,
    implicit: np.ndarray,
    rows: np.ndarray,
    target: float,
    rate: float,
    penalty: float,
) -> float:
    """One step towards `target`, a rating less the mean, with old values on every right-hand side. Returns the error.

    `user` and `item` are VECTOR records, and `rows` name the user's other items in `implicit`.
    """
    own, other, unit = user["factors"], item["factors"], 1 / np.sqrt(max(len(rows), 1))
    whole = own.copy()
    for row in rows:
        for k in range(FACTORS):
            whole[k] += unit * implicit[row]["factors"][k]
    error = target - user["bias"] - item["bias"] - dot(whole, other)
    user["bias"] += rate * (error - penalty * user["bias"])
    item["bias"] += rate * (error - penalty * item["bias"])
    for row in rows:
        for k in range(FACTORS):
            implicit[row]["factors"][k] += rate * (error * unit * other[k] - penalty * implicit[row]["factors"][k])
    for k in range(FACTORS):
        own[k] += rate * (error * other[k] - penalty * own[k])
        other[k] += rate * (error * whole[k] - penalty * other[k])
    return error


@kernel
def start(vector: np.ndarray, seed: int) -> None:
    """Give a VECTOR record that was never used its random factors."""
    if vector["factors"][0] == 0:
        for k in range(FACTORS):
            vector["factors"][k] = _SPREAD * np.sqrt(12) * (uniform(seed, k) - 0.5)


@kernel
def _learn(
    users: np.ndarray,
    items: np.ndarray,
    implicit: np.ndarray,
    implicit_changed: np.ndarray,
    owners: np.ndarray,
    chosen: np.ndarray,
    targets: np.ndarray,
    steps: np.ndarray,
    lows: np.ndarray,
    at: np.ndarray,
    seed: int,
) -> None:
    rows = np.empty(RECENT, np.int32)
    for event in range(len(at)):
        count, item = 0, chosen[event]
        for n in range(lows[event], at[event]):
            if steps[n]["item"] >= 0:
                rows[count], implicit_changed[steps[n]["item"]] = steps[n]["item"], True
                count += 1
        start(users[owners[event]], seed - 1 - owners[event])
        start(items[item], seed + item)
        descend(users[owners[event]], items[item], implicit, rows[:count], targets[event], RATE, PENALTY)
