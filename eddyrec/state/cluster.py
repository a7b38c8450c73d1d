"""Redis Cluster, behind the interface of a single Redis. The rules for code that is to work on both:

- A transaction is whole only within a slot. Keys that must change, or be read, together share a hash tag. Commands
  for one slot keep their order; those for different slots have none.
- A script names all its keys, and they lie in one slot. So do the keys of any other command, except MGET.
- WATCH goes through `client.transaction`, once for each group that `by_slot` gives.
- Anything may be sent twice, and in a failover one node may go back in time while the others do not.
- INFO and the like are asked of each of `primaries`.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self, TypeVar

import redis
from redis import exceptions as faults
from redis.commands import CoreCommands

T = TypeVar("T")

_PATIENCE_S = 10  # after that a worker restarts, and a reader gets an error
_MAX_PAUSE_S = 0.5
_REPLICAS_MS = 1000
# What a failover or a resharding causes. RedisClusterException alone is no RedisError.
_PASSING = (
    faults.AskError,
    faults.TryAgainError,
    faults.ClusterError,
    faults.ConnectionError,
    faults.TimeoutError,
    faults.RedisClusterException,
)


class _Command(NamedTuple):
    place: int
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Cluster(redis.RedisCluster):
    """redis-py follows the slots and routes single commands. Its pipelines refuse a transaction over several slots."""

    _started = False

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except faults.RedisClusterException as error:
            raise faults.ClusterError(str(error)) from None
        self._started = True

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        execute = super().execute_command
        return self.patiently(lambda: execute(*arguments, **options))

    def pipeline(self, transaction: bool = True) -> Any:  # type: ignore[override]
        return _Pipeline(self, transaction)  # type: ignore[abstract]

    def transaction(self, func: Callable[[Any], Any], *watches: str, **options: Any) -> Any:
        return self.patiently(lambda: self._node_of(watches[0]).transaction(func, *watches, **options))

    def mget(self, keys: Any, *more: Any) -> Any:
        pipeline = self.pipeline(transaction=False)
        for key in [keys, *more] if isinstance(keys, str | bytes) else [*keys, *more]:
            pipeline.get(key)
        return pipeline.execute()

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Try again, with a fresh map of the slots, while they are moving or a node is away."""
        started = time.monotonic()
        while True:
            try:
                return attempt()
            except _PASSING as error:
                waited_s = time.monotonic() - started
                if not self._started or isinstance(error, faults.AuthenticationError):
                    raise
                if waited_s > _PATIENCE_S:
                    raise faults.ClusterError(
                        f"Redis Cluster did not settle within {_PATIENCE_S} s. {type(error).__name__}: {error}"
                    ) from error
            time.sleep(min(waited_s, _MAX_PAUSE_S))
            with suppress(*_PASSING):
                self.nodes_manager.initialize()

    def _node_of(self, key: str) -> Any:
        return self.get_redis_connection(self.get_node_from_key(key))


class _Pipeline(CoreCommands):
    """All nodes work at once, so it takes one round trip. With `transaction`, each slot gets its own MULTI."""

    def __init__(self, cluster: Cluster, transaction: bool) -> None:
        self._cluster, self._transaction = cluster, transaction
        self._commands: list[_Command] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._commands = []

    def execute_command(self, *arguments: Any, **options: Any) -> Self:
        options.pop("keys", None)
        self._commands.append(_Command(len(self._commands), arguments, options))
        return self

    def execute(self, replicated: bool = False) -> list[Any]:
        """With `replicated`, give the replicas a moment to take the writes, so that a failover does not undo them."""
        commands, self._commands = self._commands, []
        pending: dict[int, list[_Command]] = defaultdict(list)
        for command in commands:
            pending[self._slot(command.arguments)].append(command)
        replies: list[Any] = [None] * len(commands)
        self._cluster.patiently(lambda: self._exchange(pending, replies, replicated))
        return replies

    def _slot(self, arguments: tuple[Any, ...]) -> int:
        # redis-py's own search for the keys is slow, and nearly all commands begin with theirs.
        if " " in arguments[0]:
            return int(self._cluster.determine_slot(*arguments) or 0)
        return int(self._cluster.keyslot(arguments[3 if arguments[0].startswith("EVAL") else 1]))

    def _exchange(self, pending: dict[int, list[_Command]], replies: list[Any], replicated: bool) -> None:
        """Take the slots that are answered out of `pending`. All of a slot's commands go again, to keep their order."""
        nodes, errors = self._cluster.nodes_manager, []
        slots: dict[Any, list[int]] = defaultdict(list)
        for slot in pending:
            slots[nodes.get_node_from_slot(slot)].append(slot)
        answers: dict[int, tuple[Any, list[Any]]] = {}
        with ExitStack() as stack:
            sent = []
            for node, own in slots.items():
                client = self._cluster.get_redis_connection(node)
                stack.callback(client.connection_pool.release, connection := client.connection_pool.get_connection())
                # A connection with replies that nobody read must not be used again.
                stack.push(lambda failed, *_, connection=connection: failed and connection.disconnect())
                replicas = len(nodes.slots_cache[own[0]]) - 1 if replicated else 0
                waits = [("WAIT", replicas, _REPLICAS_MS)] if replicas else []
                lines = [line for slot in own for line in self._lines(pending[slot])]
                connection.send_packed_command(connection.pack_commands(lines + waits))
                sent.append((client, connection, own, waits))
            for client, connection, own, waits in sent:
                answers |= {slot: (client, [_read(connection) for _ in self._lines(pending[slot])]) for slot in own}
                for _ in waits:
                    connection.read_response()
        for slot, (client, found) in answers.items():
            try:
                self._settle(client, pending[slot], found, replies)
                del pending[slot]
            except _PASSING as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _lines(self, commands: list[_Command]) -> list[tuple[Any, ...]]:
        lines = [command.arguments for command in commands]
        return [("MULTI",), *lines, ("EXEC",)] if self._transaction else lines

    def _settle(self, client: Any, commands: list[_Command], found: list[Any], replies: list[Any]) -> None:
        if isinstance(found[0], faults.AskError) and len(found) == 1:  # redis-py can follow one key to its new node
            replies[commands[0].place] = self._cluster.execute_command(*commands[0].arguments, **commands[0].options)
            return
        _raise_first(found)
        if self._transaction:
            _raise_first(found := found[-1])
        for command, reply in zip(commands, found, strict=True):
            parse = client.response_callbacks.get(command.arguments[0])
            replies[command.place] = parse(reply, **command.options) if parse else reply


def _read(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error


def _raise_first(replies: Iterable[Any]) -> None:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply


def by_slot(client: Any, things: Sequence[T], key: Callable[[T], str]) -> list[Sequence[T]]:
    """`things` in groups whose keys one transaction can cover. On a single Redis that is one group."""
    if not isinstance(client, Cluster):
        return [things] if things else []
    groups: dict[int, list[T]] = defaultdict(list)
    for thing in things:
        groups[client.keyslot(key(thing))].append(thing)
    return list(groups.values())


def primaries(client: Any) -> list[Any]:
    """A client for each server that holds keys."""
    return list(map(client.get_redis_connection, client.get_primaries())) if isinstance(client, Cluster) else [client]
