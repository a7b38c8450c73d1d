"""Three brokers that want TLS and a login, and the whole pipeline on them and on a Redis Cluster."""

import asyncio
import logging
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from aiokafka import AIOKafkaProducer
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth
from kafka import TopicPartition
from kafka.admin import ConfigResource

from eddyrec import Client, ModelConfig, Settings
from eddyrec.errors import InputError, UnavailableError
from eddyrec.local.processes import Supervisor
from eddyrec.local.workers import start_workers
from eddyrec.state.connection import connect
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.streams import adapter
from eddyrec.streams.producer import Producer
from eddyrec.streams.topics import Admin, Topics
from tests.deployments.setups import PASSWORD, USER, Brokers, RedisNodes
from tests.support import assert_same_state, eventually, items_of, messy


@pytest.fixture(scope="module")
def brokers(tmp_path_factory, certificates):
    with Supervisor() as supervisor:
        brokers = Brokers(tmp_path_factory.mktemp("brokers"), supervisor, certificates)
        brokers.wait()
        brokers.allow("shop", "shop_eu", "login")
        yield brokers


@pytest.fixture
def secured(brokers, certificates):
    def make(listener="LOGIN", prefix="login", **changes):
        security = {"username": USER, "password": PASSWORD, "mechanism": "SCRAM-SHA-512"}
        security |= {"ca_file": certificates.ca, "cert_file": certificates.client}
        security = {name: value for name, value in (security | changes).items() if value is not None}
        return Settings(kafka=brokers.address(listener), kafka_security=security, prefix=prefix, shards=4)

    return make


NO_LOGIN = {"username": None, "password": None, "mechanism": None}
NO_TLS = {"tls": False, "ca_file": None, "cert_file": None}


@pytest.mark.parametrize(
    "changes",
    [
        {"mechanism": "PLAIN"},
        {"mechanism": "SCRAM-SHA-256", "ca_file": None, "verify": False},
        {"listener": "TLS", **NO_LOGIN},
        {"listener": "CLEAR", "mechanism": "SCRAM-SHA-256", **NO_TLS},
    ],
    ids=["plain", "unverified", "certificate only", "no tls"],
)
def test_every_client_logs_in_and_no_log_has_the_password(secured, caplog, changes):
    settings = secured(**changes)
    topics, options = Topics(settings), settings.kafka_options()
    caplog.set_level(logging.DEBUG)
    with closing(Admin(settings)) as admin:
        admin.create(topics)
        with closing(Producer(settings)) as producer:
            ((partition, end),) = producer.publish(topics.items, [b"first"]).items()
        asyncio.run(send(options, topics.items, b"second"))
        eventually(lambda: [own.value for own in admin.read(partition, end - 1)] == [b"first", b"second"])
    from_faust = credentials_to_aiokafka_auth(adapter._credentials(options))
    assert from_faust | {"bootstrap_servers": settings.kafka} == options
    assert "Starting KafkaAdminClient" in caplog.text
    assert "s3cret" not in caplog.text


async def send(options, topic, value):
    async with AIOKafkaProducer(**options, enable_idempotence=True) as producer:
        await producer.send_and_wait(topic, value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"password": "wrong-s3cret"}, "refused the user name or password"),
        ({"password": "wrong-s3cret", "mechanism": "PLAIN"}, "refused the user name or password"),
        ({"ca_file": None}, "certificate is not trusted"),
        ({"cert_file": None}, "client certificate"),
        ({"listener": "CLEAR", **NO_TLS}, "does not offer the SASL mechanism"),
    ],
)
def test_a_refusal_is_quick_and_names_its_cause(secured, changes, cause):
    threads, started = set(threading.enumerate()), time.monotonic()
    with pytest.raises(UnavailableError, match=cause) as caught:
        Admin(secured(**changes))
    assert time.monotonic() - started < 4.5  # which is short of the timeout
    assert "s3cret" not in str(caught.value)
    assert set(threading.enumerate()) <= threads


def test_a_client_key_may_have_a_password(secured, certificates):
    with pytest.raises(InputError, match="key_password"):
        Admin(secured(key_file=certificates.locked_key))
    with closing(Admin(secured(key_file=certificates.locked_key, key_password=PASSWORD))) as admin:
        assert admin.describe(["login.none"]) == {}


def test_prefixes_that_kafka_confuses_or_forbids_are_refused(secured):
    with closing(Admin(secured())) as admin:
        admin.create(Topics(secured(prefix="shop.eu")))
        with pytest.raises(InputError, match="Choose another prefix"):
            admin.create(Topics(secured(prefix="shop_eu")))
        with pytest.raises(UnavailableError, match=r"theirs\..*Authorization"):
            admin.create(Topics(secured(prefix="theirs")))


