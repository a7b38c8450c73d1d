"""A denoising autoencoder with conditioning augmentation: its network, and how it is fitted and asked."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from eddyrec.models.fitted.trained import Arrays, Effort
from eddyrec.models.neural import loop
from eddyrec.models.sparse import Sparse

LATENT = 32
KL_WEIGHT = 0.01
_CHANNELS = 8
_HIDDEN = 128
_CORRUPTION = 0.25
_BATCH_ROWS = 64
_RATE = 0.002
_DECAY = 0.05
_HELD_OUT = 0.1
_PATIENCE = 3  # passes without a gain on the held-out cells
_AT_ONCE = 16


class Shape(NamedTuple):
    """Only `reproduce` switches the last two off, to see what they add."""

    width: int  # a multiple of 4
    complete: bool  # whether a cell that is missing is a known zero
    convolving: bool = True
    augmenting: bool = True


def resample(mean: Tensor, log_variance: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Conditioning augmentation: a latent vector drawn around the mean, and each row's KL divergence from N(0, I)."""
    divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2
    return mean + (log_variance / 2).exp() * noise, divergence


def loss_of(values: Tensor, mask: Tensor, decoded: Tensor, divergence: Tensor) -> Tensor:
    return (mask * (values - decoded) ** 2).sum() / mask.sum().clamp(min=1) + KL_WEIGHT * divergence.mean()


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, flat = shape, _CHANNELS * shape.width // 4
        down = [nn.Conv1d(inputs, _CHANNELS, 5, 2, 2) for inputs in (2, _CHANNELS)]
        up = [nn.ConvTranspose1d(_CHANNELS, outputs, 5, 2, 2, 1) for outputs in (_CHANNELS, 1)]
        convolutions = (down[0], nn.ELU(), down[1], nn.ELU()) if shape.convolving else ()
        self.encoder = nn.Sequential(
            *convolutions, nn.Flatten(), nn.Linear(flat, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, 2 * LATENT)
        )
        mirrored = nn.Linear(LATENT, flat), nn.ELU(), nn.Unflatten(1, (_CHANNELS, -1)), up[0], nn.ELU(), up[1]
        self.decoder = nn.Sequential(
            *(mirrored if shape.convolving else [nn.Linear(LATENT, shape.width)]), nn.Flatten()
        )

    def encode(self, values: Tensor, mask: Tensor) -> list[Tensor]:
        """The mean and the log of the variance."""
        return list(self.encoder(torch.stack([values, mask], dim=1)).float().chunk(2, dim=1))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        kept = nn.functional.dropout(torch.ones_like(values), _CORRUPTION)
        mean, log_variance = self.encode(values * kept, mask * kept)
        latent, divergence = resample(mean, log_variance, torch.randn_like(mean))
        latent, divergence = (latent, divergence) if self.shape.augmenting else (mean, 0 * divergence)
        # Complete rows are mostly zeros, so their error is small. Left as it is, the divergence would drown it.
        share = values.square().mean() if self.shape.complete else 1
        return loss_of(values, mask, self.decoder(latent), share * divergence)


class Autoencoder:
    """A fitted network. It serves with the mean as the latent vector."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        with loop.seeded(0):
            self._network = Network(Shape(*arrays["shape"].tolist())).eval()
        loop.set_weights(self._network, arrays)

    def latent(self, rows: Sparse) -> np.ndarray:
        return _run(self._network, rows, decode=False)

    def decoded(self, rows: Sparse) -> np.ndarray:
        return _run(self._network, rows, decode=True)


def fit(rows: Sparse, shape: Shape, previous: Arrays | None, effort: Effort) -> Arrays:
    """Train for `effort.rows` cells, from `previous` if given. A sparse matrix stops early, on held-out cells."""
    rng = np.random.default_rng(effort.seed)
    with loop.seeded(effort.seed):
        network = Network(shape)
        if previous:
            loop.set_weights(network, previous)
        held = (rng.random(len(rows.values)) < _HELD_OUT) & (not shape.complete)
        batches = _batches(network, rows.where(~held), rows.where(held), effort.rows, rng)
        loop.train(network, batches, effort, _RATE, _DECAY)
    return loop.weights_of(network) | {"shape": np.array(shape)}


def _dense(rows: Sparse, shape: Shape) -> Arrays:
    mask = rows.holding(np.ones(len(rows.values))).dense(shape.width)
    return {"values": rows.dense(shape.width), "mask": np.ones_like(mask) if shape.complete else mask}


def _batches(
    network: Network, rows: Sparse, held: Sparse, cells: int, rng: np.random.Generator
) -> Iterator[tuple[float, Arrays]]:
    """Passes over `rows`. When they end, `network` has the weights that did best on `held`."""
    checked = np.flatnonzero(held.lengths)[:1000]
    given, held, users = rows.take(checked), held.take(checked), np.flatnonzero(rows.lengths)
    best, best_weights, done, waited = np.inf, None, 0, 0
    while done < cells and waited < _PATIENCE and len(users):
        for batch in np.array_split(rng.permutation(users), -(-len(users) // _BATCH_ROWS)):
            if done < cells:
                yield done / cells, _dense(rows.take(batch), network.shape)
                done += int(rows.lengths[batch].sum())
        if len(checked):
            decoded = _run(network, given, decode=True, at_once=4 * _BATCH_ROWS)
            waited += 1
            if (error := ((decoded[held.owners, held.columns] - held.values) ** 2).mean()) < best:
                best, best_weights, waited = error, copy.deepcopy(network.state_dict()), 0
    if best_weights:
        network.load_state_dict(best_weights)


def _run(network: Network, rows: Sparse, decode: bool, at_once: int = _AT_ONCE) -> np.ndarray:
    found, device = (
        [np.empty((0, network.shape.width if decode else LATENT), np.float32)],
        next(network.parameters()).device,
    )
    with torch.no_grad():
        for low in range(0, rows.rows, at_once):
            part = _dense(rows.take(np.arange(low, min(low + at_once, rows.rows))), network.shape)
            mean = network.encode(*(torch.from_numpy(array).to(device) for array in part.values()))[0]
            found.append((network.decoder(mean) if decode else mean).cpu().numpy())
    return np.concatenate(found)
