"""Times events from their record in Kafka to their user's stored list.

Route picks one event at random from each batch that it sends, and names it in a header, with the batch's size as its
weight. So a slow stream has every event timed, and a backlog counts for as many events as it held.
"""

import random
import struct
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from eddyrec.models.arrays import keys_of
from eddyrec.state.histogram import Histogram

Headers = Sequence[tuple[str, bytes]]

_HEADER = "eddyrec-probes"
_PROBE = struct.Struct("<qqq")  # the user's key, the time of the event's record in ms, and the weight


def pick(user_keys: np.ndarray, arrived_ms: np.ndarray, batch: np.ndarray) -> Headers:
    """The headers for the events at the indices `batch`. A record may have no time."""
    n = batch[random.randrange(len(batch))]
    return [(_HEADER, _PROBE.pack(user_keys[n], arrived_ms[n], len(batch)))] if arrived_ms[n] > 0 else []


def passed_on(records: Sequence[Any]) -> Headers:
    return [(_HEADER, probes)] if (probes := b"".join(map(_probes_of, records))) else []


def _probes_of(record: Any) -> bytes:
    probes = dict(record.headers or ()).get(_HEADER) or b""
    return b"" if len(probes) % _PROBE.size else probes


class Stopwatch:
    """Rank's side. Only users named in a hint are timed, which leaves out backfills and duplicates."""

    def __init__(self) -> None:
        self.histogram = Histogram()
        self._awaited: dict[int, list[tuple[int, int]]] = {}

    def expect(self, hint: Any, user_ids: Sequence[str]) -> None:
        if probes := _probes_of(hint):
            hinted = set(keys_of(user_ids).tolist())
            for key, arrived_ms, weight in _PROBE.iter_unpack(probes):
                if key in hinted:
                    self._awaited.setdefault(key, []).append((arrived_ms, weight))

    def listed(self, user_keys: np.ndarray) -> None:
        now = time.time()
        for key in self._awaited.keys() & user_keys.tolist() if self._awaited else ():
            for arrived_ms, weight in self._awaited.pop(key):
                self.histogram.observe(max(now - arrived_ms / 1000, 0), weight)
