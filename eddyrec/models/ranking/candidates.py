"""Chooses each query's candidates from the models' offers."""

from collections.abc import Sequence

import numpy as np

from eddyrec.models.arrays import HIDDEN, Ragged
from eddyrec.models.base import Offer, Scope
from eddyrec.models.jit import extremes, kernel, lean_kernel
from eddyrec.models.tables import Memory

QUOTA_STEP = 50  # offers' quotas are for lists of up to this many items
_SEEN = -1
_NO_ITEMS = np.empty(0, np.int32)
_BIT, _QUOTA, _SIZE, _KIND = range(4)  # an offer's terms
_IN_ORDER, _SUMMED, _SHARED = range(3)  # its kind: how many dimensions its scores have


def choose(
    offers: Sequence[tuple[int, Offer]],
    taste: Ragged,
    closes: np.ndarray,
    scope: Scope,
    at_least: int,
    memory: Memory,
) -> tuple[Ragged, np.ndarray]:
    """The items within `scope` that `offers` put forward, and for each a bit for every model that did.

    Each offer comes with its model's number, and `closes` has a time for every item. Quotas grow with `at_least`, and
    the oldest items fill what is still missing, so a list is short only when nothing else may be given.
    """
    items = np.concatenate([_NO_ITEMS, *(offer.items for _, offer in offers)], dtype=np.int32)
    scores = np.concatenate([_NO_ITEMS, *(own.scores for _, own in offers if own.scores is not None)], None, dtype="f4")
    bounds = np.array([(offer.lows, offer.highs) for _, offer in offers], np.int64).reshape(-1, 2, len(scope.now))
    steps = -(-at_least // QUOTA_STEP)
    terms = np.empty((len(offers), 4), np.int64)
    for n, (model, offer) in enumerate(offers):
        terms[n] = 1 << model, offer.quota * steps, len(offer.items), 0 if offer.scores is None else offer.scores.ndim
    barred = (*taste, *scope.excluded, closes, scope.now, scope.masks, scope.mask_numbers)
    chosen, starts, sources = _choose(items, scores, bounds, terms, *barred, at_least, memory.marks(), memory.marks(1))
    return Ragged(chosen, starts), sources


@kernel
def _choose(
    items: np.ndarray,
    scores: np.ndarray,
    bounds: np.ndarray,
    terms: np.ndarray,
    seen: np.ndarray,
    seen_starts: np.ndarray,
    excluded: np.ndarray,
    excluded_starts: np.ndarray,
    closes: np.ndarray,
    times: np.ndarray,
    masks: np.ndarray,
    mask_numbers: np.ndarray,
    at_least: int,
    marks: np.ndarray,
    other_marks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    queries = len(seen_starts) - 1
    chosen = np.empty(queries * min(terms[:, _QUOTA].sum() + at_least, len(closes)), np.int32)
    sources = np.zeros(len(chosen), np.int64)
    starts = np.zeros(queries + 1, np.int64)
    longest = 1
    for offer in range(len(terms)):
        for query in range(queries):
            longest = max(longest, bounds[offer, 1, query] - bounds[offer, 0, query])
    best, best_scores = np.empty(longest + 1, np.int32), np.empty(longest, np.float32)
    distinct, sums = np.empty_like(best), np.empty_like(best_scores)
    no_mask = np.full(1, 255, np.uint8)
    for query in range(queries):
        for n in range(seen_starts[query], seen_starts[query + 1]):
            marks[seen[n]["item"]] = _SEEN * seen[n]["barred"]
        for n in range(excluded_starts[query], excluded_starts[query + 1]):
            marks[excluded[n]] = _SEEN
        end, now = starts[query], times[query]
        mask = masks[mask_numbers[query]] if mask_numbers[query] >= 0 else no_mask
        masked = len(mask) > 1
        first_item = first_score = 0
        for offer in range(len(terms)):
            quota, size, kind = terms[offer, _QUOTA], terms[offer, _SIZE], terms[offer, _KIND]
            low, high = first_item + bounds[offer, 0, query], first_item + bounds[offer, 1, query]
            shift = first_score - first_item + query * size * (kind == _SHARED)
            first_item, first_score = first_item + size, first_score + size * (queries if kind == _SHARED else kind)
            if kind != _IN_ORDER:
                offered, own = items[low:high], scores[low + shift : high + shift]
                if kind == _SUMMED:
                    count = _add_up(offered, own, other_marks, distinct, sums)
                    offered, own = distinct[:count], sums[:count]
                count = _skim(offered, own, quota, closes, now, mask, marks, best, best_scores)
                count = _keep_best(best, best_scores, count, quota)
            else:
                count = 0
                while low < high and count < quota and items[low] >= 0:
                    item, low = items[low], low + 1
                    if (
                        _passes(mask[(item >> 3) * masked], item)
                        and marks[item] != _SEEN
                        and _is_open(closes[item], now)
                    ):
                        best[count], count = item, count + 1
            for item in best[:count]:
                if not marks[item]:
                    chosen[end], marks[item] = item, end + 1
                    end += 1
                sources[marks[item] - 1] |= terms[offer, _BIT]
        item = 0
        while end - starts[query] < at_least and item < len(closes):
            if _passes(mask[(item >> 3) * masked], item) and not marks[item] and _is_open(closes[item], now):
                chosen[end] = item
                end += 1
            item += 1
        for n in range(seen_starts[query], seen_starts[query + 1]):
            marks[seen[n]["item"]] = 0
        for n in range(excluded_starts[query], excluded_starts[query + 1]):
            marks[excluded[n]] = 0
        for n in range(starts[query], end):
            marks[chosen[n]] = 0
        starts[query + 1] = end
    return chosen[: starts[-1]], starts, sources[: starts[-1]]


@kernel
def _passes(byte: int, item: int) -> bool:
    return byte >> (item & 7) & 1 == 1


@kernel
def _is_open(closes: int, now: int) -> bool:
    return not 0 < closes <= max(now, HIDDEN)


@lean_kernel
def _add_up(items: np.ndarray, scores: np.ndarray, marks: np.ndarray, distinct: np.ndarray, sums: np.ndarray) -> int:
    """Sum the scores of each item, without a branch, which would be a guess."""
    count = 0
    sums[: len(items)] = 0
    for n in range(len(items)):
        new = marks[items[n]] == 0
        count += new
        marks[items[n]] = place = marks[items[n]] + new * count
        distinct[place - 1] = items[n]
        sums[place - 1] += scores[n]
    for n in range(count):
        marks[distinct[n]] = 0
    return count


@lean_kernel
def _skim(
    items: np.ndarray,
    scores: np.ndarray,
    quota: int,
    closes: np.ndarray,
    now: int,
    mask: np.ndarray,
    marks: np.ndarray,
    found: np.ndarray,
    found_scores: np.ndarray,
) -> int:
    """Find the best `quota` of distinct items that may be given, and some more, without looking up all of them."""
    wanted = quota + quota // 2 + 1
    while True:
        floor = _bracket(scores, wanted, wanted // 2)[0] if wanted < len(items) else np.float32(-np.inf)
        above = count = 0
        for n in range(len(items)):
            found[above] = n
            above += scores[n] >= floor
        for place in range(above):
            item, score = items[found[place]], scores[found[place]]
            if (
                _passes(mask[(item >> 3) * (len(mask) > 1)], item)
                and marks[item] != _SEEN
                and _is_open(closes[item], now)
            ):
                found[count], found_scores[count], count = item, score, count + 1
        if count >= quota or wanted >= len(items):
            return count
        wanted *= 4


@lean_kernel
def _bracket(scores: np.ndarray, count: int, slack: int) -> tuple[np.float32, np.float32]:
    """Two scores with at least `count` from the first on, and at most `count` above the second, by halving.

    They are close together, or else equal, with up to `slack` too many.
    """
    low, high = extremes(scores)
    for _ in range(24):
        middle, above = np.float32((low + high) / 2), np.int32(0)
        for n in range(len(scores)):
            above = np.int32(above + (scores[n] > middle))
        if count <= above <= count + slack:
            return middle, middle
        low, high = (middle, high) if above > count else (low, middle)
    return low, high


@lean_kernel
def _keep_best(items: np.ndarray, scores: np.ndarray, count: int, quota: int) -> int:
    """Move the `quota` best of the first `count` items to the front."""
    if count <= quota:
        return count
    low, high = _bracket(scores[:count], quota, 0)
    kept = 0
    for n in range(count):
        items[kept], items[n], scores[kept], scores[n] = items[n], items[kept], scores[n], scores[kept]
        kept += scores[kept] > high
    for n in range(kept, count if kept < quota else kept):
        if scores[n] >= low and kept < quota:
            items[kept], kept = items[n], kept + 1
    return kept


@kernel
def top(scores: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    """The places of each query's `k` highest scores, best first, as (queries, k); -1 pads. -inf is never taken."""
    places = np.full((len(starts) - 1, k), -1, np.int64)
    for query in range(len(places)):
        count = 0
        for place in range(starts[query], starts[query + 1]):
            if k == 0 or scores[place] == -np.inf or (count == k and scores[place] <= scores[places[query, k - 1]]):
                continue
            n = min(count, k - 1)
            while n > 0 and scores[places[query, n - 1]] < scores[place]:
                places[query, n] = places[query, n - 1]
                n -= 1
            places[query, n], count = place, min(count + 1, k)
    return places
