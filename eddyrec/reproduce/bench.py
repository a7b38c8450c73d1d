"""The serving models, taught a fixed set of ratings and then asked about others."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eddyrec.config import ModelConfig
from eddyrec.inputs import frames
from eddyrec.inputs.items import read_users
from eddyrec.models.arrays import Events, Ragged, keys_of, starts_of
from eddyrec.models.base import Queries
from eddyrec.models.fitted.offline import Fitted
from eddyrec.models.fitted.residuals import baselines, fit_biases, residuals
from eddyrec.models.fitted.trained import Effort, Histories, Trained
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.scorers import Predictor
from eddyrec.reproduce.data import Ratings, as_events
from eddyrec.stages.accounts import obey
from eddyrec.stages.catalogue import revise
from eddyrec.stages.histories import read_histories
from eddyrec.stages.learn import learn
from eddyrec.stages.profile import profile
from eddyrec.stages.rank import ask
from eddyrec.state.users import MemoryUsers


class Bench:
    """Ratings are taught in the order given. Nothing is trained until `fit`, and the ranker plays no part."""

    def __init__(self, data: Ratings, models: list[str], **settings: Any) -> None:
        scale = (data.log["rating"].min(), data.log["rating"].max())
        self.ensemble = Ensemble(ModelConfig(models=tuple(models), rating_scale=scale, **settings))
        self.models: dict[str, Any] = {model.name: model for model in self.ensemble.models}
        self._users, self._given = MemoryUsers(), 0
        for items in (data.log[["item"]].drop_duplicates(), data.items):
            self.ensemble.catalogue.update(revise(frames.read_entries(items)).updates)
        described = read_users(frames.read_entries(data.users, "user"))[0]
        obey([command for own in described.values() for command in own], self._users, self.ensemble.config)

    def teach(self, log: pd.DataFrame, shared: bool = True) -> None:
        """Unless `shared`, the ratings reach only their users' own state."""
        for low in range(0, len(log), 5000):
            profiled = profile(self._events(log[low : low + 5000]), self._users, self.ensemble.config, 0)
            self._users.write(profiled.changes)
            if shared:
                learn(self.ensemble, profiled.lessons, lambda ranks, learned: None)

    def fit(self, model: Trained, effort: Effort) -> Any:
        """A version from all that was taught, which then serves."""
        self.ensemble.memory.fitted[model.name] = model.open(model.fit(self._histories(), None, effort))
        return model.fitted

    def ask(self, pairs: pd.DataFrame) -> tuple[Queries, Ragged]:
        """A query for each user of `pairs`, which is sorted by user, with that user's items as its candidates."""
        sizes = pairs.groupby("user", sort=False).size()
        items = self.ensemble.memory.items.find(keys_of(pairs["item"]))
        return ask(self.ensemble, self._users.read(list(sizes.index))), Ragged(items, starts_of(sizes.to_numpy()))

    def error(self, stars: Callable[[Queries, Ragged], np.ndarray], test: pd.DataFrame) -> float:
        """The root mean squared error."""
        test = test.sort_values("user")
        return rmse(self.ensemble.weights.ratings(stars(*self.ask(test))), test)

    def biases(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        """The stars that the mean and the two biases predict: the baseline of every rating model."""
        model = next(model for model in self.ensemble.models if isinstance(model, Fitted))
        arrays = fit_biases(model.known(self._histories(), clicks=False), self.ensemble.memory.items.size)
        return baselines(residuals(model.opinions(queries.taste, clicks=False), arrays)[1], arrays, candidates)

    def error_in_context(self, model: Predictor, test: pd.DataFrame) -> float:
        events = self._events(test)
        queries = ask(self.ensemble, self._users.read(events.user_ids), events.context)
        return rmse(model.predict(queries, self.ensemble.memory.items.find(events.rows["item"])), test)

    def _histories(self) -> Histories:
        return replace(read_histories(self.ensemble, self._users.chunks()), cutoff=self._given)

    def _events(self, log: pd.DataFrame) -> Events:
        self._given += len(log)
        return as_events(log, self._given - len(log))


def rmse(predicted: np.ndarray, test: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((predicted - test["rating"].to_numpy()) ** 2)))
