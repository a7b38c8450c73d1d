import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis, ResponseError

from eddyrec import ModelConfig
from eddyrec.errors import FencedError, StateError, UnavailableError
from eddyrec.models.arrays import ORIGIN
from eddyrec.stages.learn import learn
from eddyrec.stages.profile import profile
from eddyrec.state import pages
from eddyrec.state.checkpoints import StoredModel
from eddyrec.state.connection import connect, prepare
from eddyrec.state.heads import Heads, Marks
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists, RankedList
from eddyrec.state.shards import OwnedShards
from eddyrec.state.users import MemoryUsers
from tests.support import checked, messy


@pytest.fixture
def keys(new_settings):
    return Keys(new_settings().prefix)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9), st.integers(0, 9)), max_size=20), st.integers(1, 12))
def test_marks_take_each_record_once_however_senders_restart_and_batches_are_cut(sends, batch):
    reached, stream = dict.fromkeys((1, 2, 3), 0), []
    for source, back, count in sends:
        start = max(reached[source] - back, 0)
        stream += [(source, position) for position in range(start, start + count)]
        reached[source] = max(reached[source], start + count)
    marks, origins, taken = Marks(), np.array(stream, ORIGIN), []
    for low in range(0, len(stream), batch):
        taken += [stream[low + n] for n in marks.admit(origins[low : low + batch])]
    assert taken == list(dict.fromkeys(stream))


def test_a_commit_is_whole_and_a_resend_changes_nothing(redis, keys):
    store, users = Heads(redis), keys.shard(0, "users")
    head = store.claim(keys.shard(0, "head"))
    head.progress.offset = 2**60 + 1
    store.commit([(head, {users: {str(n): n for n in range(9000)}})])
    head.sequence -= 1  # as if the reply was lost
    store.commit([(head, {users: {"0": b"again"}})])
    assert (redis.hlen(users), redis.hget(users, "0")) == (9000, b"0")
    assert store.claim(head.key).progress.offset == 2**60 + 1


def test_a_deposed_owner_can_neither_read_nor_write(redis, keys):
    store = Heads(redis)
    old, new = store.claim(keys.shard(0, "head")), store.claim(keys.shard(0, "head"))
    with pytest.raises(FencedError):
        store.commit([(old, {keys.shard(0, "users"): {"u": b"x"}})])
    with pytest.raises(FencedError):
        OwnedShards(redis, keys, 1, {0: old}, {}).fetch("users", np.array(["u"], object))
    assert OwnedShards(redis, keys, 1, {0: new}, {}).fetch("users", np.array(["u"], object)) == [None]


def test_an_owner_notices_that_redis_went_back(redis, keys):
    store = Heads(redis)
    head = store.claim(keys.shard(0, "head"))
    earlier = redis.dump(head.key)
    store.commit([(head, {})])
    store.check([head])
    redis.restore(head.key, 0, earlier, replace=True)
    with pytest.raises(FencedError):
        store.check([head])
    with pytest.raises(FencedError):
        store.commit([(head, {})])


def test_a_key_of_the_wrong_type_fails_the_commit_before_any_write(redis, keys):
    store = Heads(redis)
    head = store.claim(keys.shard(0, "head"))
    redis.set(keys.shard(0, "dirty"), "text")
    with pytest.raises(ResponseError):
        store.commit([(head, {keys.shard(0, "users"): {"u": b"x"}, keys.shard(0, "dirty"): {"u": 1}})])
    assert not redis.exists(keys.shard(0, "users"))
    store.check([head])


def test_a_list_never_goes_back_and_a_newer_mark_stays(redis, keys):
    lists, dirty = Lists(redis, keys), keys.shard(0, "dirty")

    def write(version, item):
        lists.write({0: [("u", RankedList(version, [item], [1.0], [""]))]}, now=5)
        return json.loads(redis.get(keys.recs("u")) or "{}").get("items"), redis.hget(dirty, "u")

    redis.hset(dirty, "u", 10)
    redis.hset(keys.shard(0, "users"), "u", b"state")
    assert write(9, "a") == (["a"], b"10")
    assert write(10, "b") == (["b"], None)
    assert write(9, "late") == (["b"], None)
    assert write(10, "refreshed") == (["refreshed"], None)
    redis.hset(dirty, "u", 1)
    assert write(1, "came back after an erasure") == (["came back after an erasure"], None)
    redis.hset(dirty, "u", 0)
    redis.hdel(keys.shard(0, "users"), "u")
    assert write(5, "made just before the erasure") == (None, None)
    redis.hset(dirty, "u", 1)
    redis.hset(keys.shard(0, "users"), "u", b"its first event came meanwhile")
    assert write(0, "attributes only") == (None, b"1")


