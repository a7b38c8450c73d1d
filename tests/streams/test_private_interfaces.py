"""What the two modules that reach into libraries expect to find there. After an upgrade, a failure names what moved."""

import ast
import inspect
import re

import faust
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import Fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import Assignment, Subscription, SubscriptionState, TopicPartitionState
from faust.tables.manager import TableManager
from faust.tables.recovery import Recovery
from faust.transport.drivers import aiokafka as driver
from kafka import KafkaAdminClient, KafkaProducer
from kafka.cluster import ClusterMetadata
from kafka.net.connection import KafkaConnection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.transport import KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.protocol.broker_version_data import BrokerVersionData

from eddyrec.streams import adapter, login

USED = {
    adapter: {
        faust.App: "_new_transport _create_directories on_started crashed crash_reason rebalancing tables",
        faust.App.BootStrategy: "enable_kafka_producer enable_web",
        faust.Schema: "loads_key loads_value",
        TableManager: "recovery",
        Recovery: "completed",
        driver.Transport: "Consumer",
        driver.Consumer: "_thread _getmany _new_consumer_thread seek_to_committed verify_event_path flow_active",
        driver.AIOKafkaConsumerThread: "_consumer _create_worker_consumer call_thread",
        AIOKafkaConsumer: "_subscription _fetcher _coordinator _isolation_level _consumer_timeout",
        Fetcher: "_fetch_min_bytes _fetch_max_wait_ms",
        GroupCoordinator: "check_errors _maybe_leave_group",
        SubscriptionState: "subscription",
        Subscription: "assignment",
        Assignment: "active tps state_value",
        TopicPartitionState: "has_valid_position position lso",
    },
    login: {
        KafkaAdminClient: "_manager",
        KafkaConnectionManager: "_build_transport get_connection bootstrapped cluster broker_version_data",
        BrokerVersionData: "api_versions",
        KafkaProducer: "_sender",
        Sender: "force_close",
        KafkaConnection: "close_future",
        KafkaTCPTransport: "_sock_recv",
        ClusterMetadata: "brokers",
    },
}
OVERRIDING = [adapter._App, adapter._Consumer, adapter._ConsumerThread]


def name_of(kind):
    return f"{kind.__module__}.{kind.__qualname__}"


def has(kind, attribute):
    """As an attribute of the class, or one that its code gives to each instance."""
    sources = (inspect.getsource(own) for own in kind.__mro__ if own is not object)
    return hasattr(kind, attribute) or any(re.search(rf"self\.{attribute}(:[^=\n]+)? = ", own) for own in sources)


@pytest.mark.parametrize(
    ("kind", "names"), [pytest.param(*own, id=name_of(own[0])) for used in USED.values() for own in used.items()]
)
def test_the_library_still_has_what_is_used(kind, names):
    gone = [f"{name_of(kind)}.{name}" for name in names.split() if not has(kind, name)]
    assert not gone, f"No longer there: {', '.join(gone)}"


@pytest.mark.parametrize("ours", OVERRIDING, ids=name_of)
def test_overridden_methods_still_take_the_same_arguments(ours):
    (theirs,) = ours.__bases__
    overridden = [name for name, own in vars(ours).items() if inspect.isfunction(own) and hasattr(theirs, name)]
    assert overridden
    for name in overridden:
        mine, other = (
            (inspect.iscoroutinefunction(own), list(inspect.signature(own).parameters))
            for own in (getattr(ours, name), getattr(theirs, name))
        )
        assert mine == other, f"{name_of(theirs)}.{name} has changed"


@pytest.mark.parametrize("module", USED, ids=lambda module: module.__name__)
def test_every_private_attribute_that_a_module_uses_is_listed(module):
    nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}
    own = {
        name
        for kind in vars(module).values()
        if getattr(kind, "__module__", "") == module.__name__
        for name in vars(kind)
    }
    assert used - own <= set(" ".join(USED[module].values()).split())
