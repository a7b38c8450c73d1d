"""What the routes call: a `Client`, with the frequent work shared among requests and kept off the event loop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from eddyrec.client import Client
from eddyrec.config import FieldNames
from eddyrec.inputs import frames, lines
from eddyrec.inputs.records import decoder_for, read_records
from eddyrec.inputs.requests import Request
from eddyrec.listing import Listing
from eddyrec.monitoring.monitor import Monitor
from eddyrec.monitoring.traffic import Traffic
from eddyrec.streams.topics import Partition
from eddyrec.web.batching import Batcher

Sent = tuple[dict[Partition, int], list[str]]  # the offsets after some events, and their users

_EVENTS = decoder_for(FieldNames())
_WAITING_THREADS = 64
_IN_USE_S = 60
_UNUSED_FOLLOW_S = 3


class Service:
    """Stored lists, computed lists and events have a thread each, so a slow one holds up only its own kind."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._used_at = self._followed_at = 0.0
        self._stored, self._computed = Batcher(client.read_stored), Batcher(client.complete, self._follow)
        self._events = Batcher(self._publish)
        self._waiters = ThreadPoolExecutor(_WAITING_THREADS)
        self.monitor, self.traffic = Monitor(client.settings), Traffic()

    def close(self) -> None:
        self.monitor.close()
        for batcher in (self._stored, self._computed, self._events):
            batcher.close()
        self._waiters.shutdown(wait=False, cancel_futures=True)

    async def answer(self, requests: Sequence[Request]) -> list[Listing]:
        stored = await self._stored(requests) if any(own.may_be_stored for own in requests) else [None] * len(requests)
        if None not in stored:
            return cast(list[Listing], stored)
        self._used_at = time.monotonic()
        return await self._computed(list(zip(requests, stored, strict=True)))

    async def publish(self, records: list[bytes]) -> Sent:
        """Returns once Kafka has all of these events. If any is bad, none is sent."""
        return (await self._events([records]))[0]

    async def waiting(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do what waits for the workers. While they are stopped, that must not use up the threads of other calls."""
        return await asyncio.get_running_loop().run_in_executor(self._waiters, work, *arguments)

    def _publish(self, bodies: list[list[bytes]]) -> list[Sent]:
        records = [record for body in bodies for record in body]
        columns, undecoded = read_records(records, [_EVENTS] * len(records))
        encoded = lines.of_columns(columns)
        frames.raise_first(encoded.refusals | undecoded)
        offsets, users = self.client.publish(self.client.topics.events, encoded), iter(columns.user)
        return [(offsets, [next(users) for _ in body]) for body in bodies]

    def _follow(self) -> bool:
        """Keep the replica current. One that nobody asks needs only to stay within reach of the checkpoints."""
        now = time.monotonic()
        if self._used_at + _IN_USE_S < now < self._followed_at + _UNUSED_FOLLOW_S:
            return False
        with self.client.replica() as replica:
            more, self._followed_at = replica.follow(), now
            replica.index.follow()
        return more
