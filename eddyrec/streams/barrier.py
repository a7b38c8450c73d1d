"""Waits until what was just published has taken effect, by following it from stage to stage."""

import time
from collections.abc import Callable, Collection, Mapping

from eddyrec.config import Settings
from eddyrec.errors import LateError
from eddyrec.models.arrays import keys_of
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Heads
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.state.shards import Shards
from eddyrec.streams.topics import Admin, Partition, Topics

_POLL_S = 0.005
_COMMAND_HOPS = 3  # an erasure may go from a visitor to their user, and on to other visitors


class Barrier:
    def __init__(self, settings: Settings, client: Redis, admin: Admin, timeout_s: float) -> None:
        self._settings, self._client, self._admin, self._timeout_s = settings, client, admin, timeout_s
        self._keys, self._topics, self._started = Keys(settings.prefix), Topics(settings), time.monotonic()

    def for_items(self, sent: Mapping[Partition, int]) -> None:
        """`sent` has the offset after the last record in each partition."""
        self._passed(sent)
        self._passed(self._admin.end_offsets([(self._topics.lessons, 0)]))

    def for_users(self, sent: Mapping[Partition, int], user_ids: Collection[str]) -> None:
        """Until the users' state and stored lists reflect it."""
        self._passed(sent)
        shards, users = self._settings.shards, Shards(self._client, self._keys, self._settings.shards)
        links = [link.decode() for link in users.fetch("links", list(user_ids)) if link]
        for _ in range(_COMMAND_HOPS if links or (self._topics.users, 0) in sent else 1):
            self._passed(self._admin.end_offsets((self._topics.by_user, shard) for shard in range(shards)))
        lists, user_ids = Lists(self._client, self._keys), [*user_ids, *links]
        homes = dict(zip(user_ids, (keys_of(user_ids) % shards).tolist(), strict=True))
        wanted = lists.awaited(homes)

        def written() -> bool:
            behind = list(lists.awaited({user_id: homes[user_id] for user_id in wanted}))
            stored = zip(behind, lists.read(behind), strict=False)
            return all(own and own.version >= wanted[user_id] > 0 for user_id, own in stored)

        self._until(written)

    def _passed(self, offsets: Mapping[Partition, int]) -> None:
        keys = [self._topics.head_key(partition) for partition in offsets]
        self._until(
            lambda: all(
                (own.offset or 0) >= end
                for own, end in zip(Heads(self._client).read(keys), offsets.values(), strict=True)
            )
        )

    def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            if (waited := time.monotonic() - self._started) > self._timeout_s:
                raise LateError(
                    f"Kafka has it, and it will take effect, but it has not within {self._timeout_s:g} s. Do not send "
                    "it again. `eddyrec status` shows whether the workers are behind or stopped."
                )
            time.sleep(max(_POLL_S, waited / 20))
