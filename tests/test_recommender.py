from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from eddyrec import Recommender
from eddyrec.errors import InputError, StateError
from tests.support import END, KINDS, START, act, items_of, kinds, messy, tribe_items, tribes

LOG = tribes().drop(columns="region")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    recommender = Recommender()
    recommender.learn(LOG)
    recommender.save(path := tmp_path_factory.mktemp("saved") / "tribes")
    return path


@pytest.fixture
def recommender(saved):
    return Recommender.load(saved)


def test_users_with_opposite_tastes_get_their_own_lists_despite_a_bestseller(recommender):
    recommender.learn([{"user": f"u{n}", "item": "hit", "ts": END + n} for n in range(400)])
    assert all(kinds(recommender.recommend(f"u{n}")).count(KINDS[n % 4]) >= 9 for n in range(8))


def test_one_event_gives_a_new_user_a_personal_list_with_a_true_reason(recommender):
    recommender.learn(act("new", ["c3"]))
    found = recommender.recommend("new")
    assert kinds(found) == "c" * 10
    assert any("c3" in own.reason for own in found)
    assert all("c3" in own.reason or "similar" in own.reason for own in found)
    assert [own.score for own in found] == sorted((own.score for own in found), reverse=True)


def test_the_ranker_is_useful_after_a_hundred_events():
    recommender = Recommender()
    recommender.learn(tribes(users=20, each=5, items=10).drop(columns="region"))
    right = [kinds(recommender.recommend(f"u{n}", k=3)).count(KINDS[n % 4]) for n in range(20)]
    assert sum(right) >= 0.9 * 60


def test_seen_items_are_left_out_however_long_ago_and_lists_stay_full(recommender):
    recommender.learn(act("heavy", [f"{kind}{n}" for kind in KINDS for n in range(27)] * 3))
    assert sorted(items_of(recommender.recommend("heavy", k=50))) == [
        f"{kind}{n}" for kind in KINDS for n in (27, 28, 29)
    ]


