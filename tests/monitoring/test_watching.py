"""When a stage counts as stalled, how events are timed, and what happens when a server hangs."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from eddyrec.models.arrays import keys_of
from eddyrec.monitoring import sources
from eddyrec.monitoring.lag import Backlog, LagWatch
from eddyrec.state.beats import Beat, Vitals
from eddyrec.state.histogram import quantile
from eddyrec.streams import probes
from tests.support import eventually

A, B = ("topic", 0), ("topic", 1)
NOW = 1_000_000


def worker(t, partitions=(A, B), steps=1, started=0):
    return Beat("profile", "host", 1, started, NOW + t, partitions=list(partitions), vitals=Vitals(steps))


@pytest.mark.parametrize(
    ("backlogs", "beats", "stalls_at"),
    [
        pytest.param(lambda t: {A: Backlog(0, 5)}, lambda t: [], None, id="no work"),
        pytest.param(lambda t: {A: Backlog(3, 5, NOW)}, lambda t: [], 30, id="no worker"),
        pytest.param(lambda t: {A: Backlog(3, 5, NOW)}, lambda t: [worker(0)], 30, id="frozen"),
        pytest.param(lambda t: {A: Backlog(3, 5, NOW)}, lambda t: [worker(t)], 30, id="beating but stuck"),
        pytest.param(lambda t: {A: Backlog(3, 5, 2 * NOW)}, lambda t: [], 30, id="a record from the future"),
        pytest.param(lambda t: {A: Backlog(t > 45, 5, 1)}, lambda t: [worker(t)], 80, id="an old record after a lull"),
        pytest.param(lambda t: {A: Backlog(999, t, 1)}, lambda t: [worker(t)], None, id="far behind but moving"),
        pytest.param(lambda t: {A: Backlog(3, 5)}, lambda t: [worker(t, steps=t)], None, id="between checkpoints"),
        pytest.param(
            lambda t: {A: Backlog(3, 5)}, lambda t: [worker(t, steps=t, started=NOW + t - 5)], 30, id="keeps crashing"
        ),
        pytest.param(lambda t: {A: Backlog(3, t), B: Backlog(3, 5)}, lambda t: [worker(t)], None, id="levelling"),
        pytest.param(lambda t: {A: Backlog(3, t), B: Backlog(3, 5)}, lambda t: [worker(t, [A])], 30, id="orphaned"),
    ],
)
def test_a_stage_stalls_only_with_work_and_no_progress(backlogs, beats, stalls_at):
    watch = LagWatch(stall_s=30)
    stalled = [t for t in range(0, 100, 10) if watch.judge("profile", 3, backlogs(t), beats(t), NOW + t).stalled]
    assert stalled == list(range(stalls_at or 100, 100, 10))


def test_a_timed_event_stands_for_its_batch_unless_its_user_is_not_hinted():
    keys, now_ms = keys_of(["ann", "ann", "ann", "bob", "cy"]), int(time.time() * 1000)
    arrived = now_ms - np.array([40_000, 40_000, 40_000, 200_000, now_ms + 1])
    records = [SimpleNamespace(headers=probes.pick(keys, arrived, np.array(own))) for own in ([0, 1, 2], [3], [4])]
    stopwatch = probes.Stopwatch()
    stopwatch.expect(SimpleNamespace(headers=probes.passed_on(records)), ["ann", "cy"])
    for _ in range(2):
        stopwatch.listed(keys)
    assert sum(stopwatch.histogram.counts) == 3
    assert 30 < quantile(stopwatch.histogram.counts, 0.99) <= 60


def test_a_frozen_server_is_asked_once_and_is_up_again_when_it_thaws(monkeypatch):
    monkeypatch.setattr(sources, "PATIENCE_S", 0.2)
    thawed, asked = threading.Event(), []
    source = sources.Source("Redis", lambda stack: "connection")

    def question(connection):
        asked.append(connection)
        return thawed.wait(30)

    assert [source.ask(question) for _ in range(3)] == [None] * 3
    assert (source.up, eventually(lambda: asked)) == (False, ["connection"])
    thawed.set()
    assert eventually(lambda: source.ask(question))
    assert source.up
    source.close()
