"""Users' state in Redis, spread over shards."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eddyrec.models.arrays import keys_of
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Head, Increments
from eddyrec.state.keys import Keys
from eddyrec.state.users import CHUNK_USERS, Ids, Part, StoredUsers, UserChanges, stamped


def by_shard(user_keys: np.ndarray, shards: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each shard that has some of these users, with their indices."""
    homes = user_keys % shards
    for shard in np.flatnonzero(np.bincount(homes)).tolist():
        yield shard, np.flatnonzero(homes == shard)


class OwnedShards:
    """The profile stage's view. Every read proves ownership, so a deposed owner never teaches from another's state."""

    def __init__(
        self, client: Redis, keys: Keys, shards: int, heads: Mapping[int, Head], cutoffs: dict[int, int]
    ) -> None:
        self._client, self._keys, self._shards, self._heads = client, keys, shards, heads
        self.cutoffs = cutoffs
        self.writes: dict[int, dict[str, dict[str, Any]]] = {}  # what each shard is to commit

    def fetch(self, part: Part, user_ids: Ids) -> list[bytes | None]:
        if part == "links" and not any(head.progress.counts.get("linked") for head in self._heads.values()):
            return [None] * len(user_ids)
        user_ids = np.asarray(user_ids, object)
        groups = list(by_shard(keys_of(user_ids), self._shards))
        pipeline = self._client.pipeline(transaction=False)
        for shard, own in groups:
            pipeline.hmget(self._keys.shard(shard, part), user_ids[own].tolist())
            pipeline.hmget(self._heads[shard].key, ["token", "sequence"])
        replies = pipeline.execute()
        found = np.empty(len(user_ids), object)
        for (shard, own), values, fence in zip(groups, replies[::2], replies[1::2], strict=True):
            self._heads[shard].verify(*fence)
            if written := self.writes.get(shard, {}).get(self._keys.shard(shard, part)):
                values = map(written.get, user_ids[own].tolist(), values)
            found[own] = np.fromiter(values, object, len(own))
        return list(found.tolist())

    def put(self, part: Part, values: Mapping[str, bytes | None]) -> None:
        for (user_id, value), shard in zip(values.items(), (keys_of(values) % self._shards).tolist(), strict=True):
            self._pending(shard, part)[user_id] = value
            if part == "links" and value:
                self._heads[shard].progress.counts["linked"] = 1

    def write(self, changes: UserChanges) -> None:
        """Note the new state, and a mark that says which version still needs a list."""
        for shard, own in by_shard(changes.user_keys, self._shards):
            user_ids = changes.user_ids[own].tolist()
            self._pending(shard, "users").update(
                zip(user_ids, stamped(changes.profiles[own].tolist(), time.time()), strict=True)
            )
            self._pending(shard, "dirty").update(zip(user_ids, changes.versions[own].tolist(), strict=True))
        self.put("archives", changes.archives)

    def count_clicks(self, shard: int, codes: np.ndarray) -> None:
        counts = self.writes.setdefault(shard, {}).setdefault(self._keys.shard(shard, "clicks"), Increments())
        for code, events in Counter(map(str, codes.tolist())).items():
            counts[code] = counts.get(code, 0) + events

    def _pending(self, shard: int, part: str) -> dict[str, Any]:
        return self.writes.setdefault(shard, {}).setdefault(self._keys.shard(shard, part), {})


class Shards:
    """Everyone else's view."""

    def __init__(self, client: Redis, keys: Keys, shards: int) -> None:
        self._client, self._keys, self._shards = client, keys, shards

    def read(self, user_ids: Sequence[str]) -> StoredUsers:
        """Each user's profile and archive, those two as of one instant."""
        keys = keys_of(user_ids)
        groups = [(shard, own.tolist()) for shard, own in by_shard(keys, self._shards)]
        pipeline = self._client.pipeline()
        for shard, own in groups:
            for part in ("users", "archives"):
                pipeline.hmget(self._keys.shard(shard, part), [user_ids[n] for n in own])
        replies = pipeline.execute()
        places = np.argsort([n for _, own in groups for n in own]).tolist()
        profiles, archives = ([value for values in replies[n::2] for value in values] for n in range(2))
        return StoredUsers(keys, [profiles[place] for place in places], [archives[place] for place in places])

    def fetch(self, part: Part, user_ids: Sequence[str]) -> list[bytes | None]:
        pipeline = self._client.pipeline(transaction=False)
        for user_id, shard in zip(user_ids, (keys_of(user_ids) % self._shards).tolist(), strict=True):
            pipeline.hget(self._keys.shard(shard, part), user_id)
        return list(pipeline.execute())

    def chunks(self) -> Iterator[tuple[list[str], StoredUsers]]:
        """All users, some at a time. A user may come twice."""
        for shard in range(self._shards):
            for user_ids in self.scan(shard, "users", CHUNK_USERS):
                yield user_ids, self.read(user_ids)

    def scan(self, shard: int, part: str, count: int) -> Iterator[list[str]]:
        """The user ids in a shard's "users" or "dirty", about `count` at a time."""
        return map(list, self.entries(shard, part, count))

    def entries(self, shard: int, part: str, count: int) -> Iterator[dict[str, bytes]]:
        """`scan`, with what is stored under each id."""
        cursor = None
        while cursor != 0:
            cursor, found = self._client.hscan(self._keys.shard(shard, part), cursor or 0, count=count)
            if found:
                yield {user_id.decode(): stored for user_id, stored in found.items()}