def test_a_long_list_is_full():
    recommender = Recommender()
    recommender.learn(pd.DataFrame({"user": np.arange(3000) // 30, "item": range(3000), "ts": START}))
    assert len(set(items_of(recommender.recommend(0, k=1000)))) == 1000


@pytest.mark.parametrize("dislike", [{"rating": 1}, {"type": "dislike"}, {"type": "DISLIKE"}])
def test_a_dislike_pushes_similar_items_down(recommender, dislike):
    history = ["a1", "a2", "a3"]
    recommender.learn(act("fan", history) + act("foe", history, **dislike))
    recommender.learn(act("mixed", ["b1"]) + act("mixed", history, ts=END + 70, **dislike))
    assert kinds(recommender.recommend("fan")) == "a" * 10
    assert "a" not in kinds(recommender.recommend("foe"))
    assert kinds(recommender.recommend("mixed")) == "b" * 10


@pytest.mark.parametrize(("low", "high"), [(1, 5), (0, 10), (0.5, 5), (0, 1), (10, 100)])
def test_ratings_work_on_any_scale(low, high):
    recommender = Recommender()
    recommender.learn(LOG.assign(rating=np.where(np.arange(len(LOG)) % 10, high, low)))
    recommender.learn(act("x", ["a1", "a2"], rating=high) + act("x", ["b1", "b2"], ts=END + 70, rating=low))
    assert kinds(recommender.recommend("x")) == "a" * 10
    assert low <= recommender.predict_rating("x", "a9") <= high


def test_a_log_that_rates_every_event_1_is_a_log_of_likes():
    recommender = Recommender()
    recommender.learn(LOG.assign(rating=1))
    assert kinds(recommender.recommend("u1")).count("b") >= 9


def test_empty_input_is_nothing_and_broken_text_is_named(recommender):
    before = recommender.recommend("u1")
    for empty in ([], pd.DataFrame(), LOG[:0]):
        recommender.learn(empty)
        recommender.add_items(empty)
    with pytest.raises(InputError, match="not valid text"):
        recommender.learn([{"user": "\ud800", "item": "a1"}])
    assert (recommender.recommend("u1"), recommender.recommend("u1", k=0), recommender.recommend_many([])) == (
        before,
        [],
        [],
    )


def test_a_purchase_says_more_than_a_click(recommender):
    recommender.learn(
        act("x", ["a1"], type="purchase") + act("x", ["b1"]) + act("y", ["a1"]) + act("y", ["b1"], type="purchase")
    )
    assert kinds(recommender.recommend("x")).count("a") > kinds(recommender.recommend("y")).count("a")


def test_context_steers_a_strangers_list():
    recommender = Recommender()
    recommender.learn(tribes())
    found = recommender.recommend("stranger", context={"Region": "d"})
    assert kinds(found) == "d" * 10
    assert {own.reason for own in found} == {"popular where region is d"}


def test_a_burst_enters_trending_and_leaves(recommender):
    recommender.learn([{"user": f"n{n}", "item": "burst", "ts": END + n} for n in range(60)])
    first = recommender.recommend("stranger")[0]
    assert first.item == "burst"
    assert first.reason.startswith("trending")
    recommender.learn(
        tribes(seed=1).drop(columns="region").assign(user=lambda log: "v" + log["user"], ts=LOG["ts"] + 10**6)
    )
    assert "burst" not in items_of(recommender.recommend("stranger"))


def test_a_burst_trends_when_all_events_are_minutes_old():
    recommender = Recommender()
    recommender.learn(LOG.assign(ts=START + np.arange(len(LOG)) / 100))
    recommender.learn([{"user": f"u{n}", "item": "burst", "ts": START + 50} for n in range(200)])
    assert recommender.recommend("stranger")[0].item == "burst"


@pytest.mark.parametrize("items", [17, 300])
def test_a_bot_does_not_own_trending(recommender, items):
    """It sends 300 times as much as the hundred people who come in the same hour."""
    clicks, people = (
        np.arange(30_000),
        [{"user": f"n{n}", "item": f"c{n % 10}", "ts": END + 30 * n} for n in range(100)],
    )
    bot = pd.DataFrame({"user": "bot", "item": (clicks % items).astype(str), "ts": END + clicks / 10})
    recommender.learn(pd.concat([bot, pd.DataFrame(people)]))
    assert sum(item.isdigit() for item in items_of(recommender.trending())) <= 2
    assert recommender.export_user("bot")["events"] == 30_000
    assert kinds(recommender.recommend("u1")).count("b") >= 9


def test_a_backfill_of_last_year_does_not_trend(recommender):
    recommender.learn([{"user": f"n{n}", "item": "old", "ts": START - 365 * 86_400 + n} for n in range(60)])
    assert "old" not in items_of(recommender.recommend("stranger"))


@pytest.mark.parametrize("at_once", [1, 20, 200])
def test_lists_stay_personal_when_an_old_log_is_followed_by_unlike_live_events(recommender, at_once):
    years_later = END + 3 * 365 * 86_400
    for user in range(4):
        items = np.arange(200)
        recommender.learn(
            pd.DataFrame({"user": user, "item": items, "ts": years_later + user + items // at_once / 999})
        )
    recommender.learn(act("new", ["d1", "d2"], ts=years_later + 9))
    assert kinds(recommender.recommend("new")) == "d" * 10


def test_a_wrong_clock_does_to_other_users_what_a_right_one_would(saved):
    lists = []
    for ahead_days in (0, 300):
        recommender = Recommender.load(saved)
        recommender.learn([{"user": "skewed", "item": "a1", "ts": END + ahead_days * 86_400}])
        lists.append(list(map(items_of, recommender.recommend_many(["stranger", "u0"]))))
    assert lists[0] == lists[1]


def test_a_new_item_reaches_those_who_like_its_kind_until_it_is_chosen_or_old(recommender):
    def reached(item):
        lists = recommender.recommend_many([f"u{n}" for n in range(40)])
        return {n % 4 for n, found in enumerate(lists) if item in items_of(found)}

    recommender.add_items(tribe_items())
    recommender.add_items([{"item": f"new{n}", "kind": kind} for n, kind in enumerate("bbc")])
    recommender.add_items([{"item": f"draft{n}", "kind": "c", "hidden": True} for n in range(8)])
    assert [reached(f"new{n}") for n in range(3)] == [{1}, {1}, {2}]
    assert "new, and like what you chose (kind: c)" in [own.reason for own in recommender.recommend("u2")]
    recommender.learn(act("u1", ["new0"]))
    debuts = recommender._stages.ensemble.catalogue.debuts.values["learned"]
    assert np.count_nonzero(debuts) == 2 + 8
    recommender._stages.ensemble.learned += 10_000
    recommender.learn([{"user": f"u{n}", "item": "a1", "ts": END + 2 * 86_400} for n in (0, 4, 8)])
    assert not any(own.reason.startswith("new") for own in recommender.recommend("u2"))


def test_a_bad_row_is_named_and_nothing_is_learned(recommender):
    before = recommender.recommend("u1")
    with pytest.raises(InputError, match=r"Row 1: ts is more than a day in the future: '2099-01-01'"):
        recommender.learn([{"user": "u1", "item": before[0].item}, {"user": "u1", "item": "x", "ts": "2099-01-01"}])
    assert recommender.recommend("u1") == before


def test_integers_mean_their_strings_and_times_any_spelling():
    recommender = Recommender()
    recommender.learn(pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 7], "ts": START}))
    assert items_of(recommender.recommend(2)) == items_of(recommender.recommend("2")) == ["8"]
    moments = (END, END * 1000, datetime.fromtimestamp(END, UTC), datetime.fromtimestamp(END, UTC).isoformat())
    assert len({tuple(recommender.recommend("x", now=now)) for now in moments}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": -1}, "k must"),
        ({"k": 1001}, "k must"),
        ({"user": None}, "user must"),
        ({"now": "soon"}, "now must"),
        ({"context": {"a": []}}, "context"),
    ],
)
def test_a_bad_request_names_its_argument(recommender, arguments, message):
    with pytest.raises(InputError, match=message):
        recommender.recommend(**{"user": "u1"} | arguments)


def test_a_bad_setting_is_named():
    with pytest.raises(InputError, match="no model called 'magic'"):
        Recommender(models=["magic"])
    with pytest.raises(InputError, match="window_days"):
        Recommender(window_days=0)


def test_a_hidden_item_leaves_every_list_and_can_come_back(recommender):
    best = {user: recommender.recommend(user)[0].item for user in ("u1", "stranger")}
    recommender.add_items([{"item": item, "hidden": True} for item in best.values()])
    assert all(len(set(items_of(recommender.recommend(user))) - set(best.values())) == 10 for user in best)
    recommender.add_items([{"item": item, "hidden": False} for item in best.values()])
    assert {user: recommender.recommend(user)[0].item for user in best} == best


def test_saved_and_loaded_it_gives_the_same_lists_and_goes_on_identically(tmp_path):
    log, original = messy(6000), Recommender(seed=3, type_weights={"view": 0.5})
    original.add_items(tribe_items())
    original.learn(log[:4000])
    original.save(tmp_path / "model")
    loaded, users = Recommender.load(tmp_path / "model"), [*map(str, range(50)), "stranger"]
    assert loaded.recommend_many(users) == original.recommend_many(users)
    for own in (original, loaded):
        own.learn(log[4000:])
        own.learn([{"user": "1", "item": "no time given"}])
    assert loaded.recommend_many(users) == original.recommend_many(users)
    assert loaded.predict_rating("1", "3") == original.predict_rating("1", "3")


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda data: data[:-9], StateError, "damaged"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], StateError, "damaged"),
        (lambda data: data.replace(b"recommender 1", b"recommender 9", 1), StateError, "format 9"),
        (lambda data: b"user,item\n", InputError, "not a saved Recommender"),
    ],
)
def test_a_bad_file_is_refused(saved, tmp_path, damage, error, message):
    (tmp_path / "bad").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(error, match=message):
        Recommender.load(tmp_path / "bad")


