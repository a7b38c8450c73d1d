"""Incremental biased SVD for ratings, with users folded in."""

from typing import ClassVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import RECENT, Ragged, sketches_of
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.jit import dot, kernel, uniform
from eddyrec.models.pool import Pool
from eddyrec.models.scorers import Predictor
from eddyrec.models.tables import Memory

FACTORS = 6
_SIZE = FACTORS + 1  # an item's vector is its bias, then its factors
_USER_SIZE = FACTORS + 2  # a user's is a bias, a multiple of the item's bias, then factors
# Variances, as shares of the variance of all ratings.
_NOISE = 0.62
_ITEM_BIAS_VARIANCE = 0.2
_ITEM_FACTOR_VARIANCE = 0.016
_USER_BIAS_VARIANCE = 0.08
_USER_SLOPE_VARIANCE = 0.06
_USER_FACTOR_VARIANCE = 0.62
_MOOD_DECAY = 0.85
_MOOD_DAMPING = 6.0
_START = 0.02
REASONS = ("highly rated", "rated highly by people with your taste")

ITEM = np.dtype([("vector", "<f4", (_SIZE,)), ("covariance", "<f4", (_SIZE, _SIZE)), ("ratings", "<i4")])
_COUNT, _MEAN, _SQUARES, _LOWEST, _HIGHEST = range(5)


