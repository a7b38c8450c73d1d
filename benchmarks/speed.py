"""The whole speed table in one run, with default settings and the peers beside us. It needs Linux.

    python -m venv PEERS && PEERS/bin/pip install -r benchmarks/requirements.txt
    python benchmarks/speed.py globo/events.parquet --ratings ml-100k/events.parquet --peer-python PEERS/bin/python

Each row goes to standard error as it is measured, and the whole table to standard output at the end. The parts' methods
are in start.py, pipeline.py (ingest), latency.py, in_process.py (learn) and batch_lists.py (lists).
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import latency
import logs
import pandas as pd
import pipeline
from batch_lists import list_rows
from in_process import learn_rows
from start import start_rows
from table import HEADER, Row

from eddyrec import Client, ModelConfig, Recommender, Settings
from eddyrec.local.system import running
from eddyrec.roles import SERVE
from eddyrec.serving.warmup import warm_up

PARTS = ("start", "ingest", "latency", "learn", "lists")
_PEER_MODULES = {"ingest": "quixstreams", "lists": "implicit"}


def through_kafka(given: argparse.Namespace, log: pd.DataFrame) -> Iterator[Row]:
    """Ingest and latency share a system: the log's last events are held back for the second."""
    low = len(log) - _held_back(given)
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), Settings()) as (supervisor, settings),
        Client(settings=settings) as client,
    ):
        ours = pipeline.ingest(client, supervisor, log[:low])
        if "ingest" in given.only:
            yield from ours.rows()
        network = pipeline.await_network(client)
        yield Row(f"Training the first network, which is then {network['state']}", network["seconds"], "s")
        if "latency" in given.only:
            yield from latency.latency_rows(client, log, low, given.rates, given.seconds, given.plot)
        if "ingest" in given.only:
            yield from pipeline.peak_rows(supervisor)
            yield from pipeline.peer_rows(supervisor, client, ours, given.peer_events, given.peer_python)


def in_process(given: argparse.Namespace, log: pd.DataFrame) -> Iterator[Row]:
    """Learn and lists share the recommender that has learned the log."""
    warm_up(ModelConfig(), SERVE)
    recommender, name = Recommender(), _name(given.events)
    if "learn" in given.only:
        if given.ratings:
            rated = logs.read(given.ratings, given.limit)
            yield from learn_rows(Recommender(), _name(given.ratings), rated)
        yield from learn_rows(recommender, name, log)
    else:
        recommender.learn(log)
    if "lists" in given.only:
        yield from list_rows(recommender, name, log, given.items, given.peer_python)


def _held_back(given: argparse.Namespace) -> int:
    return latency.events_needed(given.rates, given.seconds) if "latency" in given.only else 0


def _name(path: Path) -> str:
    return path.resolve().parent.name if path.stem == "events" else path.stem


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("events", type=Path, help="Parquet with user, item, ts and any context")
    add("--ratings", type=Path, help="a second log, for learn")
    add("--only", choices=PARTS, action="append", help="run this part; repeat for more")
    add("--peer-python", default=sys.executable, help="one that has requirements.txt")
    add("--plot", type=Path, default=Path("latency.png"), help="where latency against load is drawn (%(default)s)")
    add("--limit", type=int, help="use only each log's first events")
    add("--peer-events", type=int, default=200_000, help="what each peer reads of the topic (%(default)s)")
    add("--rates", type=int, nargs="+", default=[250 * 2**n for n in range(7)], help="events a second %(default)s")
    add("--seconds", type=int, default=8, help="at each rate (%(default)s)")
    add("--items", type=int, nargs=2, default=[50_000, 1_000_000], help="the made-up catalogues %(default)s")
    return parser


def main() -> None:
    given = (parser := _parser()).parse_args()
    given.only, started = set(given.only or PARTS), time.monotonic()
    # Whatever would stop a later part is found now.
    given.peer_python = str(Path(shutil.which(given.peer_python) or parser.error("--peer-python not found")).absolute())
    for module in (_PEER_MODULES[part] for part in given.only & _PEER_MODULES.keys()):
        if subprocess.run([given.peer_python, "-c", f"import {module}"], check=False).returncode:
            parser.error(f"--peer-python needs {module}, from benchmarks/requirements.txt")
    for path in (given.events, given.ratings, given.plot.parent):
        if path and not path.exists():
            parser.error(f"{path} does not exist")
    log = logs.read(given.events, given.limit)
    if len(log) < (least := _held_back(given) + ModelConfig().train_events):
        parser.error(f"these parts, rates and seconds need {least:,} events, and the log has {len(log):,}")

    parts = (
        start_rows(log) if "start" in given.only else (),
        through_kafka(given, log) if given.only & {"ingest", "latency"} else (),
        in_process(given, log) if given.only & {"learn", "lists"} else (),
    )
    rows = []
    try:
        for row in chain(*parts):
            rows.append(row)
            print(f"{time.monotonic() - started:4.0f} s {row}", file=sys.stderr, flush=True)
    finally:
        print(HEADER, *rows, sep="\n")


if __name__ == "__main__":
    main()
