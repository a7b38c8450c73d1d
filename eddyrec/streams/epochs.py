"""Keeps what was made before a restore out of the state that comes after it.

A worker that was frozen may wake and send its last step's output. Its commit is fenced, but that output would move the
next stage's marks past all that is still being replayed. So a restore starts an epoch, which it writes into the heads
of the internal topics. A sender names the epoch in which it claimed its partitions, and a receiver drops older records.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from eddyrec.state.heads import Progress
from eddyrec.streams.backlog import Chunk
from eddyrec.streams.topics import Record

_HEADER = "eddyrec-epoch"


def latest(heads: Iterable[Progress]) -> int:
    return max(own.epoch for own in heads)


def after(heads: Iterable[Progress]) -> int:
    """A new epoch. The clock keeps it ahead of those that Redis has lost."""
    return max(latest(heads) + 1, int(time.time() * 1000))


def stamped(record: Record, epoch: int) -> Record:
    return record._replace(headers=[*record.headers, (_HEADER, b"%d" % epoch)]) if epoch else record


def current(chunk: Chunk, epoch: int) -> Chunk:
    """`chunk` without the records of earlier epochs."""
    return replace(chunk, records=[own for own in chunk.records if _epoch_of(own) >= epoch]) if epoch else chunk


def _epoch_of(record: Any) -> int:
    return int(dict(record.headers or ()).get(_HEADER, 0))
