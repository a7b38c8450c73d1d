"""CPU time of the Python and CLI features at three sizes, on awkward made-up logs.

    python benchmarks/sizes.py [--events 1000 10000 100000] [--shapes plain heavy] [--profile heavy learn]

| Shape | Log |
|---|---|
| plain | Twenty events for each user, ten for each item, three devices |
| heavy | The same, from five users |
| wide | Five items in the catalogue for each event, and nearly every event on a new one |
| context | Eight more context fields, each with a value for every four events |

A third of the events have a rating. No network is trained, except in `evaluate`: training.py times that. Reads ask for
the users of the latest events, so heavy users count as often as they come. The last column is the largest size's figure
over the smallest's, which stays near 1 where cost is in proportion.
"""

import argparse
import cProfile
import io
import pstats
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from table import figure
from threadpoolctl import threadpool_limits

from eddyrec import Recommender
from eddyrec.cli import app

SHAPES = ("plain", "heavy", "wide", "context")
_CALLS, _SCORED, _WARM_UP_EVENTS = 50, 200, 1000


class Feature(NamedTuple):
    name: str
    per: str
    count: int
    work: Callable[[], object]


def made_up(shape: str, events: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A log and its catalogue."""
    rng = np.random.default_rng(0)
    items, users = 5 * events if shape == "wide" else events // 10, 5 if shape == "heavy" else events // 20
    log = pd.DataFrame(
        {
            "user": rng.integers(0, users, events),
            "item": (items * rng.random(events) ** (1 if shape == "wide" else 3)).astype(int),
            "ts": 1_700_000_000 + 30 * np.arange(events),
            "rating": np.where(rng.random(events) < 1 / 3, rng.integers(1, 6, events), np.nan),
            "device": rng.choice(["phone", "desk", "tablet"], events),
            **{f"field{n}": rng.integers(0, events // 4, events) for n in range(8 * (shape == "context"))},
        }
    )
    titles = [f"w{a} w{b} w{c}" for a, b, c in rng.integers(0, 5000, (items, 3)).tolist()]
    attributes = {"title": titles, "category": rng.integers(0, 50, items).astype(str), "price": rng.random(items) * 100}
    return log, pd.DataFrame({"item": np.arange(items), **attributes})


def features(shape: str, events: int, folder: Path, evaluated: bool) -> Iterator[Feature]:
    """In the order in which they must be run."""
    log, catalogue = made_up(shape, events)
    own, last, file = Recommender(train_events=2 * events), log[-_CALLS:].to_dict("records"), folder / "saved"

    def each(name: str, call: Callable[[dict[str, object]], object]) -> Feature:
        return Feature(name, "call", _CALLS, lambda: list(map(call, last)))

    def then_read(work: Callable[[], object]) -> Callable[[], object]:
        return lambda: (work(), own.trending(1))  # so that no work is left for a later feature

    yield Feature("add_items", "item", len(catalogue), then_read(partial(own.add_items, catalogue)))
    yield Feature("learn", "event", events - _CALLS, then_read(partial(own.learn, log[:-_CALLS])))
    yield Feature("learn one", "call", _CALLS, then_read(lambda: [own.learn([event]) for event in last]))
    yield each("recommend", lambda event: own.recommend(event["user"]))
    yield Feature("recommend_many", "list", 4 * _CALLS, partial(own.recommend_many, log["user"][-4 * _CALLS :]))
    yield each("filter by value", lambda event: own.recommend(event["user"], filter={"category": "7"}))
    yield each(
        "filter by a new range", lambda event: own.recommend(event["user"], filter={"price": {"max": event["ts"] % 97}})
    )
    yield each("similar", lambda event: own.similar(event["item"]))
    yield each("predict_rating", lambda event: own.predict_rating(event["user"], event["item"]))
    yield Feature("export_user", "call", 5, lambda: [own.export_user(event["user"]) for event in last[:5]])
    yield Feature("save", "event", events, partial(own.save, file))
    yield Feature("load", "event", events, partial(Recommender.load, file))
    if evaluated:
        log.to_csv(folder / "log.csv", index=False)
        yield Feature("eddyrec evaluate", "event", events, partial(evaluate, folder / "log.csv"))


def evaluate(path: Path) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
        status = app(["evaluate", str(path), "--json", "--scored", str(_SCORED)], standalone_mode=False)
    if status:
        raise SystemExit(messages.getvalue())


def measure(shape: str, events: int, evaluated: bool, profiled: str = "") -> dict[tuple[str, str], float]:
    """Microseconds, by feature and what they are for."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for feature in features(shape, events, Path(folder), evaluated):
            with cProfile.Profile() if feature.name == profiled else nullcontext() as profile:
                started = time.process_time()
                feature.work()
                found[feature.name, feature.per] = (time.process_time() - started) / feature.count * 1e6
            if profile:
                pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(12)
                break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--no-evaluate", action="store_true", help="it trains networks, so it takes longest")
    parser.add_argument("--profile", nargs=2, metavar=("SHAPE", "FEATURE"), help="only this, at the largest size")
    given = parser.parse_args()
    sizes, evaluated = sorted(given.events), not given.no_evaluate
    if sizes[0] < _WARM_UP_EVENTS:
        parser.error(f"the least size is {_WARM_UP_EVENTS}")
    if evaluated:
        import torch  # noqa: F401  (so that no size pays for that)
    threadpool_limits(1)
    for shape in SHAPES:  # kernels are compiled or loaded here
        names = [name for name, _ in measure(shape, _WARM_UP_EVENTS, evaluated)]
    if given.profile:
        if given.profile[0] not in SHAPES or given.profile[1] not in names:
            parser.error(f"--profile takes a shape, and one of: {', '.join(names)}")
        measure(given.profile[0], sizes[-1], evaluated, given.profile[1])
        return
    print("| Shape | Feature | µs of CPU for each |", *(f"{own:,} events |" for own in sizes), "Growth |")
    print("|---" * (len(sizes) + 4) + "|")
    for shape in given.shapes:
        columns = [measure(shape, events, evaluated) for events in sizes]
        for key in columns[0]:
            costs = [column[key] for column in columns]
            print("|", " | ".join([shape, *key, *map(figure, [*costs, costs[-1] / costs[0]])]), "|")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
