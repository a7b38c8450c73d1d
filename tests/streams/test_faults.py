"""Exactly once, on real servers."""

import os
import random
import signal
import time
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from eddyrec import Client
from eddyrec.errors import StateError
from eddyrec.local.processes import Supervisor
from eddyrec.local.workers import start_workers, worker
from eddyrec.roles import Role
from eddyrec.streams.route import Route
from eddyrec.streams.topics import Admin, Topics
from eddyrec.streams.worker import STAGES
from tests.support import Stepper, as_json, assert_same_state, eventually, messy, publish, working

BAD = b"not an event"


def assert_counts(status, log, rejected):
    events = log["id"].nunique()
    assert (status.events_applied, status.events_learned) == (events, events)
    assert (status.events_duplicate, status.events_rejected) == (len(log) - events, rejected)


@pytest.mark.parametrize("seed", range(3))
def test_crashes_between_sending_and_committing_double_nothing(new_settings, redis, seed):
    """Each stage often dies after Kafka has its output, and its successor cuts the batches elsewhere."""
    settings, log, rng = new_settings(shards=2), messy(1500, seed), random.Random(seed)
    with closing(Admin(settings)) as admin, Client(settings=settings) as client:
        admin.create(client.topics)
        publish(settings.kafka, client.topics.events, [BAD, *as_json(log), BAD], key=str)
        crashes = 0
        for role, most in (("route", 40), ("profile", 4), ("learn", 4)):
            stepper = Stepper(STAGES[role], settings, redis, admin)
            while output := stepper.step(lambda most=most: rng.randint(1, most)):
                stepper.send(output)
                if rng.random() < 0.4:
                    crashes += 1
                    stepper.restart()
                else:
                    stepper.commit(output)
            eventually(lambda stage=stepper.stage, role=role: stage.tick() and not client.status().lag_by_stage[role])
        ranker = Stepper(STAGES["rank"], settings, redis, admin).stage
        eventually(lambda: ranker.tick() and not client.status().lists_pending)
        assert crashes > 10
        assert_counts(client.status(), log, rejected=2)
    assert_same_state(redis, settings, log)


def test_workers_killed_frozen_and_added_mid_stream(new_settings, redis, tmp_path):
    settings, log = new_settings(), messy(40_000, users=3000)
    records = [record for n, own in enumerate(as_json(log)) for record in ([own, BAD] if n % 1000 == 0 else [own])]
    with working(settings) as (supervisor, client):
        first = dict(zip(Role, supervisor.children, strict=True))

        def add():
            for role in Role:
                supervisor.start(worker(role, settings, tmp_path / role))

        def send(number, *roles):
            return lambda: [os.kill(first[role].process.pid, number) for role in roles]

        faults = {
            3: send(signal.SIGKILL, "profile", "rank"),
            6: add,
            28: send(signal.SIGSTOP, *Role),  # for longer than the session timeout, so that the others take over
            48: send(signal.SIGCONT, *Role),
            56: lambda: [child.process.kill() for child in supervisor.children[len(Role) :]],
            62: send(signal.SIGKILL, "route", "learn"),
        }
        applied, parts = [], 70
        for part in range(parts):
            own = records[part * len(records) // parts : (part + 1) * len(records) // parts]
            publish(settings.kafka, client.topics.events, own, key=str)
            faults.get(part, lambda: None)()
            if part == 47:
                eventually(lambda: supervisor.revive() or client.status().events_learned > applied[28] + 3000, 90)
            applied.append(client.status().events_applied)
            supervisor.revive()
            time.sleep(0.5)
        assert_counts(client.wait(120, lambda _: supervisor.revive()), log, rejected=records.count(BAD))
    assert_same_state(redis, settings, log)


def test_state_that_redis_loses_is_replayed_from_kafka(new_settings, redis):
    settings, log = new_settings(), messy(3000)
    with working(settings) as (supervisor, client):
        client.learn(log[:1000])
        client.wait()
        earlier = {key: redis.dump(key) for key in redis.scan_iter(f"{settings.prefix}:*", 5000)}
        client.learn(log[1000:])
        client.wait()
        rollback = redis.pipeline().delete(*redis.scan_iter(f"{settings.prefix}:*", 5000))
        for key, value in earlier.items():
            rollback.restore(key, 0, value)
        rollback.execute()
        assert_counts(client.wait(120, lambda _: supervisor.revive()), log, rejected=0)
    assert_same_state(redis, settings, log)


@pytest.mark.parametrize(
    ("loss", "message"), [("expired", "no longer has the offsets 0 to 2"), ("recreated", "created again")]
)
def test_lost_records_stop_the_stage_until_the_loss_is_accepted(new_settings, redis, loss, message):
    settings = new_settings()
    topics, other = Topics(settings), AdminClient({"bootstrap.servers": settings.kafka})
    with closing(Admin(settings)) as admin:
        admin.create(topics)
        Route(settings, redis, admin).own({(topics.items, 0)})
        publish(settings.kafka, topics.items, [b'{"item":1}'] * 5)
        if loss == "expired":
            [done.result() for done in other.delete_records([TopicPartition(topics.items, 0, 3)]).values()]
        else:
            other.delete_topics([topics.items])[topics.items].result()
            eventually(lambda: not admin.describe([topics.items]))
            admin.create(topics)
        with Supervisor() as supervisor, pytest.raises(StateError, match="cannot go on"):
            start_workers(supervisor, settings, ["route"])
        with pytest.raises(StateError, match=message):
            Route(settings, redis, admin).own({(topics.items, 0)})
        accepting = Route(settings.model_copy(update={"resume_after_loss": True}), redis, admin)
        assert accepting.own({(topics.items, 0)}) == {(topics.items, 0): 3 if loss == "expired" else 0}
