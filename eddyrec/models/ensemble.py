"""All shared models behind one path: queries, then candidates, then features, then scores."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.errors import InputError
from eddyrec.models import registry
from eddyrec.models.arrays import Ragged, starts_of
from eddyrec.models.base import NO_EVIDENCE, Feature, Model, Queries
from eddyrec.models.candidates import choose
from eddyrec.models.catalogue import Catalogue
from eddyrec.models.clock import Clock
from eddyrec.models.queries import USER_FEATURES, describe_users, summarise
from eddyrec.models.ranker import Ranker
from eddyrec.models.tables import Memory
from eddyrec.models.weights import Weights

AnyModel = TypeVar("AnyModel", bound=Model)

NO_REASON = "from the catalogue"
_DISLIKE_PENALTY = 6.0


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
        self.models = [model(self.memory, config) for model in registry.enabled(config)]
        self._learned = self.memory.array("learned", np.zeros(1, np.int64))
        self._bounds = starts_of([len(model.features) for model in self.models])
        features = [f._replace(name=f"{model.name}.{f.name}") for model in self.models for f in model.features]
        features += [*USER_FEATURES, Feature("constant")]
        self._liked = [n for n, feature in enumerate(features) if feature.opinion > 0]
        self._disliked = [n for n, feature in enumerate(features) if feature.opinion < 0]
        self.ranker = Ranker(self.memory, features, config.seed)

    @property
    def learned(self) -> int:
        """How many events the models have learned."""
        return int(self._learned[0])

    @learned.setter
    def learned(self, events: int) -> None:
        self._learned[0] = events

    def model(self, kind: type[AnyModel]) -> AnyModel:
        for model in self.models:
            if isinstance(model, kind):
                return model
        raise InputError(f"This needs the model {kind.name!r}. Add it to the setting `models`.")

    def queries(
        self,
        steps: tuple[np.ndarray, np.ndarray, np.ndarray],
        archived: tuple[np.ndarray, np.ndarray, np.ndarray],
        context: np.ndarray,
        requested: np.ndarray,
        now: np.ndarray,
    ) -> Queries:
        """Queries from users' recent and archived steps, each given as (values, where each user's start, and stop)."""
        recent, *taste = summarise(*steps, *archived, now, self.config.window_days, self.memory.marks())
        return Queries(recent, Ragged(*taste), context, requested, now, self.clock.now)

    def describe(self, queries: Queries, at_least: int) -> Described:
        offers = [(number, offer) for number, model in enumerate(self.models) for offer in model.offer(queries)]
        hidden = self.catalogue.hidden.values[: self.memory.items.size]
        candidates, sources = choose(offers, queries.taste, hidden, at_least, self.memory.marks())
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
            scores -= _DISLIKE_PENALTY * np.maximum(2 * balance - 0.8, 0)
        return scores

    def score_alone(self, described: Described, number: int) -> np.ndarray:
        """One model's fixed mix of its own features, over its own candidates."""
        own = self._own(number)
        scores = self.ranker.prior[own] @ described.features[own]
        scores[described.sources & (1 << number) == 0] = -np.inf
        return scores

    def explain(self, described: Described, places: np.ndarray) -> list[str]:
        """A reason for the candidates at `places`, from the model whose features lifted each most over its rivals."""
        starts = described.candidates.starts
        owners = np.searchsorted(starts, places, side="right") - 1
        filled = np.unique(starts[starts < starts[-1]])
        usual = np.add.reduceat(described.features, filled, axis=1)[:, np.searchsorted(filled, starts[owners])]
        features = described.features[:, places]
        lifts = self.ranker.slopes(features) * (
            features - usual / described.candidates.lengths[owners].astype(np.float32)
        )
        lifts = np.add.reduceat(lifts, self._bounds, axis=0)[:-1]
        evidence = described.evidence[:, places]
        best = np.where(evidence == NO_EVIDENCE, -np.inf, lifts).argmax(axis=0)
        pairs = list(zip(best.tolist(), evidence[best, np.arange(len(places))].tolist(), strict=True))
        words = {
            pair: NO_REASON if pair[1] == NO_EVIDENCE else self.models[pair[0]].explain(pair[1]) for pair in set(pairs)
        }
        return [words[pair] for pair in pairs]

    def _own(self, number: int) -> slice:
        return slice(self._bounds[number], self._bounds[number + 1])