def test_a_replica_follows_checkpoints_a_long_absence_and_a_rollback(redis, keys):
    config, store, users, events = ModelConfig(), Heads(redis), MemoryUsers(), checked(messy(900))
    head, learner, replica = (
        store.claim(keys.model("head")),
        StoredModel(redis, keys, config),
        StoredModel(redis, keys, config),
    )
    batches = iter(np.array_split(np.arange(len(events)), 90))

    def teach(count):
        for _ in range(count):
            profiled = profile(events.take(next(batches)), users, config, 1.0)
            users.write(profiled.changes)
            learn(learner.ensemble, profiled.lessons, lambda *_: None)
            store.commit([(head, learner.checkpoint(head))])

    def assert_follows():
        assert replica.follow()
        assert not replica.follow()
        assert pages.dump(replica.ensemble.memory, changed_only=False) == pages.dump(
            learner.ensemble.memory, changed_only=False
        )

    for count in (1, 1, 3, 70):
        teach(count)
        assert_follows()
    earlier = {key: redis.dump(key) for key in map(keys.model, ("head", "pages", "changes"))}
    teach(2)
    assert_follows()
    for key, value in earlier.items():
        redis.restore(key, 0, value, replace=True)
    head, learner = store.claim(head.key), StoredModel(redis, keys, config)
    learner.follow()
    teach(3)
    assert_follows()


def test_state_made_under_other_settings_or_formats_is_refused(redis, new_settings):
    settings = new_settings()
    prepare(redis, settings)
    with pytest.raises(StateError, match="shards = 8, but the settings say 4"):
        prepare(redis, settings.model_copy(update={"shards": 4}))
    redis.hset(Keys(settings.prefix).meta, "format", 99)
    with pytest.raises(StateError, match="format 99"):
        prepare(redis, settings)


def test_a_redis_that_evicts_is_refused(redis, new_settings):
    def limit(size, policy):
        redis.config_set("maxmemory", size)  # before Redis 7, one at a time
        redis.config_set("maxmemory-policy", policy)

    limit("8gb", "allkeys-lru")
    try:
        with pytest.raises(StateError, match="noeviction"):
            prepare(redis, new_settings())
    finally:
        limit("0", "noeviction")


def test_a_refused_login_does_not_show_the_password(servers):
    with pytest.raises(UnavailableError, match="Cannot use Redis") as caught:
        connect(servers.redis.replace("//", "//nobody:hunter2@"))
    assert "hunter2" not in str(caught.value)


def test_more_than_a_hundred_threads_can_ask_at_once(servers):
    with closing(connect(servers.redis)) as client:
        connections = [client.connection_pool.get_connection() for _ in range(150)]
        assert len(set(connections)) == 150
        assert client.ping()


@pytest.mark.parametrize(("version", "refused"), [("5.0.14", True), ("6.0.20", True), ("6.2.0", False), (None, False)])
def test_an_old_redis_is_refused_and_a_proxy_is_not(servers, monkeypatch, version, refused):
    """Neither answers a plain HELLO."""

    def answer(client, name, *arguments, **options):
        if name == "HELLO" or (name == "INFO" and not version):
            raise ResponseError("unknown command")
        return {"redis_version": version} if name == "INFO" else execute(client, name, *arguments, **options)

    execute = Redis.execute_command
    monkeypatch.setattr(Redis, "execute_command", answer)
    if refused:
        with pytest.raises(StateError, match=f"version {version}. eddyrec needs 6.2 or later"):
            connect(servers.redis)
    else:
        with closing(connect(servers.redis)) as client:
            assert client.ping()
