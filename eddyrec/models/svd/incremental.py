"""Incremental SVD: an offline factorisation of the ratings' residuals, kept up to date from the stream."""

import numpy as np
from xxhash import xxh3_64_intdigest

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged, spans
from eddyrec.models.base import Batch, Offer, Queries
from eddyrec.models.fitted.offline import FittedRater
from eddyrec.models.fitted.residuals import ITEM_DAMPING, USER_DAMPING, fit_biases, residuals
from eddyrec.models.fitted.trained import Arrays, Effort, Histories
from eddyrec.models.jit import dot, kernel, lean_kernel
from eddyrec.models.sparse import Sparse
from eddyrec.models.svd.updates import append_columns, truncated
from eddyrec.models.tables import Memory

RANK = 12
_KEPT = RANK + 4  # a new pattern comes one run at a time, and needs somewhere to grow before it counts
_RUN = 16  # a user's ratings join the matrix in runs of this many events, and once after the first few
_FIRST_RUN = 6
_RUNS_AT_ONCE = 16
_MAX_CONDITION = 100.0

_ITEM = np.dtype([("basis", "<f4", (_KEPT,)), ("bias", "<f4"), ("ratings", "<f4")])
_NO_VERSION: Arrays = {
    "items": np.zeros((0, _KEPT + 2), np.float32),
    "values": np.zeros(_KEPT),
    "name": np.zeros(1, np.int64),
}


class IncrementalSvd(FittedRater):
    """Items are the matrix's rows, and gaps are zero. A user with residuals x is folded in, and predicted, as U U' x.

    The learner takes over each offline version at its next event, and then appends runs of new ratings as columns, by
    `svd_update`. U is kept as the stored rows times one small `turn`, so an update writes only the rows of the items in
    it.
    """

    name = "incremental_svd"

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column(self.name, _ITEM)
        self.turn = memory.array(f"{self.name}.turn", np.eye(_KEPT))
        self.values = memory.array(f"{self.name}.values", np.zeros(_KEPT))
        self._adopted = memory.array(f"{self.name}.adopted", np.zeros(1, np.int64))

    @property
    def ready(self) -> bool:
        return self.weights.rated

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        stars, size = self.known(histories, clicks=False), self.memory.items.size
        biases = fit_biases(stars, size)
        basis, values = truncated(residuals(stars, biases)[0].matrix(size).T, RANK, effort.seed)
        basis, values = np.pad(basis, ((0, 0), (0, _KEPT - RANK))), np.pad(values, (0, _KEPT - RANK))
        counts = np.bincount(stars.columns, minlength=size)
        items = np.column_stack([basis, biases["biases"] + biases["mean"] - self.weights.mean_stars(), counts])
        name = np.array([xxh3_64_intdigest(items.tobytes()) >> 1 | 1])
        return {"items": items.astype(np.float32), "values": values, "name": name}

    def learn(self, batch: Batch) -> None:
        if (version := self.fitted or _NO_VERSION)["name"] != self._adopted:
            self._adopt(version)
        if not (rated := ~np.isnan(batch.steps["rating"][batch.at])).any():
            return
        at, before = batch.at[rated], batch.events_before[rated] + 1
        self.pool.add(batch.steps["item"][at])
        lows = np.maximum(batch.first[rated], at + 1 - _RUN)
        steps, owners = batch.steps.take(spans(lows, at + 1)), np.arange(len(at)).repeat(at + 1 - lows)
        stars = self.weights.stars(steps["rating"]) - self.weights.mean_stars()
        runs = Sparse.of(owners, steps["item"], stars, len(at)).where(~np.isnan(stars) & (steps["item"] >= 0))
        runs = runs.holding(_learn_biases(self.items.values, self.items.changed, runs))
        whole = np.flatnonzero((before % _RUN == 0) | (before == _FIRST_RUN))
        for low in range(0, len(whole), _RUNS_AT_ONCE):
            self._append(runs.take(whole[low : low + _RUNS_AT_ONCE]))

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.ready:
            return []
        users, items = queries.once(self._fold_in), self.items.values[self.pool.distinct()[0]]
        return [self.pool.offer(users[:, :_KEPT] @ items["basis"].T + items["bias"], queries.users.events > 0, 10)]

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        return _predict(self._state()[0], queries.once(self._fold_in), *candidates) + self.weights.mean_stars()

    def _state(self) -> tuple[np.ndarray, np.ndarray]:
        """The learner's items and turn; or those of a version, while it is judged."""
        if self._trial is None:
            return self.items.values, self.turn
        return self._trial["items"].view(_ITEM)[:, 0], np.eye(_KEPT)

    def _fold_in(self, queries: Queries) -> np.ndarray:
        """For each user, what to multiply the stored rows by, and then the user's bias."""
        (items, turn), stars = self._state(), self.opinions(queries.taste, clicks=False)
        users = _project(items, stars.holding(stars.values - self.weights.mean_stars()))
        users[:, :_KEPT] = users[:, :_KEPT] @ turn[:, :RANK] @ turn[:, :RANK].T
        return users

    def _adopt(self, version: Arrays) -> None:
        """Items that the version has no ratings of keep their biases."""
        new, items = version["items"].view(_ITEM)[: self.memory.items.size, 0], self.items.values
        stale, rows = np.flatnonzero(items["ratings"]), np.flatnonzero(new["ratings"])
        items["basis"][stale], items[rows] = 0, new[rows]
        self.items.changed[stale] = self.items.changed[rows] = True
        self.turn[:], self.values[:], self._adopted[:] = np.eye(_KEPT), version["values"], version["name"]

    def _append(self, runs: Sparse) -> None:
        rows, basis = np.unique(runs.columns), self.items.values["basis"]
        block = runs.within(rows).dense(len(rows)).T.astype(np.float64)
        self.values[:], turn, mix = append_columns(
            basis[rows] @ self.turn, self.values, block, self.config.svd_update, _KEPT
        )
        self.turn[:] = self.turn @ turn
        sizes = np.linalg.svd(self.turn, compute_uv=False)
        if sizes[-1] < 1 / _MAX_CONDITION:  # a direction has all but gone, so `turn` cannot be inverted
            rated = np.flatnonzero(self.items.values["ratings"])
            basis[rated], self.items.changed[rated], self.turn[:] = basis[rated] @ self.turn, True, np.eye(_KEPT)
        basis[rows] += block @ mix @ np.linalg.inv(self.turn)
        self.items.changed[rows] = True


