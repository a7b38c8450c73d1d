"""The topics and consumer groups, and what we ask the brokers about them."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError, TopicAlreadyExistsError
from kafka.protocol.consumer import IsolationLevel

from eddyrec.config import Settings
from eddyrec.errors import StateError, UnavailableError

MAX_INTERNAL_RECORD_BYTES = 8_000_000
_EVENT_PARTITIONS = 4
_DAY_MS = 86_400_000

Partition = tuple[str, int]

logging.getLogger("kafka").addHandler(logging.NullHandler())


class Topics:
    def __init__(self, settings: Settings) -> None:
        self.events, self.items, self.users, self.dead, self.by_user, self.lessons, self.changed = (
            f"{settings.prefix}.{name}"
            for name in ("events", "items", "users", "dead", "by-user", "lessons", "changed")
        )
        self.inputs = list(dict.fromkeys([self.events, *settings.topics, self.items, self.users]))
        internal: dict[str, Any] = {"retention.ms": 7 * _DAY_MS, "max.message.bytes": MAX_INTERNAL_RECORD_BYTES}
        inputs: tuple[int, dict[str, Any]] = (_EVENT_PARTITIONS, {"retention.ms": 30 * _DAY_MS})
        self.layout: dict[str, tuple[int, dict[str, Any]]] = dict.fromkeys(self.inputs, inputs) | {
            self.items: (1, {"retention.ms": -1}),
            self.users: (1, {"retention.ms": -1}),
            # Dead letters are keyed by their origin, so compaction removes those sent twice around a crash.
            self.dead: (1, internal | {"retention.ms": 30 * _DAY_MS, "cleanup.policy": "compact,delete"}),
            self.by_user: (settings.shards, internal),
            self.lessons: (1, internal),
            self.changed: (settings.shards, internal | {"retention.ms": _DAY_MS // 24, "segment.ms": _DAY_MS // 24}),
        }


class TopicFacts(NamedTuple):
    id: str
    partitions: int


class Admin:
    """Blocking calls to the brokers."""

    def __init__(self, servers: str) -> None:
        try:
            self._client = KafkaAdminClient(
                bootstrap_servers=servers, bootstrap_timeout_ms=5000, request_timeout_ms=20_000
            )
        except (KafkaError, OSError, ValueError) as error:
            raise UnavailableError(f"Cannot reach Kafka at {servers}: {error}") from None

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
            elif name in (topics.by_user, topics.lessons, topics.changed) and existing[name].partitions != partitions:
                raise StateError(
                    f"The topic {name} has {existing[name].partitions} partitions, but the settings need {partitions}. "
                    "Set `shards` as it was at first, or start afresh under another prefix."
                )
        self._client.wait_for_topics(list(topics.layout))

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offset after the last record that a reader of committed records can get."""
        return self._offsets(partitions, OffsetSpec.LATEST)

    def _offsets(self, partitions: Iterable[Partition], spec: OffsetSpec) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        found = self._client.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED) if wanted else {}
        return {(place.topic, place.partition): answer.offset for place, answer in found.items()}
