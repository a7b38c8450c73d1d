"""The latency part of speed.py: from an event to its user's changed list in Redis, at steady rates.

Events go out on a fixed schedule through librdkafka as it comes, and are timed from when they were due. So a slow
system cannot slow the load, and the figures include the producer's 5 ms of gathering and up to 2 ms between two looks.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from confluent_kafka import Producer
from latency_plot import plot
from pipeline import state_of_training
from table import Row

from eddyrec import Client
from eddyrec.inputs import lines
from eddyrec.state.connection import connect
from eddyrec.state.keys import Keys
from eddyrec.state.versions import RedisVersions

AIM_RATE, AIM_MS = 1000, 50
_SATURATED_MS = 1000  # as a median
_TIMED_PER_S = 500  # watching more events would take the cores from the system
_PAUSE_S, _PAUSE_PER_LIST_S = 0.002, 20e-6
_PATIENCE_S = 120


def versions_of(log: pd.DataFrame) -> np.ndarray:
    """The version of its user's state after each event."""
    return log.groupby("user").cumcount().to_numpy() + 1


def delays_ms(client: Client, log: pd.DataFrame, versions: Sequence[int], rate: float) -> np.ndarray:
    """Send all of `log`, and time an even sample of it, in order, until a list has the event's version."""
    producer = Producer({"bootstrap.servers": client.settings.kafka})
    producer.list_topics(client.topics.events)
    records, users, keys = list(lines.of_events(log).lines), log["user"].tolist(), Keys(client.settings.prefix)
    every, waiting, delays, sent = math.ceil(rate / _TIMED_PER_S), [], {}, 0
    with closing(connect(client.settings.redis)) as redis:
        started = look_at = time.monotonic()
        while sent < len(records) or waiting:
            if (now := time.monotonic()) > started + len(records) / rate + _PATIENCE_S:
                raise SystemExit(f"Some lists never changed, at {rate:,} events a second.")
            while sent < len(records) and started + sent / rate <= now:
                producer.produce(client.topics.events, records[sent], users[sent])
                if sent % every == 0:
                    waiting.append(sent)
                sent += 1
            if waiting and now >= look_at:
                lists, now = redis.mget([keys.recs(users[n]) for n in waiting]), time.monotonic()
                for n, own in zip(waiting, lists, strict=True):
                    if own and int(own[len(b'{"version":') : own.index(b",")]) >= versions[n]:
                        delays[n] = now - started - n / rate
                waiting = [n for n in waiting if n not in delays]
                look_at = now + _PAUSE_PER_LIST_S * len(waiting)
            producer.poll(0)
            time.sleep(_PAUSE_S)
    producer.flush()
    return 1000 * np.array([delays[n] for n in sorted(delays)])


def freshness(client: Client, log: pd.DataFrame, versions: Sequence[int], rate: int) -> dict[str, float]:
    delays = delays_ms(client, log, versions, rate)
    return {f"p{share}_ms": round(float(np.percentile(delays, share)), 1) for share in (50, 99, 100)}


def events_needed(rates: Sequence[int], seconds: int) -> int:
    return (sum(rates) + AIM_RATE) * seconds


def latency_rows(
    client: Client, log: pd.DataFrame, low: int, rates: Sequence[int], seconds: int, picture: Path
) -> Iterator[Row]:
    """Send `log` from `low` on: at each rate until one saturates the system, and then while a network is trained."""
    versions, curve = versions_of(log), {}

    def measure(rate: int) -> dict[str, float]:
        nonlocal low
        while client.status().lag_events:
            time.sleep(0.1)
        part = slice(low, low := low + rate * seconds)
        return freshness(client, log[part], versions[part].tolist(), rate)

    def rows(rate: int, figures: dict[str, float], remark: str) -> Iterator[Row]:
        work = f"Event to changed list at {rate:,} a second{remark}"
        yield Row(f"{work}: median", figures["p50_ms"], "ms")
        yield Row(f"{work}: p99", figures["p99_ms"], "ms", aim=f"under {AIM_MS}" * (rate == AIM_RATE))

    for rate in sorted(rates):
        curve[rate] = measure(rate)
        saturated = curve[rate]["p50_ms"] > _SATURATED_MS
        yield from rows(rate, curve[rate], ", retraining" * _is_training(client) + ", saturated" * saturated)
        if saturated:
            break
    plot(curve, (AIM_RATE, AIM_MS), picture)
    _start_training(client)
    figures = measure(AIM_RATE)
    yield from rows(AIM_RATE, figures, ", retraining" + " at first" * (not _is_training(client)))


def _is_training(client: Client) -> bool:
    return state_of_training(client) == "training"


def _start_training(client: Client) -> None:
    """Make the last training look overdue."""
    with closing(connect(client.settings.redis)) as redis:
        versions = RedisVersions(redis, Keys(client.settings.prefix))
        versions.change("sequence", lambda ledger: ledger.mark(ledger.versions[-1].number, ts=0))
    deadline = time.monotonic() + 3 * _PATIENCE_S
    while not _is_training(client):
        if time.monotonic() > deadline:
            raise SystemExit("No retraining began.")
        time.sleep(0.1)
