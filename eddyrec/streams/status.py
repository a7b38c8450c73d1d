"""Counts and lag, worked out from Kafka and Redis alone, so they are right when no worker runs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from eddyrec.config import Settings
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Heads, Progress
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists, ShardFacts
from eddyrec.streams.topics import Admin, Partition, Topics


class Status(msgspec.Struct):
    events_applied: int  # in users' state
    events_learned: int  # in the stored item model
    events_rejected: int
    events_duplicate: int
    events_erased: int  # dropped on arrival, being older than their user's erasure
    impressions: int
    lag_events: int  # published and not yet learned; a batch that route has not read counts as one
    lag_by_stage: dict[str, int]
    items_rejected: int
    users_rejected: int
    users_expired: int  # idle users, and visitors' links to them
    items_expired: int
    users: int
    items: int
    lists_pending: int  # users whose list is behind their latest event, or far behind the item model
    shards_refreshing: int  # shards with lists made from an earlier item model
    quality: dict[str, Any]


class Listed(NamedTuple):
    shards: dict[int, ShardFacts]
    stamp: bytes  # of the item model


def stages_of(topics: Topics) -> dict[str, str]:
    """The stage that reads each topic whose offsets are in Redis."""
    return dict.fromkeys(topics.inputs, "route") | {topics.by_user: "profile", topics.lessons: "learn"}


def find_partitions(topics: Topics, admin: Admin) -> list[Partition]:
    facts = admin.describe(names := stages_of(topics))
    return [(topic, number) for topic in names if topic in facts for number in range(facts[topic].partitions)]


def read_progress(topics: Topics, client: Redis, partitions: list[Partition]) -> dict[Partition, Progress]:
    return dict(zip(partitions, Heads(client).read(map(topics.head_key, partitions)), strict=True))


def find_unread(admin: Admin, progress: Mapping[Partition, Progress]) -> dict[Partition, range]:
    """The offsets that are still to be read."""
    ends = admin.end_offsets(progress)
    firsts = admin.first_offsets(partition for partition, own in progress.items() if own.offset is None)
    return {place: range(firsts.get(place, own.offset or 0), ends[place]) for place, own in progress.items()}


def read_listed(settings: Settings, client: Redis) -> Listed:
    lists = Lists(client, Keys(settings.prefix))
    return Listed(lists.facts(range(settings.shards)), lists.model_stamp())


def read_status(settings: Settings, client: Redis, admin: Admin) -> Status:
    topics = Topics(settings)
    # Redis is read before Kafka, so a lag of zero means that everything published before this call is in.
    progress = read_progress(topics, client, find_partitions(topics, admin))
    return status_of(topics, progress, find_unread(admin, progress), read_listed(settings, client))


def status_of(
    topics: Topics, progress: Mapping[Partition, Progress], unread: Mapping[Partition, range], listed: Listed
) -> Status:
    counts: Counter[str] = Counter()
    for own in progress.values():
        counts.update(own.counts)
    stages = stages_of(topics)
    lag = dict.fromkeys(stages.values(), 0)
    for (topic, _), offsets in unread.items():
        lag[stages[topic]] += len(offsets)
    # Internal records hold many events, which the stages on either side have counted.
    for stage, events in (
        ("profile", counts["routed"] - sum(counts[name] for name in ("applied", "duplicate", "impressions", "erased"))),
        ("learn", counts["applied"] - counts["learned"]),
    ):
        lag[stage] = max(events, 1) if lag[stage] else 0
    lists, stamp = listed.shards.values(), listed.stamp
    learner = progress.get((topics.lessons, 0))
    return Status(
        events_applied=counts["applied"],
        events_learned=counts["learned"],
        events_rejected=counts["rejected"],
        events_duplicate=counts["duplicate"],
        events_erased=counts["erased"],
        impressions=counts["impressions"],
        lag_events=sum(lag.values()),
        lag_by_stage=lag,
        items_rejected=counts["items_rejected"],
        users_rejected=counts["users_rejected"],
        users_expired=counts["expired"],
        items_expired=counts["retired"],
        users=sum(own.users for own in lists),
        items=counts["items"],
        lists_pending=sum(own.users if own.outgrown(counts["learned"]) else own.dirty for own in lists),
        shards_refreshing=sum(own.refresh.stamp != stamp for own in lists),
        quality=msgspec.json.decode(learner.note) if learner and learner.note else {},
    )
