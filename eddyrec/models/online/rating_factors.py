"""Incremental biased SVD for ratings, with users folded in."""

from typing import ClassVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import RECENT, Ragged, sketches_of
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.items.pool import Pool
from eddyrec.models.jit import kernel, lean_kernel, mix, uniform
from eddyrec.models.scorers import Predictor
from eddyrec.models.tables import Memory

FACTORS = 4
_SIZE = FACTORS + 1  # an item's vector is its bias, then its factors
_USER_SIZE = FACTORS + 2  # a user's is a bias, a multiple of the item's bias, then factors
# Variances, as shares of the variance of all ratings.
_NOISE = 0.62
_ITEM_BIAS_VARIANCE = 0.2
_ITEM_FACTOR_VARIANCE = 0.016
_USER_BIAS_VARIANCE = 0.08
_USER_SLOPE_VARIANCE = 0.06
_USER_FACTOR_VARIANCE = 0.62
_FADE = 0.993  # of a rating's say in its user's terms, with each later rating
_MOODS = ((0.85, 6.0), (0.4, 1.0))  # the decay and the damping of each mean of the user's latest errors
_SIGNATURE = 64  # hashes
_LIKENESS_DAMPING = 0.03
_KINSHIP_DAMPING = 2.0
_COMMON_SHARE = 0.01  # of the items, that a trait must have to be a kind
# What a prediction is corrected by: the moods, the errors on items with like raters and with like
# traits, the item's rarity, and a constant.
_FIRST_CORRECTIONS = np.array([0.8, 0.1, 0.4, 0.4, 0.0, 0.0])
_CLUES = len(_FIRST_CORRECTIONS)
_CORRECTION_DAMPING = 20.0
_START = 0.02
REASONS = ("highly rated", "rated highly by people with your taste")

# `raters` is a MinHash signature: two items agree in it about as often as a rater of either has rated both. `kinds`
# has a bit for each of its common traits, as of its latest rating.
ITEM = np.dtype(
    [
        ("vector", "<f4", (_SIZE,)),
        ("covariance", "<f4", (_SIZE, _SIZE)),
        ("ratings", "<i4"),
        ("raters", "<u2", (_SIGNATURE,)),
        ("kinds", "<u8"),
    ]
)
_COUNT, _MEAN, _SQUARES, _LOWEST, _HIGHEST = range(5)