class RatingFactors(Model, Predictor):
    """Predicts mean + b_i + b_u + s_u * b_i + p_u . q_i + mood_u.

    The user's terms are a ridge regression on the user's ratings, so nothing is stored for a user, and `mood` is a
    fading mean of that regression's latest errors. Each rating moves the item's (b_i, q_i) by one Kalman step: far for
    a new item, little for a well-known one. All sizes are relative to the ratings' spread, so any scale works.
    """

    name = "rating_factors"
    features: ClassVar[tuple[Feature, ...]] = (Feature("quality", 0.1), Feature("fit", 0.2))
    halves: ClassVar[int] = 1  # rows of factors for each item

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column(self.name, np.dtype([("halves", ITEM, (self.halves,))]))
        self.totals = memory.array(f"{self.name}.totals", np.zeros(5))
        self.pool = Pool(memory, self.name)

    def learn(self, batch: Batch) -> None:
        steps = batch.steps.take(batch.at)
        rated = ~np.isnan(steps["rating"])
        if rated.any():
            self.pool.add(steps["item"][rated])
            items, first, at = self.items, batch.first[rated], batch.at[rated]
            users, owners = np.unique(batch.owners[rated], return_inverse=True)
            sketches = self._item_sketches(), self._user_sketches(batch.counters.take(users))[owners]
            _learn(self._rows, self.totals, *sketches, batch.steps, first, at, self.config.seed)
            items.changed[steps["item"][rated]] = True

    def predict(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        if not self.totals[_COUNT]:
            return np.full(len(items), np.nan)
        users = queries.once(self._fold_in)
        vectors = self._rows["vector"][self._halves(queries, items, np.arange(len(items) + 1))] * (items >= 0)[:, None]
        predicted = self.totals[_MEAN] + users[:, 0] + (users[:, 1:] * vectors).sum(axis=1)
        return predicted.clip(*self.config.rating_scale or self.totals[_LOWEST:])

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.totals[_COUNT]:
            return []
        users, items = queries.once(self._fold_in)[:, 1:].astype(np.float32), self.pool.distinct()[0]
        scores = users @ self._rows["vector"][self.halves * items].T
        if len(sketches := self._item_sketches()) and len(split := np.flatnonzero(sketches[items])):
            rows = self._halves(queries, np.tile(items[split], len(users)), np.arange(len(users) + 1) * len(split))
            scores[:, split] = np.einsum("qk,qik->qi", users, self._rows["vector"][rows.reshape(len(users), -1)])
        return [self.pool.offer(scores, np.ones(len(queries), np.bool_), 10)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        if self.totals[_COUNT]:
            rows = self._halves(queries, *candidates)
            _describe(self._rows, self.totals, queries.once(self._fold_in), rows, candidates.starts, out, evidence)

    def explain(self, evidence: int) -> str:
        return REASONS[evidence]

    def _fold_in(self, queries: Queries) -> np.ndarray:
        sketches = self._item_sketches(), self._user_sketches(queries.users.counters), sketches_of(queries.context)
        return _fold_in_all(self._rows, self.totals, *sketches, queries.recent, *queries.taste)

    @property
    def _rows(self) -> np.ndarray:
        return self.items.values.view(ITEM)

    def _halves(self, queries: Queries, items: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The row of each item under its query's context."""
        return _halves(self._item_sketches(), sketches_of(queries.context), items, starts)

    def _item_sketches(self) -> np.ndarray:
        """For each item, the sketch of the condition that splits it, or 0. Empty if items have one row."""
        return np.zeros(0, np.int64)

    def _user_sketches(self, counters: Ragged) -> np.ndarray:
        """The same for the users with these counters."""
        return np.zeros(len(counters.starts) - 1, np.int64)


@kernel
def _under(condition: int, context: int) -> bool:
    """Whether a context holds a condition, going by their sketches."""
    return condition != 0 and context & condition == condition


@kernel
def _half(splits: np.ndarray, item: int, context: int) -> int:
    return 2 * item + _under(splits[item], context) if len(splits) and item >= 0 else item


@kernel
def _halves(splits: np.ndarray, contexts: np.ndarray, items: np.ndarray, starts: np.ndarray) -> np.ndarray:
    rows = np.empty(len(items), np.int32)
    for query in range(len(contexts)):
        for place in range(starts[query], starts[query + 1]):
            rows[place] = _half(splits, items[place], contexts[query])
    return rows


@kernel
def _variance(totals: np.ndarray) -> float:
    return max(totals[_SQUARES] / totals[_COUNT], 1e-3 * totals[_MEAN] ** 2, 1e-9)


@kernel
def _fold_in(items: np.ndarray, totals: np.ndarray, rows: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """A user's offset, then the multipliers of an item's vector, from ratings given newest first."""
    variance = _variance(totals)
    inputs = np.zeros((_USER_SIZE + 1, len(rows)), np.float32)  # the last line holds what is to be explained
    trust = np.empty(len(rows), np.float32)
    for n in range(len(rows)):
        inputs[0, n], doubt = 1.0, _ITEM_BIAS_VARIANCE
        if rows[n] >= 0 and items[rows[n]]["ratings"]:
            doubt = items[rows[n]]["covariance"][0, 0]
            for k in range(_SIZE):
                inputs[k + 1, n] = items[rows[n]]["vector"][k]
        inputs[-1, n] = ratings[n] - totals[_MEAN] - inputs[1, n]
        trust[n] = 1 / (_NOISE + doubt)
    system = np.empty((_USER_SIZE, _USER_SIZE + 1))
    for i in range(_USER_SIZE):
        trusted = trust * inputs[i]
        for j in range(i, _USER_SIZE + 1):
            system[i, j] = dot(trusted, inputs[j])
        prior = _USER_BIAS_VARIANCE * variance if i == 0 else _USER_SLOPE_VARIANCE if i == 1 else _USER_FACTOR_VARIANCE
        system[i, i] += variance / prior
    user = _solve(system)
    mood, weights, weight = 0.0, _MOOD_DAMPING, 1.0
    for n in range(min(len(rows), 24)):
        error = inputs[-1, n]
        for k in range(_USER_SIZE):
            error -= user[k] * inputs[k, n]
        mood, weights, weight = mood + weight * error, weights + weight, weight * _MOOD_DECAY
    user[0] += mood / weights
    user[1] += 1
    return user


@kernel
def _solve(system: np.ndarray) -> np.ndarray:
    """Solve a positive definite system given as its upper triangle, with the right-hand side as the last column."""
    size = len(system)
    for i in range(size):
        for j in range(i + 1, size):
            ratio = system[i, j] / system[i, i]
            for k in range(j, size + 1):
                system[j, k] -= ratio * system[i, k]
    solution = np.empty(size)
    for i in range(size - 1, -1, -1):
        rest = system[i, size]
        for j in range(i + 1, size):
            rest -= system[i, j] * solution[j]
        solution[i] = rest / system[i, i]
    return solution


@kernel
def _gather(
    steps: np.ndarray, splits: np.ndarray, split: int, context: int, but: int, rows: np.ndarray, ratings: np.ndarray
) -> int:
    """Fill in the rated `steps` that are on the same side of the user's `split` as `context`, but for one row."""
    count = 0
    for n in range(len(steps)):
        step = steps[n]
        rows[count], ratings[count] = _half(splits, step["item"], step["sketch"]), step["rating"]
        wanted = step["item"] >= 0 and not np.isnan(step["rating"]) and (rows[count] != but or but < 0)
        count += wanted and _under(split, step["sketch"]) == _under(split, context)
    return count


@kernel
def _fold_in_all(
    items: np.ndarray,
    totals: np.ndarray,
    splits: np.ndarray,
    user_splits: np.ndarray,
    contexts: np.ndarray,
    recent: np.ndarray,
    taste: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    users = np.empty((len(starts) - 1, _USER_SIZE))
    rows, ratings = np.empty(len(taste) + RECENT, np.int32), np.empty(len(taste) + RECENT, np.float32)
    for query in range(len(users)):
        if user_splits[query]:  # a taste has one rating of an item, and there may be one for each side
            count = _gather(recent[query], splits, user_splits[query], contexts[query], -1, rows, ratings)
        else:
            count = _gather(taste[starts[query] : starts[query + 1]], splits, 0, 0, -1, rows, ratings)
        user = _fold_in(items, totals, rows[:count], ratings[:count])
        for k in range(_USER_SIZE):
            users[query, k] = user[k]
    return users


@kernel
def _learn(
    items: np.ndarray,
    totals: np.ndarray,
    splits: np.ndarray,
    user_splits: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    seed: int,
) -> None:
    rows, ratings = np.empty(RECENT, np.int32), np.empty(RECENT, np.float32)
    gain = np.empty(_SIZE)
    for event in range(len(at)):
        context, rating = steps[at[event]]["sketch"], steps[at[event]]["rating"]
        row = _half(splits, steps[at[event]]["item"], context)
        totals[_LOWEST] = min(totals[_LOWEST], rating) if totals[_COUNT] else rating
        totals[_HIGHEST] = max(totals[_HIGHEST], rating) if totals[_COUNT] else rating
        totals[_COUNT] += 1
        shift = rating - totals[_MEAN]
        totals[_MEAN] += shift / totals[_COUNT]
        totals[_SQUARES] += shift * (rating - totals[_MEAN])
        earlier = steps[max(first[event], at[event] - RECENT) : at[event]][::-1]
        count = _gather(earlier, splits, user_splits[event], context, row, rows, ratings)
        user = _fold_in(items, totals, rows[:count], ratings[:count])
        vector, covariance = items[row]["vector"], items[row]["covariance"]
        if not items[row]["ratings"]:
            covariance[0, 0] = _ITEM_BIAS_VARIANCE
            for k in range(1, _SIZE):
                covariance[k, k] = _ITEM_FACTOR_VARIANCE
                vector[k] = _START * np.sqrt(12 * _variance(totals)) * (uniform(seed + row, k) - 0.5)
        items[row]["ratings"] += 1
        error = rating - totals[_MEAN] - user[0]
        spread = _NOISE + 1 / (1 / _USER_BIAS_VARIANCE + count / _NOISE)
        for i in range(_SIZE):
            error -= user[i + 1] * vector[i]
            gain[i] = 0
            for j in range(_SIZE):
                gain[i] += covariance[i, j] * user[j + 1]
            spread += gain[i] * user[i + 1]
        for i in range(_SIZE):
            vector[i] += gain[i] * error / spread
            for j in range(_SIZE):
                covariance[i, j] -= gain[i] * gain[j] / spread
            covariance[i, i] += 1e-5  # an item's standing may drift, so the steps never stop


@kernel
def _describe(
    items: np.ndarray,
    totals: np.ndarray,
    users: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    evidence: np.ndarray,
) -> None:
    unit = 2 / np.sqrt(_variance(totals))
    for query in range(len(users)):
        for place in range(starts[query], starts[query + 1]):
            vector = items[candidates[place]]["vector"]
            quality, fit = vector[0] * unit, 0.0
            for k in range(1, _SIZE):
                fit += users[query, k + 1] * vector[k] * unit
            out[0, place], out[1, place] = min(max(quality, -8), 8), min(max(2 * fit, -8), 8)
            if quality + fit > 0.3:
                evidence[place] = fit > quality
