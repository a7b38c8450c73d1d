"""A running system, from Python."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import redis
from kafka.errors import KafkaError

from eddyrec.config import Settings, find_system
from eddyrec.errors import UnavailableError
from eddyrec.inputs import requests
from eddyrec.state import imports
from eddyrec.state.connection import Redis, connect
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists, Recommendation
from eddyrec.state.versions import RedisVersions, Version
from eddyrec.streams.status import Status, read_status
from eddyrec.streams.topics import Admin, Topics

if TYPE_CHECKING:
    from eddyrec.inputs.lines import Lines
    from eddyrec.models.ensemble import Ensemble
    from eddyrec.models.splitting.model import Split
    from eddyrec.models.symbolic.words import Level
    from eddyrec.state.shards import Shards
    from eddyrec.streams.producer import Producer


@contextmanager
def _servers() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, KafkaError) as error:
        raise UnavailableError(f"A server failed: {type(error).__name__}: {error}") from error


class Client:
    """Publishes to Kafka and reads from Redis. Connections are made on first use.

    The system is found as the commands find it: in `dir`, else through EDDYREC_KAFKA and EDDYREC_REDIS or
    eddyrec.toml, else in ./.eddyrec.
    """

    def __init__(self, dir: str | Path | None = None, *, settings: Settings | None = None) -> None:
        self.settings = settings or find_system(None if dir is None else Path(dir))
        self.topics = Topics(self.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for name in ("_producer", "_admin", "_redis"):
            if name in self.__dict__:
                self.__dict__.pop(name).close()

    def learn(self, events: Any) -> None:
        """Publish what `Recommender.learn` takes, and return once Kafka has it. If any row is bad, none is sent."""
        from eddyrec.inputs import lines  # reading a list needs neither pandas nor numba

        self._publish_whole(self.topics.events, lines.of_events(events))

    def add_items(self, items: Any) -> None:
        """Publish what `Recommender.add_items` takes."""
        from eddyrec.inputs import lines

        self._publish_whole(self.topics.items, lines.of_entries(items, "item"))

    def add_users(self, users: Any) -> None:
        """Publish what `Recommender.add_users` takes."""
        from eddyrec.inputs import lines

        self._publish_whole(self.topics.users, lines.of_entries(users, "user"))

    def publish(
        self, topic: str, encoded: "Lines", file: int = 0, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        """Send checked lines. With a `file` digest, each is taken once ever."""
        with _servers():
            if file:
                imports.register(self._redis, Keys(self.settings.prefix), file, encoded.numbering)
            self._producer.publish(topic, encoded.lines, file, on_progress)

    def recommend(self, user: str | int, k: int = 10) -> list[Recommendation]:
        """The first `k` items of the user's stored list, else of trending. A list holds `list_size` items."""
        user_id, k = requests.identifier("user", user), requests.list_length(k)
        with _servers():
            ranked = Lists(self._redis, Keys(self.settings.prefix)).read(user_id)
        return ranked.recommendations()[:k] if ranked else []

    def status(self) -> Status:
        with _servers():
            return read_status(self.settings, self._redis, self._admin)

    def profile(self, user: str | int) -> "list[Level]":
        """As `Recommender.profile`. This and `splits` load part of the item model: too slow for serving."""
        from eddyrec.stages import insight

        with _servers():
            ensemble, users = self._stored("cmbf")
            return insight.profile(ensemble, users.read([requests.identifier("user", user)]))

    def splits(self, limit: int = 20) -> "list[Split]":
        """As `Recommender.splits`."""
        from eddyrec.stages import insight

        with _servers():
            ensemble, users = self._stored("splitting")
            return insight.splits(ensemble, users.chunks(), limit)

    def versions(self) -> dict[str, list[Version]]:
        """For each trained model, its latest versions, oldest first."""
        with _servers():
            return RedisVersions(self._redis, Keys(self.settings.prefix)).all()

    def roll_back(self, model: str = "sequence") -> tuple[Version, Version | None]:
        """Withdraw the serving version of `model`. Returns it, and the one that serves now."""
        with _servers():
            return RedisVersions(self._redis, Keys(self.settings.prefix)).roll_back(model)

    def wait(self, timeout_s: float = 60, on_status: Callable[[Status], None] = lambda _: None) -> Status:
        """Wait until all that was published is learned and in the lists, or `timeout_s` pass without progress."""
        last, deadline = None, 0.0
        while True:
            on_status(status := self.status())
            if not status.lag_events and not status.lists_pending:
                return status
            if status != last:
                last, deadline = status, time.monotonic() + timeout_s
            elif time.monotonic() > deadline:
                raise UnavailableError(
                    f"No progress for {timeout_s:g} s, with {status.lag_events:,} events and {status.lists_pending:,} "
                    "lists to go. Are the workers running? Nothing is lost: they go on when started."
                )
            time.sleep(0.1)

    def _publish_whole(self, topic: str, encoded: "Lines") -> None:
        from eddyrec.inputs import frames

        frames.raise_first(encoded.refusals)
        self.publish(topic, encoded)

    def _stored(self, model: str) -> "tuple[Ensemble, Shards]":
        from eddyrec.state.checkpoints import load_models
        from eddyrec.state.shards import Shards

        keys = Keys(self.settings.prefix)
        return load_models(self._redis, keys, self.settings.model, [model]), Shards(
            self._redis, keys, self.settings.shards
        )

    @cached_property
    def _producer(self) -> "Producer":
        from eddyrec.streams.producer import Producer

        self._admin.create(self.topics)
        return Producer(self.settings.kafka)

    @cached_property
    def _redis(self) -> Redis:
        return connect(self.settings.redis)

    @cached_property
    def _admin(self) -> Admin:
        return Admin(self.settings.kafka)
