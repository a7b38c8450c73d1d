"""A streaming recommender: `Recommender` runs in this process, `Client` talks to a running system."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eddyrec.client import Client
    from eddyrec.config import ModelConfig, Settings
    from eddyrec.errors import EddyrecError
    from eddyrec.listing import Listing, Recommendation
    from eddyrec.recommender import Recommender

__all__ = ["Client", "EddyrecError", "Listing", "ModelConfig", "Recommendation", "Recommender", "Settings"]

# Imported on first use, so that the command line starts without numba or pandas.
_HOMES = {
    "Client": "client",
    "EddyrecError": "errors",
    "Listing": "listing",
    "ModelConfig": "config",
    "Recommendation": "listing",
    "Recommender": "recommender",
    "Settings": "config",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eddyrec' has no attribute {name!r}")
    return getattr(import_module(f"eddyrec.{_HOMES[name]}"), name)
