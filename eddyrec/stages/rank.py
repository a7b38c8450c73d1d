"""The rank stage: users' state and the shared models make lists."""

import numpy as np

from eddyrec.models.arrays import WINDOW, Ragged
from eddyrec.models.base import Queries, Users
from eddyrec.models.blas import one_thread
from eddyrec.models.candidates import top
from eddyrec.models.ensemble import Ensemble
from eddyrec.models.ranker import softmax
from eddyrec.state.lists import RankedList
from eddyrec.state.users import StoredUsers, unpack_archive, unpack_profiles

_USERS_AT_ONCE = 32  # their features stay in the processor's cache


def ask(
    ensemble: Ensemble, users: StoredUsers, context: np.ndarray | None = None, now: np.ndarray | None = None
) -> Queries:
    """Queries for `users`.

    Without `context`, each user's latest is taken. Without `now`, it is the stream's time.
    """
    profiles = unpack_profiles(users.profiles)
    archives = Ragged.join([unpack_archive(archive) for archive in users.archives], WINDOW)
    spans = [(ensemble.weights.steps(rows), starts[:-1], starts[1:]) for rows, starts in (profiles.recent, archives)]
    count = len(profiles.events)
    return ensemble.queries(
        spans[0],
        spans[1],
        Users(users.keys, profiles.events, profiles.rating_counters(), profiles.traits),
        profiles.context.padded() if context is None else context,
        np.full(count, context is not None),
        np.full(count, ensemble.clock.now) if now is None else now,
    )


def rank(
    ensemble: Ensemble, users: StoredUsers, k: int, context: np.ndarray | None = None, now: np.ndarray | None = None
) -> list[RankedList]:
    """The best `k` unseen items for each user. A user with no state gets what is trending."""
    lists = []
    with one_thread():
        for low in range(0, len(users.profiles), _USERS_AT_ONCE):
            part = slice(low, low + _USERS_AT_ONCE)
            some = StoredUsers(users.keys[part], users.profiles[part], users.archives[part])
            queries = ask(ensemble, some, *(None if given is None else given[part] for given in (context, now)))
            lists += _lists(ensemble, queries, k)
    return lists


def rank_each(ensemble: Ensemble, queries: Queries, k: int) -> np.ndarray:
    """The item rows that the ranker, and then each model alone, would list: (1 + models, queries, k); -1 pads."""
    described = ensemble.describe(queries, k)
    items = np.append(described.candidates.values, -1)
    return np.stack([items[top(own, described.candidates.starts, k)] for own in ensemble.score_each(described)])


def _lists(ensemble: Ensemble, queries: Queries, k: int) -> list[RankedList]:
    described = ensemble.describe(queries, k)
    scores, starts = ensemble.score(described), described.candidates.starts
    best = top(scores, starts, k)
    places = best[best >= 0]
    items = ensemble.memory.item_ids.values[described.candidates.values[places]].tolist()
    shares = softmax(scores, starts)[places].astype(np.float64).round(5).tolist()
    reasons = ensemble.explain(described, places) if len(places) else []
    ends = (best >= 0).sum(axis=1).cumsum().tolist()
    return [
        RankedList(version, items[low:high], shares[low:high], reasons[low:high])
        for version, low, high in zip(queries.users.events.tolist(), [0, *ends], ends, strict=False)
    ]
