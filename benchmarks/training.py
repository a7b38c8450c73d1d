"""Time to train the sequence model to a given NDCG@10, beside RecTools' SASRec, one after the other on one thread.

    python benchmarks/training.py EVENTS.parquet --peer-python PYTHON

PYTHON has `rectools[torch]`, which needs an older numpy than eddyrec does. Both sides train on the first
80% of the log. They are scored on the same later events, each from all of its user's earlier ones, among unseen items.
The peer is scored after every few epochs under each of several settings, and is credited with its best.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd

from eddyrec import ModelConfig
from eddyrec.models.arrays import Ragged, starts_of
from eddyrec.models.base import STEP
from eddyrec.models.fitted.trained import Effort, Histories
from eddyrec.models.ranking.quality import gains_of
from eddyrec.models.sequence.model import Sequence
from eddyrec.models.tables import Memory

SCORED = 3000


def histories_of(log: pd.DataFrame, memory: Memory, cutoff: int) -> Histories:
    """`log` is sorted by user and time. Like the peer, we get no ratings."""
    steps = np.zeros(len(log), STEP)
    steps["ts"], steps["item"] = log["ts"], memory.items.add(log["item"].to_numpy() + 1)
    steps["weight"], steps["count"], steps["events"], steps["rating"] = 1, 1, 1, np.nan
    users, lengths = np.unique(log["user"], return_counts=True)
    return Histories(Ragged(steps, starts_of(lengths)), lengths, users, Ragged(users[:0], starts_of(0 * users)), cutoff)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path, help="Parquet with user, item and ts")
    parser.add_argument("--peer-python", help="without it, only eddyrec is timed")
    parser.add_argument("--peer-seconds", type=int, default=75, help="for each of its settings")
    parser.add_argument("--networks", nargs="+", default=[ModelConfig().network])
    parser.add_argument("--rows", type=int, nargs="+", default=[25_000 * 2**n for n in range(7)])
    parser.add_argument("--device", default="cpu", help="for eddyrec")
    arguments = parser.parse_args()
    log = pd.read_parquet(arguments.events, columns=["user", "item", "ts"]).sample(frac=1, random_state=0)
    log = log.assign(
        user=log["user"].factorize()[0], item=log["item"].factorize()[0], ts=log["ts"].mul(1000).astype(int)
    )
    log, memory = log.sort_values(["user", "ts"], ignore_index=True), Memory()
    histories = histories_of(log, memory, int(log["ts"].quantile(0.8)))
    sequences = Sequence(memory, ModelConfig()).sequences(histories)
    scored = np.random.default_rng(0).permutation(np.flatnonzero((sequences.sources >= 0) & ~sequences.known))[:SCORED]

    ours = []
    for network in arguments.networks:
        model = Sequence(memory, ModelConfig(network=network))
        model.fit(histories, None, Effort(2000, device=arguments.device))  # neither side is timed while it imports
        for rows in arguments.rows:
            started = time.perf_counter()
            arrays = model.fit(histories, None, Effort(rows, device=arguments.device))
            seconds, fitted = time.perf_counter() - started, model.open(arrays)
            ndcg = float(gains_of(model.ranks(histories, fitted, scored)).mean())
            ours.append({"name": network, "rows": rows, "seconds": round(seconds, 2), "ndcg": round(ndcg, 4)})
            started = time.perf_counter()
            for step in scored[:200]:
                ends = sequences.sources[[step]] + 1
                fitted.states(sequences.keys, sequences.inputs, sequences.starts[sequences.owners[[step]]], ends)
            print(json.dumps(ours[-1] | {"us_for_one_user": round((time.perf_counter() - started) * 5000)}), flush=True)
    if not arguments.peer_python:
        return
    with tempfile.TemporaryDirectory() as folder:
        log.assign(known=sequences.known, scored=log.index.isin(scored)).to_csv(file := Path(folder, "log.csv"))
        peer = [
            arguments.peer_python,
            Path(__file__).with_name("rectools_sasrec.py"),
            file,
            str(arguments.peer_seconds),
        ]
        lines = subprocess.run(peer, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    print(*lines, sep="\n")
    theirs = list(map(json.loads, lines))
    for share in (0.9, 0.95, 1):
        goal = share * max(own["ndcg"] for own in theirs)
        own, other = (
            min((run["seconds"] for run in runs if run["ndcg"] >= goal), default=None) for runs in (ours, theirs)
        )
        print(
            json.dumps(
                {"ndcg": round(goal, 4), "eddyrec_s": own, "peer_s": other, "ratio": own and round(other / own, 1)}
            )
        )


if __name__ == "__main__":
    main()
