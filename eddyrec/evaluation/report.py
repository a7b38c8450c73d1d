"""The figures of a replay. Margins are half of a 95% interval, from resampling users."""

from collections.abc import Callable

import msgspec
import numpy as np
import pandas as pd

from eddyrec.evaluation.replay import MOST_POPULAR, ON_REQUEST, STORED, Replayed
from eddyrec.models.ranking.quality import K, gains_of

_DRAWS = 300
_PERIODS = 10


class Estimate(msgspec.Struct):
    value: float
    margin: float


class Ranking(msgspec.Struct):
    ndcg: Estimate
    hit_rate: Estimate
    coverage: Estimate  # the share of the log's items that were in some list


class RatingError(msgspec.Struct):
    rmse: Estimate
    mae: Estimate


class Group(msgspec.Struct):
    """The scored events of all users, of new ones, or of returning ones."""

    scored: int
    ranking: dict[str, Ranking]
    rating: dict[str, RatingError]


class Period(msgspec.Struct):
    ts: float
    ndcg: dict[str, float]


class Report(msgspec.Struct):
    events: int
    refused: int
    users: int
    items: int
    k: int
    refresh_s: float
    groups: dict[str, Group]
    timeline: list[Period]


class _Resampler:
    def __init__(self, users: np.ndarray) -> None:
        self._users = pd.factorize(users)[0]
        count = self._users.max() + 1
        self._draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS).astype(np.float32)

    def mean(self, values: np.ndarray, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Estimate:
        means = self._draws @ np.bincount(self._users, values) / (self._draws @ np.bincount(self._users))
        return _estimate(float(then(values.mean())), then(means))

    def coverage(self, lists: np.ndarray, items: int) -> Estimate:
        def covered(kept: np.ndarray) -> float:
            return np.count_nonzero(np.bincount(kept.ravel() + 1)[1:]) / items

        return _estimate(covered(lists), np.array([covered(lists[draw[self._users] > 0]) for draw in self._draws[:60]]))


def _estimate(value: float, resampled: np.ndarray) -> Estimate:
    return Estimate(round(float(value), 4), round(1.96 * float(resampled.std()), 4))


def _gains(replayed: Replayed, name: str) -> np.ndarray:
    hits = replayed.lists[name] == replayed.items[:, None]
    return gains_of(np.where(hits.any(axis=1), hits.argmax(axis=1), K))


def _group(replayed: Replayed, members: np.ndarray, items: int) -> Group:
    resampler, ranking, rating = _Resampler(replayed.users[members]), {}, {}
    for name, lists in replayed.lists.items():
        gains = _gains(replayed, name)[members]
        ranking[name] = Ranking(
            resampler.mean(gains), resampler.mean(gains > 0), resampler.coverage(lists[members], items)
        )
    for name, predicted in replayed.predictions.items():
        errors = predicted - replayed.ratings
        if (rated := members & ~np.isnan(errors)).any():
            resampler = _Resampler(replayed.users[rated])
            rating[name] = RatingError(
                resampler.mean(errors[rated] ** 2, np.sqrt), resampler.mean(np.abs(errors[rated]))
            )
    return Group(int(members.sum()), ranking, rating)


def groups(replayed: Replayed, items: int) -> dict[str, Group]:
    members = {"all": np.ones(len(replayed.ts), np.bool_), "new": ~replayed.returning, "returning": replayed.returning}
    return {name: _group(replayed, own, items) for name, own in members.items() if own.any()}


def timeline(replayed: Replayed) -> list[Period]:
    """NDCG in consecutive parts with equally many scored events."""
    gains = {name: _gains(replayed, name) for name in (ON_REQUEST, STORED, MOST_POPULAR)}
    parts = np.array_split(np.arange(len(replayed.ts)), min(_PERIODS, len(replayed.ts)))
    return [
        Period(
            float(np.median(replayed.ts[part])) / 1000,
            {name: round(float(own[part].mean()), 4) for name, own in gains.items()},
        )
        for part in parts
    ]
