"""The topics and consumer groups, and what we ask the brokers about them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaConsumer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    InvalidTopicError,
    NoError,
    RetriableError,
    TopicAlreadyExistsError,
    UnknownBrokerIdError,
    for_code,
)
from kafka.protocol.consumer import IsolationLevel

from eddyrec.config import DAY_S, Settings
from eddyrec.errors import InputError, StateError, UnavailableError
from eddyrec.state.keys import Keys
from eddyrec.streams.login import known_brokers, open_admin

MAX_INTERNAL_RECORD_BYTES = 8_000_000
# A record with this header holds JSON Lines. Its value is empty, or "<file digest>:<number of the first line>".
BATCH_HEADER = "eddyrec-batch"
INDEX_BITS = 20  # a position is a record's offset, then the index within the record
_EVENT_PARTITIONS = 4
_DAY_MS = 1000 * DAY_S
_TIMEOUT_S = 20
_PAUSE_S = 0.2
_REPLICAS = 3
_IN_SYNC = "min.insync.replicas"

Partition = tuple[str, int]
T = TypeVar("T")

logging.getLogger("kafka").addHandler(logging.NullHandler())


class Record(NamedTuple):
    topic: str
    partition: int
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    ts_ms: int | None = None  # now, unless given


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
        # The partitions through which one stage feeds the next.
        self.internal = [*((self.by_user, shard) for shard in range(settings.shards)), (self.lessons, 0)]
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
        self._several = known_brokers(self._client) > 1

    def close(self) -> None:
        self._client.close()

    def describe(self, topics: Iterable[str]) -> dict[str, TopicFacts]:
        """Those of `topics` that exist."""
        names = list(topics)
        return {
            topic["name"]: TopicFacts(str(topic.get("topic_id") or ""), len(topic["partitions"]))
            for topic in self._ask(lambda: self._client.describe_topics(names))
            if not topic["error_code"]
        }

    def create(self, topics: Topics) -> None:
        """Create the topics that are missing, so that they outlive a broker if there are several."""
        existing = self.describe(topics.layout)
        for name, facts in existing.items():
            if name in (topics.by_user, topics.changed) and facts.partitions != (wanted := topics.layout[name][0]):
                raise StateError(
                    f"The topic {name} has {facts.partitions} partitions, but the settings need {wanted}. "
                    "Set `shards` as it was at first, or start afresh under another prefix."
                )
            if name in (topics.items, topics.lessons, topics.erased) and facts.partitions != 1:
                raise StateError(f"The topic {name} must have one partition, since its order counts. Create it again.")
        if missing := {name: own for name, own in topics.layout.items() if name not in existing}:
            self._ask(lambda: self._create(missing))
        self._client.wait_for_topics(list(topics.layout))

    def _create(self, layout: dict[str, tuple[int, dict[str, Any]]]) -> None:
        replicas, safety = self._replication(next(iter(layout)))
        wanted = {
            name: {
                "num_partitions": partitions,
                "replication_factor": replicas,
                "configs": {key: str(value) for key, value in (configs | safety).items()},
            }
            for name, (partitions, configs) in layout.items()
        }
        for topic in self._client.create_topics(wanted, raise_errors=False)["topics"]:
            kind, reason = for_code(topic["error_code"]), topic["error_message"] or ""
            if kind in (NoError, TopicAlreadyExistsError):  # another worker may have been quicker
                continue
            if kind.retriable:
                raise kind(reason)
            if kind is InvalidTopicError and "collides" in reason:
                raise InputError(f"{reason}. Kafka takes . and _ for the same character. Choose another prefix.")
            raise UnavailableError(f"Kafka did not create the topic {topic['name']}. {kind.__name__}: {reason}")

    def _replication(self, name: str) -> tuple[int, dict[str, int]]:
        """How many replicas the new topic `name` is to have, and how many must take a write.

        Kafka's own defaults are 1 and 1, whatever the number of brokers. A dry run shows whether these are higher.
        """
        if (brokers := len(self._client.describe_cluster()["brokers"])) == 1:
            return -1, {}
        (usual,) = self._client.create_topics({name: {}}, validate_only=True, raise_errors=False)["topics"]
        replicas = max(min(_REPLICAS, brokers), usual.get("replication_factor", -1))
        in_sync = int(usual.get("configs", {}).get(_IN_SYNC, {}).get("value", 1))
        return replicas, {_IN_SYNC: min(max(in_sync, 2 if replicas > 2 else 1), replicas)}

    def empty(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Delete all their records, and return the offsets at which they go on."""
        ends = self.end_offsets(partitions)
        self._ask(lambda: self._client.delete_records({TopicPartition(*own): end for own, end in ends.items()}))
        return ends

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offset after the last record that a reader of committed records can get."""
        return self._offsets(partitions, OffsetSpec.LATEST)

    def consumer(self, **options: Any) -> KafkaConsumer:
        """One that is in no group. The caller closes it."""
        return KafkaConsumer(
            **self._settings.kafka_options(), enable_auto_commit=False, fetch_max_wait_ms=20, **options
        )

    def read(self, partition: Partition, start: int = 0) -> Iterator[Any]:
        """The records from `start`, or from the first that is left, up to the present end."""
        if (start := max(start, self.first_offsets([partition])[partition])) >= (
            end := self.end_offsets([partition])[partition]
        ):
            return
        place, progress_at = TopicPartition(*partition), time.monotonic()
        with closing(self.consumer(isolation_level="read_committed")) as consumer:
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
        ask = partial(self._client.list_partition_offsets, wanted, IsolationLevel.READ_COMMITTED)
        found = self._ask(ask) if wanted else {}
        return {(place.topic, place.partition): answer.offset for place, answer in found.items()}

    def _ask(self, question: Callable[[], T]) -> T:
        """Ask again while leaders move. A broker that is alone has nobody to take over, so its fault is raised."""
        deadline = None  # counted from the first fault, which a frozen broker takes a whole timeout to give
        while True:
            try:
                return question()
            except (RetriableError, UnknownBrokerIdError):  # the latter while a partition has no leader
                deadline = deadline or time.monotonic() + _TIMEOUT_S
                if not self._several or time.monotonic() > deadline:
                    raise
            time.sleep(_PAUSE_S)
