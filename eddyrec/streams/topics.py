"""The topics and consumer groups, and what we ask the brokers about them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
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
from eddyrec.streams.login import client_options, has_topic_ids, known_brokers, open_admin

MAX_INTERNAL_RECORD_BYTES = 8_000_000
# A record with this header holds JSON Lines. Its value is empty, or "<file digest>:<number of the first line>".
BATCH_HEADER = "eddyrec-batch"
INDEX_BITS = 20  # a position is a record's offset, then the index within the record
_EVENT_PARTITIONS = 4
_DAY_MS = 1000 * DAY_S
_TIMEOUT_S = 20
_PAUSE_S = 0.2
_REPLICAS = 3
_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"
_POLICY, _RECORD_BYTES = "cleanup.policy", "max.message.bytes"

Partition = tuple[str, int]
Layout = dict[str, tuple[int, dict[str, Any]]]  # for each topic, its partitions and settings
T = TypeVar("T")

logging.getLogger("kafka").addHandler(logging.NullHandler())


class Record(NamedTuple):
    topic: str
    partition: int
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    ts_ms: int | None = None  # now, unless given


def _kept(retention_ms: int) -> dict[str, Any]:
    """None of this is left to the brokers' defaults. Only whole segments are deleted, so they have to be short."""
    segments = {"segment.ms": min(retention_ms, _DAY_MS)} if retention_ms > 0 else {}
    return {_POLICY: "delete", "retention.ms": retention_ms, "retention.bytes": -1} | segments


class Topics:
    def __init__(self, settings: Settings) -> None:
        self.events, self.items, self.users, self.dead, self.by_user, self.lessons, self.changed, self.erased = (
            f"{settings.prefix}.{name}"
            for name in ("events", "items", "users", "dead", "by-user", "lessons", "changed", "erased")
        )
        self.inputs = list(dict.fromkeys([self.events, *settings.topics, self.items, self.users]))
        if own := [
            name for name in self.inputs if name in (self.dead, self.by_user, self.lessons, self.changed, self.erased)
        ]:
            raise InputError(f"The topic {own[0]} is eddyrec's own, and holds no events. Take it out of `topics`.")
        large = {_RECORD_BYTES: MAX_INTERNAL_RECORD_BYTES}
        self.layout: Layout = {name: (_EVENT_PARTITIONS, _kept(30 * _DAY_MS)) for name in self.inputs} | {
            self.items: (1, _kept(-1)),
            self.users: (1, _kept(30 * _DAY_MS)),
            self.erased: (1, {_POLICY: "compact"}),
            # Dead letters are keyed by their origin, so compaction removes those sent twice around a crash.
            self.dead: (1, _kept(30 * _DAY_MS) | large | {_POLICY: "compact,delete"}),
            self.by_user: (settings.shards, _kept(7 * _DAY_MS) | large),
            self.lessons: (1, _kept(7 * _DAY_MS) | large),
            self.changed: (settings.shards, _kept(_DAY_MS // 24) | large),
        }
        # The partitions through which one stage feeds the next.
        self.internal = [*((self.by_user, shard) for shard in range(settings.shards)), (self.lessons, 0)]
        self._keys = Keys(settings.prefix)

    def fault(self, name: str, partitions: int, configs: Mapping[str, str]) -> str | None:
        """Why a topic that exists cannot be used, and what to do. `configs` may be empty."""
        wanted, policy = self.layout[name][0], configs.get(_POLICY, "")
        if name in (self.by_user, self.changed) and partitions != wanted:
            return (
                f"has {partitions} partitions, but the settings need {wanted}. "
                "Set `shards` as it was at first, or start afresh under another prefix."
            )
        if name in (self.items, self.lessons, self.erased) and partitions != 1:
            return "must have one partition, since its order counts. Create it again."
        if name == self.erased and "delete" in policy:
            return f"may drop old records, and erased users could come back. Set its {_POLICY} to compact."
        if (
            name in (self.events, self.items, self.users, self.by_user, self.lessons, self.changed)
            and "compact" in policy
        ):
            return f"is compacted, which would drop records that count. Set its {_POLICY} to delete."
        most = int(configs.get(_RECORD_BYTES, MAX_INTERNAL_RECORD_BYTES))
        if name in (self.by_user, self.lessons, self.dead) and most < MAX_INTERNAL_RECORD_BYTES:
            return f"takes records of up to {most:,} bytes. Set its {_RECORD_BYTES} to {MAX_INTERNAL_RECORD_BYTES}."
        return None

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
        if not has_topic_ids(self._client):
            self.close()
            raise self._too_old()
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
        """Create the topics that are missing, so that they outlive a broker if there are several. Refuse unfit ones."""
        existing = self.describe(topics.layout)
        configs = self._configs(existing)
        for name, facts in existing.items():
            if not facts.id:
                raise self._too_old()
            if fault := topics.fault(name, facts.partitions, configs.get(name, {})):
                raise StateError(f"The topic {name} {fault}")
        if missing := {name: own for name, own in topics.layout.items() if name not in existing}:
            self._ask(lambda: self._create(missing))
        self._client.wait_for_topics(list(topics.layout))

    def _configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        """Empty for a topic that we may not ask about."""
        if not (resources := [ConfigResource("TOPIC", name) for name in topics]):
            return {}
        found = self._ask(lambda: self._client.describe_configs(resources, config_filter="all"))["topic"]
        return {name: {key: own["value"] for key, own in configs.items()} for name, configs in found.items()}

    def _too_old(self) -> StateError:
        return StateError(
            f"Kafka at {self._settings.kafka} gives its topics no ids, so one that is deleted and created again would "
            "go unnoticed. eddyrec needs Kafka 2.8 or later, with an inter.broker.protocol.version as high."
        )

    def _create(self, layout: Layout) -> None:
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

    def _replication(self, name: str) -> tuple[int, dict[str, Any]]:
        """How many replicas the new topic `name` is to have, and the settings that keep a failover from losing records.

        Kafka's own defaults are 1 and 1, whatever the number of brokers. A dry run shows whether these are higher.
        """
        if (brokers := len(self._client.describe_cluster()["brokers"])) == 1:
            return -1, {}
        (usual,) = self._client.create_topics({name: {}}, validate_only=True, raise_errors=False)["topics"]
        replicas = max(min(_REPLICAS, brokers), usual.get("replication_factor", -1))
        defaults = {key: own["value"] for key, own in usual.get("configs", {}).items()}
        in_sync = min(max(int(defaults.get(_IN_SYNC, 1)), 2 if replicas > 2 else 1), replicas)
        clean = {_UNCLEAN: "false"} if defaults.get(_UNCLEAN) == "true" else {}  # a service may forbid naming it
        return replicas, {_IN_SYNC: in_sync} | clean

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
            **client_options(self._settings),
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            auto_offset_reset="earliest",  # if retention overtakes it, the default would skip to the end
            fetch_max_wait_ms=20,
            **options,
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
