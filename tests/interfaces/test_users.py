"""Logins, export and erasure, from `Recommender` and from `Client`."""

import pytest

from eddyrec import Client, ModelConfig, Recommender
from eddyrec.errors import InputError
from eddyrec.stages.histories import read_histories
from tests.support import END, act, consume, items_of, kinds, messy, mostly, states, taught, tribes, working

NOTHING = {"events": 0, "recent": [], "windows": [], "attributes": {}, "visitors": [], "joined": None, "shown": []}


def history(api, user):
    return [own["item"] for own in api.export_user(user)["recent"]]


def is_gone(api, user):
    return NOTHING.items() <= api.export_user(user).items() and api.recommend(user).fallback == "trending"


def test_a_visitors_history_and_later_events_become_the_users(api):
    taught(api, act("cookie1", ["b1", "b2"]) + act("ann", ["b3"], ts=END + 10))
    api.join("cookie1", "ann")
    api.join("cookie1", "ann")
    taught(api, act("cookie1", ["b4"], ts=END + 90))
    assert (history(api, "ann"), history(api, "cookie1")) == (["b3", "b1", "b2", "b4"], [])
    assert (api.export_user("ann")["visitors"], api.export_user("cookie1")["joined"]) == (["cookie1"], "ann")
    found = api.recommend("ann", k=20)
    assert mostly(kinds(found)[:10]) == "b"
    assert not {"b1", "b2", "b3", "b4"} & set(items_of(found))


def test_on_a_shared_device_each_login_takes_only_what_came_after_it(api):
    taught(api, act("tablet", ["a1"]))
    api.join("tablet", "mum")
    api.join("tablet", "son")
    taught(api, [{"user": "tablet", "item": "a2"}, *act("tablet", ["late"])])
    if isinstance(api, Client):
        api.wait()
    assert set(history(api, "mum")) == {"a1", "late"}
    api.erase_user("mum")
    assert (history(api, "mum"), history(api, "son"), api.export_user("tablet")["joined"]) == ([], ["a2"], "son")
    with pytest.raises(InputError, match="visitor is the same as user"):
        api.join("son", "son")


def test_a_join_gives_the_state_of_one_user_with_all_the_events():
    log = messy(900, users=2).drop_duplicates("id")
    joined, whole = Recommender(models=["popularity"]), Recommender(models=["popularity"])
    joined.learn(log)
    joined.join("1", "0")
    whole.learn(log.assign(user="0"))
    assert states(joined._stages.users.read(["0"])) == states(whole._stages.users.read(["0"]))


def test_an_export_has_what_was_sent(api):
    api.change("user", {"user": "eve", "age": 34})
    taught(api, act("eve", ["c1"], type="Purchase", rating=4.5, region="c") + act("eve", ["c2"], type="impression"))
    found = api.export_user("eve")
    assert found["recent"] == [
        {"item": "c1", "type": "purchase", "ts": END + 60, "rating": 4.5, "count": 1, "session": None}
    ]
    assert (found["attributes"], found["last_context"]) == ({"age": 34}, ["region=c"])
    assert [(own["item"], own["times"]) for own in found["shown"]] == [("c2", 1)]


def test_erasure_covers_the_user_their_visitors_and_late_events_but_not_a_return(api):
    api.change("user", {"user": "zed", "age": 50})
    taught(api, act("zed", [f"d{n % 9}" for n in range(200)]) + act("cookie2", ["d9"]))
    api.join("cookie2", "zed")
    api.erase_user("zed")
    taught(api, act("zed", ["d1"]) + act("cookie2", ["d2"]))
    assert is_gone(api, "zed")
    assert is_gone(api, "cookie2")
    taught(api, [{"user": "zed", "item": "d5"}])
    assert history(api, "zed") == ["d5"]
    api.erase_user("zed")


def test_an_erased_user_is_in_no_later_training_nor_in_a_saved_file(tmp_path):
    recommender, log = Recommender(models=["default", "svd_plus_plus"]), tribes(users=8, rated=True)
    recommender.learn(log.replace({"user": {"u3": "private-person"}}))
    recommender.erase_user("private-person")
    recommender.save(tmp_path / "saved")
    loaded = Recommender.load(tmp_path / "saved")
    loaded.learn(log[log["user"] == "u3"].assign(user="private-person"))
    assert b"private-person" not in repr(loaded.__getstate__()).encode()
    assert len(read_histories(loaded._stages.ensemble, loaded._stages.users.chunks()).user_keys) == 7


def test_erasure_holds_when_redis_is_lost_and_the_log_replayed(new_settings, redis):
    settings = new_settings(shards=2, model=ModelConfig(models=["popularity"]))

    def stored():
        return {key: redis.dump(key) for key in redis.scan_iter(f"{settings.prefix}:*", 5000)}

    with working(settings, ["route", "profile", "learn", "rank"]) as (supervisor, client):
        client.learn(act("private-person", ["a", "b"]) + act("their-cookie", ["c"]) + act("stays", ["a"]), wait=True)
        client.add_users([{"user": "private-person", "age": 30}])
        client.join("their-cookie", "private-person")
        client.erase_user("private-person")
        redis.delete(*stored())
        assert client.wait(60, lambda _: supervisor.revive()).users == 1
        assert is_gone(client, "private-person")
        assert is_gone(client, "their-cookie")
        assert history(client, "stays") == ["a"]
    names = [name for key in stored() if redis.type(key) == b"hash" for name in redis.hkeys(key)] + list(stored())
    assert not [name for name in names if b"private" in name or b"cookie" in name]
    erasures = consume(settings.kafka, Client(settings=settings).topics.erased)
    assert erasures
    assert not any(b"private" in own.key() + own.value() for own in erasures)
