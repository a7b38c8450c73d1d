"""The rank stage: users' state and the shared models make lists."""

from itertools import pairwise

import numpy as np

from eddyrec.models.arrays import WINDOW, Ragged, starts_of
from eddyrec.models.base import Queries, Scope, Users
from eddyrec.models.blas import one_thread
from eddyrec.models.ranking.candidates import top
from eddyrec.models.ranking.ensemble import Described, Ensemble
from eddyrec.models.ranking.ranker import softmax
from eddyrec.models.users.impressions import sink
from eddyrec.models.users.profiles import Profiles
from eddyrec.state.lists import TRENDING, RankedList
from eddyrec.state.users import StoredUsers, unpack_archive, unpack_profiles

USERS_AT_ONCE = 32  # their features stay in the processor's cache


def ask(
    ensemble: Ensemble, users: StoredUsers, context: np.ndarray | None = None, now: np.ndarray | None = None
) -> Queries:
    """Queries for `users`.

    Without `context`, each user's latest is taken. Without `now`, it is the stream's time.
    """
    return ask_about(ensemble, users, unpack_profiles(users.profiles), context, now)


def ask_about(
    ensemble: Ensemble, users: StoredUsers, profiles: Profiles, context: np.ndarray | None, now: np.ndarray | None
) -> Queries:
    """`ask`, with the users' profiles unpacked, and perhaps changed."""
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


def rank(ensemble: Ensemble, users: StoredUsers, k: int, wall_ms: int) -> list[RankedList]:
    """The lists to store: the best `k` items for each user. A user with no events gets what is trending."""
    lists = []
    with one_thread():
        for low in range(0, len(users.profiles), USERS_AT_ONCE):
            some = StoredUsers._make(own[low : low + USERS_AT_ONCE] for own in users)
            queries = ask_about(ensemble, some, profiles := unpack_profiles(some.profiles), None, None)
            described = ensemble.describe(queries, k, Scope.at(np.full(len(queries), wall_ms)))
            scores = score(ensemble, described, profiles, queries.now)
            columns = spell(ensemble, described, scores, top(scores, described.candidates.starts, k))
            lists += [
                RankedList(version, *own, fallback=None if events else TRENDING)
                for own, version, events in zip(columns, profiles.versions.tolist(), profiles.events, strict=True)
            ]
    return lists


def rank_each(ensemble: Ensemble, queries: Queries, k: int) -> np.ndarray:
    """The item rows that the ranker, and then each model alone, would list: (1 + models, queries, k); -1 pads."""
    described = ensemble.describe(queries, k)
    items = np.append(described.candidates.values, -1)
    return np.stack([items[top(own, described.candidates.starts, k)] for own in ensemble.score_each(described)])


def score(ensemble: Ensemble, described: Described, profiles: Profiles, now: np.ndarray) -> np.ndarray:
    scores = ensemble.score(described)
    sink(scores, described.candidates, profiles.shown, now, ensemble.memory)
    return scores


def spell(
    ensemble: Ensemble, described: Described, scores: np.ndarray, best: np.ndarray
) -> list[tuple[list[str], list[float], list[str]]]:
    """For each query, the ids, shares and reasons of the candidates at `best`, (queries, k), where -1 pads."""
    places = best[best >= 0]
    items = ensemble.memory.item_ids.values[described.candidates.values[places]].tolist()
    shares = softmax(scores, described.candidates.starts)[places].astype(np.float64).round(5).tolist()
    reasons = ensemble.explain(described, places) if len(places) else []
    bounds = starts_of((best >= 0).sum(axis=1)).tolist()
    return [(items[low:high], shares[low:high], reasons[low:high]) for low, high in pairwise(bounds)]
