"""The state layer on a Redis that wants TLS and a login, and on a cluster."""

import json
import secrets
import threading
from contextlib import closing
from itertools import count

import pytest
from pydantic import ValidationError
from redis import RedisError, ResponseError

from eddyrec import Settings
from eddyrec.errors import FencedError, InputError, StateError, UnavailableError
from eddyrec.local.processes import Supervisor
from eddyrec.monitoring.snapshot import Observer
from eddyrec.state import cluster as cluster_module
from eddyrec.state.cluster import primaries
from eddyrec.state.connection import connect, prepare
from eddyrec.state.heads import Heads, Increments
from eddyrec.state.keys import Keys
from eddyrec.state.lease import Lease
from eddyrec.state.lists import Lists, RankedList
from eddyrec.state.versions import RedisVersions, Version
from eddyrec.streams.heart import Heart
from tests.deployments.setups import PASSWORD, RedisNodes

ODD_IDS = ["u", "{a}", "a}b", "{}", "{", "}{x}", "{shard0}", "日本語 {🙂"]


@pytest.fixture(scope="module")
def single(tmp_path_factory, certificates):
    with Supervisor() as supervisor:
        yield RedisNodes(tmp_path_factory.mktemp("single"), supervisor, certificates, "ours*", cluster=False)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, certificates):
    with Supervisor() as supervisor:
        nodes = RedisNodes(tmp_path_factory.mktemp("cluster"), supervisor, certificates, "ours*")
        nodes.wait()
        yield nodes


@pytest.fixture(scope="module")
def cluster(nodes):
    with closing(connect(nodes.url())) as client:
        yield client


@pytest.fixture(params=["single", "nodes"])
def either(request):
    with closing(connect(request.getfixturevalue(request.param).url())) as client:
        yield client


@pytest.fixture
def keys():
    return Keys(f"ours{secrets.token_hex(4)}")


class OneUser:
    """Plays the profile stage and the rank stage for a user in shard 0."""

    def __init__(self, client, keys, user_id="u"):
        self.client, self.keys, self.id = client, keys, user_id

    def act(self, version):
        transaction = self.client.pipeline().hset(self.keys.shard(0, "users"), self.id, "state")
        transaction.hset(self.keys.shard(0, "dirty"), self.id, version).execute()

    def erase(self):
        transaction = self.client.pipeline().hdel(self.keys.shard(0, "users"), self.id)
        transaction.hset(self.keys.shard(0, "dirty"), self.id, 0).execute()

    def rank(self, version):
        Lists(self.client, self.keys).write({0: [(self.id, RankedList(version, ["i"], [1.0], [""]))]}, now=5)
        return self.list_and_mark()

    def list_and_mark(self):
        mark = self.client.hget(self.keys.shard(0, "dirty"), self.id)
        return json.loads(self.client.get(self.keys.recs(self.id)) or "{}").get("version"), mark and int(mark)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"password": "wrong-" + PASSWORD}, "invalid username-password"),
        ({"ssl_ca_certs": None}, "certificate verify failed"),
        ({"host": "127.1"}, "mismatch"),  # the same address, under a name that is not certified
    ],
)
def test_a_refusal_names_its_cause_and_no_password(single, changes, cause):
    with pytest.raises(UnavailableError, match=cause) as caught:
        connect(single.url(**changes))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("password", ["s3cret/x", "1#s3cret", "12?s3cret", "[s3cret]x/"])
def test_a_password_that_breaks_the_url_is_not_shown(single, password):
    with pytest.raises(InputError, match="percent") as caught:
        connect(f"redis://user:{password}@127.0.0.1:{single.ports[0]}")
    with pytest.raises(ValidationError) as refused:
        Settings(redis=f"user:{password}@host")
    assert "s3cret" not in f"{caught.value} {caught.value.__context__} {refused.value}"


def test_a_client_key_may_have_a_password(nodes, certificates, keys):
    with closing(connect(nodes.url(ssl_keyfile=certificates.locked_key, ssl_password=PASSWORD))) as client:
        assert client.mget([keys.recs(str(n)) for n in range(20)]) == [None] * 20


def test_the_documented_user_cannot_reach_another_prefix(either):
    with pytest.raises(ResponseError, match="permissions"):
        either.mget([Keys("theirs").trending])


