"""What is kept about each user, and how events change it.

All of it but the attributes, impressions and remembered ids is a function of the set of the user's events, whatever
their order and batching.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eddyrec.models.arrays import (
    COUNTER,
    IMPRESSION,
    ROW,
    ROW_WORDS,
    UNRATED,
    Events,
    Ragged,
    level_of,
    starts_of,
    widened,
)
from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.users.impressions import MAX_SHOWN, note_shown

REMEMBERED_IDS = 1000
MAX_USER_CONDITIONS = 64
MAX_USER_COUNTERS = 2048


@dataclass
class Profiles:
    """The small, often written part of some users' state. Older events are in each user's archive of windows."""

    events: np.ndarray  # how many each user has had, without impressions
    versions: np.ndarray  # grows with every change that calls for a new list
    recent: Ragged  # ROW, oldest first
    context: Ragged  # the conditions of the latest event
    counters: Ragged  # COUNTER, sorted
    ids: Ragged  # keys of the event ids that arrived last
    traits: Ragged  # keys of the user's attributes
    shown: Ragged  # SHOWN, oldest first

    def rating_counters(self) -> Ragged:
        """`counters`, only for the users who have rated with a context."""
        rows = self.counters.values
        found = np.flatnonzero((rows["condition"] != 0) & (rows["level"] != UNRATED))
        return self.counters.only(np.diff(np.searchsorted(found, self.counters.starts)) > 0)


class Absorbed(NamedTuple):
    """The outcome of `absorb`. `profiles.recent` is not yet cut back to size."""

    profiles: Profiles
    fresh: np.ndarray  # indices of the events that were not duplicates, by user and then time
    at: np.ndarray  # where each of those is in `profiles.recent.values`
    taken: np.ndarray  # those indices, and those of the impressions that were not duplicates


def absorb(before: Profiles, events: Events, owners: np.ndarray) -> Absorbed:
    """Add `events` to their users' profiles; event `n` belongs to user `owners[n]`."""
    users = len(before.events)
    arrival = np.argsort(owners, kind="stable")
    is_new, *ids = _remember(*before.ids, events.id_keys[arrival], starts_of(np.bincount(owners, minlength=users)))
    taken = arrival[is_new]
    changes, fresh = np.bincount(owners[taken], minlength=users), taken[events.rows["type"][taken] != IMPRESSION]
    shown = before.shown
    if len(shown.values) or len(fresh) < len(taken):
        shown = note_shown(shown, Ragged(events.rows.take(taken), starts_of(changes)))
    words = events.rows.view(np.int64).reshape(-1, ROW_WORDS)
    # The context breaks ties between rows that are otherwise equal, so that the latest one is well defined.
    tie_breaks = events.context.sum(axis=1)
    fresh = fresh[np.lexsort((tie_breaks[fresh], *words[fresh].T[::-1], owners[fresh]))]
    added = np.bincount(owners[fresh], minlength=users)
    starts = starts_of(added)
    old_words = before.recent.values.view(np.int64).reshape(-1, ROW_WORDS)
    old_context = before.context.padded(events.context.shape[1])
    merged, at, latest = _merge(
        old_words, before.recent.starts, old_context.sum(axis=1), words[fresh], starts, tie_breaks[fresh]
    )
    new_context = events.context[fresh]
    old_context[latest >= 0] = widened(new_context[latest[latest >= 0]], old_context.shape[1])
    counters = _count(*before.counters, events.rows["rating"][fresh], new_context, starts)
    after = Profiles(
        events=before.events + added,
        versions=before.versions + changes,
        recent=Ragged(merged.view(ROW).reshape(-1), before.recent.starts + starts),
        context=Ragged(old_context[old_context != 0], starts_of((old_context != 0).sum(axis=1))),
        counters=Ragged(*counters),
        ids=Ragged(*ids),
        traits=before.traits,
        shown=shown,
    )
    return Absorbed(after, fresh, at, taken)


def united(own: Profiles, other: Profiles) -> Profiles:
    """One user's profile, with the events of another added. `recent` is not yet cut back to size."""
    rows = np.concatenate([own.recent.values, other.recent.values])
    order = np.lexsort(rows.view(np.int64).reshape(-1, ROW_WORDS).T[::-1])
    latest = other if len(order) and order[-1] >= len(own.recent.values) else own
    shown = np.concatenate([other.shown.values, own.shown.values])
    sections = (
        rows.take(order),
        latest.context.values,
        _add_counters(own.counters.values, other.counters.values),
        np.concatenate([own.ids.values, other.ids.values])[-REMEMBERED_IDS:],
        (own if len(own.traits.values) else other).traits.values,
        shown[-MAX_SHOWN:],
    )
    lists = [Ragged(values, starts_of([len(values)])) for values in sections]
    return Profiles(own.events + other.events, own.versions + other.versions, *lists)


