"""The item model in Redis: the learner's checkpoints, and the replicas that follow them."""

from collections.abc import Iterator, Sequence

import msgspec

from eddyrec.config import ModelConfig
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.state import pages
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Head, Writes
from eddyrec.state.keys import STAMP_FIELD, Keys

_KEPT_CHANGES = 64  # a replica further behind than this loads everything again


class _Change(msgspec.Struct, array_like=True):
    """Which pages a checkpoint wrote. Stamps chain them, so a replica notices a Redis that went back in time."""

    stamp: bytes
    parent: bytes
    names: list[str]


def _number(stamp: bytes) -> int:
    return int(stamp.partition(b":")[0] or 0)


class StoredModel:
    """An ensemble that matches some checkpoint in Redis."""

    def __init__(self, client: Redis, keys: Keys, config: ModelConfig) -> None:
        self._client, self._config = client, config
        self._pages, self._changes = keys.model("pages"), keys.model("changes")
        self.ensemble = Ensemble(config)
        self.stamp = b""

    def checkpoint(self, head: Head) -> Writes:
        """What the learner commits with `head`: the pages changed since the last checkpoint."""
        changed = pages.dump(self.ensemble.memory, changed_only=True)
        number = _number(self.stamp) + 1
        change = _Change(b"%d:%s" % (number, head.token), self.stamp, list(changed))
        self.stamp = change.stamp
        return {
            self._pages: changed | {STAMP_FIELD: change.stamp},
            self._changes: {str(number % _KEPT_CHANGES): msgspec.msgpack.encode(change)},
        }

    def follow(self) -> bool:
        """Catch up with Redis, and say whether anything changed."""
        stamp = self.stamp
        for _ in self.follow_in_turns():
            pass
        return self.stamp != stamp

    def follow_in_turns(self) -> Iterator[None]:
        """`follow`, with pauses in which the ensemble may be used. Pages are applied only once they fit together."""
        stamp, fetched, whole = self.stamp, dict[str, bytes](), False
        while (latest := self._client.hget(self._pages, STAMP_FIELD) or b"") != stamp:
            names = self._changed(stamp, latest) if stamp else None
            if names is None:
                found = ((name.decode(), page) for name, page in self._client.hscan_iter(self._pages, count=2000))
                fetched = pages.needed(self.ensemble.memory, found)
                names, whole = [], True
            for low in range(0, len(names), pages.PAGES_PER_TURN):
                some = names[low : low + pages.PAGES_PER_TURN]
                fetched.update(zip(some, self._client.hmget(self._pages, some), strict=True))
                yield
            stamp = latest
        ensemble = Ensemble(self._config) if whole else self.ensemble
        yield from pages.load_in_turns(ensemble.memory, fetched)
        self.ensemble, self.stamp = ensemble, stamp

    def _changed(self, since: bytes, latest: bytes) -> list[str] | None:
        """The pages written between two checkpoints, or None if the record of that is gone."""
        numbers = range(_number(since) + 1, _number(latest) + 1)
        if not 0 < len(numbers) < _KEPT_CHANGES:
            return None
        names: set[str] = set()
        for stored in self._client.hmget(self._changes, [number % _KEPT_CHANGES for number in numbers]):
            change = msgspec.msgpack.decode(stored, type=_Change) if stored else None
            if change is None or change.parent != since:
                return None
            names.update(change.names)
            since = change.stamp
        return list(names) if since == latest else None


def load_models(client: Redis, keys: Keys, config: ModelConfig, names: Sequence[str]) -> Ensemble:
    """The catalogue and only these models, as of the latest checkpoint."""
    stored = StoredModel(client, keys, config.model_copy(update={"models": tuple(names)}))
    stored.follow()
    return stored.ensemble
