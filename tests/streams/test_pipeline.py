"""Events from another client's producer, through real Kafka and the workers, to plain reads of Redis."""

import json
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from eddyrec.importing import import_file
from eddyrec.inputs.files.options import Options
from eddyrec.state.keys import Keys
from tests.support import (
    START,
    as_json,
    assert_same_state,
    command,
    consume,
    eventually,
    items_of,
    messy,
    publish,
    tribes,
    working,
)


@pytest.fixture(scope="module")
def system(new_settings):
    with working(new_settings()) as (_, client):
        yield client


@pytest.fixture(scope="module")
def taught(system):
    """Tests that send it more events send few, since later ones count on what it has learned."""
    publish(system.settings.kafka, system.topics.events, as_json(tribes()))
    system.wait()
    return system


@contextmanager
def counting(client):
    """Yields a list that afterwards holds how many events were applied, rejected and duplicate."""
    before, change = client.wait(), []
    yield change
    after = client.wait()
    change += [
        getattr(after, name) - getattr(before, name)
        for name in ("events_applied", "events_rejected", "events_duplicate")
    ]


def test_lists_are_plain_json_and_a_click_changes_one(taught, redis):
    def read(key):
        return json.loads(redis.get(f"{taught.settings.prefix}:{key}"))

    before = read("recs:u1")
    assert {item[0] for item in before["items"][:10]} == {"b"}
    assert len(before["scores"]) == len(before["reasons"]) == len(before["items"]) == 20
    assert before["ts"] == pytest.approx(time.time(), abs=300)
    publish(taught.settings.kafka, taught.topics.events, [json.dumps({"user": "u1", "item": before["items"][0]})])
    eventually(lambda: before["items"][0] not in read("recs:u1")["items"])
    assert redis.get(f"{taught.settings.prefix}:recs:stranger") is None
    assert len(read("trending")["items"]) == 100
    assert len(taught.recommend("stranger")) == 10


def test_live_quality_is_reported_for_the_ranker_and_each_model(taught):
    ndcg = taught.status().quality["ndcg"]
    assert ndcg["ranker"] > 2 * ndcg["popularity"] > 0


@pytest.mark.parametrize("user", ["a b/c:{d}", "日本語🙂", '"quoted"\r\n', "*"])
def test_any_text_is_an_id(taught, user):
    taught.learn([{"user": user, "item": "c1"}])
    taught.wait()
    found = items_of(taught.recommend(user))
    assert "c1" not in found
    assert {item[0] for item in found} == {"c"}


def test_a_hidden_item_leaves_stored_lists(taught, redis):
    best = taught.recommend("u2")[0].item
    publish(taught.settings.kafka, taught.topics.items, [json.dumps({"item": best, "hidden": True}), b"{}"])
    assert taught.wait().items_rejected == 1
    assert redis.sismember(Keys(taught.settings.prefix).hidden, best)
    assert len(set(items_of(taught.recommend("u2"))) - {best}) == 10


def test_bad_records_go_to_the_dead_letters_and_stop_nothing(system):
    bad = {
        b"hello": "not JSON",
        b'{"user":"\xff","item":"i"}': "not UTF-8",
        b'{"item":"i"}': "user is missing",
        b'{"user":"u","item":"i","rating":NaN}': "rating is NaN",
        b'{"user":"u","item":"i","x":"' + b"x" * 900_000 + b'"}': "too large",
        b"[" * 5000: "too deeply nested",
        b'{"user":"u","item":"i","ts":"2099-01-01"}': "in the future",
        None: "empty",
    }
    with counting(system) as change:
        records = [own for record in bad for own in (record, b'{"user":"good","item":"i"}')]
        publish(system.settings.kafka, system.topics.events, records)
    assert change == [len(bad), len(bad), 0]
    letters = {own.value(): dict(own.headers()) for own in consume(system.settings.kafka, system.topics.dead)}
    for record, reason in bad.items():
        assert reason in letters[record or b""]["reason"].decode()
        assert letters[record or b""]["origin"].startswith(system.topics.events.encode())


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches(system, codec):
    with counting(system) as change:
        records = [b'{"user":"%s","item":"z","id":%d}' % (codec.encode(), n % 3) for n in range(200)]
        publish(system.settings.kafka, system.topics.events, records, **{"compression.type": codec, "linger.ms": 50})
    assert change == [3, 0, 197]


