"""The lists that apps read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from eddyrec.state import tickets
from eddyrec.state.cluster import Cluster
from eddyrec.state.connection import Redis
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.keys import STAMP_FIELD, Keys

TRENDING = "trending"  # the name of the usual fallback
TRENDING_SIZE = 100
_GROWTH = 1.1
_SCORE_STEPS = 1e4  # scores are stored to four decimals

# KEYS: a shard's dirty marks and its users, then lists. ARGV: user, version and value for each list.
# A list is never replaced by one made from an older state, and a mark stays if its user has moved on since. Versions
# start again after an erasure, so the marked one always wins.
_WRITE = """
for k = 3, #KEYS do
  local user, version, value = ARGV[3 * k - 8], tonumber(ARGV[3 * k - 7]), ARGV[3 * k - 6]
  local stored = string.match(redis.call('GETRANGE', KEYS[k], 0, 40), '^{"version":(%d+)')
  local gone, marked = redis.call('HEXISTS', KEYS[2], user) == 0, tonumber(redis.call('HGET', KEYS[1], user)) == version
  if value == '' or gone then redis.call('DEL', KEYS[k])
  elseif marked or not stored or tonumber(stored) <= version then redis.call('SET', KEYS[k], value) end
  if gone or marked then redis.call('HDEL', KEYS[1], user) end
end
"""


class RankedList(msgspec.Struct):
    """A list to store, or one that was read. `version` is that of the user's state."""

    version: int
    items: list[str]
    scores: list[float]
    reasons: list[str]
    id: str = ""
    fallback: str | None = None
    ts: float = 0.0


class _Stored(msgspec.Struct, omit_defaults=True, gc=False):
    """Its JSON, in which `version` must come first. This is most of a user's memory, so no reason is spelled twice."""

    version: int
    items: list[str]
    scores: list[float]
    reasons: list[int]  # indices of `texts`
    texts: list[str]
    id: str
    ts: float
    format: int
    fallback: str | None = None


_DECODER = msgspec.json.Decoder(_Stored)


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
        encoded = {
            shard: [(user_id, own.version, _encode(own, now) if own.version else b"") for user_id, own in lists]
            for shard, lists in by_shard.items()
        }
        if isinstance(self._client, Cluster):
            tickets.write_lists(self._client, self._keys, encoded)
            return
        pipeline = self._client.pipeline(transaction=False)
        for shard, lists in encoded.items():
            keys = [self._keys.shard(shard, part) for part in ("dirty", "users")]
            keys += [self._keys.recs(user_id) for user_id, _, _ in lists]
            pipeline.eval(_WRITE, len(keys), *keys, *chain.from_iterable(lists))
        pipeline.execute()

    def write_trending(self, ranked: RankedList, now: float) -> None:
        self._client.set(self._keys.trending, _encode(ranked, now))

    def read(self, user_ids: Sequence[str]) -> list[RankedList | None]:
        """Each user's own list, and last trending."""
        return list(map(_decode, self._client.mget([*map(self._keys.recs, user_ids), self._keys.trending])))

    def awaited(self, shards: Mapping[str, int]) -> dict[str, int]:
        """Of these users, with their shards, those whose list is behind, with the version that it should have."""
        pipeline = self._client.pipeline(transaction=False)
        for user_id, shard in shards.items():
            pipeline.hget(self._keys.shard(shard, "dirty"), user_id)
        return {
            user_id: int(mark) for user_id, mark in zip(shards, pipeline.execute(), strict=True) if mark is not None
        }

    def clicks(self, shards: int) -> Counter[int]:
        """How many events named a list, by the code that the profile stage gave them."""
        pipeline, counts = self._client.pipeline(transaction=False), Counter[int]()
        for shard in range(shards):
            pipeline.hgetall(self._keys.shard(shard, "clicks"))
        for own in pipeline.execute():
            counts.update({int(code): int(events) for code, events in own.items()})
        return counts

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


def _decode(stored: bytes | None) -> RankedList | None:
    if not stored:
        return None
    check_version("list", (own := _DECODER.decode(stored)).format)
    return RankedList(
        own.version, own.items, own.scores, [own.texts[n] for n in own.reasons], own.id, own.fallback, own.ts
    )


def _encode(ranked: RankedList, now: float) -> bytes:
    texts: dict[str, int] = {}
    reasons = [texts.setdefault(reason, len(texts)) for reason in ranked.reasons]
    scores = [(score * _SCORE_STEPS + 0.5) // 1 / _SCORE_STEPS for score in ranked.scores]  # `round` is much slower
    rest = list(texts), ranked.id, round(now, 3), VERSIONS["list"], ranked.fallback
    return msgspec.json.encode(_Stored(ranked.version, ranked.items, scores, reasons, *rest))
