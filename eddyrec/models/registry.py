"""Every model, by name."""

from eddyrec.config import ModelConfig
from eddyrec.errors import InputError
from eddyrec.models.attributes import Attributes
from eddyrec.models.base import Model
from eddyrec.models.click_factors import ClickFactors
from eddyrec.models.context import Context
from eddyrec.models.habits import Habits
from eddyrec.models.neighbours import Neighbours
from eddyrec.models.popularity import Popularity
from eddyrec.models.rating_factors import RatingFactors
from eddyrec.models.sequence import Sequence
from eddyrec.models.taste import WindowTaste
from eddyrec.models.trained import Trained

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        Popularity,
        Neighbours,
        WindowTaste,
        Context,
        ClickFactors,
        RatingFactors,
        Attributes,
        Habits,
        Sequence,
    )
}


def enabled(config: ModelConfig) -> list[type[Model]]:
    """The models that `config` asks for, in a fixed order."""
    if unknown := sorted(set(config.models or ()) - set(MODELS)):
        raise InputError(f"There is no model called {unknown[0]!r}. The models are: {', '.join(MODELS)}.")
    return [model for name, model in MODELS.items() if config.models is None or name in config.models]


def trained(config: ModelConfig) -> list[type[Trained]]:
    """Those of the enabled models that the train stage fits."""
    return [model for model in enabled(config) if issubclass(model, Trained)]
