"""Dead letters, backups and rebuilding, while the workers run."""

import json
import time
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from eddyrec import Client
from eddyrec.errors import FencedError, InputError, StateError
from eddyrec.state.hold import Hold
from eddyrec.state.keys import Keys
from eddyrec.state.versions import Version
from eddyrec.streams.topics import Admin
from eddyrec.streams.train import Trainer
from eddyrec.worker import STAGES
from tests.streams.chaos import assert_counts
from tests.support import Stepper, as_json, assert_same_state, command, eventually, messy, publish, working

LOG = messy(3000).drop_duplicates("id")


@pytest.fixture(scope="module")
def system(new_settings):
    settings = new_settings(model={"models": ["popularity", "splitting"]})
    with working(settings, ["route", "profile", "learn", "rank"]) as (_, client):
        yield client


def test_a_backup_and_the_topics_give_all_back_and_so_do_the_topics_alone(system, redis, tmp_path):
    keys, file = Keys(system.settings.prefix), tmp_path / "backup"

    def assert_whole():
        status = system.wait()
        assert (status.events_applied, status.events_learned) == (len(LOG), len(LOG))
        assert_same_state(redis, system.settings, LOG)
        assert (system.item("{odd}")["hidden"], redis.sismember(keys.hidden, "{odd}")) == (True, 1)
        assert system.export_user("gone")["attributes"] == {}
        assert len(system.recommend("0", filter={"colour": {"none": ["red"]}})) == 10

    system.update_item("{odd}", {"hidden": True, "colour": "red"})
    system.add_users([{"user": "gone", "age": 1}])
    system.learn(LOG[:1500])  # still on its way when the backup starts
    assert command(system, "backup", str(file)).returncode == 0
    assert file.stat().st_mode & 0o077 == 0
    system.learn(LOG[1500:])
    system.erase_user("gone")
    system.restore(file)
    assert_whole()
    assert command(system, "rebuild").returncode == 1  # nobody said yes
    system.rebuild()
    assert_whole()

    system.back_up(file)
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-9])
    (tmp_path / "newer").write_bytes(file.read_bytes().replace(b"backup 1", b"backup 9", 1))
    (tmp_path / "other").write_text("user,item\n")
    for name, error, message in (
        ("cut", StateError, "cut short"),
        ("newer", StateError, "format 9"),
        ("other", InputError, "not a backup"),
    ):
        with pytest.raises(error, match=message):
            system.restore(tmp_path / name)
    other = AdminClient({"bootstrap.servers": system.settings.kafka})
    old = [system.topics.events] * 4 + [system.topics.by_user] * 8 + [system.topics.lessons]
    places = [TopicPartition(topic, old[:n].count(topic), -1) for n, topic in enumerate(old)]
    [done.result() for done in other.delete_records(places).values()]
    with pytest.raises(StateError, match=r"no longer has the offsets 0 .* Nothing was changed"):
        system.rebuild()
    assert system.status().events_applied == len(LOG)
    system.restore(file)  # it needs none of what has expired
    assert_whole()

    system.erase_user("0")
    [done.result() for done in other.delete_records([TopicPartition(system.topics.users, 0, -1)]).values()]
    with pytest.raises(StateError, match="--accept-loss"):
        system.restore(file)
    system.restore(file, accept_loss=True)
    assert (system.wait().users, system.export_user("0")["events"]) == (LOG["user"].nunique() - 1, 0)


def test_an_interrupted_backup_or_restore_holds_the_workers_until_it_is_over(system, redis):
    hold, before = Hold(redis, Keys(system.settings.prefix)), system.wait().events_applied
    hold.take("backup")
    assert 0 < redis.ttl(Keys(system.settings.prefix).hold) <= 30
    with pytest.raises(StateError, match="A backup is under way"):
        Hold(redis, Keys(system.settings.prefix)).take("backup")
    hold.take("restore")
    assert redis.ttl(Keys(system.settings.prefix).hold) == -1
    system.learn([{"user": "patient", "item": "1"}])
    hold.lift()
    eventually(lambda: system.status().events_applied == before + 1)