def test_no_rating_is_made_up(recommender):
    with pytest.raises(InputError, match="no event with a rating"):
        recommender.predict_rating("u1", "a1")


def test_predicted_ratings_learn_biases_and_tastes():
    rng = np.random.default_rng(0)
    users, items = rng.integers(0, 300, 20_000), rng.integers(0, 200, 20_000)
    truth = 3 + 0.5 * (users % 3 - 1) + 0.4 * (items % 5 - 2) / 2 + 0.7 * np.where(users % 2 == items % 2, 1, -1)
    log = pd.DataFrame(
        {"user": users, "item": items, "rating": truth + rng.normal(0, 0.3, 20_000), "ts": START + np.arange(20_000)}
    )
    recommender = Recommender(models=["rating_factors"])
    recommender.learn(log[:-300])
    predicted = [recommender.predict_rating(user, item) for user, item in zip(users[-300:], items[-300:], strict=True)]
    assert np.sqrt(np.mean((predicted - truth[-300:]) ** 2)) < 0.3  # biases alone cannot get below 0.7
    assert recommender.predict_rating("stranger", "unknown") == pytest.approx(log["rating"].mean(), abs=0.01)


def test_single_events_are_refused_at_once_and_seen_by_every_later_call(recommender, tmp_path):
    for n in range(300):
        recommender.learn([{"user": "drip", "item": f"c{n % 5}"}])
    with pytest.raises(InputError, match="item is missing"):
        recommender.learn([{"user": "drip", "item": ""}])
    recommender.learn([{"user": "drip", "item": "last"}])
    recommender.save(tmp_path / "saved")
    for own in (recommender, Recommender.load(tmp_path / "saved")):
        assert (exported := own.export_user("drip"))["events"] == 301
        assert exported["recent"][-1]["item"] == "last"
    recommender.learn([{"user": "drip", "item": "c9"}])
    recommender.erase_user("drip")
    assert recommender.export_user("drip")["events"] == 0


