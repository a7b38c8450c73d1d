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
from eddyrec.inputs.items import read_items, read_users
from eddyrec.inputs.values import moment_ms, request_context
from eddyrec.models.arrays import keys_of
from eddyrec.models.quality import Figures
from eddyrec.models.splitting.model import Split
from eddyrec.models.symbolic.words import Level
from eddyrec.stages import insight
from eddyrec.stages.in_process import InProcess
from eddyrec.stages.profile import set_traits
from eddyrec.stages.rank import rank
from eddyrec.state import pages, saved
from eddyrec.state.lists import Recommendation
from eddyrec.state.versions import Version

Id = str | int
Time = float | str | datetime


class Recommender:
    """Learns from events and makes lists, with the same stage functions as the running system.

    Settings come as a ModelConfig or as its fields: `Recommender(models=["popularity"], seed=1)`. The same calls give
    the same results. It may be shared between threads.
    """

    def __init__(self, config: ModelConfig | None = None, **settings: Any) -> None:
        self.config = model_config(config, settings)
        self._stages = InProcess(self.config)
        self._lock = threading.RLock()

    def add_items(self, items: Any) -> None:
        """Take catalogue rows: `item`, optionally `hidden`, and attributes, whose cells may be lists."""
        updates, refusals = read_items(frames.read_entries(items))
        frames.raise_first(refusals)
        with self._lock:
            self._stages.ensemble.catalogue.update(updates)

    def add_users(self, users: Any) -> None:
        """Take rows with `user` and attributes. Each replaces the attributes that its user had."""
        updates, refusals = read_users(frames.read_entries(users, "user"))
        frames.raise_first(refusals)
        with self._lock:
            self._stages.users.write(set_traits(updates, self._stages.users))

    def learn(self, events: Any) -> None:
        """Take a frame or a list of dicts: user, item, and optionally ts, type, rating, id, session and count.

        Other columns are context. Rows may be in any order; those with no time follow all earlier events, in the order
        given. If any row is bad, InputError names it and nothing is learned.
        """
        columns = frames.read_frame(events)
        with self._lock:
            checked, refusals = check(columns, self._stages.latest_ts + 1 + np.arange(len(columns.user)), time.time())
            frames.raise_first(refusals)
            self._stages.absorb(checked)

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
            lists = rank(self._stages.ensemble, self._stages.users.read(user_ids), k, contexts, times)
        return [ranked.recommendations() for ranked in lists]

    def predict_rating(
        self, user: Id, item: Id, context: Mapping[str, Any] | None = None, model: str | None = None
    ) -> float:
        """The rating that `user` would give `item`. Unknown ids fall back on what is known, down to the mean.

        It comes from `model`; else from splitting if there is a context, or the first enabled model that rates.
        """
        user_id, item_id = requests.identifier("user", user), requests.identifier("item", item)
        conditions = request_context(context) if context else None
        with self._lock:
            rating = self._stages.predict_rating(user_id, keys_of([item_id])[0], conditions, model)
        if np.isnan(rating):
            raise InputError("No rating can be predicted: no event with a rating has been learned.")
        return rating

    def profile(self, user: Id) -> list[Level]:
        """What kinds of item `user` has at each rating level. `str` puts a level into words."""
        with self._lock:
            return insight.profile(self._stages.ensemble, self._stages.users.read([requests.identifier("user", user)]))

    def splits(self, limit: int = 20) -> list[Split]:
        """The items and users that context splits in two, up to `limit` of each kind."""
        with self._lock:
            return insight.splits(self._stages.ensemble, self._stages.users.chunks(), limit)

    def quality(self) -> Figures:
        """How well the latest sampled events were predicted, before each was learned. Starts afresh after `load`."""
        with self._lock:
            return self._stages.quality.figures()

    def versions(self) -> dict[str, list[Version]]:
        """For each trained model, its latest versions, oldest first."""
        with self._lock:
            return self._stages.versions.all()

    def roll_back(self, model: str = "sequence") -> tuple[Version, Version | None]:
        """Withdraw the serving version of `model`. Returns it, and the one that serves now."""
        with self._lock:
            outcome = self._stages.versions.roll_back(model)
            self._stages.install()
        return outcome

    def save(self, path: str | Path) -> None:
        """Write everything learned to one file, which holds no code."""
        saved.write(Path(path), self.__getstate__())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """A saved recommender. It gives the same lists, and goes on learning as the original would."""
        loaded = cls.__new__(cls)
        loaded.__setstate__(saved.read(Path(path)))
        return loaded

    def __getstate__(self) -> saved.Saved:
        """Copying goes the way of saving: the models hold views of shared arrays, which a plain copy would part."""
        with self._lock:
            stages, users = self._stages, self._stages.users
            stored = pages.dump(stages.ensemble.memory, changed_only=False)
            return saved.Saved(
                self.config.model_dump(),
                stored,
                dict(users.all_profiles),
                dict(users.all_archives),
                dict(stages.versions.ledgers),
                dict(stages.versions.files),
                stages.sampled,
                stages.latest_ts,
            )

    def __setstate__(self, stored: saved.Saved) -> None:
        Recommender.__init__(self, **stored.config)
        stages = self._stages
        pages.load(stages.ensemble.memory, stored.pages)
        stages.users.all_profiles, stages.users.all_archives = stored.profiles, stored.archives
        stages.sampled, stages.latest_ts = stored.sampled, stored.latest_ts
        stages.versions.ledgers, stages.versions.files = stored.ledgers, stored.files
        stages.install()
