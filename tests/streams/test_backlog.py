from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from eddyrec.streams.backlog import Backlog, Chunk


def drain(logs, fetch_size, urgent=()):
    """Run a backlog over partitions of (offset, timestamp) pairs, as the consumer does."""
    backlog, offsets, steps = Backlog(1000, urgent), dict.fromkeys(logs, 0), []
    ends = {name: log[-1][0] + 2 if log else 0 for name, log in logs.items()}  # a commit marker comes last
    while offsets != ends:
        cursors = backlog.align(offsets)
        if backlog.hungry:
            for name, cursor in cursors.items():
                left = [
                    SimpleNamespace(offset=at, timestamp=ts, serialized_value_size=100)
                    for at, ts in logs[name]
                    if at >= cursor
                ]
                end = left[fetch_size].offset if len(left) > fetch_size else ends[name]
                backlog.add({name: Chunk(cursor, end, left[:fetch_size], end < ends[name])})
        steps.append(step := backlog.take())
        assert step
        for name, chunk in step.items():
            assert chunk.start == offsets[name]
            offsets[name] = chunk.end
    return steps


@given(
    st.lists(st.dictionaries(st.integers(0, 99), st.integers(0, 20), max_size=60), min_size=1, max_size=4),
    st.integers(1, 30),
)
def test_every_record_comes_once_and_in_order_whatever_the_gaps_and_timestamps(partitions, fetch_size):
    logs = {("topic", name): sorted(own.items()) for name, own in enumerate(partitions)}
    steps = drain(logs, fetch_size)
    for name, log in logs.items():
        assert [(own.offset, own.timestamp) for step in steps if name in step for own in step[name].records] == log


def test_a_busy_partition_does_not_fall_behind_a_quiet_one():
    steps = drain({"busy": [(n, n) for n in range(500)], "quiet": [(n, 10 * n) for n in range(50)]}, fetch_size=20)
    times = [ts for step in steps for ts in sorted(own.timestamp for chunk in step.values() for own in chunk.records)]
    assert times == sorted(times)


def test_an_urgent_topic_does_not_wait_for_a_backlog():
    events, items = ("events", 0), ("items", 0)
    assert items in drain({events: [(n, n) for n in range(500)], items: [(0, 999)]}, 20, urgent={"items"})[0]
