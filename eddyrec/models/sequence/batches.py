"""Cuts users' sequences into the batches that a next-item network trains on.

Steps of one moment, such as a basket, have no order. So each is predicted from the end of the moment before, and one
softmax serves them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eddyrec.errors import TrainingError
from eddyrec.models.arrays import spans
from eddyrec.models.fitted.trained import Arrays
from eddyrec.models.jit import kernel

STEPS = 50  # that a network reads
MAX_ITEMS = 100_000
FULL_SOFTMAX_ITEMS = 2048
_NEGATIVES = 768
_BATCH_STEPS = 1000
_LEAST_EVENTS = 2  # for an item to get a vector
_OLD_SHARE = 0.5  # how often the oldest events are trained on, beside the newest
_WHOLE_BASKET = 16  # a larger moment weighs as much as one of this many events
_HIDDEN_SHARE = 0.2  # of the items read, shown as unknown: it regularises, and prepares for items that are new
_EXCLUDED = -1e4


@dataclass
class Sequences:
    """Users' steps, oldest first: user `n` has those from `starts[n]` up to `starts[n + 1]`."""

    keys: np.ndarray  # of each step's item
    inputs: np.ndarray  # (steps, columns) float32: all else that is known of a step when the next moment comes
    moments: np.ndarray  # when each step happened; equal for steps with no order
    starts: np.ndarray
    known: np.ndarray  # whether training may use the step; no later step of its user is known if it is not
    liked: np.ndarray  # whether it is worth predicting
    repeats: bool  # whether an item that the user already had can be predicted

    @cached_property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    @cached_property
    def sources(self) -> np.ndarray:
        """For each step worth predicting, the last step of its user's previous moment; otherwise -1."""
        numbers = np.arange(len(self.keys))
        opens = (np.diff(self.moments, prepend=0) != 0) | (numbers == self.starts[self.owners])
        sources = np.maximum.accumulate(numbers * opens) - 1
        wanted = self.liked & (sources >= self.starts[self.owners])
        if not self.repeats:
            order = np.lexsort((self.keys, self.owners))
            wanted[order[1:][(np.diff(self.keys[order]) == 0) & (np.diff(self.owners[order]) == 0)]] = False
        return np.where(wanted, sources, -1)

    @cached_property
    def recency(self) -> np.ndarray:
        """For each known step, the share of known steps that are no later."""
        moments = np.sort(self.moments[self.known])
        return np.searchsorted(moments, self.moments, "right") / max(len(moments), 1)


