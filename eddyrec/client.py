"""A running system, from Python."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import redis
from kafka.errors import KafkaError

from eddyrec.api import Api, Id
from eddyrec.config import Settings, find_system
from eddyrec.errors import UnavailableError
from eddyrec.inputs.requests import Request, identifier, plain_data
from eddyrec.listing import ClickThrough, Listing, click_through
from eddyrec.serving.stored import read_stored
from eddyrec.state import imports
from eddyrec.state.connection import Redis, connect
from eddyrec.state.heads import Heads
from eddyrec.state.items import StoredItems
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.state.versions import RedisVersions, Version
from eddyrec.streams.dead import DeadLetter
from eddyrec.streams.status import Status, read_status
from eddyrec.streams.topics import Admin, Partition, Topics

if TYPE_CHECKING:
    from eddyrec.inputs.events import Columns
    from eddyrec.inputs.lines import Lines
    from eddyrec.models.ranking.ensemble import Ensemble
    from eddyrec.models.splitting.model import Split
    from eddyrec.models.symbolic.words import Level
    from eddyrec.recovery.backups import Recovery
    from eddyrec.serving.replica import Replica
    from eddyrec.state.shards import Shards
    from eddyrec.streams.producer import Producer

WAIT_S = 30
_NAMES_S = 3


@contextmanager
def _servers() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, KafkaError) as error:
        raise UnavailableError(f"A server failed: {type(error).__name__}: {error}") from error


class Client(Api):
    """Publishes to Kafka and reads from Redis. Connections are made on first use.

    The system is found as the commands find it: in `dir`, else through EDDYREC_KAFKA and EDDYREC_REDIS or
    eddyrec.toml, else in ./.eddyrec.
    """

    def __init__(self, dir: str | Path | None = None, *, settings: Settings | None = None) -> None:
        self.settings = settings or find_system(None if dir is None else Path(dir))
        self.topics, self._keys = Topics(self.settings), Keys(self.settings.prefix)
        self._replica_lock, self._outdated = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> None:
        """Make the connections now. Do that before threads share the client."""
        with _servers():
            _ = self._redis, self._producer

    def close(self) -> None:
        self.__dict__.pop("_replica", None)
        for name in ("_producer", "_admin", "_redis"):
            if name in self.__dict__:
                self.__dict__.pop(name).close()

    def answer(self, requests: Sequence[Request]) -> list[Listing]:
        """From the stored lists where they will do. The first list that has to be computed loads the item model."""
        return self.complete(list(zip(requests, self.read_stored(requests), strict=True)))

    def read_stored(self, requests: Sequence[Request]) -> list[Listing | None]:
        """None where no stored list will do."""
        if not (plain := [request for request in requests if request.may_be_stored]):
            return [None] * len(requests)
        with _servers():
            found = iter(read_stored(self._lists, self._items, self.settings.list_size, plain))
        return [next(found) if request.may_be_stored else None for request in requests]

    def complete(self, begun: Sequence[tuple[Request, Listing | None]]) -> list[Listing]:
        """Each request comes with what `read_stored` found for it. The missing lists are computed."""
        computed: Iterator[Listing] = iter(())
        if missing := [request for request, found in begun if found is None]:
            with self.replica() as replica:
                computed = iter(replica.answer(missing))
        return [next(computed) if found is None else found for _, found in begun]

    @contextmanager
    def replica(self) -> "Iterator[Replica]":
        """The copy of the item model, for this thread alone."""
        with _servers(), self._replica_lock:
            if self._outdated:
                self._outdated = False
                self._replica.follow(fully=True)
            yield self._replica

    def learn(self, events: Any, wait: bool = False) -> None:
        """Returns once Kafka has the events; with `wait`, once their users' state and lists reflect them."""
        from eddyrec.inputs import frames  # reading a list needs neither pandas nor numba

        self.send_events(frames.read_frame(events), WAIT_S * wait)

    def send_events(self, columns: "Columns", wait_s: float) -> None:
        from eddyrec.inputs import frames, lines

        frames.raise_first((encoded := lines.of_columns(columns)).refusals)
        self.wait_for(self.publish(self.topics.events, encoded), columns.user, wait_s)

    def add_items(self, items: Any, wait: bool = False) -> None:
        from eddyrec.inputs import frames

        self.send_entries("item", frames.read_entries(items), WAIT_S * wait)

    def add_users(self, users: Any, wait: bool = False) -> None:
        from eddyrec.inputs import frames

        self.send_entries("user", frames.read_entries(users, "user"), WAIT_S * wait)

    def change(self, field: str, entry: dict[str, Any]) -> None:
        self.send_entries(field, [plain_data(entry)], WAIT_S)

    def send_entries(self, field: str, entries: list[dict[str, Any]], wait_s: float) -> None:
        """Publish records of items or of users, as `field` says, or none if any is bad."""
        from eddyrec.inputs import events, frames, lines
        from eddyrec.stages.catalogue import revise

        encoded = lines.of_dicts(entries, field)
        if field == "item" and any(entry.get("merge") for entry in entries):
            with _servers():  # a merge may make an item too large
                encoded.refusals.update(revise(entries, self._items.records).refusals)
        (frames.raise_first if len(entries) > 1 else events.raise_reason)(encoded.refusals)
        user_ids = [str(own[name]) for own in entries for name in ("user", "visitor") if own.get(name) is not None]
        self.wait_for(self.publish(getattr(self.topics, f"{field}s"), encoded), user_ids, wait_s)

    def publish(
        self, topic: str, encoded: "Lines", file: int = 0, on_progress: Callable[[int], None] = lambda _: None
    ) -> dict[Partition, int]:
        """Send checked lines, and return the offset after them. With a `file` digest, each is taken once ever."""
        with _servers():
            if file:
                imports.register(self._redis, self._keys, file, encoded.numbering)
            return self._producer.publish(topic, encoded.lines, file, on_progress)

    def export_user(self, user: Id) -> dict[str, Any]:
        from eddyrec.stages import insight

        user_id = identifier("user", user)
        with _servers():
            # The names of items, types and context are with the learner, which may be a moment behind.
            progress = partial(Heads(self._redis).read_learning, self._keys, self.settings.shards)
            applied, deadline = progress()[0], time.monotonic() + _NAMES_S
            while progress()[1].counts.get("learned", 0) < applied and time.monotonic() < deadline:
                time.sleep(0.02)
            ensemble, users = self._stored("context")
            return insight.export(ensemble, user_id, users.fetch)

    def some_users(self, limit: int = 8) -> list[str]:
        """The ids of a few users, in no order."""
        from eddyrec.state.shards import Shards

        with _servers():
            users, shards = Shards(self._redis, self._keys, self.settings.shards), range(self.settings.shards)
            return list(islice((own for n in shards for ids in users.scan(n, "users", limit) for own in ids), limit))

    def click_through(self) -> list[ClickThrough]:
        with _servers():
            return click_through(self._lists.clicks(self.settings.shards))

    def status(self) -> Status:
        with _servers():
            return read_status(self.settings, self._redis, self._admin)

    def dead_letters(self, limit: int = 20) -> list[DeadLetter]:
        """The latest refused records, newest first."""
        from eddyrec.recovery import dead_letters

        with _servers():
            return dead_letters.latest(self._admin, self.topics, limit)

    def replay_dead_letters(self, reason: str = "", corrected: Mapping[str, str] | None = None) -> int:
        """Send again, once, those whose reason has this text. With `corrected`, only its origins, with its texts."""
        from eddyrec.recovery import dead_letters

        def choose(letter: DeadLetter) -> str | None:
            text = letter.text if corrected is None else corrected.get(letter.origin)
            return text if reason in letter.reason else None

        with _servers():
            return dead_letters.replay(self._admin, self.settings, choose)

    def back_up(self, path: str | Path) -> None:
        """Write the state in Redis to a file. Meanwhile lists are served, and new records wait in Kafka."""
        with _servers():
            self._recovery().back_up(Path(path))

    def restore(self, path: str | Path, accept_loss: bool = False) -> None:
        """Replace the state in Redis with a backup. The workers then apply what Kafka has had since."""
        with _servers():
            self._recovery().restore(Path(path), accept_loss)

    def rebuild(self, accept_loss: bool = False) -> None:
        """Drop the state in Redis. The workers then learn all again from the input topics."""
        with _servers():
            self._recovery().rebuild(accept_loss)

    def profile(self, user: str | int) -> "list[Level]":
        """As `Recommender.profile`. This and `splits` load part of the item model: too slow for serving."""
        from eddyrec.stages import insight

        with _servers():
            ensemble, users = self._stored("cmbf")
            return insight.profile(ensemble, users.read([identifier("user", user)]))

    def splits(self, limit: int = 20) -> "list[Split]":
        """As `Recommender.splits`."""
        from eddyrec.stages import insight

        with _servers():
            ensemble, users = self._stored("splitting")
            return insight.splits(ensemble, users.chunks(), limit)

    def versions(self) -> dict[str, list[Version]]:
        """For each trained model, its latest versions, oldest first."""
        with _servers():
            return RedisVersions(self._redis, self._keys).all()

    def roll_back(self, model: str = "sequence") -> tuple[Version, Version | None]:
        """Withdraw the serving version of `model`. Returns it, and the one that serves now."""
        with _servers():
            return RedisVersions(self._redis, self._keys).roll_back(model)

    def wait(self, timeout_s: float = 60, on_status: Callable[[Status], None] = lambda _: None) -> Status:
        """Wait until all that was published is learned and in the lists, or `timeout_s` pass without progress."""
        last, deadline = None, 0.0
        while True:
            on_status(status := self.status())
            if not status.lag_events and not status.lists_pending:
                self._outdated = True
                return status
            if status != last:
                last, deadline = status, time.monotonic() + timeout_s
            elif time.monotonic() > deadline:
                raise UnavailableError(
                    f"No progress for {timeout_s:g} s, with {status.lag_events:,} events and {status.lists_pending:,} "
                    "lists to go. Are the workers running? Nothing is lost: they go on when started."
                )
            time.sleep(0.1)

    def wait_for(self, sent: dict[Partition, int], user_ids: list[str], wait_s: float) -> None:
        """Wait until what `publish` sent, for these users, has taken effect."""
        from eddyrec.streams.barrier import Barrier

        if wait_s and sent:
            with _servers():
                barrier = Barrier(self.settings, self._redis, self._admin, wait_s)
                if (self.topics.items, 0) in sent:
                    barrier.for_items(sent)
                    self._outdated = True
                else:
                    barrier.for_users(sent, set(user_ids))

    def _record(self, item_id: str) -> bytes | None:
        with _servers():
            return self._items.records([item_id])[0]

    def _recovery(self) -> "Recovery":
        from eddyrec.recovery.backups import Recovery

        return Recovery(self.settings, self._redis, self._admin)

    def _stored(self, model: str) -> "tuple[Ensemble, Shards]":
        from eddyrec.state.checkpoints import load_models
        from eddyrec.state.shards import Shards

        ensemble = load_models(self._redis, self._keys, self.settings.model, [model])
        return ensemble, Shards(self._redis, self._keys, self.settings.shards)

    @cached_property
    def _replica(self) -> "Replica":
        from eddyrec.serving.replica import Replica

        return Replica(self.settings, self._redis)

    @property
    def _lists(self) -> Lists:
        return Lists(self._redis, self._keys)

    @property
    def _items(self) -> StoredItems:
        return StoredItems(self._redis, self._keys)

    @cached_property
    def _producer(self) -> "Producer":
        from eddyrec.streams.producer import Producer

        self._admin.create(self.topics)
        return Producer(self.settings)

    @cached_property
    def _redis(self) -> Redis:
        return connect(self.settings.redis)

    @cached_property
    def _admin(self) -> Admin:
        return Admin(self.settings)
