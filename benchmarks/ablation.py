"""What each model adds and costs: live NDCG@10 and processor time, with that one model taken out or put in.

    python benchmarks/ablation.py LOG/events.parquet ... [--models MODEL ...]

items.parquet and users.parquet beside a log are used. Only the log's start is replayed, so that the part which
quality.py scores stays unseen; the last 40% of that start counts. All runs score nearly the same events, and are
compared stretch by stretch. The base is the default models without the sequence model, which would take most of the
time.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import logs
import numpy as np
import pandas as pd
from table import markdown

from eddyrec import ModelConfig, Recommender
from eddyrec.models.ranking.quality import gains_of
from eddyrec.models.registry import MODELS, enabled
from eddyrec.serving.warmup import warm_up

STRIDE = 500
PARTS = 40
DEFAULTS = [model.name for model in enabled(ModelConfig())]
BASE = set(DEFAULTS) - {"sequence"}


def replay(path: Path, moments: int, models: set[str]) -> tuple[np.ndarray, float]:
    """The ranker's mean gain in each stretch, and the seconds taken."""
    log = logs.read_shuffled(path)
    log = log[: min(int((~log.duplicated(["user", "ts"])).cumsum().searchsorted(moments)), len(log) // 2)]
    recommender, catalogue, ranks = Recommender(models=sorted(models)), logs.catalogue(path.parent, log), []
    warm_up(recommender.config)
    recommender._stages.quality.update = lambda own, learned: learned > 0.6 * len(log) and ranks.append(own[0])
    started = time.process_time()
    if (file := path.with_name("users.parquet")).exists():
        recommender.add_users(pd.read_parquet(file))
    for low in range(0, len(log), STRIDE):
        logs.teach(recommender, log, catalogue, low, low + STRIDE)
    parts = np.array_split(gains_of(np.hstack(ranks)), PARTS)
    return np.array([part.mean() for part in parts]), time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=DEFAULTS, metavar="MODEL")
    parser.add_argument("--moments", type=int, default=50_000, help="to replay, or half of the log; a basket is one")
    given = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        bases = [pool.submit(replay, log, given.moments, BASE) for log in given.logs]
        runs = {
            name: [pool.submit(replay, log, given.moments, BASE ^ {name}) for log in given.logs]
            for name in given.models
        }
        rows = [["The base's NDCG@10", *(f"{1000 * own.result()[0].mean():.0f}" for own in bases), ""]]
        for name, others in runs.items():
            sign, pairs = (
                1 if name in BASE else -1,
                [(a.result(), b.result()) for a, b in zip(bases, others, strict=True)],
            )
            gaps = [1000 * sign * (base[0] - other[0]) for base, other in pairs]
            cost = np.mean([sign * (1 - other[1] / base[1]) for base, other in pairs])
            cells = [f"{own.mean():+.1f} ±{1.96 * own.std() / PARTS**0.5:.1f}" for own in gaps]
            rows.append([f"`{name}`", *cells, f"{cost:.0%}"])
            print(*rows[-1], file=sys.stderr, flush=True)
    print(markdown(["In thousandths", *(log.resolve().parent.name for log in given.logs), "Cost"], rows))


if __name__ == "__main__":
    main()
