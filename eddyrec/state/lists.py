"""The lists that apps read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from eddyrec.state.connection import Redis
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.keys import STAMP_FIELD, Keys

_GROWTH = 1.1

# KEYS: a shard's dirty marks and its users, then lists. ARGV: user, version and value for each list.
# A list is never replaced by one made from an older state, and a mark stays if its user has moved on since.
_WRITE = """
for k = 3, #KEYS do
  local user, version, value = ARGV[3 * k - 8], tonumber(ARGV[3 * k - 7]), ARGV[3 * k - 6]
  local stored = string.match(redis.call('GETRANGE', KEYS[k], 0, 40), '^{"version":(%d+)')
  if value == '' then redis.call('DEL', KEYS[k])
  elseif not stored or tonumber(stored) <= version then redis.call('SET', KEYS[k], value) end
  local gone = version == 0 and redis.call('HEXISTS', KEYS[2], user) == 0
  if gone or tonumber(redis.call('HGET', KEYS[1], user)) == version then redis.call('HDEL', KEYS[1], user) end
end
"""


@dataclass(frozen=True, slots=True)
class Recommendation:
    """One item of a list. `score` is its estimated share of the user's next choice, among the candidates."""

    item: str
    score: float
    reason: str


class RankedList(msgspec.Struct):
    """A list as it is stored. `version` is how many of the user's events it reflects, and must come first."""

    version: int
    items: list[str]
    scores: list[float]
    reasons: list[str]
    ts: float = 0.0
    format: int = VERSIONS["list"]

    def recommendations(self) -> list[Recommendation]:
        return list(map(Recommendation, self.items, self.scores, self.reasons))


class Refresh(NamedTuple):
    """When a shard's lists were last all recomputed, and from which item model."""

    ts: float = 0.0
    learned: int = 0
    stamp: bytes = b""


class ShardFacts(NamedTuple):
    users: int
    dirty: int
    refresh: Refresh

    def outgrown(self, learned: int) -> bool:
        """Whether the lists were made from a model that knew much less, or from one that Redis has since lost."""
        return not self.refresh.learned <= learned <= self.refresh.learned * _GROWTH


class Lists:
    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._keys = client, keys

    def write(self, by_shard: Mapping[int, Sequence[tuple[str, RankedList]]], now: float) -> None:
        """Store users' lists and clear their marks. A user with no state loses the list."""
        pipeline = self._client.pipeline(transaction=False)
        for shard, lists in by_shard.items():
            arguments: list[object] = []
            for user_id, ranked in lists:
                arguments += user_id, ranked.version, _encode(ranked, now) if ranked.version else b""
            keys = [self._keys.shard(shard, part) for part in ("dirty", "users")]
            keys += [self._keys.recs(user_id) for user_id, _ in lists]
            pipeline.eval(_WRITE, len(keys), *keys, *arguments)
        pipeline.execute()

    def write_trending(self, ranked: RankedList, now: float) -> None:
        self._client.set(self._keys.trending, _encode(ranked, now))

    def hide(self, flags: Mapping[str, bool]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for item_id, hidden in flags.items():
            (pipeline.sadd if hidden else pipeline.srem)(self._keys.hidden, item_id)
        pipeline.execute()

    def read(self, user_id: str) -> RankedList | None:
        """The user's list, else trending, without hidden items."""
        stored = self._client.get(self._keys.recs(user_id)) or self._client.get(self._keys.trending)
        if stored is None:
            return None
        ranked = msgspec.json.decode(stored, type=RankedList)
        check_version("list", ranked.format)
        if ranked.items and any(hidden := self._client.smismember(self._keys.hidden, ranked.items)):
            for name in ("items", "scores", "reasons"):
                setattr(
                    ranked, name, [value for value, flag in zip(getattr(ranked, name), hidden, strict=True) if not flag]
                )
        return ranked

    def facts(self, shards: Sequence[int]) -> dict[int, ShardFacts]:
        pipeline = self._client.pipeline(transaction=False)
        for shard in shards:
            pipeline.hlen(self._keys.shard(shard, "users")).hlen(self._keys.shard(shard, "dirty"))
            pipeline.get(self._keys.shard(shard, "refresh"))
        replies = pipeline.execute()
        return {
            shard: ShardFacts(users, dirty, msgspec.msgpack.decode(refresh, type=Refresh) if refresh else Refresh())
            for shard, users, dirty, refresh in zip(shards, replies[::3], replies[1::3], replies[2::3], strict=True)
        }

    def model_stamp(self) -> bytes:
        """Names the latest checkpoint of the item model, and the serving versions of the trained ones."""
        keys = self._keys.model("pages"), self._keys.trained("ledgers")
        return b"".join(self._client.hget(key, STAMP_FIELD) or b"" for key in keys)

    def note_refreshed(self, shard: int, refresh: Refresh) -> None:
        self._client.set(self._keys.shard(shard, "refresh"), msgspec.msgpack.encode(refresh))


def _encode(ranked: RankedList, now: float) -> bytes:
    ranked.ts = round(now, 3)
    return msgspec.json.encode(ranked)
