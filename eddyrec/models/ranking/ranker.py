"""The ranker: a fixed mix of the features, corrected by a small network that is trained on the stream."""

from collections.abc import Sequence

import numpy as np

from eddyrec.models.arrays import keys_of
from eddyrec.models.base import Feature
from eddyrec.models.jit import extremes, kernel, lean_kernel, mix, uniform
from eddyrec.models.tables import Memory

HIDDEN = 32
_QUERIES_PER_STEP = 8
_RATE = 0.004
_RATE_FLOOR = 0.002
_RATE_STEPS = 2000
_DECAY = 0.003
_AVERAGING = 0.005
_WIDENING = 0.02  # the share of the way that a feature's range moves towards that of one step's candidates
_NARROWING = 0.001
_EARLY_STEPS = 50  # until then, ranges move faster

# One row of weights, with its optimiser's state: first to the hidden units, and last straight to the score.
_PARTS = ("weights", "average", "gradient", "momentum", "squares", "range")
_WEIGHTS, _AVERAGE, _GRADIENT, _MOMENTUM, _SQUARES, _RANGE = range(len(_PARTS))
_LOW, _HIGH, _STEP_LOW, _STEP_HIGH = range(4)  # in a feature's range
_STEPS, _WAITING = range(2)


class Ranker:
    """score = prior . x + direct . x + output . relu(W x), by AdamW on a softmax over each query's candidates.

    `direct` and `output` start at zero, so the first lists are those of the fixed mix. Lists are scored with a running
    average of the weights, which is steadier than the latest step. Weights are stored under their feature's name, so a
    model can be added or removed without losing the rest.

    Each feature is held to the range that it had in recent training. Beyond that the network would be guessing, as when
    live events follow an old log. Only rules, and features that have never varied, count there, by their priors.
    """

    def __init__(self, memory: Memory, features: Sequence[Feature], seed: int) -> None:
        self.prior = np.array([feature.prior for feature in features], np.float32)
        self._rules = np.array([feature.rule for feature in features])
        names = [feature.name for feature in features] + ["output"]
        self._state = np.zeros((len(names), len(_PARTS), HIDDEN + 1), np.float32)
        for name, key, state in zip(names, keys_of(names).tolist(), self._state, strict=True):
            if name != "output":
                state[: _AVERAGE + 1, :HIDDEN] = [0.5 * (uniform(mix(seed, key), n) - 0.5) for n in range(HIDDEN)]
            memory.array(f"ranker.{name}", state)
        self._progress = memory.array("ranker.progress", np.zeros(2, np.int64))

    def score(self, features: np.ndarray) -> np.ndarray:
        """Scores for `features`, (features, candidates)."""
        return self._forward(self._state[:, _AVERAGE], features)[0]

    def slopes(self, features: np.ndarray) -> np.ndarray:
        """How fast each candidate's score changes with each of its features."""
        weights = self._state[:, _AVERAGE]
        _, hidden, held = self._forward(weights, features)
        learned = (weights[:-1, :HIDDEN] * weights[-1, :HIDDEN]) @ (hidden > 0).astype(np.float32)
        return np.where(held == features, learned + weights[:-1, HIDDEN, None], 0) + self.prior[:, None]

    def train(self, features: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> None:
        """Learn that each query chose its candidates in proportion to `targets`."""
        weights, gradient = self._state[:, _WEIGHTS], self._state[:, _GRADIENT]
        done, queries = 0, len(starts) - 1
        while done < queries:
            stop = min(done + _QUERIES_PER_STEP - self._progress[_WAITING], queries)
            columns = slice(starts[done], starts[stop])
            _note_range(self._state[:, _RANGE], features, columns.start, columns.stop, not self._progress[_WAITING])
            scores, hidden, inputs = self._forward(weights, features, columns.start, columns.stop)
            errors = _errors(scores, starts[done : stop + 1] - starts[done], targets[columns])
            gradient[-1, :HIDDEN] += hidden @ errors
            gradient[:-1, HIDDEN] += inputs @ errors
            _gate(hidden, errors)
            gradient[:-1, :HIDDEN] += (inputs @ hidden.T) * weights[-1, :HIDDEN]
            self._progress[_WAITING] += stop - done
            if self._progress[_WAITING] == _QUERIES_PER_STEP:
                self._progress[:] = self._progress[_STEPS] + 1, 0
                _step(self._state, self._progress[_STEPS])
            done = stop

    def _forward(
        self, weights: np.ndarray, features: np.ndarray, low: int = 0, high: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the candidates from `low` up to `high`: scores, hidden units, and the features as those saw them."""
        high = features.shape[1] if high is None else high
        held, scores = _hold(self._state[:, _RANGE], self.prior, self._rules, features, low, high)
        hidden = weights[:-1, :HIDDEN].T @ held
        scores += (self.prior + weights[:-1, HIDDEN]) @ held
        _activate(hidden, weights[-1], scores)
        return scores, hidden, held


@kernel
def _hold(
    ranges: np.ndarray, prior: np.ndarray, rules: np.ndarray, features: np.ndarray, low: int, high: int
) -> tuple[np.ndarray, np.ndarray]:
    """The features within their ranges, and the score for what counts beyond them."""
    held, beyond = np.empty((len(features), high - low), np.float32), np.zeros(high - low, np.float32)
    for line in range(len(features)):
        least, most, values, out = ranges[line, _LOW], ranges[line, _HIGH], features[line, low:high], held[line]
        for place in range(len(values)):
            value = values[place] if values[place] > least else least
            out[place] = value if value < most else most
        if prior[line] and (rules[line] or least == most):
            for place in range(len(values)):
                beyond[place] += prior[line] * (values[place] - out[place])
    return held, beyond


@lean_kernel
def _note_range(ranges: np.ndarray, features: np.ndarray, low: int, high: int, first: bool) -> None:
    for line in range(len(features)):
        least, most = extremes(features[line, low:high]) if high > low else (np.float32(np.inf), np.float32(-np.inf))
        if not first:
            least, most = min(least, ranges[line, _STEP_LOW]), max(most, ranges[line, _STEP_HIGH])
        ranges[line, _STEP_LOW], ranges[line, _STEP_HIGH] = least, most


@lean_kernel
def _activate(hidden: np.ndarray, output: np.ndarray, scores: np.ndarray) -> None:
    for unit in range(HIDDEN):
        weight = output[unit]
        for place in range(len(scores)):
            value = hidden[unit, place] if hidden[unit, place] > 0 else np.float32(0)
            hidden[unit, place] = value
            scores[place] += weight * value


@lean_kernel
def _gate(hidden: np.ndarray, errors: np.ndarray) -> None:
    for unit in range(HIDDEN):
        for place in range(len(errors)):
            hidden[unit, place] = errors[place] if hidden[unit, place] > 0 else np.float32(0)


@kernel
def softmax(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each query's scores as shares of 1."""
    shares = np.empty_like(scores)
    for query in range(len(starts) - 1):
        highest, total = np.float32(-np.inf), np.float32(0)
        for place in range(starts[query], starts[query + 1]):
            highest = max(highest, scores[place])
        for place in range(starts[query], starts[query + 1]):
            shares[place] = np.exp(max(scores[place] - highest, np.float32(-30)))
            total += shares[place]
        for place in range(starts[query], starts[query + 1]):
            shares[place] /= total
    return shares


@kernel
def _errors(scores: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The gradient of the cross-entropy. A basket of n items counts as the square root of n events."""
    errors = softmax(scores, starts)
    for query in range(len(starts) - 1):
        total = targets[starts[query] : starts[query + 1]].sum()
        weight = np.float32(1 / np.sqrt(max(total, 1)))
        for place in range(starts[query], starts[query + 1]):
            errors[place] = (errors[place] * total - targets[place]) * weight
    return errors


@kernel
def _step(state: np.ndarray, step: int) -> None:
    rate = max(_RATE / np.sqrt(1 + step / _RATE_STEPS), _RATE_FLOOR)
    unbias = np.float32(np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * rate)
    shrink, averaging = np.float32(1 - rate * _DECAY), np.float32(max(_AVERAGING, 5 / (step + 4)))
    for row in range(len(state)):
        weights, average, gradient = state[row, _WEIGHTS], state[row, _AVERAGE], state[row, _GRADIENT]
        momentum, squares = state[row, _MOMENTUM], state[row, _SQUARES]
        for n in range(HIDDEN + 1):
            # The tiny terms keep unused weights clear of subnormal numbers, which are slow.
            momentum[n] += np.float32(0.1) * (gradient[n] + np.float32(1e-12) - momentum[n])
            squares[n] += np.float32(0.001) * (gradient[n] * gradient[n] + np.float32(1e-6) - squares[n])
            weights[n] = weights[n] * shrink - unbias * momentum[n] / np.sqrt(squares[n])
            average[n] += averaging * (weights[n] - average[n])
            gradient[n] = 0
        own = state[row, _RANGE]
        if own[_LOW] == own[_HIGH] and own[_STEP_LOW] < own[_STEP_HIGH] and step > _EARLY_STEPS:
            # It varies for the first time, as when a model gets its first version. It enters by its prior alone.
            own[_LOW], own[_HIGH], weights[:], average[:] = own[_STEP_LOW], own[_STEP_HIGH], 0, 0
        for end, outwards in ((_LOW, -1), (_HIGH, 1)):
            way = own[end + _STEP_LOW] - own[end]
            if 1e-6 < abs(way) < np.inf:
                own[end] += way * (_WIDENING if way * outwards > 0 else _NARROWING) * max(_EARLY_STEPS / step, 1)
