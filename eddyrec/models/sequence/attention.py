"""The transformer's state after a user's last step, in numba. A test holds it equal to the network in torch.

Serving needs only that one place, where the keys and values need not be projected step by step. It is also what keeps
torch, and its memory, out of every process but the trainer.
"""

from typing import NamedTuple

import numpy as np

from eddyrec.models.fitted.trained import Arrays
from eddyrec.models.jit import dot, kernel, lean_kernel
from eddyrec.models.sequence.batches import STEPS

WIDTH = 64
SLOPES = (0.3, 0.06)  # one for each head
OWN_SHARE = 0.15
ITEM_SCALE, INPUT_SCALE = 8, 1 / 3
_HEAD = WIDTH // len(SLOPES)


class Weights(NamedTuple):
    items: np.ndarray
    inputs: np.ndarray  # (inputs, WIDTH)
    norms: np.ndarray  # (3, 2, WIDTH): the gain and bias before attention, the feed-forward layer and the head
    matrices: np.ndarray  # (7, WIDTH, WIDTH): query, key, value, join, feed, out and head
    biases: np.ndarray  # (7, WIDTH)


def weights_of(arrays: Arrays) -> Weights:
    layers, none = ("encoder.join", "encoder.feed.1", "encoder.out", "head.1"), np.zeros(WIDTH, np.float32)
    norms = [
        [arrays[f"{name}.weight"], arrays[f"{name}.bias"]] for name in ("encoder.norm", "encoder.feed.0", "head.0")
    ]
    matrices = [*np.split(arrays["encoder.split.weight"], 3), *(arrays[f"{name}.weight"] for name in layers)]
    biases = [none] * 3 + [arrays.get(f"{name}.bias", none) for name in layers]
    return Weights(
        *(
            np.array(own, np.float32, order="C")
            for own in (arrays["items"], arrays["inputs.weight"].T, norms, matrices, biases)
        )
    )


@kernel
def last_states(weights: Weights, numbers: np.ndarray, inputs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each run of steps, of 1 to STEPS."""
    items, mixing, norms = weights.items, weights.inputs, weights.norms
    matrices, biases = weights.matrices, weights.biases
    states = np.empty((len(starts) - 1, WIDTH), np.float32)
    normed = np.empty((STEPS, WIDTH), np.float32)
    shares, scratch = np.empty(len(normed), np.float32), np.empty((5, WIDTH), np.float32)
    step, query, probe, mixed, hidden = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for user in range(len(states)):
        length = starts[user + 1] - starts[user]
        for n in range(length):
            at = starts[user] + n
            for k in range(WIDTH):
                step[k] = np.float32(ITEM_SCALE) * items[numbers[at], k]
            for line in range(len(mixing)):
                _add(step, np.float32(INPUT_SCALE) * inputs[at, line], mixing[line])
            _norm(step, norms[0], normed[n])
        _apply(matrices[0], biases[0], normed[length - 1], query)
        for head in range(len(SLOPES)):
            probe.fill(0)
            for k in range(head * _HEAD, (head + 1) * _HEAD):
                _add(probe, query[k] * np.float32(_HEAD**-0.5), matrices[1, k])
            highest, total = np.float32(-np.inf), np.float32(0)
            for n in range(length):
                shares[n] = dot(probe, normed[n]) - np.float32(SLOPES[head] * (length - 1 - n))
                highest = max(highest, shares[n])
            probe.fill(0)
            for n in range(length):
                shares[n] = np.exp(shares[n] - highest)
                _add(probe, shares[n], normed[n])
                total += shares[n]
            for k in range(head * _HEAD, (head + 1) * _HEAD):
                mixed[k] = dot(matrices[2, k], probe) / total
        _apply(matrices[3], biases[3], mixed, query)
        _add(query, np.float32(OWN_SHARE), step)
        _norm(query, norms[1], probe)
        _apply(matrices[4], biases[4], probe, hidden)
        for k in range(WIDTH):
            hidden[k] = max(hidden[k], np.float32(0))
        _apply(matrices[5], biases[5], hidden, mixed)
        _add(query, np.float32(1), mixed)
        _norm(query, norms[2], probe)
        _apply(matrices[6], biases[6], probe, states[user])
    return states


@lean_kernel
def _add(total: np.ndarray, factor: np.float32, vector: np.ndarray) -> None:
    for k in range(WIDTH):
        total[k] += factor * vector[k]


@lean_kernel
def _apply(matrix: np.ndarray, bias: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for k in range(WIDTH):
        out[k] = dot(matrix[k], vector) + bias[k]


@lean_kernel
def _norm(vector: np.ndarray, affine: np.ndarray, out: np.ndarray) -> None:
    mean = np.float32(0)
    for k in range(WIDTH):
        mean += vector[k] / np.float32(WIDTH)
    for k in range(WIDTH):
        out[k] = vector[k] - mean
    scale = np.float32(1) / np.sqrt(dot(out, out) / np.float32(WIDTH) + np.float32(1e-5))
    for k in range(WIDTH):
        out[k] = out[k] * scale * affine[0, k] + affine[1, k]
