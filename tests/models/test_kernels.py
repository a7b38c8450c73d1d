"""Compiled kernels against plain numpy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec import ModelConfig, Recommender
from eddyrec.models.arrays import HIDDEN, Ragged, starts_of
from eddyrec.models.base import TASTE, Feature, Offer, Scope
from eddyrec.models.clock import Clock
from eddyrec.models.items import conditions
from eddyrec.models.items.slots import add_shares, bump, slots_dtype
from eddyrec.models.online import popularity
from eddyrec.models.ranking import ranker
from eddyrec.models.ranking.candidates import choose, top
from eddyrec.models.tables import Memory, Table
from eddyrec.models.weights import Weights
from tests.support import START, checked, histograms, messy

seeds = st.integers(0, 10**6)


@given(st.lists(st.lists(st.integers(1 - 2**63, 2**63 - 1) | st.integers(0, 400), max_size=300), max_size=5))
def test_a_table_numbers_keys_in_order_of_arrival(batches):
    table, rows = Table(), {}
    for keys in batches:
        assert table.add(np.array(keys, np.int64)).tolist() == [rows.setdefault(key, len(rows)) for key in keys]
    assert table.find(np.arange(500)).tolist() == [rows.get(key, -1) for key in range(500)]


@given(seeds, st.integers(0, 40))
def test_top_is_a_stable_sort(seed, k):
    scores = np.random.default_rng(seed).integers(0, 9, 30).astype(np.float32)
    expected = np.argsort(-scores[5:], kind="stable")[:k] + 5
    assert [place for place in top(scores, starts_of([5, 25]), k)[1] if place >= 0] == expected.tolist()


@given(seeds, st.integers(1, 30), st.sampled_from([3, 1000]), st.sampled_from([0.1, 0.7]), st.booleans())
def test_a_scored_offer_gives_the_best_unseen_sums(seed, quota, levels, hidden_share, shared):
    rng, memory = np.random.default_rng(seed), Memory()
    items = (rng.permutation(200)[:150] if shared else rng.integers(0, 60, 150)).astype(np.int32)
    scores = rng.integers(-1, levels, (2, 150)).astype(np.float32)
    seen, hidden = np.zeros(10, TASTE), rng.random(200) < hidden_share
    seen["item"], seen["barred"] = np.arange(10), True
    if shared:
        offer = Offer.to_all(items, scores, np.ones(2, bool), quota)
    else:
        offer = Offer(np.tile(items, 2), np.array([0, 150]), np.array([150, 300]), quota, scores.ravel())
    chosen, sources = choose(
        [(2, offer)], Ragged(seen, starts_of([0, 10])), hidden * HIDDEN, Scope.at(np.zeros(2, int)), 1, memory
    )
    sums = pd.Series(scores[1]).groupby(items).sum().drop([*range(10), *np.flatnonzero(hidden)], errors="ignore")
    assert sorted(sums[chosen.part(1)]) == sorted(sums.nlargest(quota))
    assert set(sources) == {4}
    assert not memory.marks().any()
    assert not memory.marks(1).any()


@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 2000), max_size=400)), max_size=25))
def test_a_table_finds_its_keys_however_rows_are_freed_and_used_again(changes):
    table, held, most = Table(), {}, 0
    for adding, keys in changes:
        if adding:
            rows = table.add(np.array(list(keys), np.int64)).tolist()
            assert all(held.setdefault(key, row) == row for key, row in zip(keys, rows, strict=True))
        else:
            table.free(np.array([held.pop(key) for key in list(held) if key % 3 == len(keys) % 3], np.int64))
        most = max(most, len(held))
        assert table.find(np.arange(2001)).tolist() == [held.get(key, -1) for key in range(2001)]
        assert (table.count, table.size) == (len(set(held.values())), most)


def shares(table, items):
    out = np.zeros((1, items), np.float32)
    candidates = Ragged(np.arange(items, dtype=np.int32), starts_of([items]))
    add_shares(table, np.zeros((1, 1), np.int32), np.ones((1, 1, 1)), 0.0, candidates, np.zeros(items, np.int32), out)
    return out[0]


@pytest.mark.parametrize("fade", [0.0, 0.02])
def test_slots_hold_exact_fading_shares_while_there_is_room(fade):
    table, items = np.zeros(1, slots_dtype(32)), np.random.default_rng(0).integers(0, 32, 3000)
    for item in items:
        bump(table, np.zeros(1, np.bool_), 0, item, 1.0, fade)
    weights = np.bincount(items, (1 + fade) ** (np.arange(3000) - 3000.0))
    np.testing.assert_allclose(shares(table, 32), weights / weights.sum(), atol=1e-4)


def test_a_steady_newcomer_gets_into_full_slots():
    table = np.zeros(1, slots_dtype(8))
    for item in [*range(8)] * 20 + [9] * 40:
        bump(table, np.zeros(1, np.bool_), 0, item, 1.0, 0.0)
    assert shares(table, 10)[9] > 0


def test_popularity_is_a_decayed_count_and_its_leaders_are_exact():
    rng = np.random.default_rng(0)
    # One user for each event, three to a timestamp, so that the clock holds no event back for long.
    log = pd.DataFrame({"user": range(6000), "item": (1500 * rng.random(6000) ** 2).astype(int)})
    log["ts"] = START + np.arange(6000) // 300 * 5000
    recommender = Recommender(models=["popularity"])
    recommender.learn(log)
    ensemble = recommender._stages.ensemble
    model, rows = ensemble.models[0], ensemble.memory.items.find(checked(log).rows["item"])
    for rung, half_life_ms in enumerate(popularity.HALF_LIVES_MS):
        heat = model.items.values["heat"][: ensemble.memory.items.size, rung]
        assert heat[model.leaders[rung]].tolist() == sorted(heat, reverse=True)[: model.leaders.shape[1]]
        assert len(set(model.leaders[rung])) == model.leaders.shape[1]
        if rung > 3:
            expected = np.bincount(rows, np.exp2((log["ts"] * 1000 - ensemble.clock.now) / half_life_ms))
            np.testing.assert_allclose(np.exp2(heat - ensemble.clock.now / half_life_ms), expected, rtol=0.01)


def test_item_counters_equal_a_group_by():
    log = messy(3000)
    recommender = Recommender()
    recommender.learn(log)
    log = log.drop_duplicates("id").fillna({"rating": -1})
    overall = log.groupby(["item", "rating"]).size()
    split = log[log["device"] != ""].groupby(["item", "device", "rating"]).size()
    expected = {(item, None, None if rating < 0 else rating): n for (item, rating), n in overall.items()}
    expected |= {(item, ("device", own), None if rating < 0 else rating): n for (item, own, rating), n in split.items()}
    assert histograms(recommender) == expected


def test_a_field_with_endless_values_leaves_room_for_the_others():
    recommender = Recommender()
    recommender.learn(pd.DataFrame({"user": "u", "item": "i", "address": range(3000), "ts": START}))
    recommender.learn([{"user": "u", "item": "i", "device": "phone"}])
    found = histograms(recommender)
    assert len(found) == 1 + conditions.MAX_VALUES + 1
    assert found["i", ("device", "phone"), None] == 1


def test_one_users_clock_does_not_move_the_streams():
    clock = Clock(Memory())
    held, _ = clock.advance(np.array([1, 2, 3, 9, 9, 9, 1, 2]), np.array([10, 11, 12, 900, 901, 902, 13, 14]))
    assert held.max() == clock.now == 13


@pytest.mark.parametrize(
    ("ratings", "scale"),
    [
        ([1, np.nan, np.nan], (1, 5)),
        ([1, 1, 1], (0, 1)),
        ([0.5, 3, 5], (0, 5)),
        ([0, 7, 10], (0, 10)),
        ([0, 1], (0, 1)),
        ([-1, 1], (-1, 1)),
        ([1, 5] * 99 + [50], (1, 5)),
    ],
)
def test_the_rating_scale_is_learned(ratings, scale):
    weights = Weights(Memory(), ModelConfig())
    weights.observe(np.array(ratings, np.float32))
    assert weights.scale() == scale


def test_the_rankers_gradient_and_slopes_match_finite_differences():
    rng = np.random.default_rng(0)
    network = ranker.Ranker(Memory(), [Feature(f"f{n}", 0.1) for n in range(5)], seed=0)
    state = network._state
    state[:, ranker._WEIGHTS] = state[:, ranker._AVERAGE] = rng.normal(0, 0.3, state[:, 0].shape)
    state[:, ranker._RANGE, :2] = -9, 9
    features, targets = rng.normal(size=(5, 12)).astype(np.float32), np.eye(12, dtype=np.float32)[3]

    def scores(weights, inputs):
        return (0.1 + weights[:-1, -1]) @ inputs + weights[-1, :-1] @ np.maximum(weights[:-1, :-1].T @ inputs, 0)

    def loss(weights):
        return np.logaddexp.reduce(own := scores(weights, features)) - own[3]

    weights = state[:, ranker._WEIGHTS].astype(np.float64)
    nudges = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    network.train(features, starts_of([12]), targets)
    numeric = [(loss(weights + nudge) - loss(weights)) / 1e-6 for nudge in nudges]
    np.testing.assert_allclose(state[:, ranker._GRADIENT].ravel(), numeric, atol=1e-4)
    np.testing.assert_allclose(network.score(features), scores(weights, features), atol=1e-5)
    slopes = [(scores(weights, features + 1e-6 * own[:, None]) - scores(weights, features)) / 1e-6 for own in np.eye(5)]
    np.testing.assert_allclose(network.slopes(features), slopes, atol=1e-4)


def test_beyond_the_trained_range_only_rules_and_untried_features_count():
    rng = np.random.default_rng(0)
    features = [Feature("plain", 1.0), Feature("rule", 2.0, rule=True), Feature("untried", 3.0)]
    network = ranker.Ranker(Memory(), features, seed=0)
    seen = rng.random((3, 4800), np.float32) * np.array([[1], [1], [0]], np.float32)
    network.train(seen, starts_of([10] * 480), (np.arange(4800) % 10 == 0).astype(np.float32))
    scores = network.score(np.array([[5, 5, 5], [6, 5, 5], [5, 6, 5], [5, 5, 6]], np.float32).T.copy())
    assert scores[1:] - scores[0] == pytest.approx([0, 2, 3], abs=1e-4)
    network.train(rng.random((3, 80), np.float32), starts_of([10] * 8), (np.arange(80) % 10 == 0).astype(np.float32))
    assert np.diff(network.score(np.array([[0.5, 0.5], [0.5, 0.5], [0.2, 0.8]], np.float32))) == pytest.approx(
        1.8, abs=0.01
    )