def test_new_topics_outlive_a_broker_and_higher_defaults_apply(brokers, secured):
    def configs(names):
        """None while the broker that answers has not heard of them all."""
        found = root.describe_configs([ConfigResource("TOPIC", name) for name in names])["topic"]
        return found if all(found.values()) else None

    def safety(prefix):
        admin.create(topics := Topics(secured(prefix=prefix)))
        root.wait_for_topics(list(topics.layout))
        found = eventually(lambda: configs(topics.layout))
        partitions = [own for topic in root.describe_topics(list(topics.layout)) for own in topic["partitions"]]
        assert {own["unclean.leader.election.enable"]["value"] for own in found.values()} == {"false"}
        return {len(own["replica_nodes"]) for own in partitions}, {own[in_sync]["value"] for own in found.values()}

    def set_default(value):
        """kafka-python has no call that sets a default for all brokers."""
        request = root._alter_configs_request([ConfigResource("BROKER", "", {in_sync: value})], incremental=True)
        assert not root._manager.run(root._send_request_to_controller, request).responses[0].error_code

    in_sync = "min.insync.replicas"
    with brokers.root() as root, closing(Admin(secured())) as admin:
        assert safety("shop.usual") == ({3}, {"2"})
        set_default("3")
        try:
            assert safety("shop.strict") == ({3}, {"3"})
        finally:
            set_default("1")


def lead(root, topics, node):
    """Make `node` the leader of every partition."""

    def led():
        root.elect_leaders(0, {own["name"]: range(len(own["partitions"])) for own in described}, raise_errors=False)
        return {own["leader_id"] for topic in root.describe_topics(topics) for own in topic["partitions"]} == {node}

    described, order = root.describe_topics(topics), [node, *({1, 2, 3} - {node})]
    places = [TopicPartition(own["name"], number) for own in described for number in range(len(own["partitions"]))]
    root.alter_partition_reassignments(dict.fromkeys(places, order))
    eventually(led)


def test_the_pipeline_through_moves_and_deaths(brokers, secured, certificates, tmp_path, capfd):
    """This comes last, since it ends a broker. The faults strike while events are on their way."""
    log, keys = messy(3000), Keys("shop")
    log["user"] = log["user"].replace({"1": "{a}", "2": "a}b{}"})
    log.loc[log["user"] == "3", "user"] = np.where(log.loc[log["user"] == "3", "ts"] % 200, "3", "visitor")
    parts = iter(log[low : low + 400] for low in range(0, len(log), 400))
    with Supervisor() as redis_supervisor, Supervisor() as workers:
        nodes = RedisNodes(tmp_path, redis_supervisor, certificates, "shop")
        model = ModelConfig(models=["popularity", "neighbours", "splitting"])
        settings = secured(prefix="shop").model_copy(update={"redis": nodes.url(), "model": model})
        nodes.wait()
        start_workers(workers, settings, ["route", "profile", "learn", "rank"])
        with Client(settings=settings) as client, brokers.root() as root, closing(connect(settings.redis)) as redis:
            client.learn(next(parts), wait=True)
            client.learn(next(parts))
            lead(root, [*client.topics.layout, "__consumer_offsets"], 3)

            client.learn(next(parts))
            carry, finish = nodes.start_moving(keys.shard(0, "head"))
            carry(2)
            client.learn(next(parts))
            finish()
            client.wait(60, lambda _: workers.revive())

            client.learn(next(parts))
            brokers.children[3].process.kill()
            nodes.children[0].process.kill()
            for part in parts:
                client.learn(part)
            status = client.wait(90, lambda _: workers.revive())
            assert (status.events_applied, status.events_learned) == (3000, 3000)
            assert status.events_duplicate == len(log) - 3000
            assert_same_state(redis, settings, log)

            best = client.recommend("{a}")[0].item
            client.hide_item(best)
            client.expire_item("7", time.time() - 1)
            for found in (client.recommend("{a}"), client.recommend("{a}", k=30, context={"device": "phone"})):
                assert len(found) >= 10
                assert not {best, "7"} & set(items_of(found))

            client.join("visitor", "3")
            client.erase_user("a}b{}")
            assert redis.mget(keys.recs("visitor"), keys.recs("a}b{}")) == [None, None]
            events = log[log["user"].isin(["3", "visitor"])]["id"].nunique()
            assert Lists(redis, keys).read(["3"])[0].version == events
            client.learn(log[log["user"] == "a}b{}"][:1])
            assert client.wait(90, lambda _: workers.revive()).events_erased == 1
            assert not nodes.denied()
    output = "".join(capfd.readouterr())
    assert "s3cret" not in output
    assert "Traceback" not in output
