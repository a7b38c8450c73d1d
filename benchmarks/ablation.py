"""What each model adds and costs: live NDCG@10 and processor time, with that one model taken out or put in.

    python benchmarks/ablation.py LOG/events.parquet [MODEL ...]

items.parquet and users.parquet beside the log are used. Only the log's start is replayed, so that the part which
benchmarks score stays unseen; the last 40% of that start counts. All runs score nearly the same events, and are
compared stretch by stretch. The base is the default models without the sequence model, which would take most of the
time.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec import ModelConfig, Recommender
from eddyrec.models.quality import gains_of
from eddyrec.models.registry import MODELS, enabled
from eddyrec.serving.warmup import warm_up

STRIDE = 2500
PARTS = 40


def replay(log: pd.DataFrame, folder: Path, models: list[str]) -> tuple[dict[str, np.ndarray], float]:
    """The gains of the ranker and of each model alone, and the seconds taken."""
    recommender, ranks = Recommender(models=models), []
    warm_up(recommender.config)
    recommender._stages.quality.update = lambda own, learned: learned > 0.6 * len(log) and ranks.append(own)
    items, started = log[["item"]].drop_duplicates().reset_index(names="debut"), time.process_time()
    items = items.merge(pd.read_parquet(file)) if (file := folder / "items.parquet").exists() else items[:0]
    if (file := folder / "users.parquet").exists():
        recommender.add_users(pd.read_parquet(file))
    for low in range(0, len(log), STRIDE):
        recommender.add_items(items[items["debut"].between(low, low + STRIDE - 1)].drop(columns="debut"))
        recommender.learn(log[low : low + STRIDE])
    names = ["ranker", *(model.name for model in enabled(recommender.config))]
    return dict(zip(names, gains_of(np.hstack(ranks)), strict=True)), time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--limit", type=int, default=50_000, help="events to replay")
    arguments = parser.parse_intermixed_args()
    log = pd.read_parquet(arguments.events).sample(frac=1, random_state=0)
    log, folder = log.sort_values("ts", kind="stable", ignore_index=True)[: arguments.limit], arguments.events.parent
    base = [model.name for model in enabled(ModelConfig()) if model.name != "sequence"]
    usual = replay(log, folder, base)
    print(json.dumps({"base": round(usual[0]["ranker"].mean(), 4), "seconds": round(usual[1], 1)}), flush=True)
    for name in arguments.models:
        other = replay(log, folder, sorted(set(base) ^ {name}))
        (having, seconds), (lacking, fewer_seconds) = (usual, other) if name in base else (other, usual)
        parts = [[part.mean() for part in np.array_split(own["ranker"], PARTS)] for own in (having, lacking)]
        gaps = np.subtract(*parts)
        figures = {"adds": gaps.mean(), "margin": 1.96 * gaps.std() / len(gaps) ** 0.5, "alone": having[name].mean()}
        rounded = {key: round(value, 4) for key, value in figures.items()}
        print(json.dumps({"model": name, **rounded, "seconds": round(seconds - fewer_seconds, 1)}), flush=True)


if __name__ == "__main__":
    main()
