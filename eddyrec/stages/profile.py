"""The profile stage: events change their users' state, and become lessons for the shared models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import IMPRESSION, RECENT, WINDOW, Events, Lessons, Ragged, starts_of, type_keys, widened
from eddyrec.models.jit import kernel, uniform
from eddyrec.models.users.bots import FULLY_HEARD
from eddyrec.models.users.profiles import Absorbed, Profiles, absorb
from eddyrec.models.users.windows import as_windows, compact
from eddyrec.state.users import UserChanges, UserStore, pack_archive, pack_profiles, unpack_archive, unpack_profiles

_EAGER_SAMPLES = 25_000
_LEAST_SAMPLE_RATE = 1 / 128
_BURST_RATE = 1 / 16
_MAX_SAMPLED_ROWS = 100_000  # archived rows that one batch of lessons carries


@dataclass
class Profiled:
    """What a batch of events comes to. Nothing has been written yet."""

    changes: UserChanges
    lessons: Lessons
    taken: np.ndarray  # the indices of the events that were not duplicates; all but impressions made a lesson
    clicks: np.ndarray  # for each event that counts towards click-through, twice its list's code, plus 1 for a click


def sample_rate(sampled: int) -> float:
    """The share of moments that the ranker trains on: nearly all at first, and few once it has had plenty.

    It falls slowly, since a stream's start is not like its rest: the same samples taken sooner teach it less.
    """
    return max(1 / (1 + (sampled / _EAGER_SAMPLES) ** 4), _LEAST_SAMPLE_RATE)


def profile(events: Events, users: UserStore, config: ModelConfig, rate: float) -> Profiled:
    """Work out the new state of the users of `events`, and the lessons, with a share `rate` of them as samples."""
    _, firsts, owners = np.unique(events.user_keys, return_index=True, return_inverse=True)
    user_ids = events.user_ids[firsts]
    before = unpack_profiles(users.fetch("users", user_ids))
    absorbed = absorb(before, events, owners)
    after, owners = absorbed.profiles, owners[absorbed.fresh]
    timelines = after.recent
    if rate < _BURST_RATE and len(events):  # samples cost far less when they come together
        rate = _BURST_RATE * (uniform(events.user_keys[0] ^ config.seed, events.rows["ts"][0]) < rate / _BURST_RATE)
    targets = _sample(
        timelines.values, timelines.starts, absorbed.at, owners, events.user_keys[absorbed.fresh], config.seed, rate
    )

    targets *= before.events[owners] <= FULLY_HEARD  # a sample carries its user's whole archive
    wanted = _overflowing(timelines)
    wanted[owners[targets > 0]] = True
    stored = np.flatnonzero(wanted & (before.events > before.recent.lengths))
    archives = dict(zip(stored.tolist(), map(unpack_archive, users.fetch("archives", user_ids[stored])), strict=True))
    lessons = _lessons(events, before, absorbed, owners, targets, archives)

    after, new_archives = archived(after, archives, config)
    changed = np.flatnonzero(after.versions > before.versions)
    changes = UserChanges(
        user_ids[changed],
        events.user_keys[firsts[changed]],
        after.versions[changed],
        pack_profiles(after)[changed],
        {user_ids[user]: archive for user, archive in new_archives.items()},
    )
    return Profiled(changes, lessons, absorbed.taken, _clicks(events, absorbed.taken, config))


def archived(
    profiles: Profiles, archives: Mapping[int, np.ndarray], config: ModelConfig, every: bool = False
) -> tuple[Profiles, dict[int, bytes]]:
    """Cut overflowing `recent` rows back, and give the new archives: of those, or of `every` user in `archives`."""
    timelines, packed = profiles.recent, {}
    overflowing, ends = _overflowing(timelines), timelines.starts[1:]
    lows = np.where(overflowing, ends - RECENT, timelines.starts[:-1])
    for user in {*np.flatnonzero(overflowing).tolist(), *(archives if every else ())}:
        parts = [
            archives.get(user, np.empty(0, WINDOW)),
            as_windows(timelines.values[timelines.starts[user] : lows[user]]),
        ]
        packed[user] = pack_archive(compact(Ragged.join(parts, WINDOW).values, config.window_days))
    return replace(profiles, recent=timelines.cut(lows, ends)), packed


def _overflowing(timelines: Ragged) -> np.ndarray:
    """Rows are archived RECENT at a time, so that the archive is seldom rewritten."""
    return timelines.lengths >= 2 * RECENT


def _clicks(events: Events, taken: np.ndarray, config: ModelConfig) -> np.ndarray:
    codes = np.zeros(len(events), np.int64)
    if len(named := taken[events.lists[taken] != 0]):
        types, disliked = events.rows["type"][named], type_keys(n for n, own in config.type_weights.items() if own < 0)
        codes[named] = (2 * events.lists[named] + (types != IMPRESSION)) * ~np.isin(types, disliked)
    return codes


def _lessons(
    events: Events,
    before: Profiles,
    absorbed: Absorbed,
    owners: np.ndarray,
    targets: np.ndarray,
    archives: dict[int, np.ndarray],
) -> Lessons:
    timelines, fresh, at = absorbed.profiles.recent, absorbed.fresh, absorbed.at
    sampled = np.zeros(len(before.events), np.bool_)
    sampled[owners[targets > 0]] = True
    lengths, carried, room = np.zeros(len(sampled), np.int64), [], _MAX_SAMPLED_ROWS
    for user, archive in archives.items():
        if sampled[user] and len(archive) <= room:
            carried.append(archive)
            lengths[user], room = len(archive), room - len(archive)
        else:
            sampled[user] = False

    context = events.context[fresh]
    stored_context = before.context.padded(context.shape[1])
    context_before = np.roll(widened(context, stored_context.shape[1]), 1, axis=0)
    opening = np.diff(owners, prepend=-1) != 0
    context_before[opening] = stored_context[owners[opening]]
    lessons = Lessons(
        rows=timelines.values,
        archives=Ragged(Ragged.join(carried, WINDOW).values, starts_of(lengths)),
        counters=before.rating_counters(),
        traits=before.traits,
        conditions=events.conditions,
        types=events.types,
        owners=owners,
        first=timelines.starts[owners],
        at=at,
        events_before=at + (absorbed.profiles.events - timelines.starts[1:])[owners],
        user_keys=events.user_keys[fresh],
        item_ids=events.item_ids[fresh],
        context=context,
        context_before=context_before,
        targets=targets * sampled[owners],
        origins=events.origins[fresh],
    )
    return lessons.take(np.argsort(events.rows["ts"][fresh], kind="stable"))


@kernel
def _sample(
    rows: np.ndarray, starts: np.ndarray, at: np.ndarray, owners: np.ndarray, keys: np.ndarray, seed: int, rate: float
) -> np.ndarray:
    """For the first event of each sampled moment, how many events of its user have that timestamp; otherwise 0.

    Only a moment later than all that the user had before can be sampled: the models have learned nothing of it yet.
    """
    targets = np.zeros(len(at), np.int64)
    old_after, run = False, 0
    for event in range(len(at) - 1, -1, -1):
        user, place = owners[event], at[event]
        if event == len(at) - 1 or owners[event + 1] != user:
            old_after, run = place + 1 < starts[user + 1], 0
        elif at[event + 1] != place + 1:
            old_after = True
        run += 1
        if place == starts[user] or rows[place - 1]["ts"] < rows[place]["ts"]:
            if not old_after and uniform(keys[event] ^ seed, rows[place]["ts"]) < rate:
                targets[event] = run
            run = 0
    return targets
