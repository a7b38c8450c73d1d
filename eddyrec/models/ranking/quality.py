"""Ranking quality: the gain of a list, and rolling figures for a live stream."""

import msgspec
import numpy as np

from eddyrec.models.jit import kernel

K = 10
WINDOW_EVENTS = 10_000
_BLOCK = 10  # events go to River as the means of this many


@kernel
def ranks_of(scores: np.ndarray, starts: np.ndarray, owners: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The rank, from 0, of each place in its owner's list; K or more if it is not in the top K, or the place is -1."""
    ranks = np.full(len(places), K, np.int64)
    for n, place in enumerate(places):
        if place >= 0 and scores[place] > -np.inf:
            ahead = 0
            for rival in range(starts[owners[n]], starts[owners[n] + 1]):
                ahead += (scores[rival] > scores[place]) | ((scores[rival] == scores[place]) & (rival < place))
            ranks[n] = ahead
    return ranks


def gains_of(ranks: np.ndarray) -> np.ndarray:
    """NDCG@K of lists with one right item each.

    >>> gains_of(np.array([0, 2, 10])).tolist()
    [1.0, 0.5, 0.0]
    """
    return np.where(ranks < K, 1 / np.log2(ranks + 2), 0.0)


class Figures(msgspec.Struct):
    """Live quality over the last WINDOW_EVENTS scored events, each scored before it was learned."""

    scored: int = 0
    ndcg: dict[str, float] = {}  # of the ranker, and of each model alone
    hit_rate: float = 0.0
    drifts: int = 0  # changes in the ranker's NDCG that ADWIN found
    last_drift_event: int | None = None


class LiveQuality:
    """River's rolling means and drift detection, fed with the ranks of chosen items."""

    def __init__(self, names: list[str]) -> None:
        from river import drift, stats, utils  # takes a second, and only the learner needs it

        self._names = names
        self._means = [utils.Rolling(stats.Mean, window_size=WINDOW_EVENTS // _BLOCK) for _ in range(len(names) + 1)]
        self._waiting = np.empty((len(names), 0), np.int64)
        self._detector = drift.ADWIN(clock=4)
        self._figures = Figures()

    def update(self, ranks: np.ndarray, learned: int) -> None:
        """Take (names, events) ranks; the first line is the ranker's."""
        ranks = np.concatenate([self._waiting, ranks], axis=1)
        whole = ranks.shape[1] // _BLOCK * _BLOCK
        ranks, self._waiting = ranks[:, :whole], ranks[:, whole:]
        lines = np.vstack([gains_of(ranks), ranks[0] < K])  # the last is the hit rate
        for block in lines.reshape(len(lines), -1, _BLOCK).mean(axis=2).T.tolist():
            for mean, value in zip(self._means, block, strict=True):
                mean.update(value)
            self._detector.update(block[0])
            if self._detector.drift_detected:
                self._figures.drifts += 1
                self._figures.last_drift_event = learned
        self._figures.scored += whole

    def figures(self) -> Figures:
        *ndcg, hit_rate = (round(abs(mean.get()), 4) for mean in self._means)
        named = dict(zip(self._names, ndcg, strict=True)) if self._figures.scored else {}
        return msgspec.structs.replace(self._figures, ndcg=named, hit_rate=hit_rate)
