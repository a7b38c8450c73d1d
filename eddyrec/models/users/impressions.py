"""What a user was shown and passed over. Such an item sinks by a fixed rule: the ranker never sees impressions."""

import numpy as np

from eddyrec.models.arrays import IMPRESSION, SHOWN, Ragged
from eddyrec.models.jit import kernel
from eddyrec.models.tables import Memory

MAX_SHOWN = 128  # items of one user; those shown longest ago give way
_FREE_TIMES = 2
_PENALTY = 0.5  # for each further time, in log units of the item's share
_MAX_PENALTY = 12.0
_HALF_LIFE_MINUTES = 7 * 24 * 60


def note_shown(shown: Ragged, events: Ragged) -> Ragged:
    """Count each user's impressions among `events`, ROW. Any other event on an item wipes its count."""
    return Ragged(*_note(*shown, *events))


def sink(scores: np.ndarray, candidates: Ragged, shown: Ragged, now: np.ndarray, memory: Memory) -> None:
    """Lower the scores of the candidates that were shown often."""
    if len(shown.values):
        age = np.maximum(now.repeat(shown.lengths) / 60_000 - shown.values["minute"], 0)
        penalties = ((shown.values["times"] - float(_FREE_TIMES)) * _PENALTY).clip(0, _MAX_PENALTY)
        items = memory.items.find(shown.values["item"])
        _lower(scores, *candidates, items, shown.starts, penalties * 0.5 ** (age / _HALF_LIFE_MINUTES), memory.marks())


@kernel
def _note(
    old: np.ndarray, old_starts: np.ndarray, rows: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    shown, new_starts = np.empty(len(old) + len(rows), SHOWN), np.zeros(len(starts), np.int64)
    for user in range(len(starts) - 1):
        low = high = new_starts[user]
        for n in range(old_starts[user], old_starts[user + 1]):
            shown[high] = old[n]
            high += 1
        for row in rows[starts[user] : starts[user + 1]]:
            place, times, minute = low, 0, row["ts"] // 60_000
            while place < high and shown[place]["item"] != row["item"]:
                place += 1
            if place < high:
                times, minute = shown[place]["times"], max(minute, shown[place]["minute"])
            elif high - low == MAX_SHOWN and row["type"] == IMPRESSION:
                place = low
            if place < high:
                high -= 1
                for n in range(place, high):
                    shown[n] = shown[n + 1]
            if row["type"] == IMPRESSION:
                shown[high]["item"], shown[high]["minute"] = row["item"], minute
                shown[high]["times"] = min(times + row["count"], 2**31)
                high += 1
        new_starts[user + 1] = high
    return shown[: new_starts[-1]], new_starts


@kernel
def _lower(
    scores: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    item_starts: np.ndarray,
    penalties: np.ndarray,
    marks: np.ndarray,
) -> None:
    for query in range(len(starts) - 1):
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = place + 1
        for n in range(item_starts[query], item_starts[query + 1]):
            if items[n] >= 0 and marks[items[n]]:
                scores[marks[items[n]] - 1] -= penalties[n]
        for place in range(starts[query], starts[query + 1]):
            marks[candidates[place]] = 0
