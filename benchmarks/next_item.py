"""A cell of quality.py's table: `python next_item.py CONTENDER LOG/events.parquet SHARE` prints NDCG@10 and margin.

The first SHARE of the log is used. Of that, 80% only teaches; in the rest, 10,000 events whose item is new to their
user are scored against the whole catalogue. By then the contender has all events with an earlier time, and no other.
"""

import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import logs
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

K, _SCORED, _TEACHING = 10, 10_000, 0.8
_REQUEST_FIELDS = ["device", "region", "country"]  # the context that is known before the event
_REFIT_GROWTH = 1.05


class Eddyrec:
    def __init__(self, log: pd.DataFrame, folder: Path) -> None:
        from eddyrec import Recommender

        self.recommender, self.log, self.catalogue = Recommender(), log, logs.catalogue(folder, log)
        self.contexts = log[log.columns.intersection(_REQUEST_FIELDS)]

    def learn(self, low: int, high: int) -> None:
        logs.teach(self.recommender, self.log, self.catalogue, low, high)

    def rank(self, event: int) -> float:
        """The place of the event's item in its user's list, from 0, or infinity."""
        user, item, ts = (self.log[name].iat[event] for name in ("user", "item", "ts"))
        found = self.recommender.recommend(user, K, context=self.contexts.iloc[event].to_dict(), now=float(ts))
        return next((place for place, own in enumerate(found) if own.item == item), np.inf)


class Counts:
    """Counts whose half-life is a share of the span of the part that only teaches."""

    def __init__(self, log: pd.DataFrame, folder: Path, half_life: float = np.inf) -> None:
        (self.users, _), (self.items, names) = log["user"].factorize(), log["item"].factorize()
        ts = log["ts"].to_numpy(float)
        self.heats = (ts - ts[0]) / (half_life * (ts[int(len(ts) * _TEACHING)] - ts[0]))  # as powers of 2
        self.heat, self.seen = np.full(len(names), -np.inf), defaultdict(list)

    def learn(self, low: int, high: int) -> None:
        np.logaddexp2.at(self.heat, self.items[low:high], self.heats[low:high])
        for user, item in zip(self.users[low:high].tolist(), self.items[low:high].tolist(), strict=True):
            self.seen[user].append(item)

    def scores(self, seen: list[int]) -> np.ndarray:
        return self.heat.copy()

    def rank(self, event: int) -> float:
        scores = self.scores(seen := self.seen[self.users[event]])
        scores[seen] = -np.inf
        own = scores[self.items[event]]
        return (scores >= own).sum() - 1 if own > -np.inf else np.inf


class Als(Counts):
    """implicit's ALS, refitted as the log grows, with the user's latest events folded in. Strangers get trending."""

    fitted_at = 0

    def learn(self, low: int, high: int) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        super().learn(low, high)
        if high > self.fitted_at * _REFIT_GROWTH:
            matrix = csr_matrix((np.ones(high, np.float32), (self.users[:high], self.items[:high]))).sign()
            self.model = AlternatingLeastSquares(64, regularization=30, alpha=5, iterations=10, random_state=0)
            self.model.fit(matrix, show_progress=False)
            self.fitted_at = high

    def scores(self, seen: list[int]) -> np.ndarray:
        factors = self.model.item_factors
        if not (known := sorted({item for item in seen if item < len(factors)})):
            return super().scores(seen)
        row = csr_matrix((np.ones(len(known), np.float32), known, [0, len(known)]), (1, len(factors)))
        scores = factors @ self.model.recalculate_user(0, row)
        return np.pad(scores, (0, len(self.heat) - len(scores)), constant_values=-np.inf)


CONTENDERS = {
    "eddyrec": Eddyrec,
    "most popular": Counts,
    "trending, half-life 1%": partial(Counts, half_life=0.01),
    "trending, half-life 0.1%": partial(Counts, half_life=0.001),
    "implicit's ALS with fold-in": partial(Als, half_life=0.01),
}


def main() -> None:
    name, path, share = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
    log = logs.read_shuffled(path)
    log = log[: int(len(log) * share)]
    ts, contender, taught, ranks = log["ts"].to_numpy(), CONTENDERS[name](log, path.parent), 0, []
    eligible = np.flatnonzero((ts > ts[int(len(ts) * _TEACHING)]) & ~log.duplicated(["user", "item"]))
    scored = np.sort(np.random.default_rng(0).permutation(eligible)[:_SCORED])
    for event, earlier in zip(scored.tolist(), np.searchsorted(ts, ts[scored]).tolist(), strict=True):
        if earlier > taught:
            contender.learn(taught, taught := earlier)
        ranks.append(contender.rank(event))
    gains = np.where(np.less(ranks, K), 1 / np.log2(np.add(ranks, 2)), 0)
    by_user = np.bincount(
        log["user"].iloc[scored].factorize()[0], gains - gains.mean()
    )  # one user's events go together
    print(gains.mean(), 1.96 * np.linalg.norm(by_user) / len(gains))


if __name__ == "__main__":
    main()
