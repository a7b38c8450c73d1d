"""Bounded counts of the items that go with something: a fixed number of slots, where the weak give way.

An item can only sit in one group of WAYS slots, so counting costs the same however many slots there are.
"""

import numpy as np

from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Offer
from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.tables import Column

WAYS = 8


def slots_dtype(slots: int) -> np.dtype:
    """A row of `slots` slots, a power of two. Items are stored plus one, so that zero is empty.

    Instead of fading old weights, new ones are multiplied by a growing `1 + boost`.
    """
    return np.dtype([("items", "<i4", (slots,)), ("weights", "<f4", (slots,)), ("total", "<f4"), ("boost", "<f4")])


@lean_kernel
def bump(table: np.ndarray, changed: np.ndarray, row: int, item: int, weight: float, fade: float) -> None:
    """Count `item` in `row`. Each unit of weight fades the row's earlier counts by the share `fade`."""
    slots = table[row]
    items, weights = slots["items"], slots["weights"]
    changed[row] = True
    gain = 1.0 + slots["boost"]
    if gain > 1e6:
        for slot in range(len(weights)):
            weights[slot] /= gain
        slots["total"] /= gain
        gain = 1.0
    slots["boost"] = gain * (1.0 + fade * weight) - 1.0
    weight *= gain
    slots["total"] += weight
    low = (item * WAYS) & (len(items) - 1)
    weakest = low
    for slot in range(low, low + WAYS):
        if items[slot] == item + 1:
            weights[slot] += weight
            return
        if weights[slot] < weights[weakest]:
            weakest = slot
    # The weakest pays for each newcomer that it turns away, so a steady newcomer gets in at last.
    if weights[weakest] <= weight:
        items[weakest], weights[weakest] = item + 1, weight
    else:
        weights[weakest] -= weight


def drop_slots(gone: np.ndarray, *columns: Column) -> None:
    """Empty the slots of the items that `gone` flags."""
    for column in columns:
        drop(column.values, column.changed, gone)


@lean_kernel
def drop(table: np.ndarray, changed: np.ndarray, gone: np.ndarray) -> None:
    for row in range(len(table)):
        items = table[row]["items"]
        for slot in range(len(items) if table[row]["total"] else 0):
            if items[slot] and gone[items[slot] - 1]:
                items[slot], table[row]["weights"][slot], changed[row] = 0, 0, True


@lean_kernel
def weight_in(table: np.ndarray, row: int, item: int) -> float:
    """The count of `item` in `row`, as faded so far."""
    items = table[row]["items"]
    low = (item * WAYS) & (len(items) - 1)
    for slot in range(low, low + WAYS):
        if items[slot] == item + 1:
            return table[row]["weights"][slot] / (1.0 + table[row]["boost"])
    return 0.0


@lean_kernel
def _unit(table: np.ndarray, row: int, damping: float) -> float:
    """What turns the row's weights into shares, shrunk while the row has seen little."""
    return 1.0 / (table[row]["total"] + damping * (1.0 + table[row]["boost"]))


def offer_slots(table: np.ndarray, seeds: np.ndarray, weights: np.ndarray, damping: float, quota: int) -> Offer:
    """Offer what goes with the rows `seeds`, (queries, seeds), by its weighted shares. Weights up to 0 are skipped."""
    items, scores, starts = _expand(
        table, np.ascontiguousarray(seeds), np.ascontiguousarray(weights, np.float32), damping
    )
    return Offer(items, starts[:-1], starts[1:], quota, scores)


@kernel
def _expand(
    table: np.ndarray, seeds: np.ndarray, weights: np.ndarray, damping: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = len(table[0]["items"])
    items = np.empty(seeds.size * width + 1, np.int32)
    scores = np.empty(len(items), np.float32)
    starts = np.zeros(len(seeds) + 1, np.int64)
    filled = 0
    for query in range(len(seeds)):
        for n in range(seeds.shape[1]):
            row = seeds[query, n]
            if row < 0 or weights[query, n] <= 0:
                continue
            unit = np.float32(weights[query, n] * _unit(table, row, damping))
            row_items, row_weights = table[row]["items"], table[row]["weights"]
            for slot in range(width):
                items[filled], scores[filled] = row_items[slot] - 1, row_weights[slot] * unit
                filled += row_items[slot] != 0
        starts[query + 1] = filled
    return items[:filled], scores[:filled], starts


def add_shares(
    table: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    damping: float,
    candidates: Ragged,
    marks: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Add to `out[k]` each candidate's shares in the rows `seeds`, weighted by `weights[k]`, (queries, seeds).

    Returns the seed that gave each candidate the most under `weights[0]`, or -1.
    """
    weights = np.ascontiguousarray(weights, np.float32)
    return _add_shares(table, np.ascontiguousarray(seeds), weights, damping, *candidates, marks, out)


@kernel
def _add_shares(
    table: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    damping: float,
    candidates: np.ndarray,
    starts: np.ndarray,
    marks: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    best = np.zeros(len(candidates), np.float32)
    best_seed = np.full(len(candidates), -1, np.int32)
    width = len(table[0]["items"])
    places, shares = np.empty(width + 1, np.int32), np.empty(width + 1, np.float32)
    for query in range(len(seeds)):
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = place + 1
        for n in range(seeds.shape[1]):
            row = seeds[query, n]
            if row < 0:
                continue
            unit = np.float32(_unit(table, row, damping))
            row_items, row_weights = table[row]["items"], table[row]["weights"]
            found = 0
            for slot in range(width):
                # An empty slot reads the last mark, and has no weight.
                places[found], shares[found] = marks[row_items[slot] - 1] - 1, row_weights[slot] * unit
                found += (places[found] >= 0) & (row_items[slot] != 0)
            for k in range(len(weights)):
                weight = weights[k, query, n]
                if weight != 0:
                    for hit in range(found):
                        out[k, places[hit]] += weight * shares[hit]
            for hit in range(found):
                if weights[0, query, n] * shares[hit] > best[places[hit]]:
                    best[places[hit]], best_seed[places[hit]] = weights[0, query, n] * shares[hit], row
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = 0
    return best_seed


def squash(shares: np.ndarray, scale: float) -> None:
    """Turn sums of shares into features, in place: 0 stays 0, and `1 / scale` is where the logarithm takes over."""
    shares *= scale
    shares += 1
    np.log(shares, out=shares)
