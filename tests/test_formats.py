"""What a release stored must open in every later one. Run this module to save a sample of the current formats.

| Sample | Formats |
|---|---|
| `.eddyrec`, a saved Recommender | file, user, model, trained |
| `.msgpack`, the keys and internal topics of a system | redis, user, model, list, wire, erased |
| `.backup`, of that system | backup |
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import lz4.frame
import msgspec
import numpy as np
import pytest

from eddyrec import Client, ModelConfig, Recommender, Settings
from eddyrec.local.system import running
from eddyrec.models.arrays import COUNTER, ORIGIN, ROW, SHOWN, WINDOW, Events, ItemUpdates, Lessons, keys_of
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.registry import MODELS
from eddyrec.models.sequence.model import Sequence
from eddyrec.models.users.commands import Commands, Describe, Erase, Erased, Handover, Join
from eddyrec.stages.learn import learn
from eddyrec.stages.profile import profile
from eddyrec.state import pages, snapshots
from eddyrec.state.connection import connect, prepare
from eddyrec.state.formats import VERSIONS
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.state.shards import Shards
from eddyrec.state.users import Account, MemoryUsers, unpack_profiles
from eddyrec.streams import wire
from eddyrec.streams.erasures import Erasures
from eddyrec.streams.topics import Admin
from tests.support import START, act, consume, items_of, tribe_items, tribes

FOLDER = Path(__file__).with_name("formats")
STEM = "-".join(f"{kind}{version}" for kind, version in VERSIONS.items())
SYSTEM = {"prefix": "sample", "shards": 2, "model": {"models": ["popularity", "neighbours"]}}
LOG = tribes(users=40, each=4, items=8, rated=True)
HEAVY = [{"user": "heavy", "item": f"a{min(n, 7)}", "id": n, "ts": START + n} for n in range(140)]  # has an archive
EVENTS = len(LOG) + len(HEAVY) + 2  # with the visitor's


class Dump(msgspec.Struct):
    strings: dict[str, bytes]
    collections: list[snapshots.Part]
    topics: dict[str, list[tuple[bytes | None, bytes]]]  # keys and values


def samples(suffix):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(f"*.{suffix}")), ids=lambda path: path.stem)


def read_dump(path):
    return msgspec.msgpack.decode(lz4.frame.decompress(path.read_bytes()), type=Dump)


def layout():
    """The shape of all that is stored, a line for each part."""
    memory = Ensemble(ModelConfig(models=list(MODELS))).memory
    lines = [f"{name} {array.dtype} {array.shape}" for name, array in memory.arrays.items()]
    for table_name, table in memory.tables.items():
        lines += [
            f"{table_name}/{name} {own.values.dtype} {pages._page_rows(own)}" for name, own in table.columns.items()
        ]
    lines += map(str, (ROW, WINDOW, COUNTER, SHOWN, ORIGIN))
    kinds = (Events, Lessons, ItemUpdates, Commands, Describe, Erase, Erased, Handover, Join, Account)
    return lines + [f"{kind.__name__} {kind.__struct_fields__}" for kind in kinds]


def test_nothing_stored_changes_shape_without_a_new_version():
    assert set((FOLDER / f"{STEM}.txt").read_text().splitlines()) <= set(layout())


def test_the_current_formats_have_their_samples():
    assert {path.suffix for path in FOLDER.glob(f"{STEM}.*")} == {".eddyrec", ".msgpack", ".backup", ".txt"}


@samples("eddyrec")
def test_a_saved_recommender_opens_and_goes_on(path):
    recommender = Recommender.load(path)
    found = items_of(recommender.recommend("u1", k=3))
    assert {item[0] for item in found} == {"b"}
    assert 4 <= recommender.predict_rating("u1", found[0]) <= 5
    assert not any(item[0] == "a" for item in items_of(recommender.recommend("heavy", k=50)))
    assert recommender.versions()["sequence"][0].state == "serving"
    assert recommender._stages.ensemble.model(Sequence).fitted
    recommender.learn([{"user": "u1", "item": found[0]}])
    assert found[0] not in items_of(recommender.recommend("u1"))


def assert_holds_the_system(client, redis):
    status = client.status()
    assert (status.events_applied, status.events_learned, status.users) == (EVENTS, EVENTS, 40)
    assert (client.item("a1")["kind"], client.item("b7")["hidden"]) == ("a", True)
    assert {item[0] for item in items_of(client.recommend_for_session(["c1", "c2"], k=2))} == {"c"}
    assert "b7" not in items_of(client.trending(100, filter={"kind": "b"}))
    assert client.export_user("u2")["attributes"] == {"age": 34}
    assert {f"a{n}" for n in range(8)} == {own["item"] for own in client.export_user("heavy")["windows"]}
    users = Shards(redis, Keys(client.settings.prefix), client.settings.shards)
    assert unpack_profiles(users.read(["u1", "u3", "heavy"]).profiles).events.tolist() == [6, 0, 140]
    assert users.fetch("links", ["visitor"]) == [b"u1"]


@pytest.fixture
def loaded(path, redis, new_settings):
    """A client of a Redis that has the sample's keys, under a prefix of its own."""
    dump, settings = read_dump(path), new_settings(shards=SYSTEM["shards"], model=SYSTEM["model"])
    redis.mset({key.replace(SYSTEM["prefix"], settings.prefix): own for key, own in dump.strings.items()})
    for part in dump.collections:
        part.key = part.key.replace(SYSTEM["prefix"], settings.prefix)
    snapshots.load_parts(redis, Keys(settings.prefix), dump.collections)
    with Client(settings=settings) as client:
        client.connect()
        yield client


