"""The topics and consumer groups, and what we ask the brokers about them."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaConsumer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import TopicAlreadyExistsError
from kafka.protocol.consumer import IsolationLevel

from eddyrec.config import Settings
from eddyrec.errors import StateError, UnavailableError
from eddyrec.state.keys import Keys
from eddyrec.streams.login import open_admin

MAX_INTERNAL_RECORD_BYTES = 8_000_000
_EVENT_PARTITIONS = 4
_DAY_MS = 86_400_000
_TIMEOUT_S = 20

Partition = tuple[str, int]

logging.getLogger("kafka").addHandler(logging.NullHandler())


class Topics:
    def __init__(self, settings: Settings) -> None:
        self.events, self.items, self.users, self.dead, self.by_user, self.lessons, self.changed, self.erased = (
            f"{settings.prefix}.{name}"
            for name in ("events", "items", "users", "dead", "by-user", "lessons", "changed", "erased")
        )
        self.inputs = list(dict.fromkeys([self.events, *settings.topics, self.items, self.users]))
        internal: dict[str, Any] = {"retention.ms": 7 * _DAY_MS, "max.message.bytes": MAX_INTERNAL_RECORD_BYTES}
        inputs: tuple[int, dict[str, Any]] = (_EVENT_PARTITIONS, {"retention.ms": 30 * _DAY_MS})
        self.layout: dict[str, tuple[int, dict[str, Any]]] = dict.fromkeys(self.inputs, inputs) | {
            self.items: (1, {"retention.ms": -1}),
            self.users: (1, inputs[1]),
            self.erased: (1, {"cleanup.policy": "compact"}),
            # Dead letters are keyed by their origin, so compaction removes those sent twice around a crash.
            self.dead: (1, internal | {"retention.ms": 30 * _DAY_MS, "cleanup.policy": "compact,delete"}),
            self.by_user: (settings.shards, internal),
            self.lessons: (1, internal),
            self.changed: (settings.shards, internal | {"retention.ms": _DAY_MS // 24, "segment.ms": _DAY_MS // 24}),
        }
        self._keys = Keys(settings.prefix)

    def head_key(self, partition: Partition) -> str:
        """Where the stage that reads a partition keeps its progress."""
        if partition[0] == self.by_user:
            return self._keys.shard(partition[1], "head")
        own = {self.lessons: self._keys.model("head"), self.items: self._keys.catalogue("head")}
        return own.get(partition[0]) or self._keys.route(*partition)


class TopicFacts(NamedTuple):
    id: str
    partitions: int


class Admin:
    """Blocking calls to the brokers."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._client = settings, open_admin(settings, _TIMEOUT_S)

    def close(self) -> None:
        self._client.close()

    def describe(self, topics: Iterable[str]) -> dict[str, TopicFacts]:
        """Those of `topics` that exist."""
        return {
            topic["name"]: TopicFacts(str(topic.get("topic_id") or ""), len(topic["partitions"]))
            for topic in self._client.describe_topics(list(topics))
            if not topic["error_code"]
        }

    def create(self, topics: Topics) -> None:
        """Create the topics that are missing, with the brokers' default replication."""
        existing = self.describe(topics.layout)
        for name, (partitions, configs) in topics.layout.items():
            if name not in existing:
                options = {"num_partitions": partitions, "configs": {key: str(value) for key, value in configs.items()}}
                try:
                    self._client.create_topics({name: options})
                except TopicAlreadyExistsError:
                    continue  # another worker was quicker
            elif name in (topics.by_user, topics.changed) and existing[name].partitions != partitions:
                raise StateError(
                    f"The topic {name} has {existing[name].partitions} partitions, but the settings need {partitions}. "
                    "Set `shards` as it was at first, or start afresh under another prefix."
                )
            elif name in (topics.items, topics.lessons, topics.erased) and existing[name].partitions != 1:
                raise StateError(f"The topic {name} must have one partition, since its order counts. Create it again.")
        self._client.wait_for_topics(list(topics.layout))

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offset after the last record that a reader of committed records can get."""
        return self._offsets(partitions, OffsetSpec.LATEST)

    def read(self, partition: Partition, start: int = 0) -> Iterator[Any]:
        """The records from `start`, or from the first that is left, up to the present end."""
        if (start := max(start, self.first_offsets([partition])[partition])) >= (
            end := self.end_offsets([partition])[partition]
        ):
            return
        place, progress_at = TopicPartition(*partition), time.monotonic()
        options = self._settings.kafka_options()
        with closing(KafkaConsumer(**options, enable_auto_commit=False, fetch_max_wait_ms=20)) as consumer:
            consumer.assign([place])
            consumer.seek(place, start)
            while consumer.position(place) < end:
                if records := consumer.poll(200, max_records=10_000).get(place):
                    yield from (record for record in records if record.offset < end)
                    progress_at = time.monotonic()
                elif time.monotonic() > progress_at + _TIMEOUT_S:
                    raise UnavailableError(f"Kafka gave no records of {partition[0]} for {_TIMEOUT_S} s.")

    def _offsets(self, partitions: Iterable[Partition], spec: OffsetSpec) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        found = self._client.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED) if wanted else {}
        return {(place.topic, place.partition): answer.offset for place, answer in found.items()}
