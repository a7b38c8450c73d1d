"""When models are trained, and which version serves, in process."""

import copy

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from eddyrec import Recommender
from eddyrec.errors import InputError
from eddyrec.models.sequence.model import Sequence
from eddyrec.stages import histories
from eddyrec.stages.histories import read_histories
from eddyrec.stages.rank import ask, rank_each
from tests.support import START, items_of, messy, ordered, tribes

DAY = 86_400


def later(recommender, users, seed):
    recommender.learn(ordered(users, seed, START + seed * DAY))


def states(recommender):
    return [version.state for version in recommender.versions()["sequence"]]


def knows_the_order(recommender):
    recommender = copy.deepcopy(recommender)
    for user in ("ab", "ba"):
        recommender.learn([{"user": user, "item": item} for item in ("x1", "x2", f"{user[0]}3", f"{user[1]}3")])
    return [recommender.recommend(user)[0].item for user in ("ab", "ba")] == ["c3", "d3"]


@pytest.fixture(scope="module")
def once():
    recommender = Recommender(models=["sequence"], train_events=2500, train_passes=30)
    later(recommender, 499, 0)
    assert recommender.versions() == {}
    later(recommender, 1, 1)
    return recommender


@pytest.fixture
def recommender(once):
    return copy.deepcopy(once)


def spoil(monkeypatch, change):
    """Make every fit give `change(previous version)`."""
    monkeypatch.setattr(Sequence, "fit", lambda self, histories, previous, effort: change(previous))


def upside_down(arrays):
    return arrays | {"head.1.weight": -arrays["head.1.weight"]}


def copied(arrays):
    return arrays | {"copies": arrays.get("copies", np.zeros(1)) + 1}


def test_the_first_version_beats_popularity_on_later_events_and_reacts_to_the_last_click(recommender):
    (version,) = recommender.versions()["sequence"]
    assert (version.state, version.events) == ("serving", 2500)
    assert version.score > version.rival_score
    assert START * 1000 < version.cutoff < (START + DAY) * 1000
    assert knows_the_order(recommender)
    assert "items" in safetensors.numpy.load(recommender._stages.versions.files[version.digest])


def test_held_out_events_do_not_shape_a_version():
    files = []
    for tail in ("x1", "x2"):
        log, recommender = ordered(200), Recommender(models=["sequence"], train_events=1000, train_passes=10)
        log.loc[log.index[-50::5], "item"] = tail
        recommender.learn(log)
        files.append(recommender._stages.versions.files)
    assert files[0] == files[1] != {}


def test_an_item_newer_than_the_network_is_ranked_and_read():
    recommender = Recommender(train_events=1000, train_passes=10)
    later(recommender, 200, 0)
    recommender.learn([{"user": f"n{n}", "item": item} for n in range(40) for item in ("new", "newer")])
    recommender.learn([{"user": "me", "item": "new"}])
    assert states(recommender) == ["serving"]
    assert recommender.recommend("me")[0].item == "newer"


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (upside_down, "rejected"),
        (lambda arrays: arrays | {"items": 0 * arrays["items"], "biases": 0 * arrays["biases"]}, "rejected"),
        (lambda arrays: arrays | {"biases": np.nan * arrays["biases"]}, "failed"),
        (lambda arrays: 1 / 0, "failed"),
    ],
)
def test_a_bad_candidate_leaves_the_last_good_version_serving(recommender, monkeypatch, change, state):
    spoil(monkeypatch, change)
    later(recommender, 500, 2)
    assert states(recommender) == ["serving", state]
    assert len(recommender._stages.versions.files) == 1
    assert knows_the_order(recommender)


def test_a_loss_that_is_not_finite_fails_the_training(recommender, monkeypatch):
    monkeypatch.setattr("eddyrec.models.neural.next_item._RATE", 1e30)
    later(recommender, 500, 2)
    assert states(recommender) == ["serving", "failed"]
    assert "loss" in recommender.versions()["sequence"][1].note


