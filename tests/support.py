"""Made-up logs with known answers, and ways to look inside a system."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
from confluent_kafka import Consumer, Producer, TopicPartition

from eddyrec import Client, Recommender
from eddyrec.inputs.events import check
from eddyrec.inputs.frames import read_frame
from eddyrec.local.processes import Supervisor
from eddyrec.local.workers import start_workers
from eddyrec.models.splitting.counters import ItemCounters
from eddyrec.roles import Role
from eddyrec.state.checkpoints import StoredModel
from eddyrec.state.keys import Keys
from eddyrec.state.shards import Shards
from eddyrec.state.users import user_state
from eddyrec.streams.backlog import Chunk

START = 1_700_000_000
END = START + 60 * 4799  # of `tribes()`
KINDS = "abcd"
KEYS = {right: f"{right}-key-for-the-tests" for right in ("read", "write", "admin")}


def tribes(users=400, each=12, items=30, seed=0, rated=False):
    """User n chooses only items of kind KINDS[n % 4], from a region of the same name. One event a minute."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{user}", f"{KINDS[user % 4]}{item}", KINDS[user % 4])
        for user in range(users)
        for item in rng.choice(items, each, replace=False)
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "region"]).sample(frac=1, random_state=seed, ignore_index=True)
    frame["ts"] = START + 60 * np.arange(len(frame))
    if rated:
        frame["rating"] = rng.integers(4, 6, len(frame))
    return frame


def ordered(users, seed=0, start=START, first=0):
    """After some noise, a user takes a{n} then b{n} then c{n}, or b{n} then a{n} then d{n}. Only order tells which."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        n, noise = first + rng.integers(8), [f"x{item}" for item in rng.choice(30, 2, replace=False)]
        rows += [(f"s{seed}-{user}", item) for item in [*noise, *(f"{kind}{n}" for kind in rng.choice(["abc", "bad"]))]]
    return pd.DataFrame(rows, columns=["user", "item"]).assign(ts=start + 10 * np.arange(len(rows)))


def liked_and_disliked(others=500):
    """Of 1,000 users, those past `others` are all of tribe `a`. Everyone also dislikes some other items."""
    own = tribes(users=1000, rated=True)
    own = own[(own["region"] == "a") | (own["user"].str[1:].astype(int) < others)]
    other = own.sample(frac=0.3, random_state=1)
    other["item"] = other["item"].str.translate(str.maketrans("abcd", "badc"))
    return pd.concat([own, other.assign(rating=1, ts=other["ts"] + 1)]).sort_values("ts")


def by_day(users=150):
    """Everyone rates a few of 30 plain items, and `party`: high at the weekend, and low on weekdays."""
    rng = np.random.default_rng(0)
    rows = [
        (f"v{user}", item) for user in range(users) for item in [*(f"i{n}" for n in rng.choice(30, 5, False)), "party"]
    ]
    log = pd.DataFrame(rows, columns=["user", "item"]).assign(day=rng.choice(["weekend", "weekday"], len(rows)))
    party = np.where(log["day"] == "weekend", 5, 1) + np.where(log["day"] == "weekend", -1, 1) * (
        rng.random(len(log)) < 0.2
    )
    ratings = np.where(log["item"] == "party", party, rng.integers(2, 5, len(log)))
    return log.assign(rating=ratings, ts=START + 60 * np.arange(len(log)))


def tribe_items(items=30):
    return pd.DataFrame([{"item": f"{kind}{n}", "kind": kind} for kind in KINDS for n in range(items)])


def messy(events, seed=0, users=300):
    """Heavy and light users, late events, shared timestamps, ratings, types, context, and ids of which some repeat."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "user": (users * rng.random(events) ** 3).astype(int).astype(str),
            "item": (500 * rng.random(events) ** 2).astype(int).astype(str),
            "ts": START + 100 * (np.arange(events) // 2 + rng.integers(-2000, 1, events) * (rng.random(events) < 0.1)),
            "rating": np.where(rng.random(events) < 0.3, rng.integers(1, 11, events) / 2, np.nan),
            "type": rng.choice(["", "view", "purchase", "dislike"], events, p=[0.6, 0.3, 0.07, 0.03]),
            "id": np.arange(events).astype(str),
            "device": rng.choice(["phone", "desk", ""], events),
        }
    )
    repeats = np.where(rng.random(events) < 0.03, 2, 1)
    return frame.loc[frame.index.repeat(repeats)].reset_index(drop=True)


def checked(table):
    columns = read_frame(table)
    events, refusals = check(columns, np.zeros(len(columns.user)), time.time())
    assert not refusals
    return events


