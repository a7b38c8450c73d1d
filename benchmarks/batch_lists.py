"""The lists part of speed.py: `recommend_many` beside implicit's ALS with fold-in, and at two sizes of catalogue.

The sides of a comparison take turns on one thread, and each gets its median round.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import logs
import numpy as np
import pandas as pd
from table import Row
from threadpoolctl import threadpool_limits

from eddyrec import Recommender

K, _USERS, _ROUNDS = 10, 5000, 3


def _some_users(log: pd.DataFrame) -> pd.Series:
    return log["user"].drop_duplicates().sample(frac=1, random_state=0)[:_USERS]


def _seconds(recommender: Recommender, users: list[str]) -> float:
    """By the clock, or by the processor if several threads made that more."""
    with threadpool_limits(1):
        started, used = time.perf_counter(), time.process_time()
        lists = recommender.recommend_many(users, K)
        seconds = max(time.perf_counter() - started, time.process_time() - used)
    if any(len(own) < K for own in lists):
        raise SystemExit("Some lists were short.")
    return seconds


def _in_turns(*sides: Callable[[], float]) -> list[float]:
    return np.median([[side() for side in sides] for _ in range(_ROUNDS)], axis=0).tolist()


def list_rows(
    recommender: Recommender, name: str, log: pd.DataFrame, sizes: Sequence[int], python: str
) -> Iterator[Row]:
    """`recommender` has learned `log`. The peer is fitted while the made-up logs are learned; neither is timed."""
    users, numbers = _some_users(log), log["user"].factorize()[0]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "log.npz")
        np.savez(file, users=numbers, items=log["item"].factorize()[0], asked=numbers[users.index])
        command = [python, Path(__file__).with_name("implicit_als.py"), file, str(K)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as peer:
            small, large = (_made_up(items, 2 * max(sizes)) for items in sizes)
            if not peer.stdout.readline():
                raise SystemExit("implicit's ALS could not be fitted. Its message is above.")

            def als_seconds() -> float:
                peer.stdin.write(b"\n")
                return float(peer.stdout.readline())

            ours, theirs = _in_turns(partial(_seconds, recommender, users.tolist()), als_seconds)
    work, beside = f"Top {K} for {len(users):,} users, {name}", "implicit's ALS with fold-in, 64 factors"
    yield Row(work, len(users) / ours, "lists/s", beside, len(users) / theirs, "2 times")
    small_us, large_us = _in_turns(small, large)
    work, beside = f"One list in a batch, {sizes[1]:,} made-up items, no network", f"eddyrec, {sizes[0]:,} items"
    yield Row(work, large_us, "µs", beside, small_us, "0.5 times")


def _made_up(items: int, events: int) -> Callable[[], float]:
    """What times a list, in µs. The log's order is random, so a network has nothing to learn, and none is trained."""
    log, recommender = logs.made_up(items, events), Recommender(train_events=events + 1)
    recommender.learn(log)
    users = _some_users(log).tolist()
    return lambda: _seconds(recommender, users) / len(users) * 1e6
