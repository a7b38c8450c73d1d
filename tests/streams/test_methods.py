"""Each paper's methods, alone, with a planted effect sent through Kafka and seen in the lists in Redis."""

import json
import time
from contextlib import closing

import pytest

from eddyrec import Client
from eddyrec.models.fitted.trained import Trained
from eddyrec.models.registry import MODELS
from eddyrec.state.lease import Lease
from eddyrec.state.users import unpack_profiles
from eddyrec.streams.topics import Admin
from eddyrec.streams.train import Trainer
from eddyrec.worker import STAGES
from tests.support import (
    Stepper,
    as_json,
    by_day,
    command,
    consume,
    eventually,
    items_of,
    liked_and_disliked,
    publish,
    tribe_items,
    tribes,
    working,
)

NEW_USERS = {f"u{n}": "ab"[n % 4] for n in range(60) if n % 4 < 2}
DAYS = ("weekend", "weekday")
PAPERS = ["svd", "svd_plus_plus", "incremental_svd", "clusters", "clusters_knn", "cmbf", "hmbf", "smcf", "knn_cf"]
PAPERS += ["knn_cb", "autoencoder", "content_autoencoder"]


@pytest.fixture(scope="module")
def every_model(new_settings, redis):
    """One stream teaches and trains them all. The stages are driven by hand, and start afresh from Redis each time."""
    settings = new_settings(shards=1, model={"models": PAPERS, "train_events": 1000, "train_passes": 10})
    with closing(Admin(settings)) as admin, Client(settings=settings) as client:

        def flow(log):
            publish(settings.kafka, client.topics.events, as_json(log))
            for role in ("route", "profile", "learn"):
                stepper = Stepper(STAGES[role], settings, redis, admin)
                while output := stepper.step(lambda: 500):
                    stepper.send(output)
                    stepper.commit(output)
                eventually(
                    lambda stage=stepper.stage, role=role: stage.tick() and not client.status().lag_by_stage[role]
                )

        client.add_items(tribe_items())
        # SMCF sees only how items are rated. So the kinds differ in that, but hardly in their mean.
        log = liked_and_disliked(others=1000)
        kinds, low = log["item"].str[0], log["rating"] == 1
        highs, lows = kinds.map({"a": 5, "b": 4.7}).fillna(4.4), kinds.map({"a": 1, "b": 2}).fillna(3)
        flow(log := log.assign(rating=lows.where(low, highs)))
        trainer = Trainer(settings, redis)
        assert trainer._lease.hold(300)
        trainer.work()
        assert not Lease(redis, trainer._keys).hold()
        own = log[log["user"].isin(NEW_USERS)]
        flow(own.assign(user="new " + own["user"], ts=log["ts"].max() + 1))
        yield client, admin


@pytest.mark.parametrize("name", PAPERS)
def test_a_new_users_ratings_give_a_list_of_the_kind_liked(every_model, redis, name):
    client, admin = every_model
    model = client.settings.model.model_copy(update={"models": (name,)})
    stage = Stepper(STAGES["rank"], client.settings.model_copy(update={"model": model}), redis, admin).stage
    assert (name in stage._serving.fitted) == issubclass(MODELS[name], Trained)
    # The ranker was trained beside the other models, and has little use for one alone. Its fixed mix has.
    stage._model.ensemble.ranker._state[:] = 0
    stage._rank([f"new {user}" for user in NEW_USERS])
    for kind in "ab":
        lists = [client.recommend(f"new {user}", 5) for user, own in NEW_USERS.items() if own == kind]
        assert sum(own.item[0] == kind for found in lists for own in found) > 0.6 * 5 * len(lists)  # chance is 0.2


def test_splits_profiles_attributes_and_new_items_with_the_defaults(new_settings, tmp_path):
    with working(new_settings()) as (_, client):
        settings, topics = client.settings, client.topics
        client.add_items(tribe_items())
        (file := tmp_path / "users.csv").write_text("userId,Age\nu1,31\nnobody,20\n")
        assert command(client, "import", "--users", str(file)).stdout == "Published 2 users.\n"
        publish(settings.kafka, topics.users, [b'{"user":"u1","age":45,"tags":["x","y"]}', b'{"age":1}'])
        publish(settings.kafka, topics.events, as_json(tribes(users=200).drop(columns="region")))
        client.learn(days := by_day().assign(ts=lambda log: log["ts"] + 200_000))
        end = int(days["ts"].max())
        assert client.wait().users_rejected == 1
        assert dict(consume(settings.kafka, topics.dead)[0].headers())["reason"] == b"user is missing"
        stored = client._stored("cmbf")[1].read(["u1"])
        assert unpack_profiles(stored.profiles).traits.lengths == [3]
        assert command(client, "profile", "u1").stdout.strip() == "likes 12 items; kind: b 100%"
        split = json.loads(command(client, "splits", "--json").stdout)[0]
        assert (split["kind"], split["id"], split["field"]) == ("item", "party", "day")
        assert "day = weekend" in command(client, "splits").stdout

        client.add_items([{"item": "fresh", "kind": "b"}], wait=True)
        time.sleep(1)  # for rank to see it
        events = [{"user": user, "item": f"i{n}", "context": {"day": user}} for user in DAYS for n in range(5)]
        events += [{"user": "u1", "item": "b1"}, {"user": "u2", "item": "c1"}]
        publish(settings.kafka, topics.events, [json.dumps(own | {"ts": end + 60 * n}) for n, own in enumerate(events)])
        client.wait()
        lists = {user: items_of(client.recommend(user)) for user in (*DAYS, "u1", "u2")}
        ratings = [client.predict_rating(day, "party", {"day": day}) for day in DAYS]
    assert "party" in lists[DAYS[0]]
    assert ratings[0] > ratings[1] + 2
    assert ["fresh" in lists[user] for user in ("u1", "u2")] == [True, False]