@pytest.mark.parametrize(
    ("change", "outcome"), [(upside_down, ["serving", "rolled back"]), (copied, ["promoted", "serving"])]
)
def test_a_version_is_rolled_back_if_it_does_worse_on_live_events(recommender, monkeypatch, change, outcome):
    recommender.learn([{"user": "wrong clock", "item": item, "ts": START + 99 * DAY} for item in ("x1", "x2")])
    spoil(monkeypatch, change)
    monkeypatch.setattr(Sequence, "judge", lambda self, histories, fitted, judged: np.ones(len(judged)))
    later(recommender, 500, 2)
    monkeypatch.undo()
    assert states(recommender) == ["promoted", "serving"]
    later(recommender, 400, 3)
    assert states(recommender) == outcome
    assert recommender.versions()["sequence"][1].reviewed
    ensemble = recommender._stages.ensemble
    probe = ("x1", "x2", "a3", "b3")
    recommender.learn([{"user": "ab", "item": item, "ts": START + 4 * DAY + 10 * n} for n, item in enumerate(probe)])
    assert (
        ensemble.memory.item_ids.values[
            rank_each(ensemble, ask(ensemble, recommender._stages.users.read(["ab"])), 1)[1]
        ]
        == "c3"
    )


def test_rolling_back_by_hand_goes_to_the_version_before_and_then_to_none(recommender, monkeypatch):
    spoil(monkeypatch, copied)
    for seed in range(2, 6):
        later(recommender, 500, seed)
    assert states(recommender) == ["retired", "retired", "promoted", "promoted", "serving"]
    assert len(recommender._stages.versions.files) == 3
    assert [(old.number, new and new.number) for old, new in (recommender.roll_back() for _ in range(3))] == [
        (5, 4),
        (4, 3),
        (3, None),
    ]
    assert not knows_the_order(recommender)
    assert len(items_of(recommender.recommend("s0-1"))) == 10
    with pytest.raises(InputError, match="No version of 'sequence' is serving"):
        recommender.roll_back()


def test_an_interrupted_training_is_tried_again_once(recommender, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    spoil(monkeypatch, interrupt)
    for seed, users in ((2, 500), (3, 1)):
        with pytest.raises(KeyboardInterrupt):
            later(recommender, users, seed)
    later(recommender, 1, 4)
    assert states(recommender) == ["serving", "interrupted", "interrupted"]


def test_a_log_with_one_timestamp_is_not_trained_on_and_says_why():
    recommender = Recommender(train_events=1000)
    recommender.learn(ordered(200).assign(ts=START))
    assert states(recommender) == ["failed"]
    assert "could not be validated" in recommender.versions()["sequence"][0].note


def test_a_few_heavy_users_do_not_push_the_cutoff_back():
    users = np.append(np.arange(1000) // 10, 100 + np.arange(4000) % 3)
    recommender = Recommender(models=["sequence"], train_events=5000, train_passes=1)
    recommender.learn(pd.DataFrame({"user": users, "item": np.arange(5000) % 1999, "ts": START + np.arange(5000)}))
    assert recommender.versions()["sequence"][0].cutoff > (START + 4500) * 1000


def test_a_rating_model_is_judged_on_ratings_however_rare():
    log = tribes(users=1500, rated=True).drop(columns="region")
    recommender = Recommender(models=["incremental_svd"], train_events=len(log))
    recommender.learn(log.assign(rating=log["rating"].where(log.index % 50 == 0)))
    assert recommender.versions()["incremental_svd"][0].score is not None


def test_histories_are_bounded_and_the_same_however_users_are_read(monkeypatch):
    recommender = Recommender(models=["popularity"])
    recommender.learn(log := messy(6000))
    monkeypatch.setattr("eddyrec.state.users.CHUNK_USERS", 20)
    ensemble, chunks = recommender._stages.ensemble, list(recommender._stages.users.chunks())
    whole = read_histories(ensemble, chunks)
    assert whole.steps.values["events"].sum() == whole.events.sum() == log["id"].nunique()
    assert all(pd.Series(whole.steps.part(user)["ts"]).is_monotonic_increasing for user in range(len(whole.events)))
    monkeypatch.setattr(histories, "MAX_ROWS", 1500)
    monkeypatch.setattr(histories, "MAX_USER_ROWS", 100)
    some, again = read_histories(ensemble, chunks), read_histories(ensemble, [*chunks[::-1], *chunks[:3]])
    assert 1500 <= len(some.steps.values) < 1600
    assert some.user_keys.tolist() == again.user_keys.tolist() == whole.user_keys[: len(some.events)].tolist()