@pytest.mark.parametrize("link", ["raters", "traits"])
def test_a_rating_follows_the_users_ratings_of_like_items(link):
    """With forty circles of items, no few factors could hold what each user thinks of each."""
    rng, recommender = np.random.default_rng(0), Recommender(models=["rating_factors"])
    visits = [(user, circle, rng.choice([2, 4])) for user in range(400) for circle in rng.permutation(40)[:4]]
    log = [{"user": user, "item": f"{circle}-{n}", "rating": stars} for user, circle, stars in visits for n in range(3)]
    if link == "traits":  # the items to predict have one rating, from a stranger
        recommender.add_items([{"item": f"{circle}-{n}", "circle": circle} for circle in range(40) for n in range(4)])
        log += [{"user": f"s{circle}", "item": f"{circle}-3", "rating": 3} for circle in range(40)]
    opinions = {circle: 2 + 2 * (circle % 2) for circle in range(8)}
    log += [{"user": "x", "item": f"{own}-{n}", "rating": stars} for n in range(2) for own, stars in opinions.items()]
    recommender.learn(log)
    wanted = 3 if link == "traits" else 2
    predicted = [recommender.predict_rating("x", f"{circle}-{wanted}") for circle in opinions]
    assert np.mean(predicted[1::2]) > np.mean(predicted[::2]) + (0.1 if link == "traits" else 0.5)
