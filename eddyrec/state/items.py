"""The catalogue in Redis: each item's record as JSON, the set of those that may not be listed, and when more join."""

from collections.abc import Collection, Mapping, Sequence

from eddyrec.state.connection import Redis
from eddyrec.state.heads import Heads, Members, Scores, Writes
from eddyrec.state.keys import Keys

_EXPIRED_AT_ONCE = 10_000


class StoredItems:
    """Only the route worker that owns the items topic writes, so a hidden item never waits for the learner."""

    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._hidden, self._head = client, keys.hidden, keys.catalogue("head")
        self._records, self._expiring, self._closed = map(keys.catalogue, ("records", "expiring", "closed"))

    def records(self, item_ids: Sequence[str]) -> list[bytes | None]:
        return list(self._client.hmget(self._records, item_ids)) if item_ids else []

    def updates(self) -> int:
        """How many changes the records reflect."""
        return Heads(self._client).read([self._head])[0].counts.get("items_routed", 0)

    def hidden(self, item_ids: Collection[str]) -> set[str]:
        """Those of `item_ids` that are hidden, expired or deleted."""
        flags = self._client.smismember(self._hidden, list(item_ids)) if item_ids else []
        return {item_id for item_id, flag in zip(item_ids, flags, strict=True) if flag}

    def writes(self, records: Mapping[str, bytes | None], closes: Mapping[str, int], now_ms: int) -> Writes:
        return {
            self._records: records,
            self._hidden: Members({item_id: 0 < own <= now_ms or None for item_id, own in closes.items()}),
            self._expiring: Scores({item_id: own if own > now_ms else None for item_id, own in closes.items()}),
            # Those that expired or were deleted. One that is merely hidden closes at 1.
            self._closed: Scores(
                {
                    item_id: now_ms if 1 < own <= now_ms or records.get(item_id, True) is None else None
                    for item_id, own in closes.items()
                }
            ),
        }

    def lapse(self, now_ms: int, idle_ms: int) -> Writes:
        """What hides the items that have expired, or else drops those that expired or were deleted `idle_ms` ago."""
        if due := self._due(self._expiring, now_ms):
            return self.writes({}, dict.fromkeys(due, now_ms), now_ms)
        if dead := dict.fromkeys(self._due(self._closed, now_ms - idle_ms)):
            return {self._records: dead, self._hidden: Members(dead), self._closed: Scores(dead)}
        return {}

    def _due(self, key: str, until_ms: int) -> list[str]:
        return list(map(bytes.decode, self._client.zrangebyscore(key, 0, until_ms, start=0, num=_EXPIRED_AT_ONCE)))
