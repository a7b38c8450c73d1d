"""What a bot, a dead learner, a backup and a restore cost.

    python benchmarks/upsets.py EVENTS.parquet

The log's first events are learned. Its next ones are sent at 200 a second and timed as in latency.py: alone, and again
after a bot has sent a million events over 20,000 items, while it goes on at 300 a second.
"""

import argparse
import json
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from latency import freshness
from pipeline import await_network

from eddyrec import Client, Settings
from eddyrec.local.system import running
from eddyrec.local.workers import worker
from eddyrec.roles import Role

RATE, SECONDS = 200, 15


def report(name: str, figures: object) -> None:
    print(json.dumps({name: figures}), flush=True)


def timed(name: str, work: Callable[[], object]) -> None:
    started = time.monotonic()
    work()
    report(f"{name}_s", round(time.monotonic() - started, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--limit", type=int, default=300_000)
    arguments = parser.parse_args()
    log = pd.read_parquet(arguments.events).sort_values("ts", kind="stable", ignore_index=True)
    versions, low, size = (log.groupby("user").cumcount() + 1).tolist(), arguments.limit, RATE * SECONDS
    crawled, stop = np.array([f"crawled{n}" for n in range(20_000)]), threading.Event()

    def bot(first: int, count: int) -> pd.DataFrame:
        clicks = np.arange(first, first + count)
        return pd.DataFrame(
            {"user": "bot", "item": crawled[clicks % len(crawled)], "ts": log["ts"][low] - 3600 + clicks / 300}
        )

    def go_on(sent: int = 1_000_000) -> None:
        while not stop.wait(0.1):
            client.learn(bot(sent := sent + 30, 30))

    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), Settings(model={"train_events": 200_000})) as (supervisor, settings),
        Client(settings=settings) as client,
    ):
        client.learn(log[:low])
        client.wait(300)
        await_network(client)
        report("users", client.status().users)
        timed("backup", lambda: client.back_up(Path(folder, "backup")))
        report("backup_mb", Path(folder, "backup").stat().st_size >> 20)
        timed("restore", lambda: client.restore(Path(folder, "backup")))
        timed("lists_after_restore", lambda: client.wait(300))
        report("freshness", freshness(client, log[low : low + size], versions[low : low + size], RATE))

        timed("bots_million", lambda: (client.learn(bot(0, 1_000_000)), client.wait(300)))
        await_network(client)
        (thread := threading.Thread(target=go_on)).start()
        part = slice(low + size, low + 2 * size)
        report("freshness_beside_the_bot", freshness(client, log[part], versions[part], RATE))
        stop.set()
        thread.join()
        report("bots_items_in_trending_100", sum(own.item in crawled for own in client.trending(100)))

        supervisor.start(worker(Role.LEARN, settings, ready := Path(folder, "standby")))
        supervisor.wait_until(ready.exists, "The standby", 300)
        for child in (supervisor.children[2 + list(Role).index(Role.LEARN)], supervisor.children[-1]):
            learned = client.wait().events_learned
            child.process.kill()
            client.learn(log[:1])
            started = time.monotonic()
            while client.status().events_learned == learned:
                time.sleep(0.05)
            report("learning_again_after_a_learner_is_killed_s", round(time.monotonic() - started, 1))
            child.start()
            time.sleep(20)


if __name__ == "__main__":
    main()