def as_json(frame):
    """Each row as an app would publish it."""
    records = []
    for row in frame.to_dict("records"):
        row = {name: value for name, value in row.items() if value == value and value != ""}
        context = {name: row.pop(name) for name in ("device", "region") if name in row}
        records.append(json.dumps(row | {"context": context}).encode())
    return records


def publish(servers, topic, records, key=lambda n: None, **options):
    """Publish with librdkafka, which shares no code with the product."""
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, **options})
    failures = []
    for n, record in enumerate(records):
        producer.produce(topic, record, key(n), on_delivery=lambda error, _: error and failures.append(error))
    assert producer.flush(60) == 0
    assert not failures


def consume(servers, topic, partition=0):
    """All records of one partition."""
    consumer = Consumer(
        {"bootstrap.servers": servers, "group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    )
    first, end = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=10)
    consumer.assign([TopicPartition(topic, partition, first)])
    records = []
    while len(records) < end - first:
        records += consumer.consume(end - first - len(records), timeout=1)
    consumer.close()
    return records


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def items_of(found):
    return [own.item for own in found]


def kinds(found):
    return "".join(item[0] for item in items_of(found))


def mostly(letters):
    """The kind of at least eight of ten items. In a system that tests share, what others sent just now may trend."""
    return len(letters) == 10 and next((kind for kind in KINDS if letters.count(kind) >= 8), letters)


def act(user, items, ts=END + 60, **fields):
    return [{"user": user, "item": item, "ts": ts + n, **fields} for n, item in enumerate(items)]


def taught(api, events):
    api.learn(events, **{"wait": True} if isinstance(api, Client) else {})


def states(stored):
    return [user_state(*own, window_days=7).tobytes() for own in zip(stored.profiles, stored.archives, strict=True)]


def histograms(recommender):
    return ItemCounters(recommender._stages.ensemble.memory).histograms()


@contextmanager
def working(settings, roles=Role):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        http = settings.http.model_copy(update={"port": probe.getsockname()[1]})
    settings = settings.model_copy(update={"http": http})
    with Supervisor() as supervisor, Client(settings=settings) as client:
        start_workers(supervisor, settings, roles)
        yield supervisor, client


def command(client, *arguments):
    environment = {f"EDDYREC_{name.upper()}": getattr(client.settings, name) for name in ("kafka", "redis", "prefix")}
    return subprocess.run(
        [sys.executable, "-m", "eddyrec", *arguments], env=environment, capture_output=True, text=True
    )


def assert_same_state(redis, settings, log):
    """User state and item counters equal those of a clean run over `log`, and no list is behind its user."""
    keys, user_ids, recommender = Keys(settings.prefix), list(set(log["user"])), Recommender(models=["splitting"])
    recommender.learn(log)
    stored = Shards(redis, keys, settings.shards).read(user_ids)
    assert states(stored) == states(recommender._stages.users.read(user_ids))
    model = StoredModel(redis, keys, settings.model)
    model.follow()
    assert ItemCounters(model.ensemble.memory).histograms() == histograms(recommender)
    versions = [json.loads(own)["version"] for own in redis.mget(list(map(keys.recs, user_ids)))]
    assert versions == [
        user_state(*own, window_days=7).events for own in zip(stored.profiles, stored.archives, strict=True)
    ]


class Stepper:
    """Drives one stage by hand over real topics, so that a test can stop it between any two actions."""

    def __init__(self, kind, settings, redis, admin):
        self._make = lambda: kind(settings, redis, admin)
        self._producer = Producer({"bootstrap.servers": settings.kafka, "enable.idempotence": True, "linger.ms": 0})
        facts = admin.describe(self._make().inputs)
        self._records = {
            (topic, number): [
                SimpleNamespace(
                    offset=own.offset(), value=own.value(), timestamp=own.timestamp()[1], headers=own.headers()
                )
                for own in consume(settings.kafka, topic, number)
            ]
            for topic in facts
            for number in range(facts[topic].partitions)
        }
        self.restart()

    def restart(self):
        self.stage = self._make()
        self.stage.own(set(self._records))

    def step(self, size):
        """Process `size()` records of each partition; None at the end."""
        step = {}
        for partition, offset in self.stage.own(set(self._records)).items():
            if records := [own for own in self._records[partition] if own.offset >= offset][: size()]:
                step[partition] = Chunk(offset, records[-1].offset + 1, records)
        return self.stage.process(step) if step else None

    def send(self, output):
        for own in output.records:
            self._producer.produce(own.topic, own.value, own.key, own.partition, headers=list(own.headers))
        assert self._producer.flush(30) == 0

    def commit(self, output):
        self.stage.store.commit(output.commits)