def test_a_batch_header_needs_no_value(system):
    producer = Producer({"bootstrap.servers": system.settings.kafka})
    with counting(system) as change:
        producer.produce(
            system.topics.events,
            b'{"user":"b","item":1}\n\nbad\n{"user":"b","item":2}\n',
            headers={"eddyrec-batch": None},
        )
        producer.flush()
    assert change == [2, 1, 0]


def test_a_file_whose_rows_would_be_numbered_anew_is_refused(system, tmp_path):
    (file := tmp_path / "log.csv").write_text("user,item,ts\nu,a,01/02/2024\nu,b,02/01/2024\n")
    assert command(system, "import", str(file), "--day-first").returncode == 0
    assert "imported before" in command(system, "import", str(file), "--month-first").stderr


def test_an_interrupted_import_is_finished_by_running_it_again(system, tmp_path, monkeypatch):
    (file := tmp_path / "log.csv").write_text("user,item,ts\n" + "".join(f"cut,i,{START + n}\n" for n in range(60)))
    publish_all = system.publish

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("eddyrec.streams.producer._RECORD_BYTES", 1000)
    with counting(system) as first, monkeypatch.context() as patched:
        patched.setattr(system, "publish", lambda topic, lines, digest, _: publish_all(topic, lines, digest, interrupt))
        with pytest.raises(KeyboardInterrupt):
            import_file(system, file, "events", Options(), wait=False)
    with counting(system) as second:
        import_file(system, file, "events", Options(), wait=False)
    assert 0 < first[0] < 60
    assert second == [60 - first[0], 0, first[0]]


def test_only_committed_transactions_count(system):
    producer = Producer({"bootstrap.servers": system.settings.kafka, "transactional.id": system.settings.prefix})
    producer.init_transactions(30)
    with counting(system) as change:
        for count, finish in ((7, producer.commit_transaction), (50, producer.abort_transaction)) * 2:
            producer.begin_transaction()
            for n in range(count):
                producer.produce(system.topics.events, b'{"user":"txn","item":%d}' % n, partition=n % 4)
            producer.flush()
            finish(30)
    assert change == [14, 0, 0]


def test_kafkas_own_tools_see_the_offsets(taught):
    taught.wait()
    watcher = Consumer({"bootstrap.servers": taught.settings.kafka, "group.id": f"{taught.settings.prefix}-learn"})
    lessons = TopicPartition(taught.topics.lessons, 0)
    eventually(lambda: watcher.committed([lessons], 10)[0].offset == watcher.get_watermark_offsets(lessons, 10)[1] > 0)
    watcher.close()


def test_the_commands(taught, tmp_path):
    (file := tmp_path / "log.csv").write_text("userId;movieId\ncli;d1\ncli;d2\n;d3\n")
    with counting(taught) as change:
        runs = [command(taught, "import", str(file), "--wait") for _ in range(2)]
    assert change == [2, 0, 2]
    assert (runs[0].returncode, runs[0].stdout) == (1, "Published 2 events.\n")
    assert "row 4: user is missing" in runs[0].stderr
    found = json.loads(command(taught, "recommend", "cli", "-k", "15", "--json").stdout)["items"]
    assert len(found) == 15
    assert [own["item"][0] for own in found].count("d") >= 10  # the other tests leave items of no tribe behind
    assert "reason" in command(taught, "recommend", "cli").stdout
    assert json.loads(command(taught, "status", "--json").stdout)["events_applied"] == taught.status().events_applied
    assert "lag_events" in command(taught, "status").stdout


def test_any_topic_key_and_partitioner_gives_the_in_process_state(new_settings, redis):
    settings = new_settings(fields={"user": "visitor"}, shards=3)
    clicks, ratings = f"{settings.prefix}-clicks", f"{settings.prefix}-ratings"
    settings, log = settings.model_copy(update={"topics": (clicks, ratings)}), messy(9000, users=3000)
    renamed, rated = log.rename(columns={"user": "visitor"}), log["rating"].notna()
    with working(settings) as (_, client):
        publish(settings.kafka, ratings, as_json(renamed[rated]), key=str, partitioner="murmur2_random")
        publish(settings.kafka, clicks, as_json(renamed[~rated][:3000]), key=lambda n: str(n % 7))
        publish(settings.kafka, clicks, as_json(renamed[~rated][3000:]))
        status = client.wait()
    assert (status.events_applied, status.events_learned, status.events_duplicate) == (9000, 9000, len(log) - 9000)
    assert_same_state(redis, settings, log)