class RatingFactors(Model, Predictor):
    """Predicts mean + b_i + b_u + s_u * b_i + p_u . q_i, and corrects that by the user's errors.

    The user's terms are a ridge regression on the user's ratings, so nothing is stored for a user. Each rating moves
    the item's (b_i, q_i) by one Kalman step: far for a new item, little for a well-known one. All sizes are relative to
    the ratings' spread, so any scale works.

    The correction is a regression over all ratings so far, on what the user's own regression got wrong: lately, and on
    items that have the same raters as this one, or the same traits.
    """

    name = "rating_factors"
    features: ClassVar[tuple[Feature, ...]] = (Feature("quality", 0.1), Feature("fit", 0.2))
    halves: ClassVar[int] = 1  # rows of factors for each item

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column(self.name, np.dtype([("halves", ITEM, (self.halves,))]))
        self.totals = memory.array(f"{self.name}.totals", np.zeros(5))
        self.corrections = memory.array(f"{self.name}.corrections", np.zeros((_CLUES, _CLUES + 1)))
        self.pool, self._catalogue = Pool(memory, self.name), Catalogue(memory)

    def learn(self, batch: Batch) -> None:
        steps = batch.steps.take(batch.at)
        rated = ~np.isnan(steps["rating"])
        if rated.any():
            self.pool.add(steps["item"][rated])
            events = batch.first[rated], batch.at[rated], batch.user_keys[rated], self._kinds(steps["item"][rated])
            users, owners = np.unique(batch.owners[rated], return_inverse=True)
            sketches = self._item_sketches(), self._user_sketches(batch.counters.take(users))[owners]
            _learn(self._rows, self.totals, self.corrections, *sketches, batch.steps, *events, self.config.seed)
            self.items.changed[steps["item"][rated]] = True

    def predict(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        if not self.totals[_COUNT]:
            return np.full(len(items), np.nan)
        rows = self._halves(queries, items, np.arange(len(items) + 1))
        predicted = _predict(self._rows, self.totals, self.corrections, rows, *self._ratings(queries))
        return predicted.clip(*self.config.rating_scale or self.totals[_LOWEST:])

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.totals[_COUNT]:
            return []
        users, items = queries.once(self._fold_in), self.pool.distinct()[0]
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

    def _kinds(self, items: np.ndarray) -> np.ndarray:
        least = max(_COMMON_SHARE * self.memory.items.size, 2.0)
        return _kinds(*self._catalogue.traits_of(items), self._catalogue.holders.values, least)

    def _fold_in(self, queries: Queries) -> np.ndarray:
        return _fold_in_all(self._rows, self.totals, *self._ratings(queries))

    def _ratings(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sketches = self._item_sketches(), self._user_sketches(queries.users.counters), sketches_of(queries.context)
        return _gather_all(*sketches, queries.recent, *queries.taste)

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


@lean_kernel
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
def _kinds(traits: np.ndarray, starts: np.ndarray, holders: np.ndarray, least: float) -> np.ndarray:
    kinds = np.zeros(len(starts) - 1, np.uint64)
    for n in range(len(kinds)):
        for trait in traits[starts[n] : starts[n + 1]]:
            kinds[n] |= np.uint64(holders[trait] >= least) << np.uint64(mix(0, trait) & 63)
    return kinds


@kernel
def _bits(word: np.uint64) -> int:
    count = 0
    while word:
        word, count = word & (word - np.uint64(1)), count + 1
    return count


@lean_kernel
def _variance(totals: np.ndarray) -> float:
    return max(totals[_SQUARES] / totals[_COUNT], 1e-3 * totals[_MEAN] ** 2, 1e-9)


@lean_kernel
def _fold_in(items: np.ndarray, totals: np.ndarray, rows: np.ndarray, ratings: np.ndarray, user: np.ndarray) -> None:
    """Set a user's offset, then the multipliers of an item's vector, from ratings given newest first.

    They are the last column of `user`; the others are room for the system of equations.
    """
    variance, say = _variance(totals), 1.0
    for i in range(_USER_SIZE):
        for j in range(_USER_SIZE + 1):
            user[i, j] = 0
        prior = _USER_BIAS_VARIANCE * variance if i == 0 else _USER_SLOPE_VARIANCE if i == 1 else _USER_FACTOR_VARIANCE
        user[i, i] = variance / prior
    for n in range(len(rows)):
        item = items[rows[n]]
        vector = item["vector"]
        trust = say / (_NOISE + (item["covariance"][0, 0] if item["ratings"] else _ITEM_BIAS_VARIANCE))
        rest, say = ratings[n] - totals[_MEAN] - vector[0], say * _FADE
        for i in range(_USER_SIZE):
            trusted = trust * vector[i - 1] if i else trust
            user[i, _USER_SIZE] += trusted * rest
            for j in range(i, _USER_SIZE):
                user[i, j] += trusted * vector[j - 1] if j else trusted
    _solve(user)
    user[1, _USER_SIZE] += 1


@lean_kernel
def _solve(system: np.ndarray) -> None:
    """Solve a positive definite system given as its upper triangle. The last column turns into the solution."""
    size = len(system)
    for i in range(size):
        for j in range(i + 1, size):
            ratio = system[i, j] / system[i, i]
            for k in range(j, size + 1):
                system[j, k] -= ratio * system[i, k]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            system[i, size] -= system[i, j] * system[j, size]
        system[i, size] /= system[i, i]


@lean_kernel
def _estimate(items: np.ndarray, totals: np.ndarray, user: np.ndarray, row: int) -> float:
    """The rating before it is corrected."""
    rating = totals[_MEAN] + user[0, _USER_SIZE]
    for k in range(_SIZE if row >= 0 else 0):
        rating += user[k + 1, _USER_SIZE] * items[row]["vector"][k]
    return rating


@lean_kernel
def _find_clues(
    items: np.ndarray,
    totals: np.ndarray,
    user: np.ndarray,
    row: int,
    rows: np.ndarray,
    ratings: np.ndarray,
    clues: np.ndarray,
) -> None:
    """What the estimate for `row` is corrected by, in standard deviations of the ratings."""
    known, unit = items[row]["ratings"] * (row >= 0), 1 / np.sqrt(_variance(totals))
    (slow_decay, slow_total), (fast_decay, fast_total) = _MOODS
    slow = fast = like = kin = 0.0
    kinds, kin_total = items[row]["kinds"], _KINSHIP_DAMPING
    slow_weight, fast_weight, like_total = 1.0, 1.0, _LIKENESS_DAMPING
    for n in range(len(rows)):
        error = (ratings[n] - _estimate(items, totals, user, rows[n])) * unit
        if n < RECENT:
            slow, slow_total, slow_weight = (
                slow + slow_weight * error,
                slow_total + slow_weight,
                slow_weight * slow_decay,
            )
            fast, fast_total, fast_weight = (
                fast + fast_weight * error,
                fast_total + fast_weight,
                fast_weight * fast_decay,
            )
        if known:
            own, other, same = items[row]["raters"], items[rows[n]]["raters"], np.uint16(0)
            for k in range(_SIGNATURE):
                same = np.uint16(same + (own[k] == other[k]))
            likeness = (same / _SIGNATURE) ** 4
            like, like_total = like + likeness * error, like_total + likeness
        shared = _bits(kinds & items[rows[n]]["kinds"]) * (row >= 0)
        if shared:
            kinship = shared**2 / (_bits(kinds) * _bits(items[rows[n]]["kinds"]))
            kin, kin_total = kin + kinship * error, kin_total + kinship
    clues[0], clues[1], clues[2], clues[3] = slow / slow_total, fast / fast_total, like / like_total, kin / kin_total
    clues[5] = row >= 0 or len(rows) > 0  # with nothing to go by, the mean stands
    clues[4] = clues[5] / np.sqrt(known + 2)


@kernel
def _predict(
    items: np.ndarray,
    totals: np.ndarray,
    corrections: np.ndarray,
    wanted: np.ndarray,
    rows: np.ndarray,
    ratings: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    system = corrections.copy()
    for k in range(_CLUES):
        system[k, k] += _CORRECTION_DAMPING
        system[k, _CLUES] += _CORRECTION_DAMPING * _FIRST_CORRECTIONS[k]
    _solve(system)
    predicted, user, clues = np.empty(len(wanted)), np.empty((_USER_SIZE, _USER_SIZE + 1)), np.empty(_CLUES)
    for query, row in enumerate(wanted):
        own = rows[starts[query] : starts[query + 1]], ratings[starts[query] : starts[query + 1]]
        _fold_in(items, totals, own[0], own[1], user)
        _find_clues(items, totals, user, row, own[0], own[1], clues)
        predicted[query] = _estimate(items, totals, user, row)
        for k in range(_CLUES):
            predicted[query] += system[k, _CLUES] * clues[k] * np.sqrt(_variance(totals))
    return predicted


@lean_kernel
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
def _gather_all(
    splits: np.ndarray,
    user_splits: np.ndarray,
    contexts: np.ndarray,
    recent: np.ndarray,
    taste: np.ndarray,
    taste_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each user's rated rows and ratings, newest first, and where they start."""
    starts, room = np.zeros_like(taste_starts), len(taste) + RECENT * np.count_nonzero(user_splits)
    rows, ratings = np.empty(room, np.int32), np.empty(room, np.float32)
    for query in range(len(recent)):
        low = starts[query]
        if user_splits[query]:  # a taste has one rating of an item, and there may be one for each side
            count = _gather(recent[query], splits, user_splits[query], contexts[query], -1, rows[low:], ratings[low:])
        else:
            count = _gather(
                taste[taste_starts[query] : taste_starts[query + 1]], splits, 0, 0, -1, rows[low:], ratings[low:]
            )
        starts[query + 1] = low + count
    return rows, ratings, starts


@kernel
def _fold_in_all(
    items: np.ndarray, totals: np.ndarray, rows: np.ndarray, ratings: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """For each user, the multipliers of an item's vector."""
    users, user = np.empty((len(starts) - 1, _SIZE), np.float32), np.empty((_USER_SIZE, _USER_SIZE + 1))
    for query in range(len(users)):
        _fold_in(
            items, totals, rows[starts[query] : starts[query + 1]], ratings[starts[query] : starts[query + 1]], user
        )
        for k in range(_SIZE):
            users[query, k] = user[k + 1, _USER_SIZE]
    return users


@kernel
def _learn(
    items: np.ndarray,
    totals: np.ndarray,
    corrections: np.ndarray,
    splits: np.ndarray,
    user_splits: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    user_keys: np.ndarray,
    kinds: np.ndarray,
    seed: int,
) -> None:
    rows, ratings = np.empty(RECENT, np.int32), np.empty(RECENT, np.float32)
    user, clues, gain = np.empty((_USER_SIZE, _USER_SIZE + 1)), np.empty(_CLUES + 1), np.empty(_SIZE)
    for event in range(len(at)):
        context, rating = steps[at[event]]["sketch"], steps[at[event]]["rating"]
        row = _half(splits, steps[at[event]]["item"], context)
        items[row]["kinds"] = kinds[event]
        totals[_LOWEST] = min(totals[_LOWEST], rating) if totals[_COUNT] else rating
        totals[_HIGHEST] = max(totals[_HIGHEST], rating) if totals[_COUNT] else rating
        totals[_COUNT] += 1
        shift = rating - totals[_MEAN]
        totals[_MEAN] += shift / totals[_COUNT]
        totals[_SQUARES] += shift * (rating - totals[_MEAN])
        earlier = steps[max(first[event], at[event] - RECENT) : at[event]][::-1]
        count = _gather(earlier, splits, user_splits[event], context, row, rows, ratings)
        _fold_in(items, totals, rows[:count], ratings[:count], user)
        _find_clues(items, totals, user, row, rows[:count], ratings[:count], clues)
        clues[_CLUES] = (rating - _estimate(items, totals, user, row)) / np.sqrt(_variance(totals))
        for i in range(_CLUES):
            for j in range(i, _CLUES + 1):
                corrections[i, j] += clues[i] * clues[j]
        raters = items[row]["raters"]
        for k in range(_SIGNATURE):
            raters[k] = max(raters[k], mix(user_keys[event], k) & 0xFFFF)
        vector, covariance = items[row]["vector"], items[row]["covariance"]
        if not items[row]["ratings"]:
            covariance[0, 0] = _ITEM_BIAS_VARIANCE
            for k in range(1, _SIZE):
                covariance[k, k] = _ITEM_FACTOR_VARIANCE
                vector[k] = _START * np.sqrt(12 * _variance(totals)) * (uniform(seed + row, k) - 0.5)
        items[row]["ratings"] += 1
        error = rating - _estimate(items, totals, user, row)
        spread = _NOISE + 1 / (1 / _USER_BIAS_VARIANCE + count / _NOISE)
        for i in range(_SIZE):
            gain[i] = 0
            for j in range(_SIZE):
                gain[i] += covariance[i, j] * user[j + 1, _USER_SIZE]
            spread += gain[i] * user[i + 1, _USER_SIZE]
        for i in range(_SIZE):
            vector[i] += gain[i] * error / spread
            for j in range(_SIZE):
                covariance[i, j] -= gain[i] * gain[j] / spread
            covariance[i, i] += 1e-5  # an item's standing may drift, so the steps never stop


@lean_kernel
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
                fit += users[query, k] * vector[k] * unit
            out[0, place], out[1, place] = min(max(quality, -8), 8), min(max(2 * fit, -8), 8)
            if quality + fit > 0.3:
                evidence[place] = fit > quality
