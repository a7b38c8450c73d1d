"""All shared models behind one path: queries, then candidates, then features, then scores."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.errors import InputError
from eddyrec.models import registry
from eddyrec.models.arrays import MAX_TYPES, Ragged, starts_of, type_keys
from eddyrec.models.base import NO_EVIDENCE, Feature, Model, Queries, Scope, Users
from eddyrec.models.clock import Clock
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.jit import dot, kernel
from eddyrec.models.ranking.candidates import choose, top
from eddyrec.models.ranking.queries import USER_FEATURES, Ranges, describe_users, queries_of
from eddyrec.models.ranking.ranker import Ranker
from eddyrec.models.scorers import Predictor
from eddyrec.models.splitting.model import Splitting
from eddyrec.models.tables import Memory
from eddyrec.models.weights import Weights

AnyModel = TypeVar("AnyModel", bound=Model)

NO_REASON = "from the catalogue"
_DISLIKE_PENALTY = 6.0
_PROMISED_PLACE = 10


@dataclass
class Described:
    """Candidates, with all that the models have to say about them."""

    candidates: Ragged  # item rows
    sources: np.ndarray  # a bit for each model that offered the candidate
    features: np.ndarray  # (features, candidates)
    evidence: np.ndarray  # (models, candidates)


class Ensemble:
    """The item model: what all users share. One learner writes it, and any number of replicas read it."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.memory = Memory()
        self.clock = Clock(self.memory)
        self.catalogue = Catalogue(self.memory)
        self.weights = Weights(self.memory, config)
        self.types = self.memory.table("types")
        self.type_names = self.types.column("name", object)
        self.models = [model(self.memory, config) for model in registry.enabled(config)]
        self._learned = self.memory.array("learned", np.zeros(1, np.int64))
        self.latest_choices = self.memory.array("latest_choices", np.full(16, -1, np.int32))
        self._bounds = starts_of([len(model.features) for model in self.models])
        features = [f._replace(name=f"{model.name}.{f.name}") for model in self.models for f in model.features]
        features += [*USER_FEATURES, Feature("constant")]
        self._liked = [n for n, feature in enumerate(features) if feature.opinion > 0]
        self._disliked = [n for n, feature in enumerate(features) if feature.opinion < 0]
        self._promised = [n for n, feature in enumerate(features) if feature.promised]
        self.ranker = Ranker(self.memory, features, config.seed)
        self._own_priors = np.zeros((len(self.models), len(features)), np.float32)
        for number, priors in enumerate(self._own_priors):
            priors[self._own(number)] = self.ranker.prior[self._own(number)]

    @property
    def learned(self) -> int:
        """How many events the models have learned."""
        return int(self._learned[0])

    @learned.setter
    def learned(self, events: int) -> None:
        self._learned[0] = events

    def has(self, kind: type) -> bool:
        return any(isinstance(model, kind) for model in self.models)

    def model(self, kind: type[AnyModel]) -> AnyModel:
        for model in self.models:
            if isinstance(model, kind):
                return model
        raise InputError(f"This needs the model {kind.name!r}. Add it to the setting `models`.")

    def queries(
        self, steps: Ranges, archived: Ranges, users: Users, context: np.ndarray, requested: np.ndarray, now: np.ndarray
    ) -> Queries:
        """Queries from users' recent and archived steps."""
        shared = self.clock.now, self.config.window_days, self.memory
        return queries_of(steps, archived, users, context, requested, now, *shared)

    def predictor(self, name: str | None, with_context: bool) -> Predictor:
        """The model that predicts ratings: that called `name`, else the first. Only splitting uses context."""
        found = {model.name: model for model in self.models if isinstance(model, Predictor)}
        name = name or (Splitting.name if with_context and Splitting.name in found else next(iter(found), ""))
        if name not in found:
            able = ", ".join(name for name, kind in registry.MODELS.items() if issubclass(kind, Predictor))
            raise InputError(f"Ratings are predicted by one of {able}. The setting `models` must include it.")
        return found[name]

    def name_types(self, names: list[str]) -> None:
        """Keep the names of event types, for the export of a user."""
        names = names[: MAX_TYPES - self.types.size]
        self.types.add(type_keys(names).astype(np.int64), names)

    def forget(self, user_keys: np.ndarray) -> None:
        self.memory.erased.add(user_keys)
        for model in self.models:
            model.forget(user_keys)

    def retire(self, items: np.ndarray) -> None:
        """Forget these item rows, so that new items can have them."""
        gone = np.zeros(self.memory.items.capacity, np.bool_)
        gone[items] = True
        for model in self.models:
            model.retire(gone)
        self.catalogue.retire(items)

    def describe(self, queries: Queries, at_least: int, scope: Scope | None = None) -> Described:
        """Find candidates, and describe them."""
        scope = scope or Scope.at(queries.now)
        offers = [(number, offer) for number, model in enumerate(self.models) for offer in model.offer(queries)]
        offers += [(len(self.models), offer) for offer in scope.offers]
        closes = self.catalogue.closes.values[: self.memory.items.size]
        return self.describe_given(queries, *choose(offers, queries.taste, closes, scope, at_least, self.memory))

    def describe_given(self, queries: Queries, candidates: Ragged, sources: np.ndarray) -> Described:
        features = np.zeros((len(self.ranker.prior), len(sources)), np.float32)
        evidence = np.full((len(self.models), len(sources)), NO_EVIDENCE, np.int32)
        for number, model in enumerate(self.models):
            model.describe(queries, candidates, features[self._own(number)], evidence[number])
        features[self._bounds[-1] : -1] = describe_users(queries).repeat(candidates.lengths, axis=1)
        features[-1] = 1
        return Described(candidates, sources, features, evidence)

    def score(self, described: Described) -> np.ndarray:
        """The ranker's scores, lowered where an item is nearer to what the user disliked than to what they liked.

        That part is not learned: people often go on to try more of what they rated low, and a ranker would oblige.
        """
        scores = self.ranker.score(described.features)
        against = described.features[self._disliked].sum(axis=0)
        if against.any():
            balance = against / (against + described.features[self._liked].sum(axis=0) + 0.5)
            scores -= _DISLIKE_PENALTY * np.maximum(3 * balance - 1.8, 0)
        for claims in described.features[self._promised]:
            if claims.any():
                _keep_promise(scores, claims, described.candidates.starts)
        return scores

    def score_each(self, described: Described) -> np.ndarray:
        """`score`, and under it each model alone: the fixed mix of its own features, over its own candidates."""
        offered = described.sources & (1 << np.arange(len(self.models)))[:, None] != 0
        return np.vstack([self.score(described), np.where(offered, self._own_priors @ described.features, -np.inf)])

    def score_nearness(self, described: Described) -> tuple[np.ndarray, np.ndarray]:
        """Scores by nearness to the query's items alone, and whether any model found each candidate near.

        What no model relates comes last, in the ranker's order. For the rest, other models' evidence is dropped.
        """
        relating = np.array([model.relates for model in self.models])
        near = (described.evidence[relating] != NO_EVIDENCE).any(axis=0)
        described.evidence[np.ix_(~relating, near)] = NO_EVIDENCE
        nearness = np.maximum(self._own_priors[relating].sum(axis=0) @ described.features, 0)
        return np.where(near, nearness, self.score(described).clip(-30, 30) / 10 - 4), near

    def explain(self, described: Described, places: np.ndarray) -> list[str]:
        """A reason for the candidates at `places`, from the model whose features lifted each most over its rivals."""
        slopes = self.ranker.slopes(described.features.take(places, axis=1))
        causes = _causes(
            described.features, described.candidates.starts, places, slopes, self._bounds, described.evidence
        )
        words = {NO_EVIDENCE: NO_REASON}
        for cause in set(causes.tolist()) - {NO_EVIDENCE}:
            evidence, number = divmod(cause, len(self.models))
            words[cause] = self.models[number].explain(evidence)
        return list(map(words.__getitem__, causes.tolist()))

    def _own(self, number: int) -> slice:
        return slice(self._bounds[number], self._bounds[number + 1])


