"""Ranking quality: the gain of a list, and rolling figures for a live stream."""

import msgspec
import numpy as np

from eddyrec.models.jit import kernel

K = 10
WINDOW_EVENTS = 10_000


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

        self._ndcg = {name: utils.Rolling(stats.Mean(), WINDOW_EVENTS) for name in names}
        self._hits = utils.Rolling(stats.Mean(), WINDOW_EVENTS)
        self._detector = drift.ADWIN()
        self._figures = Figures()

    def update(self, ranks: np.ndarray, learned: int) -> None:
        """Take (names, events) ranks; the first line is the ranker's."""
        gains = gains_of(ranks).tolist()
        for mean, own in zip(self._ndcg.values(), gains, strict=True):
            for gain in own:
                mean.update(gain)
        for gain in gains[0]:
            self._hits.update(float(gain > 0))
            self._detector.update(gain)
            if self._detector.drift_detected:
                self._figures.drifts += 1
                self._figures.last_drift_event = learned
        self._figures.scored += ranks.shape[1]

    def figures(self) -> Figures:
        ndcg = {name: round(abs(mean.get()), 4) for name, mean in self._ndcg.items() if self._figures.scored}
        return msgspec.structs.replace(self._figures, ndcg=ndcg, hit_rate=round(abs(self._hits.get()), 4))
