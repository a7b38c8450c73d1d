"""Brokers and topics that are not as eddyrec needs them."""

import subprocess
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic
from kafka.producer.sender import Sender

from eddyrec import Client, Settings
from eddyrec.errors import EXIT_FOR_GOOD, InputError, StateError, UnavailableError
from eddyrec.streams import login, producer
from eddyrec.streams.topics import Admin, TopicFacts, Topics
from tests.support import eventually

DAY_MS = 86_400_000


def test_new_topics_keep_records_as_long_as_promised_and_little_longer(new_settings):
    topics, other = Topics(settings := new_settings()), AdminClient({"bootstrap.servers": settings.kafka})
    with closing(Admin(settings)) as admin:
        for _ in range(2):  # the second time, they are checked
            admin.create(topics)
    for name in (topics.events, topics.users, topics.dead, topics.by_user, topics.lessons, topics.items):
        (asked,) = other.describe_configs([ConfigResource("topic", name)]).values()
        own = {key: entry.value for key, entry in asked.result().items() if not entry.is_default}
        assert (own["retention.bytes"], "delete" in own["cleanup.policy"]) == ("-1", True)
        assert own["retention.ms"] == "-1" if name == topics.items else int(own["segment.ms"]) == DAY_MS


@pytest.mark.parametrize(
    ("name", "configs", "message"),
    [
        ("erased", {}, "erased users could come back"),
        ("items", {"cleanup.policy": "compact"}, "Set its cleanup.policy to delete"),
        ("lessons", {}, "Set its max.message.bytes to 8000000"),
    ],
)
def test_a_topic_that_was_made_with_unfit_settings_is_refused(new_settings, name, configs, message):
    topics, other = Topics(settings := new_settings()), AdminClient({"bootstrap.servers": settings.kafka})
    topic = getattr(topics, name)
    other.create_topics([NewTopic(topic, 1, config=configs)])[topic].result()
    with closing(Admin(settings)) as admin:
        eventually(lambda: admin.describe([topic]))
        with pytest.raises(StateError, match=f"{topic} .*{message}"):
            admin.create(topics)


def test_events_cannot_be_read_from_an_internal_topic():
    with pytest.raises(InputError, match=r"eddyrec\.dead is eddyrec's own"):
        Topics(Settings(topics=["clicks", "eddyrec.dead"]))


def test_a_kafka_without_topic_ids_is_refused(new_settings, monkeypatch):
    settings = new_settings()
    with closing(Admin(settings)) as admin:
        admin.create(topics := Topics(settings))
        monkeypatch.setattr(admin, "describe", lambda _: {topics.events: TopicFacts("", 4)})
        with pytest.raises(StateError, match=r"inter\.broker\.protocol\.version"):
            admin.create(topics)
    old = settings.kafka_options() | {"api_version": (2, 7)}  # kafka-python then takes the broker for one
    monkeypatch.setattr(login, "client_options", lambda _: old)
    with pytest.raises(StateError, match=r"Kafka 2\.8 or later"):
        Admin(settings)


def test_a_send_that_gets_nowhere_fails_in_time_and_the_client_still_closes(new_settings, monkeypatch):
    client, event = Client(settings=new_settings()), [{"user": "u", "item": "i"}]
    client.learn(event)
    monkeypatch.setattr(producer, "_DELIVERY_S", 0.5)
    monkeypatch.setattr(Sender, "_send_producer_data", lambda *_, **__: 10)  # as while it has no producer id
    started, sender = time.monotonic(), client._producer._producer._sender
    with pytest.raises(UnavailableError, match="Kafka did not take"), client:
        client.learn(event)
    assert time.monotonic() < started + 20
    eventually(lambda: not sender.is_alive())


def test_a_worker_whose_group_is_refused_stops_and_says_why(new_settings, tmp_path):
    """As if the brokers' least session timeout were higher than ours."""
    program = "from eddyrec import worker; worker.adapter._SESSION_TIMEOUT_S = 5; worker.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "route", tmp_path / "ready"],
        input=new_settings().model_dump_json(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, "group.min.session.timeout.ms" in done.stderr) == (EXIT_FOR_GOOD, True)
    assert not (tmp_path / "ready").exists()
