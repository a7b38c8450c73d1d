"""A network that predicts a user's next item, in torch, and how it is fitted."""

import numpy as np
import torch
from torch import Tensor, nn

from eddyrec.models.fitted.trained import Arrays, Effort
from eddyrec.models.neural import loop
from eddyrec.models.neural.encoders import ENCODERS
from eddyrec.models.sequence.attention import INPUT_SCALE, ITEM_SCALE, WIDTH
from eddyrec.models.sequence.batches import Sequences, padded_ranges, training_batches, vocabulary
from eddyrec.models.sequence.correlation import select_columns
from eddyrec.models.sequence.next_item import kind_of
from eddyrec.models.tables import Table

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
        steps = self.dropout(ITEM_SCALE * nn.functional.embedding(items, self.items)) + self.inputs(
            INPUT_SCALE * inputs
        )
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

    def last_states(self, items: np.ndarray, inputs: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """For each run of steps, none of them empty."""
        states, lows, highs = np.empty((len(starts) - 1, WIDTH), np.float32), starts[:-1], starts[1:]
        order = np.argsort(highs - lows, kind="stable")
        with torch.inference_mode():
            for group in np.array_split(order, max(len(order) // _AT_ONCE, 1)) if len(order) else ():
                at = padded_ranges(lows[group], highs[group])
                places = np.arange(len(group)) * at.shape[1] + highs[group] - lows[group] - 1
                states[group] = self.states(*map(torch.from_numpy, (items[at], inputs[at], places))).numpy()
        return states


def opened(arrays: Arrays) -> Network:
    with loop.seeded(0):
        network = Network(kind_of(arrays), len(arrays["keys"]), len(arrays["kept"])).eval()
    loop.set_weights(network, arrays)
    return network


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
        if previous is not None and kind_of(previous) == kind:
            first = _carry_over(previous, first, keys)
        loop.set_weights(network, first)
        numbers = Table.of(keys).find(sequences.keys) + 1
        batches = training_batches(sequences, numbers, kept, effort.rows, network.encoder.one_place, rng)
        loop.train(network, batches, effort, _RATE, _DECAY)
    return loop.weights_of(network) | {"keys": keys, "kept": kept, "kind": np.frombuffer(kind.encode(), np.uint8)}


def _carry_over(previous: Arrays, fresh: Arrays, keys: np.ndarray) -> Arrays:
    """`previous`, laid out for the items `keys`. Those that it lacks start as in `fresh`."""
    old = np.append(0, Table.of(previous["keys"]).find(keys) + 1)
    shared = old > 0
    shared[0] = True
    for name in ("items", "biases"):
        fresh[name][shared] = previous[name][old[shared]]
    return previous | {name: fresh[name] for name in ("items", "biases")}
