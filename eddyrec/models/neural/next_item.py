"""A network that predicts a user's next item, with its vocabulary: how it is fitted, stored and asked."""

import numpy as np
import torch
from torch import Tensor, nn

from eddyrec.models.correlation import select_columns
from eddyrec.models.neural import loop
from eddyrec.models.neural.encoders import ENCODERS, WIDTH
from eddyrec.models.sequence_batches import STEPS, Sequences, padded_ranges, training_batches, vocabulary
from eddyrec.models.tables import Table
from eddyrec.models.trained import Arrays, Effort

_RATE = 0.006
_DECAY = 0.03
_DROPOUT = 0.25
_SELECTION_ROWS = 50_000
_AT_ONCE = 16  # or more; sequences of like length are run together, to save padding


class Network(nn.Module):
    """Item 0 stands for every item outside the vocabulary. An item has one vector, for reading it and predicting it."""

    def __init__(self, kind: str, items: int, inputs: int) -> None:
        super().__init__()
        self.items = nn.Parameter(0.02 * torch.randn(items + 1, WIDTH))
        self.biases = nn.Parameter(torch.zeros(items + 1))
        self.inputs = nn.Linear(inputs, WIDTH, bias=False)
        self.dropout = nn.Dropout(_DROPOUT)
        self.encoder = ENCODERS[kind]()
        self.head = nn.Sequential(nn.LayerNorm(self.encoder.width), nn.Linear(self.encoder.width, WIDTH, bias=False))

    def states(self, items: Tensor, inputs: Tensor, places: Tensor) -> Tensor:
        steps = self.dropout(8 * nn.functional.embedding(items, self.items)) + self.inputs(inputs / 3)
        return self.dropout(self.head(self.encoder(steps, places)))

    def forward(
        self,
        items: Tensor,
        inputs: Tensor,
        places: Tensor,
        classes: Tensor,
        offsets: Tensor,
        targets: Tensor,
        weights: Tensor,
    ) -> Tensor:
        """The cross-entropy of a batch from `training_batches`."""
        states = self.states(items, inputs, places)
        vectors = torch.cat([self.items.index_select(0, classes), self.biases.index_select(0, classes)[:, None]], dim=1)
        logits = torch.addmm(offsets, nn.functional.pad(states, (0, 1), value=1), vectors.T)
        return -(logits.log_softmax(dim=1).flatten().index_select(0, targets) * weights).sum()


class NextItem:
    """A fitted network. `keys` are its items from number 1 on, with those chosen most of late first."""

    def __init__(self, arrays: Arrays) -> None:
        self.keys, self._kept = arrays["keys"], arrays["kept"]
        self.vectors, self.biases = arrays["items"], arrays["biases"]
        self._table = Table.of(self.keys)
        with loop.seeded(0):
            self._network = Network(_kind(arrays), len(self.keys), len(self._kept)).eval()
        loop.set_weights(self._network, arrays)

    def numbers(self, keys: np.ndarray) -> np.ndarray:
        return self._table.find(keys) + 1

    def states(self, keys: np.ndarray, inputs: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """The state after each range of steps, none of them empty. An item's score is its bias plus vector . state."""
        states, lows = np.empty((len(lows), WIDTH), np.float32), np.maximum(lows, highs - STEPS)
        order = np.argsort(highs - lows, kind="stable")
        with torch.inference_mode():
            for group in np.array_split(order, max(len(order) // _AT_ONCE, 1)) if len(order) else ():
                at = padded_ranges(lows[group], highs[group])
                places = np.arange(len(group)) * at.shape[1] + highs[group] - lows[group] - 1
                arrays = self.numbers(keys[at]), inputs[at] * self._kept, places
                states[group] = self._network.states(*map(torch.from_numpy, arrays)).numpy()
        return states


def fit(sequences: Sequences, kind: str, previous: Arrays | None, effort: Effort) -> Arrays:
    """Train a network of this kind, from `previous` if that is of the same kind."""
    rng = np.random.default_rng(effort.seed)
    keys, counts = vocabulary(sequences)
    known = np.flatnonzero(sequences.known)
    kept = select_columns(sequences.inputs[rng.choice(known, min(len(known), _SELECTION_ROWS), replace=False)])
    with loop.seeded(effort.seed):
        network = Network(kind, len(keys), len(kept))
        first = loop.weights_of(network)
        first["biases"][1:] = np.log(counts / counts.mean())
        if previous is not None and _kind(previous) == kind:
            first = _carry_over(previous, first, keys)
        loop.set_weights(network, first)
        numbers = Table.of(keys).find(sequences.keys) + 1
        batches = training_batches(sequences, numbers, kept, effort.rows, network.encoder.one_place, rng)
        loop.train(network, batches, effort, _RATE, _DECAY)
    return loop.weights_of(network) | {"keys": keys, "kept": kept, "kind": np.frombuffer(kind.encode(), np.uint8)}


def _kind(arrays: Arrays) -> str:
    return arrays["kind"].tobytes().decode()


def _carry_over(previous: Arrays, fresh: Arrays, keys: np.ndarray) -> Arrays:
    """`previous`, laid out for the items `keys`. Those that it lacks start as in `fresh`."""
    old = np.append(0, Table.of(previous["keys"]).find(keys) + 1)
    shared = old > 0
    shared[0] = True
    for name in ("items", "biases"):
        fresh[name][shared] = previous[name][old[shared]]
    return previous | {name: fresh[name] for name in ("items", "biases")}
