"""A copy of the item model that follows the one in Redis, for lists that are computed on request."""

import time
from collections.abc import Iterator, Sequence

import msgspec

from eddyrec.config import MAX_K, Settings
from eddyrec.inputs.requests import Request
from eddyrec.listing import Listing
from eddyrec.serving.compute import Source, compute
from eddyrec.serving.rules import Index
from eddyrec.serving.versions import Serving
from eddyrec.state.checkpoints import StoredModel
from eddyrec.state.connection import Redis
from eddyrec.state.items import StoredItems
from eddyrec.state.keys import Keys
from eddyrec.state.shards import Shards
from eddyrec.state.versions import RedisVersions

_POLL_S = 0.2
_STALE_S = 1.0  # a replica that was left alone this long catches up before it answers
_RETRIES = 12


class Replica:
    """Use it from one thread at a time."""

    def __init__(self, settings: Settings, client: Redis) -> None:
        keys = Keys(settings.prefix)
        self._model, self._items = StoredModel(client, keys, settings.model), StoredItems(client, keys)
        self._serving = Serving(RedisVersions(client, keys), settings.model)
        self._users = Shards(client, keys, settings.shards)
        self.index = Index(self._model.ensemble, self._items.records, self._items.updates)
        self._following: Iterator[None] | None = None
        self._polled_at = self._used_at = -_STALE_S

    def follow(self, fully: bool = False) -> bool:
        """Do one short turn of catching up, or all of it, and say whether more is to do."""
        now = time.monotonic()
        fully, self._used_at = fully or now > self._used_at + _STALE_S, now
        self._serving.follow(wait=fully)
        if fully:
            self._turn(whole=True)
        if self._following is None and (fully or now > self._polled_at + _POLL_S):
            self._following, self._polled_at = self._model.follow_in_turns(), now
        self._turn(whole=fully)
        if self.index.ensemble is not self._model.ensemble:
            self.index = Index(self._model.ensemble, self._items.records, self._items.updates)
        self.index.paused = self._following is not None
        self._model.ensemble.memory.fitted = self._serving.fitted
        return self.index.paused

    def answer(self, requests: Sequence[Request]) -> list[Listing]:
        self.follow()
        source = Source(self.index, self._users.read, self._serving.number, int(time.time() * 1000))
        answers = compute(source, requests)
        hidden = self._items.hidden({own.item for answer in answers for own in answer})
        return [
            self._without(hidden, source, request, answer) if hidden and request.kind != "ratings" else answer
            for request, answer in zip(requests, answers, strict=True)
        ]

    def _turn(self, whole: bool) -> None:
        following, self._following = self._following, None  # after an error it starts afresh
        for _ in following or ():
            if not whole:
                self._following = following
                return

    def _without(self, hidden: set[str], source: Source, request: Request, answer: Listing) -> Listing:
        """Redis knows of a hidden item before the learner does. Ever longer lists show which others to leave out."""
        exclude, k = list(request.exclude), request.k
        for _ in range(_RETRIES):
            if not (flagged := [own.item for own in answer if own.item in hidden]):
                break
            exclude, k = exclude + flagged, min(2 * k, MAX_K)
            longer, answer = compute(
                source, [msgspec.structs.replace(request, k=own, exclude=exclude) for own in (k, request.k)]
            )
            hidden = self._items.hidden({own.item for own in [*longer, *answer]})
            exclude += hidden
        return request.answer([own for own in answer if own.item not in hidden], answer.id, answer.fallback)
