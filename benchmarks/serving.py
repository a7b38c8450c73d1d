"""Latency of the HTTP API under load, and how soon a hidden item is gone.

    python benchmarks/serving.py LOG_FOLDER --field category     # events.parquet and items.parquet
    python benchmarks/serving.py --items 1000000                 # a made-up shop with a catalogue of that size

Kafka, Redis, the workers, the server and this script share the machine. Requests go out on a fixed schedule, whatever
became of earlier ones, and each is timed from when it was due. Users and filter values are drawn as often as they occur
in the log. The rate "most" is what 64 connections reach when each sends its next request at once.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import uvloop
from pipeline import await_network, resident_mb

from eddyrec import Client, Settings
from eddyrec.local.system import running


class Load:
    def __init__(self, requests: Iterator[bytes], flat_out: bool) -> None:
        self.requests, self.flat_out = requests, flat_out
        self.idle: deque[Connection] = deque()
        self.due: deque[float] = deque()
        self.delays: list[float] = []
        self.failures = 0

    def dispatch(self) -> None:
        while self.idle and (self.due or self.flat_out):
            self.idle.pop().send(self.due.popleft() if self.due else time.perf_counter())


class Connection(asyncio.Protocol):
    def __init__(self, load: Load) -> None:
        self.load, self.received = load, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.load.idle.append(self)

    def send(self, due: float) -> None:
        self.due = due
        self.transport.write(next(self.load.requests))

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) >= int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
            self.load.delays.append(time.perf_counter() - self.due)
            self.load.failures += not head.startswith(b"HTTP/1.1 20")
            self.received = b""
            self.load.idle.append(self)
            self.load.dispatch()


async def measure(port: int, requests: list[bytes], rate: int, seconds: int) -> dict[str, float]:
    load, loop = Load(cycle(requests), not rate), asyncio.get_running_loop()
    opened = [
        await loop.create_connection(lambda: Connection(load), "127.0.0.1", port) for _ in range(256 if rate else 64)
    ]
    started, sent = time.perf_counter(), 0
    while (now := time.perf_counter()) < started + seconds:
        while sent < (now - started) * rate:
            load.due.append(started + sent / rate)
            sent += 1
        load.dispatch()
        await asyncio.sleep(0.001 if rate else 0.1)
    load.flat_out = False
    while len(load.idle) < len(opened):
        await asyncio.sleep(0.001)
    figures = {"per_s": round(len(load.delays) / (time.perf_counter() - started)), "failures": load.failures}
    for transport, _ in opened:
        transport.close()
    return figures | {f"p{share}_ms": round(float(np.percentile(load.delays, share)) * 1000, 1) for share in (50, 99)}


def made_up(items: int, events: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Users stay within a few of 200 categories, and favour each one's first items."""
    rng, numbers = np.random.default_rng(0), np.arange(items)
    catalogue = pd.DataFrame(
        {"item": numbers.astype(str), "category": numbers % 200, "brand": rng.integers(0, 5000, items)}
    )
    users = rng.integers(0, events // 10, events)
    chosen = (users + rng.integers(0, 3, events)) % 200 + 200 * (items // 200 * rng.random(events) ** 6).astype(int)
    log = pd.DataFrame({"user": users.astype(str), "item": chosen.astype(str), "ts": 1.7e9 + np.arange(events)})
    return log, catalogue.assign(price=rng.integers(100, 20_000, items) / 100)


def hiding_ms(client: Client, users: list[str]) -> dict[str, float]:
    """From sending `hidden` until a stored list is read without the item."""
    delays = []
    for user in users:
        top, started = client.recommend(user)[0].item, time.perf_counter()
        client.add_items([{"item": top, "hidden": True}])
        while top in [own.item for own in client.recommend(user, k=5)]:
            time.sleep(0.001)
        delays.append(round(1000 * (time.perf_counter() - started)))
    return {"median": float(np.median(delays)), "worst": max(delays)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path, nargs="?")
    parser.add_argument("--field", default="category", help="the attribute to filter on")
    parser.add_argument("--items", type=int, default=50_000, help="of a made-up shop")
    parser.add_argument("--events", type=int, default=300_000, help="use only the first")
    parser.add_argument("--seconds", type=int, default=8, help="at each rate")
    arguments = parser.parse_args()
    if arguments.log:
        log = pd.read_parquet(arguments.log / "events.parquet").sort_values("ts")[: arguments.events]
        items = pd.read_parquet(arguments.log / "items.parquet")
    else:
        log, items = made_up(arguments.items, arguments.events)
    drawn = log.merge(items, on="item", suffixes=("", "_")).sample(20_000, replace=True, random_state=0)
    users, chosen = ([quote(str(own), safe="") for own in drawn[name]] for name in ("user", "item"))
    values = [quote(f"{arguments.field}={own}") for own in drawn[arguments.field].sample(frac=1, random_state=0)]

    def get(path: str) -> bytes:
        return f"GET /v1/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()

    def post(user: str, item: str) -> bytes:
        body = json.dumps({"user": user, "item": item})
        return f"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    filtered = [get(f"users/{user}/recommendations?filter={value}") for user, value in zip(users, values, strict=True)]
    loads = {
        "stored": ([get(f"users/{user}/recommendations") for user in users], [1000, 5000, 0]),
        "filtered": (filtered, [100, 500, 1000, 0]),
        "similar": ([get(f"items/{item}/similar") for item in chosen], [500, 0]),
        "events": (list(map(post, users, chosen[::-1])), [500, 0]),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), Settings()) as (supervisor, settings),
        Client(settings=settings) as client,
    ):
        for low in range(0, len(items), 100_000):
            client.add_items(items[low : low + 100_000])
        client.wait(300)
        client.learn(log)
        client.wait(300)
        await_network(client)
        for name, (requests, rates) in loads.items():
            uvloop.run(measure(settings.http.port, requests[::-1], 100, 2))
            for rate in rates:
                figures = uvloop.run(measure(settings.http.port, requests, rate, arguments.seconds))
                print(json.dumps({f"{name}_at_{rate or 'most'}": figures}), flush=True)
        client.wait(300)
        print(json.dumps({"items": client.status().items, "hiding_ms": hiding_ms(client, drawn["user"].tolist()[:20])}))
        print(json.dumps({"rss_mb": resident_mb(supervisor)}))


if __name__ == "__main__":
    main()