def test_dead_letters_are_listed_corrected_and_replayed_once(system, tmp_path):
    records = [b'{"usr":"fixed","item":"1"}', b"\xff\x1b[2J", b'{"user":"x","item":"1","ts":%d}' % (time.time() + 1e6)]
    publish(system.settings.kafka, system.topics.events, records, key=lambda _: "one partition")
    assert system.wait().events_rejected == 3
    assert "\x1b" not in (shown := command(system, "dead", "list").stdout)
    assert "UTF-8" in shown
    letters = json.loads(command(system, "dead", "list", "--json").stdout)
    assert [own["reason"][:7] for own in letters] == ["ts is m", "not UTF", "user is"]
    (file := tmp_path / "corrected.json").write_text(json.dumps(letters[2:]).replace("usr", "user"))
    assert [command(system, "dead", "replay", "--corrected", str(file)).stdout for _ in range(2)] == [
        "Sent 1 again.\n",
        "Sent 0 again.\n",
    ]
    assert system.replay_dead_letters("UTF-8") == 1
    system.wait()
    assert [own["ts"] for own in system.export_user("fixed")["recent"]] == [letters[2]["ts"]]
    found = [(own.reason[:7], own.replayed) for own in system.dead_letters(4)]
    assert found == [("not UTF", False), ("ts is m", False), ("not UTF", True), ("user is", True)]
    assert len(system.dead_letters(2)) == 2


def test_a_rebuild_keeps_users_of_one_device_apart_and_counts_a_replayed_letter_once(system):
    def histories():
        system.wait()
        return [[own["item"] for own in system.export_user(user)["recent"]] for user in ("ann", "bob", "cy", "soon")]

    for visitor, first, second in (("pc", "ann", "bob"), ("tv", "erased", "cy")):
        for step in ("1", first, "2", second, "3"):
            system.learn([{"user": visitor, "item": step}], wait=True) if step.isdigit() else system.join(visitor, step)
    system.erase_user("erased")
    valid_from = time.time() + 2  # until then it is more than a day ahead
    publish(
        system.settings.kafka, system.topics.events, [b'{"user":"soon","item":"1","ts":%f}' % (valid_from + 86_400)]
    )
    eventually(lambda: system.wait() and time.time() > valid_from)
    system.replay_dead_letters("in the future")
    assert histories() == [["1", "2"], ["3"], ["3"], ["1"]]
    system.rebuild(accept_loss=True)
    assert histories() == [["1", "2"], ["3"], ["3"], ["1"]]


@pytest.mark.parametrize("role", ["route", "profile"])
def test_a_worker_that_was_frozen_through_a_rebuild_hides_no_event(new_settings, redis, role):
    settings, log = new_settings(shards=1, model={"models": ["splitting"]}), LOG[:400]
    with closing(Admin(settings)) as admin, Client(settings=settings) as client:

        def finish(name):
            stepper = Stepper(STAGES[name], settings, redis, admin)
            while output := stepper.step(lambda: 50):
                stepper.send(output)
                stepper.commit(output)
            return stepper.stage

        admin.create(client.topics)
        publish(settings.kafka, client.topics.events, as_json(log), key=lambda _: "one partition")
        if role == "profile":
            finish("route")
        frozen = Stepper(STAGES[role], settings, redis, admin)
        frozen.commit(frozen.step(lambda: 200 if role == "route" else 4))
        late = frozen.step(lambda: 1000)
        client.rebuild()
        frozen.send(late)
        with pytest.raises(FencedError):
            frozen.commit(late)
        learner = [finish(name) for name in ("route", "profile", "learn")][-1]
        eventually(lambda: learner.tick() and not client.status().lag_events)
        assert_counts(client.status(), log, rejected=0)


def test_a_claim_from_before_a_rebuild_cannot_be_joined_by_a_new_one(new_settings, redis):
    settings = new_settings()
    with closing(Admin(settings)) as admin, Client(settings=settings) as client:
        admin.create(client.topics)
        (route := STAGES["route"](settings, redis, admin)).own({(client.topics.events, 0)})
        client.rebuild()
        with pytest.raises(FencedError):
            route.own({(client.topics.events, 0), (client.topics.events, 1)})


def test_a_training_that_began_before_a_rebuild_is_not_published(new_settings, redis):
    def publish_version():
        trainer._versions.change("sequence", lambda ledger: ledger.record(Version(1, "promoted", 10**6)))

    trainer, hold = Trainer(settings := new_settings(), redis), Hold(redis, Keys(settings.prefix))
    assert trainer._take_lease()
    with Client(settings=settings) as client:
        client.rebuild()
        trainer._renew_lease()  # as its thread does meanwhile
        with pytest.raises(FencedError):
            publish_version()
        hold.take("restore")
        assert not trainer._take_lease()
        hold.lift()
        assert trainer._take_lease()
        publish_version()
        assert list(client.versions()) == ["sequence"]
