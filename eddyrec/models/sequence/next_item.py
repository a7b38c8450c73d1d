"""A fitted network that predicts a user's next item, with its vocabulary."""

from collections.abc import Callable
from functools import partial

import numpy as np

from eddyrec.models.arrays import spans, starts_of
from eddyrec.models.fitted.trained import Arrays
from eddyrec.models.sequence import attention
from eddyrec.models.sequence.batches import STEPS
from eddyrec.models.tables import Table


def kind_of(arrays: Arrays) -> str:
    return arrays["kind"].tobytes().decode()


class NextItem:
    """`keys` are its items from number 1 on, with those chosen most of late first."""

    _last_states: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

    def __init__(self, arrays: Arrays) -> None:
        self.keys, self._kept = arrays["keys"], arrays["kept"]
        self.vectors, self.biases = arrays["items"], arrays["biases"]
        self._table = Table.of(self.keys)
        if kind_of(arrays) == "transformer":
            weights = attention.weights_of(arrays)
            self.vectors, self._last_states = weights.items, partial(attention.last_states, weights)
        else:
            from eddyrec.models.neural.next_item import opened

            self._last_states = opened(arrays).last_states

    def numbers(self, keys: np.ndarray) -> np.ndarray:
        return self._table.find(keys) + 1

    def states(self, keys: np.ndarray, inputs: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """The state after each range of steps, none of them empty. An item's score is its bias plus vector . state."""
        at = spans(lows := np.maximum(lows, highs - STEPS), highs)
        return self._last_states(self.numbers(keys[at]), inputs[at] * self._kept, starts_of(highs - lows))
