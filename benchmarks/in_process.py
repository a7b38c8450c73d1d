"""The learn part of speed.py: `Recommender.learn` beside River's BiasedMF, which does far less.

Every timing of ours ends with a list being read, so that no work is left for later.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest.mock import patch

import pandas as pd
from river import reco
from river_model import biased_mf
from table import Row

from eddyrec import Recommender
from eddyrec.stages.in_process import InProcess

_ALONE, _WITH_LISTS = 4000, 1000  # the log's last events, which are learned one at a time


class Timing(NamedTuple):
    apart_s: float  # all but training
    training_s: float


def timed(work: Callable[[], object]) -> Timing:
    """Training is reading the histories, then reviewing, fitting, validating and installing versions."""
    look_after, training_s = InProcess._look_after_versions, 0.0

    def watched(stages: InProcess) -> None:
        nonlocal training_s
        began = time.perf_counter()
        look_after(stages)
        training_s += time.perf_counter() - began

    with patch.object(InProcess, "_look_after_versions", watched):
        started = time.perf_counter()
        work()
        return Timing(time.perf_counter() - started - training_s, training_s)


def river_seconds(model: reco.BiasedMF, log: pd.DataFrame) -> float:
    """Its events are Python values beforehand, while ours are timed from the frame."""
    ratings = log["rating"].astype(float).tolist() if "rating" in log else [1.0] * len(log)
    events = zip(log["user"].tolist(), log["item"].tolist(), ratings, strict=True)
    learn_one, started = model.learn_one, time.perf_counter()
    for user, item, rating in events:
        learn_one(user, item, rating)
    return time.perf_counter() - started


def learn_rows(recommender: Recommender, name: str, log: pd.DataFrame) -> Iterator[Row]:
    """Teach a new `recommender` all of `log`: most of it in one frame, and its end as dicts."""
    batch, last = log[: -_ALONE - _WITH_LISTS], log[-_ALONE - _WITH_LISTS :].to_dict("records")

    def in_one_frame() -> None:
        recommender.learn(batch)
        recommender.recommend(batch["user"].iloc[-1])

    def alone() -> None:
        for event in last[:_ALONE]:
            recommender.learn([event])
        recommender.recommend(event["user"])

    def with_lists() -> None:
        for event in last[_ALONE:]:
            recommender.learn([event])
            recommender.recommend(event["user"])

    # The machine's speed drifts, so the peer learns half of the same events before us, and half after.
    river, half = biased_mf(), len(batch) // 2
    before_s, ours = river_seconds(river, batch[:half]), timed(in_one_frame)
    peer, theirs = "River's BiasedMF", len(batch) / (before_s + river_seconds(river, batch[half:]))
    work = f"`learn`, {name}"
    yield Row(
        f"{work}, {len(batch):,} events in a frame", len(batch) / ours.apart_s, "events/s", peer, theirs, "2 times"
    )
    yield Row(f"{work}: periodic training, left out above", ours.training_s, "s")
    yield Row(f"{work}, one event at a time", timed(alone).apart_s / _ALONE * 1e6, "µs", peer, 1e6 / theirs, "200 µs")
    yield Row(f"{work}, one event and then `recommend`", timed(with_lists).apart_s / _WITH_LISTS * 1e6, "µs")
