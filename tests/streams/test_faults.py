"""Exactly once, on real servers."""

import random
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from eddyrec import Client
from eddyrec.errors import FencedError, StateError
from eddyrec.local.processes import Supervisor
from eddyrec.local.workers import start_workers
from eddyrec.state.heads import Head
from eddyrec.streams.route import Route
from eddyrec.streams.topics import Admin, Topics
from eddyrec.worker import STAGES
from tests.streams.chaos import BAD, assert_counts, run
from tests.support import Stepper, as_json, assert_same_state, eventually, messy, publish, working


def test_crashes_between_sending_and_committing_double_nothing(new_settings, redis):
    """Each stage often dies after Kafka has its output, and its successor cuts the batches elsewhere."""
    settings, log, rng = new_settings(shards=2), messy(1500), random.Random(0)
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


@pytest.mark.parametrize("fence", ["whole", "broken"])
def test_only_the_fence_keeps_a_woken_owner_from_spoiling_the_state(new_settings, redis, monkeypatch, fence):
    settings, log = new_settings(shards=1, model={"models": ["splitting"]}), messy(600, users=9)
    with closing(Admin(settings)) as admin, Client(settings=settings) as client:

        def finish(role):
            stepper = Stepper(STAGES[role], settings, redis, admin)
            while output := stepper.step(lambda: 50):
                stepper.send(output)
                stepper.commit(output)
            eventually(lambda: stepper.stage.tick() and not client.status().lag_by_stage[role])

        admin.create(client.topics)
        publish(settings.kafka, client.topics.events, as_json(log))
        finish("route")
        frozen = Stepper(STAGES["profile"], settings, redis, admin)
        frozen.send(late := frozen.step(lambda: 1))
        finish("profile")
        finish("learn")
        ranker = Stepper(STAGES["rank"], settings, redis, admin).stage
        eventually(lambda: ranker.tick() and not client.status().lists_pending)
    if fence == "whole":
        with pytest.raises(FencedError):
            frozen.commit(late)
        assert_same_state(redis, settings, log)
    else:
        monkeypatch.setattr(Head, "verify", lambda *_: None)
        frozen.commit(late)
        with pytest.raises(AssertionError):
            assert_same_state(redis, settings, log)


def test_a_short_run_of_faults(tmp_path):
    """Workers go 1, 2, 1 among the rest. `python -m tests.streams.chaos` is the long run."""
    plan = ["lose replies", "kill profile", "add workers", "freeze route profile learn rank", "fill Redis"]
    plan += ["remove workers", "kill Redis", "kill route learn rank", "kill Kafka"]
    assert run(tmp_path, 30_000, plan, seed=0, models=["popularity", "splitting"])["replies_lost"]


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