@lean_kernel
def _user_bias(items: np.ndarray, rows: Sparse, user: int) -> float:
    total = 0.0
    for n in range(rows.starts[user], rows.starts[user + 1]):
        total += rows.values[n] - (items[rows.columns[n]]["bias"] if rows.columns[n] < len(items) else 0)
    return total / (rows.starts[user + 1] - rows.starts[user] + USER_DAMPING)


@kernel
def _learn_biases(items: np.ndarray, changed: np.ndarray, runs: Sparse) -> np.ndarray:
    """Move the bias of each run's last item, and return all residuals."""
    rest = np.empty_like(runs.values)
    for run in range(len(runs.starts) - 1):
        bias, last = _user_bias(items, runs, run), runs.starts[run + 1] - 1
        for n in range(runs.starts[run], last + 1):
            rest[n] = runs.values[n] - bias - items[runs.columns[n]]["bias"]
        item = items[runs.columns[last]]
        item["ratings"] += 1
        item["bias"] += rest[last] / (item["ratings"] + ITEM_DAMPING)
        changed[runs.columns[last]] = True
    return rest


@kernel
def _project(items: np.ndarray, stars: Sparse) -> np.ndarray:
    users = np.zeros((len(stars.starts) - 1, _KEPT + 1), np.float32)
    for user in range(len(users)):
        users[user, _KEPT] = _user_bias(items, stars, user)
        for n in range(stars.starts[user], stars.starts[user + 1]):
            if stars.columns[n] < len(items):
                item = items[stars.columns[n]]
                for k in range(_KEPT):
                    users[user, k] += (stars.values[n] - users[user, _KEPT] - item["bias"]) * item["basis"][k]
    return users


@kernel
def _predict(items: np.ndarray, users: np.ndarray, candidates: np.ndarray, starts: np.ndarray) -> np.ndarray:
    predicted = np.empty(len(candidates), np.float32)
    for query in range(len(users)):
        for place in range(starts[query], starts[query + 1]):
            predicted[place] = users[query, _KEPT]
            if 0 <= candidates[place] < len(items):
                item = items[candidates[place]]
                predicted[place] += item["bias"] + dot(item["basis"], users[query])
    return predicted
