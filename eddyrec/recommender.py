"""The whole pipeline in one process, with no servers."""

import threading
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from eddyrec.config import ModelConfig, model_config
from eddyrec.errors import InputError
from eddyrec.inputs import frames, requests
from eddyrec.inputs.events import check
from eddyrec.inputs.items import read_items
from eddyrec.inputs.values import moment_ms, request_context
from eddyrec.models.arrays import Events, keys_of
from eddyrec.models.ensemble import Ensemble
from eddyrec.models.quality import Figures
from eddyrec.models.rating_factors import RatingFactors
from eddyrec.stages.learn import learn, live_quality
from eddyrec.stages.profile import profile, sample_rate
from eddyrec.stages.rank import ask, rank
from eddyrec.state import pages, saved
from eddyrec.state.lists import Recommendation
from eddyrec.state.users import MemoryUsers

_SLICE_EVENTS = 8192

Id = str | int
Time = float | str | datetime


class Recommender:
    """Learns from events and makes lists, with the same stage functions as the running system.

    Settings come as a ModelConfig or as its fields: `Recommender(models=["popularity"], seed=1)`. The same calls give
    the same results. It may be shared between threads.
    """

    def __init__(self, config: ModelConfig | None = None, **settings: Any) -> None:
        self.config = model_config(config, settings)
        self._ensemble = Ensemble(self.config)
        self._users = MemoryUsers()
        self._quality = live_quality(self._ensemble)
        self._sampled = 0
        self._latest_ts = 0
        self._lock = threading.RLock()

    def add_items(self, items: Any) -> None:
        """Take catalogue rows: `item`, optionally `hidden`, and attributes, whose cells may be lists."""
        updates, refusals = read_items(frames.read_entries(items))
        frames.raise_first(refusals)
        with self._lock:
            self._ensemble.catalogue.update(updates)

    def learn(self, events: Any) -> None:
        """Take a frame or a list of dicts: user, item, and optionally ts, type, rating, id, session and count.

        Other columns are context. Rows may be in any order; those with no time follow all earlier events, in the order
        given. If any row is bad, InputError names it and nothing is learned.
        """
        columns = frames.read_frame(events)
        with self._lock:
            checked, refusals = check(columns, self._latest_ts + 1 + np.arange(len(columns.user)), time.time())
            frames.raise_first(refusals)
            self.absorb(checked)

    def absorb(self, events: Events) -> None:
        """`learn` for events that are already checked."""
        order = np.argsort(events.rows["ts"], kind="stable")
        ts, low = events.rows["ts"][order], 0
        with self._lock:
            while low < len(order):
                # Cut between timestamps where possible, so that a basket stays whole.
                high = min(int(np.searchsorted(ts, ts[: low + _SLICE_EVENTS][-1], "right")), low + 2 * _SLICE_EVENTS)
                profiled = profile(events.take(order[low:high]), self._users, self.config, sample_rate(self._sampled))
                self._users.write(profiled.changes)
                self._sampled += int(np.count_nonzero(profiled.lessons.targets))
                learn(self._ensemble, profiled.lessons, self._quality.update)
                self._latest_ts, low = max(self._latest_ts, int(ts[high - 1])), high

    def recommend(
        self, user: Id, k: int = 10, context: Mapping[str, Any] | None = None, now: Time | None = None
    ) -> list[Recommendation]:
        """The best `k` items that `user` has no event on. An unknown user gets what is trending.

        `context` defaults to that of the user's latest event, and `now` to the time of the latest events.
        """
        return self.recommend_many([user], k, context, now)[0]

    def recommend_many(
        self, users: Sequence[Id], k: int = 10, context: Mapping[str, Any] | None = None, now: Time | None = None
    ) -> list[list[Recommendation]]:
        """`recommend` for each of `users`, several times faster than one by one."""
        user_ids, k = [requests.identifier("user", user) for user in users], requests.list_length(k)
        contexts = request_context(context).repeat(len(user_ids), axis=0) if context else None
        times = None if now is None else np.full(len(user_ids), moment_ms(now))
        with self._lock:
            lists = rank(self._ensemble, self._users.read(user_ids), k, contexts, times)
        return [ranked.recommendations() for ranked in lists]

    def predict_rating(self, user: Id, item: Id, context: Mapping[str, Any] | None = None) -> float:
        """The rating that `user` would give `item`. Unknown ids fall back on what is known, down to the mean."""
        user_id, item_id = requests.identifier("user", user), requests.identifier("item", item)
        with self._lock:
            queries, _ = ask(self._ensemble, self._users.read([user_id]), request_context(context) if context else None)
            rows = self._ensemble.memory.items.find(keys_of([item_id]))
            rating = float(self._ensemble.model(RatingFactors).predict(queries, rows)[0])
        if np.isnan(rating):
            raise InputError("No rating can be predicted: no event with a rating has been learned.")
        return rating

    def quality(self) -> Figures:
        """How well the latest sampled events were predicted, before each was learned. Starts afresh after `load`."""
        with self._lock:
            return self._quality.figures()

    def save(self, path: str | Path) -> None:
        """Write everything learned to one file, which holds no code."""
        with self._lock:
            stored = pages.dump(self._ensemble.memory, changed_only=False)
            users = (self._users.all_profiles, self._users.all_archives)
            saved.write(
                Path(path), saved.Saved(self.config.model_dump(), stored, *users, self._sampled, self._latest_ts)
            )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """A saved recommender. It gives the same lists, and goes on learning as the original would."""
        stored = saved.read(Path(path))
        loaded = cls(**stored.config)
        pages.load(loaded._ensemble.memory, stored.pages)
        loaded._users.all_profiles, loaded._users.all_archives = stored.profiles, stored.archives
        loaded._sampled, loaded._latest_ts = stored.sampled, stored.latest_ts
        return loaded
