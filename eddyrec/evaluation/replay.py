"""Replays a log in time order, asking for a top 10 before each scored event.

The first 80% of the log only teaches. In the rest, a sample of the events whose item is new to their user is scored
against the whole catalogue. By then, all events with an earlier time have been learned, and none with the same time.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eddyrec.config import Settings
from eddyrec.errors import InputError
from eddyrec.models.arrays import IMPRESSION, Events, ItemUpdates, keys_of
from eddyrec.models.blas import one_thread
from eddyrec.models.ranking.quality import K
from eddyrec.models.scorers import Predictor
from eddyrec.stages.in_process import InProcess
from eddyrec.stages.rank import ask, rank_each

WARM_UP = 0.8
ON_REQUEST, STORED, MOST_POPULAR = "on request", "stored list", "most popular"
_STRIDE = 20_000  # events between two reports of progress
_ITEM_DAMPING = 5


@dataclass
class Replayed:
    """What happened at each scored event. Items are numbered by their first event."""

    users: np.ndarray
    returning: np.ndarray
    ts: np.ndarray
    items: np.ndarray
    lists: dict[str, np.ndarray]  # (events, K) items; -1 pads
    ratings: np.ndarray  # NaN where there is none
    predictions: dict[str, np.ndarray]


class _Player:
    """Teaches the log up to a given event. A catalogue row comes with its item's first event, never before."""

    def __init__(self, events: Events, catalogue: ItemUpdates | None, settings: Settings) -> None:
        self.events, self.stages, self.given = events, InProcess(settings.model), 0
        self.items, keys = pd.factorize(events.rows["item"])
        self._numbers = pd.Index(keys)
        self.counts, self._rating_sums = np.zeros(len(keys)), np.zeros((2, len(keys)))
        self._popular = np.empty(0, np.int64)
        if catalogue:
            numbers = self._numbers.get_indexer(pd.Index(keys_of(catalogue.item_ids)))
            order = np.argsort(numbers, kind="stable")
            catalogue, self._debuts = catalogue.take(order), numbers[order]
        self._catalogue, self._known = catalogue, 0

    def teach(self, stop: int) -> None:
        part, self.given = np.arange(self.given, stop), stop
        items, ratings = self.items[part], self.events.rows["rating"][part]
        known = max(self._known, items.max() + 1)
        if self._catalogue and len(new := np.arange(*np.searchsorted(self._debuts, [self._known, known]))):
            self.stages.ensemble.catalogue.update(self._catalogue.take(new))
        self._known = known
        self.stages.absorb(self.events.take(part))
        np.add.at(self.counts, items, 1)
        rated = ~np.isnan(ratings)
        np.add.at(self._rating_sums[0], items[rated], 1)
        np.add.at(self._rating_sums[1], items[rated], ratings[rated])
        # Counts only grow, so the leaders are among the old ones and the items just seen.
        rivals = np.union1d(self._popular, items)
        self._popular = rivals[np.argsort(-self.counts[rivals], kind="stable")[:2000]]

    def lists(self, event: int, context: np.ndarray | None = None, now: np.ndarray | None = None) -> np.ndarray:
        """The lists of the ranker, of each model alone, and of the most popular items, for the user of `event`."""
        ensemble = self.stages.ensemble
        queries = ask(ensemble, self.stages.users.read([self.events.user_ids[event]]), context, now)
        rows = rank_each(ensemble, queries, K)[:, 0]
        wanted = np.concatenate([rows.ravel(), queries.taste.values["item"]])
        numbers = self._numbers.get_indexer(pd.Index(ensemble.memory.items.keys.values[wanted]))
        lists, seen = (
            np.where(rows < 0, -1, numbers[: rows.size].reshape(rows.shape)).tolist(),
            set(numbers[rows.size :]),
        )
        popular = [item for item in self._popular[: len(seen) + 2 * K].tolist() if item not in seen]
        # A model with too little to offer falls back on popularity, as anyone using it alone would.
        filled = [
            [*dict.fromkeys([item for item in own if item >= 0] + popular[: 2 * K]), *[-1] * K]
            for own in [*lists, [-1]]
        ]
        return np.array([own[:K] for own in filled])

    def ratings(self, event: int, context: np.ndarray | None) -> list[float]:
        """Predictions by the rating model, by the item's damped mean, and by the mean of all ratings."""
        (count, total), (own_count, own_total) = self._rating_sums.sum(axis=1), self._rating_sums[:, self.items[event]]
        if not count:
            return [np.nan] * 3
        predicted = self.stages.predict_rating(self.events.user_ids[event], self.events.rows["item"][event], context)
        return [predicted, (own_total + _ITEM_DAMPING * total / count) / (own_count + _ITEM_DAMPING), total / count]


