"""The ingest part of speed.py: throughput and memory of the whole pipeline, and the peers that read the same topic.

Kafka, Redis, the workers and the script share the machine. The topic holds one JSON event in each record, written in
one transaction. The clock starts when that is committed, and stops when user state and the item model are committed.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import pandas as pd
import psutil
from confluent_kafka import Producer
from table import Row

from eddyrec import Client, Settings
from eddyrec.inputs import lines
from eddyrec.local.processes import Supervisor
from eddyrec.models.registry import trained
from eddyrec.state.connection import connect
from eddyrec.state.keys import Keys

_PATIENCE_S = 900


class Ingest(NamedTuple):
    events: int
    users: int
    learned_s: float
    listed_s: float
    cpu_us: dict[str, float]  # of each process for an event, until all were learned
    bytes_per_user: float

    def rows(self) -> Iterator[Row]:
        rate = self.events / self.learned_s
        yield Row(f"Topic to committed state and model, {self.events:,} events", rate, "events/s")
        yield Row("Until state and model are committed", self.learned_s, "s")
        yield Row(f"Until the lists of all {self.users:,} users are written", self.listed_s, "s")
        for name, own in self.cpu_us.items():
            yield Row(f"CPU for an event: {name}", own, "µs")
        work = f"Redis for a user with {self.events / self.users:.1f} events, list included"
        yield Row(work, self.bytes_per_user, "bytes", aim="at most 1,000")


def load_topic(settings: Settings, topic: str, records: Iterable[bytes], users: Iterable[str]) -> Producer:
    """Write everything in a transaction that is left open."""
    options = {"transactional.id": topic, "transaction.timeout.ms": 900_000, "linger.ms": 5}
    producer = Producer({"bootstrap.servers": settings.kafka, **options})
    producer.init_transactions()
    producer.begin_transaction()
    for n, (record, user) in enumerate(zip(records, users, strict=True)):
        producer.produce(topic, record, user)
        if n % 50_000 == 0:
            producer.flush()
    producer.flush()
    return producer


def _processes(supervisor: Supervisor) -> dict[str, psutil.Process]:
    return {own.name.removeprefix("The "): psutil.Process(own.process.pid) for own in supervisor.children}


def cpu_seconds(supervisor: Supervisor) -> dict[str, float]:
    return {name: sum(own.cpu_times()[:2]) for name, own in _processes(supervisor).items()}


def resident_mb(supervisor: Supervisor) -> dict[str, int]:
    return {name: own.memory_info().rss >> 20 for name, own in _processes(supervisor).items()}


def peak_rows(supervisor: Supervisor) -> Iterator[Row]:
    """Linux keeps each process's peak, so none is missed between two looks."""
    for name, own in _processes(supervisor).items():
        kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{own.pid}/status").read_text())[1])
        yield Row(f"Peak memory: {name}", kib * 1024 / 1e6, "MB", aim="at most 1,500" * name.endswith("worker"))


def _redis_bytes(settings: Settings) -> int:
    """Redis's `used_memory`, less the models that all users share, and the buffers of clients and of its file."""
    keys = Keys(settings.prefix)
    with closing(connect(settings.redis)) as redis:
        pipeline = redis.pipeline().info("memory")
        for key in (keys.model("pages"), keys.model("changes"), keys.trained("files")):
            pipeline.memory_usage(key, samples=0)
        info, *shared = pipeline.execute()
    return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"] - sum(own or 0 for own in shared)


def ingest(client: Client, supervisor: Supervisor, log: pd.DataFrame) -> Ingest:
    """`log` is in time order, and the system is empty."""
    producer = load_topic(client.settings, client.topics.events, lines.of_events(log).lines, log["user"])
    empty_bytes, before, started = _redis_bytes(client.settings), cpu_seconds(supervisor), time.monotonic()

    def rest() -> None:
        if any(own.process.poll() is not None for own in supervisor.children):
            raise SystemExit("A server or a worker ended during ingest.")
        if time.monotonic() > started + _PATIENCE_S:
            raise SystemExit(f"Ingest did not finish in {_PATIENCE_S} s: {status}")
        time.sleep(0.25)

    producer.commit_transaction()
    while not (status := client.status()).events_learned == status.events_applied == len(log):
        rest()
    learned_s = time.monotonic() - started
    cpu_us = {name: (own - before[name]) / len(log) * 1e6 for name, own in cpu_seconds(supervisor).items()}
    while (status := client.status()).lists_pending:
        rest()
    listed_s, grown = time.monotonic() - started, _redis_bytes(client.settings) - empty_bytes
    return Ingest(len(log), status.users, learned_s, listed_s, cpu_us, grown / status.users)


def peer_rows(supervisor: Supervisor, client: Client, ours: Ingest, events: int, python: str) -> Iterator[Row]:
    """Stops the workers. Then each peer has the machine, with Kafka and Redis, for the topic's first `events`."""
    workers = [own.process for own in supervisor.children if not own.own_group]
    for process in workers:
        process.kill()
        process.wait()
    events, folder = min(events, ours.events), Path(__file__).parent
    source = [client.settings.kafka, client.topics.events, str(events)]
    for name, aim, command in (
        ("Quix Streams with River, no Redis", "2 times", [python, folder / "quix_streams.py", *source]),
        (
            "Stock Faust with River and Redis",
            "10 times",
            [sys.executable, folder / "stock_faust.py", *source, client.settings.redis],
        ),
    ):
        with tempfile.TemporaryDirectory() as home:
            done = subprocess.run(command, cwd=home, stdout=subprocess.PIPE, check=True, timeout=_PATIENCE_S)
        peer, theirs = f"{name}, first {events:,} events", float(done.stdout.split()[-1])
        yield Row("Topic to committed state and model", ours.events / ours.learned_s, "events/s", peer, theirs, aim)


def state_of_training(client: Client) -> str:
    """Training, until every trained model has had its turn, and then the state of the network."""
    versions, names = client.versions(), [model.name for model in trained(client.settings.model)]
    latest = {name: versions[name][-1].state if versions.get(name) else "training" for name in names}
    return "training" if "training" in latest.values() else latest["sequence"]


def await_network(client: Client) -> dict[str, object]:
    while state_of_training(client) == "training":
        time.sleep(1)
    time.sleep(10)  # for the workers to open it
    return msgspec.structs.asdict(client.versions()["sequence"][-1])
