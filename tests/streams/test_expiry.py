"""Idle users and dead items leave Redis and the item model."""

import json

from eddyrec.state.keys import Keys
from tests.support import eventually, items_of, tribes, working

IDLE_S = 8


def test_what_is_idle_since_its_arrival_expires_and_what_is_in_use_stays(new_settings, redis):
    idle = dict.fromkeys(("user_idle_days", "item_idle_days"), IDLE_S / 86_400)
    settings = new_settings(shards=2, model={"models": ["popularity", "neighbours", "svd"]}, **idle)
    keys = Keys(settings.prefix)

    def names(part):
        return {name.decode() for shard in range(2) for name in redis.hkeys(keys.shard(shard, part))}

    def only_the_busy_are_left():
        client.learn([{"user": "cookie", "item": "hot"}], wait=True)
        status = client.status()
        return (status.users, status.items, status.lists_pending) == (1, 3, 0) and not redis.exists(keys.recs("u0"))

    with working(settings, ["route", "profile", "learn", "rank"]) as (_, client):
        client.add_items(
            [{"item": "stock", "kind": "x"}, {"item": "draft", "hidden": True}, {"item": "a1", "expires": 5}]
        )
        client.add_items([{"item": "a2", "deleted": True}])
        client.add_users([{"user": "busy", "visitor": "cookie"}, {"user": "u1", "visitor": "lost", "age": 3}])
        client.learn(log := tribes(users=40, rated=True), wait=True)  # a log from years ago
        assert (client.status().users, client.export_user("u0")["events"]) == (40, 12)
        eventually(only_the_busy_are_left, 60)
        eventually(lambda: only_the_busy_are_left() and names("accounts") == {"busy", "cookie"})
        assert (names("users"), names("links")) == ({"busy"}, {"cookie"})
        # The visitor "lost" goes with the 40 users.
        assert (client.status().users_expired, client.status().items_expired) == (
            41,
            len(set(log["item"]) | {"a1", "a2"}),
        )
        assert redis.smembers(keys.hidden) == {b"draft"}
        assert set(redis.hkeys(keys.catalogue("records"))) == {b"stock", b"draft"}
        eventually(
            lambda: only_the_busy_are_left() and set(json.loads(redis.get(keys.trending))["items"]) == {"hot", "stock"}
        )

        client.learn([{"user": "u0", "item": "b1"}], wait=True)
        assert client.export_user("u0")["events"] == 1
        client.wait()
        assert set(items_of(client.trending(filter={"kind": {"none": ["y"]}}))) == {"b1", "hot", "stock"}