def _keep_promise(scores: np.ndarray, claims: np.ndarray, starts: np.ndarray) -> None:
    claimants = top(np.where(claims > 0, claims, np.float32(-np.inf)), starts, 1)[:, 0]
    rivals = top(scores, starts, _PROMISED_PLACE)[:, -1]
    claimants, rivals = (own[(claimants >= 0) & (rivals >= 0)] for own in (claimants, rivals))
    scores[claimants] = np.maximum(scores[claimants], np.nextafter(scores[rivals], np.float32(np.inf)))


@kernel
def _causes(
    features: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    slopes: np.ndarray,
    bounds: np.ndarray,
    evidence: np.ndarray,
) -> np.ndarray:
    """Each place's evidence times the number of models, plus the number of the model that gave it."""
    causes = np.full(len(places), NO_EVIDENCE, np.int64)
    usual, query = np.empty(len(features), np.float32), -1
    ones = np.ones(features.shape[1], np.float32)
    for n, place in enumerate(places):
        if place >= starts[query + 1]:
            while place >= starts[query + 1]:
                query += 1
            for line in range(len(features)):
                usual[line] = dot(features[line, starts[query] : starts[query + 1]], ones) / (
                    starts[query + 1] - starts[query]
                )
        best = -np.inf
        for model in range(len(evidence)):
            if evidence[model, place] != NO_EVIDENCE:
                lift = 0.0
                for line in range(bounds[model], bounds[model + 1]):
                    lift += slopes[line, n] * (features[line, place] - usual[line])
                if lift > best:
                    best, causes[n] = lift, evidence[model, place] * len(evidence) + model
    return causes
