"""The times of the records at given offsets, read with one lasting consumer."""

import time
from collections.abc import Mapping
from typing import Any

from kafka import TopicPartition

from eddyrec.streams.topics import Admin, Partition

_PATIENCE_S = 1.0
_FETCH_BYTES = 16_384  # a broker sends a first batch whole, however large


class Peeker:
    """It connects when first needed, and reads no record twice in a row."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._consumer: Any = None
        self._known: dict[tuple[Partition, int], float] = {}

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def times(self, offsets: Mapping[Partition, int]) -> dict[Partition, float]:
        """Unix times. A partition is left out if its record has none, or does not come soon."""
        self._known = {own: self._known[own] for own in offsets.items() if own in self._known}
        if wanted := {TopicPartition(*own[0]): own for own in offsets.items() if own not in self._known}:
            self._read(wanted)
        return {partition: ts for (partition, _), ts in self._known.items() if ts > 0}

    def _read(self, wanted: dict[Any, tuple[Partition, int]]) -> None:
        self._consumer = consumer = self._consumer or self._admin.consumer(
            max_partition_fetch_bytes=_FETCH_BYTES, check_crcs=False
        )
        consumer.assign(list(wanted))
        consumer.resume(*wanted)
        for place, (_, offset) in wanted.items():
            consumer.seek(place, offset)
        deadline = time.monotonic() + _PATIENCE_S
        while wanted and time.monotonic() < deadline:
            for place, records in consumer.poll(100, max_records=1).items():
                self._known[wanted.pop(place)] = records[0].timestamp / 1000
                consumer.pause(place)
        consumer.pause(*wanted)