@kernel
def _remember(
    known: np.ndarray, known_starts: np.ndarray, ids: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flag the ids that are not among their user's last REMEMBERED_IDS, and return the lists with them added."""
    is_new = np.ones(len(ids), np.bool_)
    kept = np.empty(len(known) + len(ids), np.int64)
    kept_starts = np.zeros(len(starts), np.int64)
    for user in range(len(starts) - 1):
        low = high = kept_starts[user]
        for n in range(known_starts[user], known_starts[user + 1]):
            kept[high] = known[n]
            high += 1
        for n in range(starts[user], starts[user + 1]):
            if ids[n] == 0:
                continue
            matches = 0
            for earlier in kept[max(low, high - REMEMBERED_IDS) : high]:
                matches += earlier == ids[n]
            if matches:
                is_new[n] = False
            else:
                kept[high] = ids[n]
                high += 1
        excess = max(high - low - REMEMBERED_IDS, 0)
        for n in range(low, high - excess):
            kept[n] = kept[n + excess]
        kept_starts[user + 1] = high - excess
    return is_new, kept[: kept_starts[-1]], kept_starts


@lean_kernel
def _compare(left: np.ndarray, n: int, right: np.ndarray, m: int) -> int:
    for word in range(ROW_WORDS):
        if left[n, word] != right[m, word]:
            return -1 if left[n, word] < right[m, word] else 1
    return 0


@kernel
def _merge(
    old: np.ndarray, old_starts: np.ndarray, old_ties: np.ndarray, new: np.ndarray, starts: np.ndarray, ties: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge each user's sorted rows. Also gives each new row's place, and the new row that is now latest, or -1."""
    merged = np.empty((len(old) + len(new), ROW_WORDS), np.int64)
    at = np.empty(len(new), np.int64)
    latest = np.full(len(old_ties), -1, np.int64)
    for user in range(len(old_ties)):
        n, old_end, m, end = old_starts[user], old_starts[user + 1], starts[user], starts[user + 1]
        if m < end:
            order = -1 if n == old_end else _compare(old, old_end - 1, new, end - 1)
            if order < 0 or (order == 0 and old_ties[user] < ties[end - 1]):
                latest[user] = end - 1
        while n < old_end or m < end:
            if m == end or (n < old_end and _compare(old, n, new, m) <= 0):
                for word in range(ROW_WORDS):
                    merged[n + m, word] = old[n, word]
                n += 1
            else:
                for word in range(ROW_WORDS):
                    merged[n + m, word] = new[m, word]
                at[m] = n + m
                m += 1
    return merged, at, latest


@kernel
def _count(
    old: np.ndarray, old_starts: np.ndarray, ratings: np.ndarray, context: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count each event at its rating level, overall and under each of its conditions.

    Past either limit, a user keeps the counters that sort first. Those were never dropped on the way, so their counts
    are exact in any order of arrival.
    """
    counters = np.empty(len(old) + len(ratings) * (context.shape[1] + 1), COUNTER)
    new_starts = np.zeros(len(starts), np.int64)
    for user in range(len(starts) - 1):
        low = high = new_starts[user]
        for n in range(old_starts[user], old_starts[user + 1]):
            counters[high] = old[n]
            high += 1
        for event in range(starts[user], starts[user + 1]):
            level = level_of(ratings[event])
            high = _count_one(counters, low, high, 0, level, 1)
            for condition in context[event]:
                if condition:
                    high = _count_one(counters, low, high, condition, level, 1)
        new_starts[user + 1] = high
    return counters[: new_starts[-1]], new_starts


@kernel
def _add_counters(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    counters, high = np.empty(len(own) + len(others), COUNTER), len(own)
    for n in range(high):
        counters[n] = own[n]
    for other in others:
        high = _count_one(counters, 0, high, other["condition"], int(other["level"]), int(other["events"]))
    return counters[:high]


@lean_kernel
def _count_one(counters: np.ndarray, low: int, high: int, condition: int, level: int, events: int) -> int:
    place = low
    while place < high and (counters[place]["condition"], counters[place]["level"]) < (condition, level):
        place += 1
    if place < high and counters[place]["condition"] == condition and counters[place]["level"] == level:
        counters[place]["events"] += events
        return high
    for n in range(high, place, -1):
        counters[n] = counters[n - 1]
    counters[place]["condition"], counters[place]["level"], counters[place]["events"] = condition, level, events
    conditions = 0
    for n in range(low + 1, high + 1):
        conditions += counters[n]["condition"] != counters[n - 1]["condition"]
        if conditions > MAX_USER_CONDITIONS:
            return n
    return min(high + 1, low + MAX_USER_COUNTERS)