def test_one_node_that_evicts_is_enough_to_be_refused(nodes, cluster, keys):
    prepare(cluster, settings := Settings(prefix=keys.prefix))
    nodes.nodes[2].config_set("maxmemory", "8gb", "maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(StateError, match="noeviction"):
            prepare(cluster, settings)
    finally:
        nodes.nodes[2].config_set("maxmemory", "0", "maxmemory-policy", "noeviction")


def test_a_cluster_is_watched_like_a_single_redis(nodes, cluster, keys, servers):
    settings = Settings(kafka=servers.kafka, redis=nodes.url(), prefix=keys.prefix)
    Heart("rank", settings, cluster).beat()
    with closing(Observer(settings)) as observer:
        snapshot = observer.look()
    assert (snapshot.problems, [own.role for own in snapshot.workers]) == ([], ["rank"])
    assert snapshot.redis.used_bytes > max(node.info("memory")["used_memory"] for node in primaries(cluster))


def test_each_head_is_committed_whole_and_once(either, keys):
    store = Heads(either)
    heads = [store.claim(keys.shard(shard, "head")) for shard in range(8)]
    commits = [(head, {keys.shard(shard, "clicks"): Increments(a=1)}) for shard, head in enumerate(heads)]
    store.commit(commits)
    for head in heads:
        head.sequence -= 1  # as if the replies were lost
    store.commit(commits)
    store.check(heads)
    assert [either.hgetall(keys.shard(shard, "clicks")) for shard in range(8)] == [{b"a": b"1"}] * 8

    store.claim(heads[5].key)
    for head in heads:
        head.progress.offset = 2
    with pytest.raises(FencedError):
        store.commit(commits)
    offsets = [own.offset or 1 for own in store.read(head.key for head in heads)]
    assert offsets == [int(either.hget(keys.shard(shard, "clicks"), "a")) for shard in range(8)]
    assert offsets[5] == 1


def test_only_the_lease_holder_publishes(either, keys):
    holder, other = Lease(either, keys), Lease(either, keys)
    assert (holder.hold(), other.hold()) == (True, False)
    RedisVersions(either, keys, holder.token).change("m", lambda ledger: ledger.record(Version(1, "promoted", 0)))
    with pytest.raises(FencedError):
        RedisVersions(either, keys, other.token).change("m", lambda ledger: ledger.versions.clear())
    assert RedisVersions(either, keys).all()["m"][0].state == "serving"


def test_lists_follow_the_same_rules_under_any_id(either, keys):
    for user in (OneUser(either, keys, user_id) for user_id in ODD_IDS):
        user.act(10)
        assert [user.rank(version) for version in (9, 10, 9)] == [(9, 10), (10, None), (10, None)]
        user.erase()
        assert user.rank(10) == (None, None)
        user.act(7)
        user.rank(7)
        user.act(1)  # erased and back, before the list was deleted
        assert [user.rank(version) for version in (0, 1)] == [(None, 1), (1, None)]
    assert [own and own.version for own in Lists(either, keys).read(ODD_IDS)] == [1] * len(ODD_IDS) + [None]


def returns_and_leaves_again(user):
    user.rank(0)
    user.act(1)
    user.rank(1)
    user.erase()


@pytest.mark.parametrize(
    ("version", "meanwhile", "final"),
    [
        (5, lambda user: user.act(6), 6),
        (5, lambda user: (user.act(6), user.rank(6)), 6),
        (5, lambda user: user.erase(), None),
        (5, lambda user: (user.erase(), user.rank(0)), None),
        (0, lambda user: (user.act(1), user.rank(1)), 1),
        (0, returns_and_leaves_again, None),
    ],
)
@pytest.mark.parametrize("frozen_before", range(4))
def test_a_writer_that_freezes_and_dies_between_steps_undoes_nothing(
    cluster, keys, monkeypatch, version, meanwhile, final, frozen_before
):
    """It freezes before one of its four steps, takes that step, and dies. Then a sweep answers what is still marked."""
    user, steps, execute = OneUser(cluster, keys), count(), cluster_module._Pipeline.execute
    user.act(version) if version else user.erase()

    def interrupted(pipeline, **options):
        if next(steps) < frozen_before:
            return execute(pipeline, **options)
        monkeypatch.undo()
        meanwhile(user)
        execute(pipeline, **options)
        raise InterruptedError

    monkeypatch.setattr(cluster_module._Pipeline, "execute", interrupted)
    with pytest.raises(InterruptedError):
        user.rank(version)
    if (mark := user.list_and_mark()[1]) is not None:
        user.rank(mark)
    assert user.list_and_mark() == (final, None)


def test_a_list_is_read_while_its_slot_moves(nodes, cluster, keys):
    (user := OneUser(cluster, keys)).act(3)
    user.rank(3)
    carry, finish = nodes.start_moving(keys.recs(user.id))
    for step in (lambda: carry(1000), finish):
        step()
        assert Lists(cluster, keys).read([user.id])[0].version == 3


def test_a_commit_waits_for_a_slot_that_is_moving_but_not_for_ever(nodes, cluster, keys, monkeypatch):
    store, clicks = Heads(cluster), keys.shard(3, "clicks")
    commits = [(store.claim(keys.shard(3, "head")), {clicks: Increments(a=1)})]
    store.commit(commits)
    carry, finish = nodes.start_moving(clicks)
    carry(1000)
    with monkeypatch.context() as patch, pytest.raises(RedisError, match="did not settle"):  # noqa: PT012
        patch.setattr(cluster_module, "_PATIENCE_S", 0.1)
        store.commit(commits)
    (waiting := threading.Thread(target=store.commit, args=[commits])).start()
    finish()
    waiting.join()
    assert cluster.hget(clicks, "a") == b"2"


def test_a_replica_takes_over_from_a_dead_primary_with_the_erasure(nodes, cluster, keys):
    """This comes last, since it ends a node."""
    user_id = next(str(n) for n in count() if cluster.get_node_from_key(keys.recs(str(n))).port == nodes.ports[0])
    (user := OneUser(cluster, keys, user_id)).act(3)
    user.rank(3)
    user.erase()
    user.rank(0)
    nodes.children[0].process.kill()
    assert user.list_and_mark() == (None, None)
    with closing(connect(nodes.url())) as fresh:
        (user := OneUser(fresh, keys, user_id)).act(1)
        assert user.rank(1) == (1, None)
