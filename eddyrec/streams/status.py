"""Counts and lag, worked out from Kafka and Redis alone, so they are right when no worker runs."""

from collections import Counter
from typing import Any

import msgspec

from eddyrec.config import Settings
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Heads
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.streams.topics import Admin, Topics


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
    users: int
    items: int
    lists_pending: int  # users whose list is behind their latest event, or far behind the item model
    shards_refreshing: int  # shards with lists made from an earlier item model
    quality: dict[str, Any]


def read_status(settings: Settings, client: Redis, admin: Admin) -> Status:
    keys, topics, shards = Keys(settings.prefix), Topics(settings), range(settings.shards)
    facts = admin.describe([*topics.inputs, topics.by_user, topics.lessons])
    stages = {
        stage: [(topic, number) for topic in own if topic in facts for number in range(facts[topic].partitions)]
        for stage, own in {"route": topics.inputs, "profile": [topics.by_user], "learn": [topics.lessons]}.items()
    }
    heads = {partition: topics.head_key(partition) for own in stages.values() for partition in own}
    # Redis is read before Kafka, so a lag of zero means that everything published before this call is in.
    progress = dict(zip(heads, Heads(client).read(heads.values()), strict=True))
    ends = admin.end_offsets(heads)
    unread = admin.first_offsets(partition for partition, own in progress.items() if own.offset is None)
    counts: Counter[str] = Counter()
    for own in progress.values():
        counts.update(own.counts)
    lag = {
        stage: sum(
            max(ends[partition] - unread.get(partition, progress[partition].offset or 0), 0) for partition in own
        )
        for stage, own in stages.items()
    }
    # Internal records hold many events, which the stages on either side have counted.
    for stage, events in (
        ("profile", counts["routed"] - sum(counts[name] for name in ("applied", "duplicate", "impressions", "erased"))),
        ("learn", counts["applied"] - counts["learned"]),
    ):
        lag[stage] = max(events, 1) if lag[stage] else 0
    lists, stamp = Lists(client, keys).facts(shards).values(), Lists(client, keys).model_stamp()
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
        users=sum(own.users for own in lists),
        items=counts["items"],
        lists_pending=sum(own.users if own.outgrown(counts["learned"]) else own.dirty for own in lists),
        shards_refreshing=sum(own.refresh.stamp != stamp for own in lists),
        quality=msgspec.json.decode(learner.note) if learner and learner.note else {},
    )
