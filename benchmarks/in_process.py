"""The speed of `Recommender`, beside River's BiasedMF, which does far less.

python benchmarks/in_process.py EVENTS.parquet
python benchmarks/in_process.py --items 1000000      # a made-up log over a catalogue of this size
"""

import argparse
import json
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from river import reco

from eddyrec import ModelConfig, Recommender
from eddyrec.serving.warmup import warm_up

_SINGLE = 1000


def per_second(count: int, work: Callable[[], object]) -> int:
    started = time.perf_counter()
    work()
    return round(count / (time.perf_counter() - started))


def made_up(items: int, events: int = 2_000_000) -> pd.DataFrame:
    """Every item at least once, and the rest with a long tail; ten events for each user."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.concatenate([np.arange(items), (items * rng.random(events - items) ** 6).astype(int)]))
    users = np.arange(events) // 10 + rng.integers(0, 2000, events)
    return pd.DataFrame({"user": users, "item": chosen, "ts": 1_700_000_000 + np.arange(events)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("events", type=Path, nargs="?")
    source.add_argument("--items", type=int)
    arguments = parser.parse_args()
    log = made_up(arguments.items) if arguments.items else pd.read_parquet(arguments.events).sort_values("ts")
    users, last = log["user"].drop_duplicates()[-5000:].tolist(), log[-_SINGLE:].to_dict("records")
    pairs = [(own["user"], own["item"], own.get("rating", 1)) for own in log[:100_000].to_dict("records")]
    warm_up(ModelConfig())
    ours, river = Recommender(), reco.BiasedMF(n_factors=10, seed=0)
    started = time.perf_counter()
    ours.learn(log[:-_SINGLE])
    seconds, training_s = (
        time.perf_counter() - started,
        sum(own.seconds for each in ours.versions().values() for own in each),
    )
    figures = {
        "learn_batch_without_training": round((len(log) - _SINGLE) / (seconds - training_s)),
        "learn_one": per_second(_SINGLE, lambda: [ours.learn([event]) for event in last]),
        "lists_batch": per_second(len(users), lambda: ours.recommend_many(users)),
        "lists_one": per_second(len(users[:_SINGLE]), lambda: [ours.recommend(user) for user in users[:_SINGLE]]),
        "river_learn_one": per_second(len(pairs), lambda: [river.learn_one(*own) for own in pairs]),
    }
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(json.dumps({"per_second": figures, "training_s": round(training_s), "peak_rss_mb": peak_mb}))


if __name__ == "__main__":
    main()