def vocabulary(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the items that get a vector, and their counts weighted by recency, highest first."""
    keys, numbers, events = np.unique(sequences.keys[sequences.known], return_inverse=True, return_counts=True)
    counts = np.bincount(numbers, _attention(sequences.recency[sequences.known]))
    order = np.argsort(-counts, kind="stable")
    order = order[events[order] >= _LEAST_EVENTS][:MAX_ITEMS]
    if not len(order):
        raise TrainingError("No item has been chosen twice.")
    return keys[order], counts[order]


def _attention(recency: np.ndarray) -> np.ndarray:
    return _OLD_SHARE + (1 - _OLD_SHARE) * recency**4


def padded_ranges(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The indices of each range as a row, padded with its last."""
    return np.minimum(lows[:, None] + np.arange((highs - lows).max()), highs[:, None] - 1)


def training_batches(
    sequences: Sequences, numbers: np.ndarray, kept: np.ndarray, rows: int, one_place: bool, rng: np.random.Generator
) -> Iterator[tuple[float, Arrays]]:
    """Batches of about `rows` steps in all, each with the share of them that came before it.

    `numbers` are the steps' items in the vocabulary, and `kept` flags the columns of the inputs to use. With
    `one_place`, only the end of each piece of a sequence is trained on.
    """
    targets = np.flatnonzero((sequences.sources >= 0) & sequences.known & (numbers > 0))
    if not len(targets):
        raise TrainingError("No user has events at two different times.")
    # The targets of step `n` are `targets[bounds[n]:bounds[n + 1]]`.
    bounds = np.searchsorted(sequences.sources[targets], np.arange(len(numbers) + 1))
    classes, inputs, done = _Classes(numbers[targets], int(numbers.max())), sequences.inputs * kept, 0
    while True:
        lows, highs = _pieces(sequences.starts, bounds, one_place, rng.integers(1, STEPS + 1, len(sequences.starts)))
        chances = _attention(sequences.recency[highs])
        drawn = rng.permutation(np.flatnonzero(rng.random(len(lows)) * chances.max(initial=0) < chances))
        for group in _groups(drawn, highs - lows, rng):
            if done >= rows:
                return
            at = padded_ranges(lows[group], highs[group])
            steps = highs[group] - 1 if one_place else spans(lows[group], highs[group])
            pieces = np.arange(len(group)).repeat(1 if one_place else highs[group] - lows[group])
            sizes = bounds[steps + 1] - bounds[steps]
            steps, pieces, sizes = steps[sizes > 0], pieces[sizes > 0], sizes[sizes > 0]
            chosen = numbers[targets[spans(bounds[steps], bounds[steps + 1])]]
            items, columns, corrections = classes.draw(chosen, rng)
            firsts = steps + 1 if sequences.repeats else sequences.starts[sequences.owners[steps]]
            weights = np.minimum(_WHOLE_BASKET / sizes, 1).repeat(sizes)
            batch = {
                "items": numbers[at] * (rng.random(at.shape) > _HIDDEN_SHARE),
                "inputs": inputs[at],
                "places": pieces * at.shape[1] + steps - lows[group][pieces],
                "classes": items,
                "offsets": _offsets(corrections, columns, numbers, firsts, steps),
                "targets": np.arange(len(steps)).repeat(sizes) * len(items) + columns[chosen],
                "weights": (weights / weights.sum()).astype(np.float32),
            }
            yield done / rows, batch
            done += at.size


class _Classes:
    """The items that a batch's softmax runs over: all, or the batch's own and a sample of others."""

    def __init__(self, targets: np.ndarray, items: int) -> None:
        self._shares = np.bincount(targets, minlength=items + 1) / len(targets)
        draws = self._shares**0.5 + 0.5 * len(targets) ** -0.5
        draws[0] = 0
        self._draws = draws / draws.sum()
        self._ladder = self._draws.cumsum()

    def draw(self, chosen: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The items, each item's column or -1, and what makes up for each column's chance of being there."""
        columns = np.full(len(self._shares), -1, np.int64)
        if len(columns) - 1 <= FULL_SOFTMAX_ITEMS:
            items = np.arange(1, len(columns))
            chances = np.ones(len(items))
        else:
            items = np.union1d(chosen, np.searchsorted(self._ladder, rng.random(_NEGATIVES) * self._ladder[-1]))
            chances = -np.expm1(-len(chosen) * self._shares[items] - _NEGATIVES * self._draws[items])
        columns[items] = np.arange(len(items))
        return items, columns, -np.log(chances).astype(np.float32)


def _groups(pieces: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """`pieces` in groups of like length, so that little of a batch is padding."""
    for low in range(0, len(pieces), 4096):
        some = pieces[low : low + 4096]
        some = some[np.argsort(lengths[some], kind="stable")]
        total = lengths[some].cumsum()
        count = -(-total[-1] // _BATCH_STEPS)
        groups = np.split(some, np.flatnonzero(np.diff((total - 1) * count // total[-1])) + 1)
        yield from (groups[number] for number in rng.permutation(len(groups)))


@kernel
def _pieces(
    starts: np.ndarray, bounds: np.ndarray, one_place: bool, phases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cut each sequence into pieces of up to STEPS that end on a step with targets. `phases` moves the cuts."""
    lows = np.empty(starts[-1] // STEPS + 2 * len(starts), np.int64)
    highs, count = np.empty_like(lows), 0
    for user in range(len(starts) - 1):
        first, high, size = starts[user], starts[user + 1], STEPS
        while high > first and bounds[high] == bounds[high - 1]:
            high -= 1
        if one_place:
            high -= phases[user] * min(high - first, STEPS) // (STEPS + 1)
        elif high - first > STEPS:
            size = phases[user]
        while True:
            while high > first and bounds[high] == bounds[high - 1]:
                high -= 1
            if high == first:
                break
            lows[count], highs[count] = max(high - size, first), high
            high, size, count = lows[count], STEPS, count + 1
    return lows[:count], highs[:count]


@kernel
def _offsets(
    corrections: np.ndarray, columns: np.ndarray, numbers: np.ndarray, firsts: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """What is added to each step's logits. It shuts out the items of the steps from its first up to itself."""
    offsets = np.empty((len(steps), len(corrections)), np.float32)
    for n in range(len(steps)):
        goes_on = n > 0 and firsts[n] == firsts[n - 1] and steps[n] > steps[n - 1]
        row, start = offsets[n], offsets[n - 1] if goes_on else corrections
        for column in range(len(row)):
            row[column] = start[column]
        for step in range(steps[n - 1] + 1 if goes_on else firsts[n], steps[n] + 1):
            if columns[numbers[step]] >= 0:
                row[columns[numbers[step]]] = _EXCLUDED
    return offsets
