"""The train role and the swap of versions, on real Kafka and Redis."""

import json
import threading
import time
from contextlib import contextmanager

import msgspec
import pytest

from eddyrec.errors import FencedError
from eddyrec.local.workers import worker
from eddyrec.models.ranking.quality import Figures
from eddyrec.models.sequence.model import Sequence
from eddyrec.roles import Role
from eddyrec.serving.versions import Serving
from eddyrec.state.heads import Heads
from eddyrec.state.keys import Keys
from eddyrec.state.lease import Lease
from eddyrec.state.versions import RedisVersions, Version
from eddyrec.streams.train import Trainer
from tests.support import as_json, command, eventually, ordered, publish, working


@contextmanager
def reading(redis, keys):
    """Reads a list and trending without a pause. Yields the faults."""
    faults, stop = [], threading.Event()

    def read():
        while not stop.wait(0.005):
            for stored in redis.mget(keys.recs("s0-0"), keys.trending):
                if stored is None or len(json.loads(stored)["items"]) < 20:
                    faults.append(stored)

    (thread := threading.Thread(target=read)).start()
    try:
        yield faults
    finally:
        stop.set()
        thread.join()


def test_a_planted_order_is_learned_across_retraining_swaps_and_faults(new_settings, redis, tmp_path):
    settings = new_settings(model={"models": ["sequence"], "train_events": 2500, "train_passes": 40})
    keys, start = Keys(settings.prefix), time.time() - 10**6

    def send(users, seed):
        publish(settings.kafka, client.topics.events, as_json(ordered(users, seed, start + seed * 10**5, 8 * seed)))

    def probe(n, ts):
        """Two users who stop one step short, just as the log ends: the network has never seen a longer pause."""
        for kinds in ("ab", "ba"):
            client.learn(
                [
                    {"user": f"{kinds}{n}", "item": item, "ts": ts + 10 * (turn - 4)}
                    for turn, item in enumerate(["x1", "x2", *(f"{kind}{n}" for kind in kinds)])
                ]
            )

    def states():
        return [version.state for version in client.versions().get("sequence", [])]

    def knows(n):
        """These users send nothing more, and only the network can tell their orders apart."""
        return [client.recommend(f"{kinds}{n}")[0].item for kinds in ("ab", "ba")] == [f"c{n}", f"d{n}"]

    with working(settings) as (supervisor, client):
        send(499, 0)
        client.wait()
        with reading(redis, keys) as faults:
            probe(3, start + 24_950)
            eventually(lambda: states() == ["serving"], 120)
            eventually(lambda: knows(3))

            supervisor.start(worker(Role.TRAIN, settings, tmp_path / "standby"))
            probe(11, start + 125_000)
            send(500, 1)
            eventually(lambda: states() == ["serving", "training"], 60)
            supervisor.children[list(Role).index(Role.TRAIN)].process.kill()
            eventually(lambda: states() == ["promoted", "interrupted", "serving"], 120)
            # While the first version knew none of the new items, the ranker learned to distrust it.
            publish(settings.kafka, client.topics.events, as_json(ordered(400, 2, start + 70_000, 8)))
            client.wait()
            eventually(lambda: knows(11))
            assert "interrupted" in command(client, "models", "list").stdout

            stored = RedisVersions(redis, keys)
            eventually(lambda: stored.ledger("sequence").promoted[0].reviewed)  # or the review may find the damage
            digest = stored.ledger("sequence").promoted[0].digest
            redis.hset(keys.trained("files"), digest, redis.hget(keys.trained("files"), digest)[:-1] + b"?")
            newcomer = Serving(stored, settings.model)
            assert newcomer.fitted["sequence"].keys.size < 30 + 5 * 8  # the first version's

            assert "Version 1 serves now" in command(client, "models", "rollback").stdout
            eventually(lambda: not knows(11))
        assert not faults
        assert all(child.process.poll() is None for child in supervisor.children[:4])
        assert json.loads(command(client, "models", "list", "--json").stdout)["sequence"][2]["state"] == "rolled back"


def test_only_the_holder_of_the_lease_can_publish(new_settings, redis):
    keys = Keys(new_settings().prefix)
    first, second = Lease(redis, keys), Lease(redis, keys)
    assert (first.hold(0.2), second.hold(), second.hold(0), first.hold(0.2)) == (True, False, False, True)
    eventually(second.hold)
    with pytest.raises(FencedError):
        RedisVersions(redis, keys, first.token).change("m", lambda ledger: ledger.record(Version(1, "promoted", 1)))
    assert RedisVersions(redis, keys).all() == {}


@pytest.mark.parametrize(
    ("learned", "drift", "age_s", "due"),
    [
        (29_999, None, 10, False),
        (30_000, None, 10, True),
        (20_001, None, 4000, True),
        (20_000, None, 4000, False),
        (22_000, 21_500, 400, True),
        (22_000, 21_500, 10, False),
        (22_000, 19_000, 400, False),
    ],
)
def test_training_is_due_by_count_schedule_or_drift(new_settings, redis, learned, drift, age_s, due):
    keys = Keys((settings := new_settings()).prefix)
    last = Version(1, "rejected", 20_000, time.time() - age_s)
    RedisVersions(redis, keys).change(Sequence.name, lambda ledger: ledger.record(last))
    head = Heads(redis).claim(keys.model("head"))
    head.progress.counts, head.progress.note = (
        {"learned": learned},
        msgspec.json.encode(Figures(last_drift_event=drift)),
    )
    Heads(redis).commit([(head, {})])
    assert Trainer(settings, redis)._due()[Sequence.name] == (due, False)
