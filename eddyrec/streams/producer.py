"""Publishes events and items, many to a record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from eddyrec.config import Settings
from eddyrec.errors import UnavailableError
from eddyrec.streams.login import client_options, close_producer
from eddyrec.streams.topics import BATCH_HEADER, Partition, Record

_RECORD_BYTES = 250_000
_RECORDS_IN_FLIGHT = 16
# Two tries at a broker that hangs. kafka-python's own limit does not run while it waits for a producer id.
_DELIVERY_S = 65


class Producer:
    """An idempotent kafka-python producer that returns once Kafka has everything."""

    def __init__(self, settings: Settings, transactional_id: str | None = None) -> None:
        self._producer = KafkaProducer(
            **client_options(settings),
            transactional_id=transactional_id,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            max_block_ms=20_000,
            delivery_timeout_ms=1000 * _DELIVERY_S,
        )
        if transactional_id:
            self._producer.init_transactions()

    def close(self) -> None:
        """Whoever sent a record that is still pending has had an error for it."""
        with suppress(KafkaError):
            close_producer(self._producer, timeout_s=5)

    def send(self, records: Iterable[Record]) -> None:
        pending = [
            self._producer.send(own.topic, own.value, own.key, list(own.headers), own.partition, own.ts_ms)
            for own in records
        ]
        for sent in pending:
            sent.get(_DELIVERY_S)

    def send_together(self, records: Sequence[Record]) -> None:
        """All or none. This needs a `transactional_id`, which also fences any earlier producer that had it."""
        if records:
            self._producer.begin_transaction()
            self.send(records)
            self._producer.commit_transaction()

    def publish(
        self, topic: str, lines: Iterable[bytes], file: int = 0, on_progress: Callable[[int], None] = lambda _: None
    ) -> dict[Partition, int]:
        """Send JSON lines, in order, to one partition, and return the offset after them.

        With a `file` digest, each line is taken once ever. An empty line is skipped but keeps its number.
        `on_progress` hears how many more lines Kafka has.
        """
        in_flight: list[tuple[Any, int]] = []
        first, key, ends = 0, b"%d" % (file or id(self)), {}

        def settle(room: int) -> None:
            while len(in_flight) > room:
                sent, count = in_flight.pop(0)
                place = sent.get(_DELIVERY_S)
                ends[topic, place.partition] = place.offset + 1
                on_progress(count)

        try:
            for group in _grouped(lines):
                header = b"%d:%d" % (file, first) if file else b""
                sent = self._producer.send(topic, b"\n".join(group), key, headers=[(BATCH_HEADER, header)])
                in_flight.append((sent, len(group)))
                first += len(group)
                # A file's later lines must not arrive if earlier ones failed: they would cover them for good.
                settle(0 if file else _RECORDS_IN_FLIGHT)
            settle(0)
        except KafkaError as error:
            raise UnavailableError(f"Kafka did not take everything sent to {topic}: {error}") from error
        return ends


def _grouped(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    group, size = list[bytes](), 0
    for line in lines:
        group.append(line)
        size += len(line) + 1
        if size >= _RECORD_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
