import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eddyrec import Recommender
from eddyrec.models.arrays import sketches_of
from eddyrec.models.splitting.criteria import CRITERIA, t_mean
from tests.support import START, by_day, items_of

RATINGS = np.arange(1.0, 6)


def judged(criterion, first, second):
    counts = np.array([[np.bincount(side, minlength=6)[1:] for side in (first, second)]], np.float64)
    with np.errstate(all="ignore"):
        return [own[0] for own in criterion(counts, RATINGS, RATINGS >= 4)]


@pytest.mark.parametrize(
    ("name", "statistic", "p"),
    [
        ("t_mean", 3.721042, 0.004340),
        ("t_prop", 2.309401, 0.020921),
        ("t_chi", 7.333333, 0.119287),
        ("t_ig", 0.603759, 0.039695),
    ],
)
def test_the_worked_values(name, statistic, p):
    assert judged(CRITERIA[name], [5, 5, 4, 5, 4, 3], [2, 3, 1, 2, 4, 2]) == pytest.approx([statistic, p], abs=1e-6)


def test_the_worked_degrees_of_freedom_and_g():
    sides = [5, 5, 4, 5, 4, 3], [2, 3, 1, 2, 4, 2]
    (t, p), gain = judged(t_mean, *sides), judged(CRITERIA["t_ig"], *sides)[0]
    assert p == pytest.approx(2 * stats.t.sf(t, 9.494382), abs=1e-9)
    assert 2 * 12 * np.log(2) * gain == pytest.approx(10.043859, abs=1e-6)


@given(*[st.lists(st.integers(1, 5), min_size=3, max_size=30).filter(lambda own: len(set(own)) > 1)] * 2)
def test_t_mean_is_welchs_test(first, second):
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert judged(t_mean, first, second) == pytest.approx([abs(expected.statistic), expected.pvalue], abs=1e-9)


def taught(log, **settings):
    recommender = Recommender(**{"models": ["splitting"]} | settings)
    recommender.learn(log)
    return recommender


def found(recommender, kind):
    return {split.id: split for split in recommender.splits(10**6) if split.kind == kind}


@pytest.mark.parametrize("criterion", CRITERIA)
def test_an_item_is_split_and_a_requests_context_picks_the_half(criterion):
    recommender = taught(by_day(), split_criterion=criterion)
    split = found(recommender, "item")["party"]
    assert (split.field, split.value) == ("day", "weekend")
    assert split.means[0] > 4.3 > 1.7 > split.means[1]
    weekend, weekday = (recommender.predict_rating("new", "party", {"day": day}) for day in ("weekend", "weekday"))
    assert weekend > 4.2 > 2 > weekday
    best = recommender.recommend("new", context={"day": "weekend"})[0]
    assert (best.item, best.reason) == ("party", "rated higher when day is weekend")
    assert "party" not in items_of(recommender.recommend("new", context={"day": "weekday"}))


def test_sides_that_never_vary_are_split_too():
    log = by_day().assign(
        rating=lambda log: log["rating"].mask(log["item"] == "party", 1 + 4 * (log["day"] == "weekend"))
    )
    assert "party" in found(taught(log), "item")


@pytest.mark.parametrize(("split", "kinds"), [("both", {"item", "user"}), ("items", {"item"}), ("users", {"user"})])
def test_a_user_is_split_and_folded_in_from_one_side(split, kinds):
    recommender, days = taught(by_day(), split=split), ["weekend", "weekday"] * 15
    ratings = [(4 if day == "weekend" else 1) + (n % 3 == 0) for n, day in enumerate(days)]
    recommender.learn(
        pd.DataFrame({"user": "moody", "item": [f"i{n}" for n in range(30)], "rating": ratings, "day": days})
    )
    assert {own.kind for own in recommender.splits()} == kinds
    weekend, weekday = (recommender.predict_rating("moody", "unknown", {"day": day}) for day in days[:2])
    assert (weekend - weekday > 1.5) if "user" in kinds else (weekend == pytest.approx(weekday))


def test_clicks_split_an_item_by_where_it_is_chosen():
    log = by_day().query("item != 'party' or day == 'weekend'").drop(columns="rating")
    recommender = taught(log)
    assert found(recommender, "clicks").keys() == {"party"}
    best = recommender.recommend("new", context={"day": "weekend"})[0]
    assert (best.item, best.reason) == ("party", "chosen more when day is weekend")


def test_the_default_splits_few_items_on_noise_and_the_papers_rule_most():
    rng, size = np.random.default_rng(0), 30_000
    log = pd.DataFrame(
        {"user": np.arange(size) // 4, "item": rng.integers(0, 100, size), "rating": rng.integers(1, 6, size)}
    )
    log = log.assign(ts=START + log["user"], day=rng.choice(list("abc"), size), place=rng.choice(list("xy"), size))
    guarded, paper = (len(found(taught(log, split_rule=rule), "item")) for rule in ("guarded", "paper"))
    assert guarded <= 8 < 55 <= paper


def test_a_sketch_holds_its_conditions_and_seldom_another():
    conditions = np.random.default_rng(0).integers(1, 2**62, (5000, 4))
    context = sketches_of(conditions[:, :3].copy())
    held = [(context & (own := sketches_of(conditions[:, [n]]))) == own for n in range(4)]
    assert np.all(held[:3])
    assert held[3].mean() < 0.01