@samples("msgpack")
def test_the_keys_of_a_system_open(loaded, redis):
    prepare(redis, loaded.settings)
    assert_holds_the_system(loaded, redis)


@samples("msgpack")
def test_stored_lists_open(loaded, redis):
    keys = Keys(loaded.settings.prefix)
    own, trending = Lists(redis, keys).read(["u2"])
    assert (own.items[0][0], own.fallback, trending.fallback) == ("c", None, "trending")
    assert len(set(own.reasons)) < len(own.reasons) == len(own.items) == 20
    plain, found = json.loads(redis.get(keys.recs("u2"))), loaded.recommend("u2", k=19)
    assert (found.id, plain["ts"]) == (plain["id"], own.ts)
    reasons = [plain["texts"][n] for n in plain["reasons"]]
    shown = [each for each in zip(plain["items"], plain["scores"], reasons, strict=True) if each[0] != "b7"]  # hidden
    assert list(map(msgspec.structs.astuple, found)) == shown[:19]


@samples("backup")
def test_a_backup_is_restored(path, servers, redis):
    with Client(settings=Settings(kafka=servers.kafka, redis=servers.redis, **SYSTEM)) as client:
        client.restore(path, accept_loss=True)  # this Kafka never had its topics
        assert_holds_the_system(client, redis)


@samples("msgpack")
def test_records_of_the_internal_topics_are_taken_by_their_stages(path):
    topics, config = read_dump(path).topics, ModelConfig(**SYSTEM["model"])
    decoders = {"by-user": wire.EVENTS, "lessons": wire.LESSONS, "changed": wire.USERS}
    found = {}
    for topic, decoder in decoders.items():
        for _, record in topics[topic]:
            found.setdefault(type(message := wire.decode(record, decoder)), []).append(message)
    profiled = profile(Events.join(found[Events]), MemoryUsers(), config, 0.0)
    assert len(profiled.lessons) == EVENTS
    assert {"heavy", *LOG["user"]} <= {user for users in found[list] for user in users}
    commands = {type(own): own for message in found[Commands] for own in message.commands}
    assert [commands[kind].user for kind in (Describe, Join, Handover, Erase)] == ["u2", "visitor", "u1", "u3"]
    assert unpack_profiles([commands[Handover].profile]).events.tolist() == [2]
    assert keys_of(["u3"])[0] in np.concatenate([own.user_keys for own in found[Erased]])
    ensemble = Ensemble(config)
    for updates in found[ItemUpdates]:
        ensemble.catalogue.update(updates)
    assert (ensemble.memory.items.find(keys_of(tribe_items(items=8)["item"])) >= 0).all()
    for lessons in found[Lessons]:
        learn(ensemble, lessons, lambda *_: None)
    assert ensemble.learned == EVENTS


@samples("msgpack")
def test_erasures_are_loaded(path):
    stored = read_dump(path).topics["erased"]
    records = [SimpleNamespace(key=key, value=value, offset=n) for n, (key, value) in enumerate(stored)]
    (erasures := Erasures(SimpleNamespace(read=lambda _, offset: records[offset:]), "erased")).follow()
    assert list(erasures.cutoffs) == keys_of(["u3"]).tolist()
    assert min(erasures.cutoffs.values()) > 1000 * LOG["ts"].max()


def save_recommender():
    sample = Recommender(train_events=500, train_passes=60)
    sample.add_items(tribe_items(items=8))
    sample.learn(tribes(users=130, each=4, items=8, rated=True))
    # Items that are only in the archive.
    sample.learn([{"user": "heavy", "item": f"a{min(n, 7)}", "id": n} for n in range(140)])
    sample.save(FOLDER / f"{STEM}.eddyrec")


def save_system(client, redis, admin):
    client.add_items(tribe_items(items=8), wait=True)
    for events in (HEAVY, LOG, act("visitor", ["b0", "b1"])):
        client.learn(events, wait=True)
    client.add_users([{"user": "u2", "age": 34}], wait=True)
    client.join("visitor", "u1")
    client.erase_user("u3")
    client.hide_item("b7")
    client.wait()
    keys = sorted(set(map(bytes.decode, redis.keys())) - {Keys(client.settings.prefix).workers})  # that names the host
    strings = {key: redis.get(key) for key in keys if redis.type(key) == b"string"}
    topics = client.topics
    records = {
        topic.partition(".")[2]: [
            (own.key(), own.value())
            for number in range(facts.partitions)
            for own in consume(client.settings.kafka, topic, number)
        ]
        for topic, facts in admin.describe([topics.by_user, topics.lessons, topics.changed, topics.erased]).items()
    }
    dump = Dump(strings, list(snapshots.read_parts(redis, [key for key in keys if key not in strings])), records)
    (FOLDER / f"{STEM}.msgpack").write_bytes(lz4.frame.compress(msgspec.msgpack.encode(dump), compression_level=9))
    client.back_up(FOLDER / f"{STEM}.backup")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{STEM}.txt").write_text("\n".join(layout()) + "\n")
    save_recommender()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), Settings(**SYSTEM)) as (_, settings),
        Client(settings=settings) as client,
        closing(connect(settings.redis)) as redis,
        closing(Admin(settings)) as admin,
    ):
        save_system(client, redis, admin)
