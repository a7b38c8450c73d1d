from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from eddyrec import ModelConfig
from eddyrec.inputs.values import condition
from eddyrec.models.arrays import RECENT, UNRATED
from eddyrec.models.users.profiles import MAX_USER_CONDITIONS, REMEMBERED_IDS
from eddyrec.stages.profile import profile
from eddyrec.state.users import MemoryUsers, user_state
from tests.support import START, checked, messy, states


def absorb(users, events, rate=0.5):
    profiled = profile(events, users, ModelConfig(), rate)
    users.write(profiled.changes)
    return profiled


def state_after(table, user="u"):
    absorb(users := MemoryUsers(), checked(table))
    return user_state(users.parts["users"][user], users.parts["archives"].get(user), 7)


LOG = messy(700, users=4).assign(page=lambda log: log["id"].str[-2:])
# Rows that differ in their context alone, and are their user's latest.
LOG = pd.concat([LOG, *(LOG.tail(1).assign(ts=START + 10**6, id=f"x{n}", device=n) for n in range(3))])
EVENTS, USERS = checked(LOG), sorted(set(LOG["user"]))


@given(st.randoms(), st.integers(1, 300))
def test_state_depends_on_the_set_of_events_alone(random, batch):
    absorb(whole := MemoryUsers(), EVENTS)
    order, parts = np.array(random.sample(range(len(EVENTS)), len(EVENTS))), MemoryUsers()
    for low in range(0, len(order), batch):
        absorb(parts, EVENTS.take(order[low : low + batch]))
    assert states(parts.read(USERS)) == states(whole.read(USERS))


def test_counters_are_histograms_of_levels_by_condition():
    log = messy(400, users=1).drop_duplicates("id")
    expected = Counter()
    for rating, device in zip(log["rating"], log["device"], strict=True):
        level = UNRATED if np.isnan(rating) else round(rating * 100)
        expected.update({(key, level) for key in (0, condition("device", device)[0])})
    assert {(key, level): events for key, level, events in state_after(log, "0").counters.tolist()} == expected


def test_five_views_count_five_and_one_view_sent_five_times_counts_one():
    assert state_after([{"user": "u", "item": "i", "ts": START}] * 5).events == 5
    assert state_after([{"user": "u", "item": "i", "ts": START, "id": "e"}] * 5).events == 1


def test_an_id_is_remembered_for_exactly_the_stated_window():
    log = [{"user": "u", "item": "i", "ts": START, "id": n} for n in range(REMEMBERED_IDS + 1)]
    assert state_after([*log[:-1], log[0]]).events == REMEMBERED_IDS
    assert state_after([*log, log[0]]).events == REMEMBERED_IDS + 2


def test_the_latest_rating_wins_whenever_it_arrives():
    log = [{"user": "u", "item": "i", "ts": START + ts, "rating": rating} for ts, rating in ((9, 2), (1, 5))]
    assert state_after(log).windows["rating"].tolist() == [2]


def test_a_heavy_users_profile_stays_small_and_loses_no_event():
    log = pd.DataFrame(
        {"user": "u", "item": np.arange(20_000) % 900, "ts": START + np.arange(20_000), "page": range(20_000)}
    )
    users = MemoryUsers()
    for low in range(0, len(log), 500):
        absorb(users, checked(log[low : low + 500]))
    state = user_state(users.parts["users"]["u"], users.parts["archives"]["u"], 7)
    assert len(users.parts["users"]["u"]) < 32 * 2 * RECENT + 16 * (MAX_USER_CONDITIONS + 3)
    assert state.windows["events"].sum() == state.events == 20_000


def test_endless_rating_levels_under_many_conditions_spoil_nothing():
    ratings = np.concatenate([np.arange(-99, 100) / scale for scale in (100, 10, 1)])
    log = pd.DataFrame(
        {"user": "u", "item": "i", "ts": START, "rating": np.tile(ratings, 2), "id": range(2 * len(ratings))}
    )
    log = log.assign(**{f"field{n}": log["id"] // len(ratings) for n in range(32)})
    absorb(users := MemoryUsers(), checked(log))
    assert not len(absorb(users, checked(log[-10:])).lessons)


def test_only_moments_after_all_earlier_events_are_samples():
    users = MemoryUsers()

    def targets(*times):
        log = [{"user": "u", "item": f"i{n}-{ts}", "ts": START + ts} for n, ts in enumerate(times)]
        return absorb(users, checked(log), rate=1).lessons.targets.tolist()

    assert targets(10, 10, 10, 20) == [3, 0, 0, 1]
    assert targets(20, 20) == [0, 0]  # the rest of a basket that was partly learned
    assert targets(15, 30, 30) == [0, 2, 0]


def test_rare_samples_come_in_bursts_at_the_rate_asked_for():
    events, users = checked(messy(40_000, users=40_000)), MemoryUsers()

    def samples(rate):
        batches = (events.take(np.arange(low, low + 100)) for low in range(0, 40_000, 100))
        return np.array([np.count_nonzero(profile(own, users, ModelConfig(), rate).lessons.targets) for own in batches])

    rare = samples(1 / 64)
    assert 0.7 < 64 * rare.sum() / samples(1).sum() < 1.3
    assert (rare == 0).mean() > 0.6