def replay(
    events: Events,
    catalogue: ItemUpdates | None,
    settings: Settings,
    most_scored: int,
    request_fields: Collection[str],
    on_progress: Callable[[int], None],
) -> Replayed:
    """A request brings the context fields `request_fields`; with none, it falls back on the user's latest event."""
    order = np.argsort(events.rows["ts"], kind="stable")
    events = events.take(order[events.rows["type"][order] != IMPRESSION])
    ts, player = events.rows["ts"].copy(), _Player(events, catalogue, settings)
    scored, previous_ts = _choose_scored(events, most_scored, settings.model.seed)
    # A stored list is made after its user's last event, and again at each refresh. Trending is always current.
    refresh_ms = max(int(settings.refresh_s * 1000), 1)
    asked_at = np.searchsorted(ts, ts[scored])
    made_at = np.searchsorted(ts, np.maximum(previous_ts + 1, ts[scored] // refresh_ms * refresh_ms))
    stops: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for n, (asked, made) in enumerate(zip(asked_at, np.where(previous_ts < 0, asked_at, made_at), strict=True)):
        stops[asked][0].append(n)
        stops[made][1].append(n)

    ensemble = player.stages.ensemble
    names = [ON_REQUEST, *(f"{model.name} alone" for model in ensemble.models), MOST_POPULAR]
    lists, stored = np.empty((len(names), len(scored), K), np.int64), np.empty((len(scored), K), np.int64)
    ratings = events.rows["rating"][scored].astype(np.float64)
    predictions = np.full((3, len(scored)), np.nan)
    requested = [key for key, (field, _) in events.conditions.items() if field in request_fields]
    contexts = events.context[scored] * np.isin(events.context[scored], requested)
    with one_thread():
        for stop in sorted(stops):
            while player.given < stop:
                player.teach(min(stop, int(np.searchsorted(ts, ts[: player.given + _STRIDE][-1], "right"))))
                on_progress(player.given)
            for n in stops[stop][0]:
                event = scored[n]
                context = contexts[[n]] if contexts[n].any() else None
                lists[:, n] = player.lists(event, context, ts[[event]])
                if not np.isnan(ratings[n]) and ensemble.has(Predictor):
                    predictions[:, n] = player.ratings(event, context)
            for n in stops[stop][1]:
                stored[n] = player.lists(scored[n])[0]
    on_progress(len(events))
    named = dict(zip(names, lists, strict=True))
    return Replayed(
        events.user_keys[scored],
        previous_ts >= 0,
        ts[scored],
        player.items[scored],
        {ON_REQUEST: named[ON_REQUEST], STORED: stored, MOST_POPULAR: named[MOST_POPULAR]} | named,
        ratings,
        dict(zip(("eddyrec", "item mean", "overall mean"), predictions, strict=True)),
    )


def _choose_scored(events: Events, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The events to score, and for each the time of its user's last earlier event, or -1."""
    log = pd.DataFrame({"user": events.user_keys, "item": events.rows["item"], "ts": events.rows["ts"]})
    later = log["ts"] > log["ts"].iloc[int(len(log) * WARM_UP) - 1] if len(log) else False
    eligible = np.flatnonzero(later & ~log.duplicated(["user", "item"]))
    if not len(eligible):
        raise InputError(
            f"Nothing to score among {len(log):,} events. The last 20% of the log must be later than the rest, and "
            "hold an item that is new to its user."
        )
    scored = np.sort(np.random.default_rng(seed).permutation(eligible)[:most])
    earlier = log[["user", "ts"]].assign(previous=log["ts"])
    found = pd.merge_asof(log.iloc[scored], earlier, on="ts", by="user", allow_exact_matches=False)
    return scored, found["previous"].fillna(-1).to_numpy(np.int64)
