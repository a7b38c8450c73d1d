"""The model of the peers that learn: River's BiasedMF with its tutorial's settings. A click counts as a rating of 1."""

import msgspec
from river import optim, reco


class Event(msgspec.Struct, gc=False):
    """Only the fields that the model uses are decoded."""

    user: str
    item: str
    rating: float = 1.0


def biased_mf() -> reco.BiasedMF:
    return reco.BiasedMF(n_factors=10, bias_optimizer=optim.SGD(0.025), latent_optimizer=optim.SGD(0.05), seed=0)
