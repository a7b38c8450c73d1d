"""Throughput, freshness and memory of the whole pipeline, beside stock Faust with River and Redis.

    python benchmarks/pipeline.py EVENTS.parquet

Kafka, Redis, the workers and this script share the machine. The topic holds one JSON event in each record, written in
one transaction; the clock starts when that is committed, and stops when user state and the item model are committed.
The log's last events are held back, and then sent at a steady rate to time each one's way into its user's list:
with the network serving, and then once more at the first rate while the next version is being trained.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import psutil
from confluent_kafka import Producer

from eddyrec import Client, Settings
from eddyrec.inputs import lines
from eddyrec.local.processes import Supervisor
from eddyrec.local.system import running
from eddyrec.state.connection import connect
from eddyrec.state.keys import Keys
from eddyrec.state.versions import RedisVersions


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


def cpu_seconds(supervisor: Supervisor) -> dict[str, float]:
    return {child.name: sum(psutil.Process(child.process.pid).cpu_times()[:2]) for child in supervisor.children}


def resident_mb(supervisor: Supervisor) -> dict[str, int]:
    return {child.name: psutil.Process(child.process.pid).memory_info().rss >> 20 for child in supervisor.children}


def throughput(client: Client, supervisor: Supervisor, log: pd.DataFrame) -> dict[str, object]:
    producer = load_topic(client.settings, client.topics.events, lines.of_events(log).lines, log["user"])
    before, peaks, learned_s, cpu = cpu_seconds(supervisor), {}, None, {}
    started = time.monotonic()
    producer.commit_transaction()
    while True:
        time.sleep(0.25)
        status = client.status()
        peaks = {name: max(size, peaks.get(name, 0)) for name, size in resident_mb(supervisor).items()}
        if learned_s is None and status.events_learned == status.events_applied == len(log):
            learned_s = time.monotonic() - started
            cpu = {
                name: round((own - before[name]) / len(log) * 1e6, 1) for name, own in cpu_seconds(supervisor).items()
            }
        if learned_s and not status.lists_pending:
            break
    return {
        "events_per_s": round(len(log) / learned_s),
        "seconds_to_state_and_model": round(learned_s, 1),
        "seconds_to_every_list": round(time.monotonic() - started, 1),
        "cpu_us_per_event": cpu,
        "peak_rss_mb": peaks,
        "live_ndcg": status.quality["ndcg"]["ranker"],
    }


def redis_memory(settings: Settings) -> dict[str, int]:
    keys = Keys(settings.prefix)
    with closing(connect(settings.redis)) as redis:
        total, model = redis.info("memory")["used_memory"], redis.memory_usage(keys.model("pages"), samples=0)
        users = sum(redis.hlen(keys.shard(shard, "users")) for shard in range(settings.shards))
    return {"total_mb": total >> 20, "item_model_mb": model >> 20, "bytes_per_user": (total - model) // users}


def freshness(client: Client, log: pd.DataFrame, versions: list[int], rate: int) -> dict[str, float]:
    """From when each event is due to be sent until its user's list reflects it, by polling Redis."""
    producer = Producer({"bootstrap.servers": client.settings.kafka})
    producer.list_topics(client.topics.events)
    records, users, keys = list(lines.of_events(log).lines), log["user"].tolist(), Keys(client.settings.prefix)
    waiting, delays, sent, started = [], [], 0, time.monotonic()
    with closing(connect(client.settings.redis)) as redis:
        while len(delays) < len(records):
            if time.monotonic() > started + len(records) / rate + 120:
                raise SystemExit("Some lists never changed.")
            while sent < min(len(records), (time.monotonic() - started) * rate):
                producer.produce(client.topics.events, records[sent], users[sent])
                waiting.append(sent)
                sent += 1
            lists, now = redis.mget([keys.recs(users[n]) for n in waiting]) if waiting else [], time.monotonic()
            done = {
                n
                for n, own in zip(waiting, lists, strict=True)
                if own and int(own[11 : own.index(b",")]) >= versions[n]
            }
            delays += [now - started - n / rate for n in done]
            waiting = [n for n in waiting if n not in done]
            producer.poll(0)
            time.sleep(0.002)
    return {f"p{share}_ms": round(float(np.percentile(delays, share)) * 1000, 1) for share in (50, 99, 100)}


def state_of_training(client: Client) -> str:
    return next((version.state for version in reversed(client.versions().get("sequence", []))), "training")


def await_network(client: Client) -> dict[str, object]:
    while state_of_training(client) == "training":
        time.sleep(1)
    time.sleep(10)  # for the workers to open it
    return msgspec.structs.asdict(client.versions()["sequence"][-1])


def start_training(client: Client) -> None:
    """Make the last training look overdue."""
    with closing(connect(client.settings.redis)) as redis:
        versions = RedisVersions(redis, Keys(client.settings.prefix))
        versions.change("sequence", lambda ledger: ledger.mark(ledger.versions[-1].number, ts=0))
    while state_of_training(client) != "training":
        time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path, help="Parquet with user, item, ts and any context")
    parser.add_argument("--limit", type=int, help="use only the first events")
    parser.add_argument("--rates", type=int, nargs="+", default=[500], help="events a second, for freshness")
    parser.add_argument("--seconds", type=int, default=30, help="at each rate")
    parser.add_argument("--peer-events", type=int, default=300_000, help="the peer's rate is steady, so it gets fewer")
    arguments = parser.parse_args()
    log = pd.read_parquet(arguments.events).sort_values("ts", kind="stable", ignore_index=True)[: arguments.limit]
    versions = (log.groupby("user").cumcount() + 1).tolist()
    low = len(log) - (sum(arguments.rates) + arguments.rates[0]) * arguments.seconds

    def report(name: str, figures: object) -> None:
        print(json.dumps({name: figures}), flush=True)

    with tempfile.TemporaryDirectory() as folder, running(Path(folder), Settings()) as (supervisor, settings):
        with Client(settings=settings) as client:
            report("eddyrec", ours := throughput(client, supervisor, log[:low]))
            report("redis", redis_memory(settings))
            report("network", await_network(client))
            for rate, training in [*((rate, False) for rate in arguments.rates), (arguments.rates[0], True)]:
                if training:
                    start_training(client)
                part = slice(low, low := low + rate * arguments.seconds)
                figures = freshness(client, log[part], versions[part], rate)
                report(f"freshness_at_{rate}_per_s", figures | {"training": state_of_training(client) == "training"})
            report("rss_mb", resident_mb(supervisor))
        if arguments.peer_events:
            for child in supervisor.children[2:]:
                child.process.terminate()
            peer = [sys.executable, Path(__file__).with_name("stock_faust.py"), settings.kafka, settings.redis]
            answer = subprocess.run([*peer, str(arguments.peer_events)], cwd=folder, stdout=subprocess.PIPE, check=True)
            report("stock_faust", {"events_per_s": (theirs := int(answer.stdout.split()[-1]))})
            report("ratio", round(ours["events_per_s"] / theirs, 1))


if __name__ == "__main__":
    main()
