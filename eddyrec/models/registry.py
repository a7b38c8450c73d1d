"""Every model, by name."""

from eddyrec.config import ModelConfig
from eddyrec.errors import InputError
from eddyrec.models.base import Model
from eddyrec.models.fitted.autoencoders import ContentAutoencoder, RatingAutoencoder
from eddyrec.models.fitted.ease import Ease
from eddyrec.models.fitted.trained import Trained
from eddyrec.models.online.attributes import Attributes
from eddyrec.models.online.click_factors import ClickFactors
from eddyrec.models.online.context import Context
from eddyrec.models.online.habits import Habits
from eddyrec.models.online.neighbours import Neighbours
from eddyrec.models.online.popularity import Popularity
from eddyrec.models.online.rating_factors import RatingFactors
from eddyrec.models.online.taste import WindowTaste
from eddyrec.models.sequence.model import Sequence
from eddyrec.models.splitting.model import Splitting
from eddyrec.models.svd.clusters import Clusters, ClustersKnn
from eddyrec.models.svd.descent import Svd, SvdPlusPlus
from eddyrec.models.svd.incremental import IncrementalSvd
from eddyrec.models.symbolic.collaborative import Hmbf, KnnCollaborative, Smcf
from eddyrec.models.symbolic.content import Cmbf, KnnContent

DEFAULT = "default"  # in the setting `models`, this stands for the first group

_DEFAULTS: tuple[type[Model], ...] = (
    Popularity,
    Neighbours,
    WindowTaste,
    Context,
    ClickFactors,
    RatingFactors,
    Attributes,
    Habits,
    Sequence,
    Ease,
    Splitting,
    IncrementalSvd,
    Cmbf,
)
_OTHERS: tuple[type[Model], ...] = (
    Svd,
    SvdPlusPlus,
    Clusters,
    ClustersKnn,
    Hmbf,
    Smcf,
    KnnCollaborative,
    KnnContent,
    RatingAutoencoder,
    ContentAutoencoder,
)
MODELS = {model.name: model for model in _DEFAULTS + _OTHERS}


def enabled(config: ModelConfig) -> list[type[Model]]:
    """The models that `config` asks for, in a fixed order."""
    if unknown := sorted(set(config.models) - {DEFAULT, *MODELS}):
        raise InputError(f"There is no model called {unknown[0]!r}. The models are: {', '.join(MODELS)}.")
    defaults = _DEFAULTS if DEFAULT in config.models else ()
    return [model for name, model in MODELS.items() if name in config.models or model in defaults]


def trained(config: ModelConfig) -> list[type[Trained]]:
    """Those of the enabled models that the train stage fits."""
    return [model for model in enabled(config) if issubclass(model, Trained)]
