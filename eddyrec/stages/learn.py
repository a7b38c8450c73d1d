"""The learn stage: lessons test and train the ranker, and then teach the models."""

from collections.abc import Callable

import numpy as np

from eddyrec.models.arrays import Lessons, spans, widened
from eddyrec.models.base import Batch, Users
from eddyrec.models.blas import one_thread
from eddyrec.models.jit import kernel, mix, uniform
from eddyrec.models.ranking.ensemble import Described, Ensemble
from eddyrec.models.ranking.quality import K, LiveQuality, ranks_of
from eddyrec.models.users.bots import heard

RANKER = "ranker"
OnScored = Callable[[np.ndarray, int], None]  # takes what `LiveQuality.update` does
_MAX_SLICE = 512
_MAX_SLICE_SAMPLES = 32


def live_quality(ensemble: Ensemble) -> LiveQuality:
    return LiveQuality([RANKER, *(model.name for model in ensemble.models)])


def learn(ensemble: Ensemble, lessons: Lessons, on_scored: OnScored) -> None:
    """Go through `lessons` in slices. The samples of a slice are scored before any of its events is learned."""
    rows = lessons.rows.take(lessons.at)
    if lessons.types:
        ensemble.name_types(lessons.types)
    ensemble.weights.observe(rows["rating"])
    steps, archived = ensemble.weights.steps(lessons.rows), ensemble.weights.steps(lessons.archives.values)
    samples, counted = np.flatnonzero(lessons.targets), heard(lessons.user_keys, lessons.events_before)
    samples, everyone = samples[counted[samples]], counted.all()
    low = 0
    with one_thread():
        while low < len(lessons):
            # Slices are short while each event still changes the models a lot.
            high = low + min(8 + ensemble.learned // 64, _MAX_SLICE)
            samples = samples[np.searchsorted(samples, low) :]
            if len(samples) > _MAX_SLICE_SAMPLES:
                high = min(high, samples[_MAX_SLICE_SAMPLES])
            if len(due := samples[: np.searchsorted(samples, high)]) and ensemble.learned:
                _test_and_train(ensemble, lessons, due, steps, archived, on_scored)
            high = min(high, len(lessons))
            part = slice(low, high) if everyone else low + np.flatnonzero(counted[low:high])
            # An item gets its row only now: one that had a row before its first event would be a hint of the future.
            steps["item"][lessons.at[part]] = ensemble.memory.items.add(rows["item"][part], lessons.item_ids[part])
            ts, freshness = ensemble.clock.advance(lessons.user_keys[part], rows["ts"][part].copy())
            batch = Batch(
                steps,
                lessons.first[part],
                lessons.at[part],
                lessons.events_before[part],
                lessons.user_keys[part],
                lessons.owners[part],
                lessons.counters,
                ts,
                freshness,
                lessons.context[part],
                lessons.conditions,
                ensemble.learned,
            )
            for model in ensemble.models if len(ts) else ():
                model.learn(batch)
            ensemble.learned += high - low
            low = high


def _test_and_train(
    ensemble: Ensemble, lessons: Lessons, due: np.ndarray, steps: np.ndarray, archived: np.ndarray, on_scored: OnScored
) -> None:
    at, owners, archive_starts = lessons.at[due], lessons.owners[due], lessons.archives.starts
    context = lessons.context_before[due]
    requested = _request_some(context, widened(lessons.context[due], context.shape[1]), ensemble.learned)
    queries = ensemble.queries(
        (steps, lessons.first[due], at),
        (archived, archive_starts[owners], archive_starts[owners + 1]),
        Users(
            lessons.user_keys[due],
            lessons.events_before[due],
            lessons.counters.take(owners),
            lessons.traits.take(owners),
        ),
        context,
        requested,
        steps["ts"][at],
    )
    described = ensemble.describe(queries, K)
    chosen = spans(at, at + lessons.targets[due])
    choosers = np.arange(len(due)).repeat(lessons.targets[due])
    items = ensemble.memory.items.find(lessons.rows["item"][chosen])
    places, unseen = _locate(items, choosers, *described.candidates, *queries.taste)
    weights = steps["weight"][chosen]

    # An event's own context may give its item away, so only queries made without it are measured.
    if (measured := unseen & (weights > 0) & ~requested[choosers]).any():
        on_scored(_ranks(ensemble, described, choosers[measured], places[measured]), ensemble.learned)
    if (found := (places >= 0) & (weights > 0) & ~_in_a_rush(ensemble.latest_choices, items)).any():
        targets = np.zeros(len(described.sources), np.float32)
        targets[places[found]] = np.sqrt(weights[found])
        ensemble.ranker.train(described.features, described.candidates.starts, targets)


def _ranks(ensemble: Ensemble, described: Described, owners: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.stack(
        [ranks_of(own, described.candidates.starts, owners, places) for own in ensemble.score_each(described)]
    )


@kernel
def _request_some(context: np.ndarray, own_context: np.ndarray, seed: int) -> np.ndarray:
    """Make half of the queries like a request that brings some of the event's own context.

    The others keep the context of the user's previous event, which is all that a stored list can know.
    """
    requested = np.zeros(len(context), np.bool_)
    for query in range(len(context)):
        if context.shape[1] and own_context[query, 0] and uniform(seed, query) < 0.5:
            requested[query] = True
            for n in range(context.shape[1]):
                context[query, n] = own_context[query, n] if uniform(mix(seed, query), n) < 0.8 else 0
    return requested


@kernel
def _in_a_rush(latest: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Note `items` as chosen, and flag those that make up most of the latest choices.

    When everyone takes one item, as in a flash sale, the ranker would learn that taste counts for nothing.
    """
    rushed = np.zeros(len(items), np.bool_)
    for n, item in enumerate(items):
        same = 0
        for place in range(len(latest) - 1):
            same += latest[place] == item
            latest[place] = latest[place + 1]
        latest[-1] = item
        rushed[n] = 4 * same >= 3 * len(latest)
    return rushed


@kernel
def _locate(
    items: np.ndarray,
    owners: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    taste: np.ndarray,
    taste_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's place among its owner's candidates, or -1, and whether it is new to its owner."""
    places, unseen = np.full(len(items), -1, np.int64), np.ones(len(items), np.bool_)
    for n, owner in enumerate(owners):
        for place in range(starts[owner], starts[owner + 1]):
            if candidates[place] == items[n]:
                places[n] = place
        for place in range(taste_starts[owner], taste_starts[owner + 1]):
            if taste[place]["item"] == items[n]:
                unseen[n] = False
    return places, unseen
