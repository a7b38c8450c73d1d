"""Runs a stage as a Faust agent. Every use of Faust's and aiokafka's private interfaces is in this module.

Stock Faust makes several asyncio tasks for each record, and acknowledges records whose handler failed. Here the
consumer hands the agent one message for each step, which holds many records, and Faust keeps no offsets: before every
fetch the consumer is moved to where the stage says it is. So a message that Faust drops in a rebalance is simply
fetched again.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import Any

import faust
from aiokafka import AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    InconsistentGroupProtocolError,
    InvalidSessionTimeoutError,
    KafkaError,
    NoOffsetForPartitionError,
)
from faust.transport.drivers import aiokafka as driver

from eddyrec.errors import FencedError, InputError, UnavailableError
from eddyrec.streams.backlog import Backlog, Chunk, Step
from eddyrec.streams.heart import Heart
from eddyrec.streams.stage import Output, Stage
from eddyrec.streams.topics import MAX_INTERNAL_RECORD_BYTES, Partition, Record

log = logging.getLogger(__name__)
_FAUST_LOG = logging.getLogger("faust.subclasses")  # given one of its own loggers, Faust would use ours instead

_SESSION_TIMEOUT_S = 6  # the least that brokers allow by default; a dead worker's partitions idle this long
_HEARTBEAT_S = 1
_REQUEST_TIMEOUT_S = 30
_FETCH_WAIT_S = 0.25
_GATHERED_BYTES = 200_000
_GATHER_STEPS = 4  # on a busy machine steps take longer, and then records are gathered for this many steps' time
_CHECK_S = 1.0
_STALL_S = 120
# aiokafka would try to join for ever.
_REFUSALS = {
    GroupAuthorizationFailedError: "Allow Read on that group.",
    InvalidSessionTimeoutError: f"The brokers' group.min.session.timeout.ms must be at most {_SESSION_TIMEOUT_S}000.",
    InconsistentGroupProtocolError: "Another program is in a group of that name. Choose another prefix.",
}


class Runner:
    """One stage's side of the Faust app: what to fetch, and what to do with it."""

    def __init__(self, stage: Stage, heart: Heart) -> None:
        self.stage, self.heart = stage, heart
        stage.on_progress = self._progressed
        self.backlog = Backlog(stage.step_bytes, stage.urgent)
        self.lock = asyncio.Lock()  # held while the stage or its heads are in use, and for good after a failure
        self.taken = asyncio.Event()  # the agent has the step that was handed to Faust
        self.failure: asyncio.Future[None] = asyncio.Future()
        self.offsets: dict[Partition, int] = {}
        self.polled_at = time.monotonic()
        self.step_s = 0.0  # a running mean, by the clock
        self.producer = AIOKafkaProducer(
            **stage.settings.kafka_options(),
            enable_idempotence=True,
            max_request_size=MAX_INTERNAL_RECORD_BYTES,
            max_batch_size=1_000_000,
            metadata_max_age_ms=10_000,  # a frozen leader never says that it has been replaced
            request_timeout_ms=_REQUEST_TIMEOUT_S * 1000,
        )

    @contextlib.asynccontextmanager
    async def guarded(self) -> AsyncIterator[None]:
        """An error in here ends the worker. It is kept from Faust, which would restart the agent and carry on.

        Being fenced is part of any rebalance, so then the stage only forgets all and claims anew what is its to claim.
        """
        try:
            yield
        except FencedError as error:
            log.warning("%s Going on from what is committed.", error)
            self.offsets = self.stage.own(set())
            await asyncio.sleep(_HEARTBEAT_S)  # by then we know whether the partitions have moved
        except Exception as error:
            if not self.failure.done():
                self.failure.set_exception(error)
            await asyncio.Future()

    async def own(self, assigned: Callable[[], set[Partition]]) -> dict[Partition, int]:
        async with self.lock, self.guarded():
            self.offsets = self.stage.own(assigned())
        return self.backlog.align(self.offsets)

    async def process(self, step: Step) -> None:
        async with self.lock, self.guarded():
            self.taken.set()
            if all(self.offsets.get(partition) == chunk.start for partition, chunk in step.items()):
                started = time.monotonic()
                await self._deliver(self.stage.process(step))
                self.step_s += 0.1 * (time.monotonic() - started - self.step_s)
                self.offsets |= {partition: chunk.end for partition, chunk in step.items()}
                self._progressed()

    def _progressed(self) -> None:
        self.stage.vitals.steps += 1
        self.heart.beat(self.offsets)

    async def _deliver(self, output: Output) -> None:
        """The commit order: output is acknowledged by Kafka first, and only then is its cause marked as done."""
        # An idempotent producer would try for ever, and a send that is given up must not be followed by another.
        async with asyncio.timeout(2 * _REQUEST_TIMEOUT_S):
            await asyncio.gather(*await self._send(output.records))
        self.stage.store.commit(output.commits)
        for sent in await self._send(output.hints):
            sent.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _send(self, records: list[Record]) -> list[asyncio.Future[Any]]:
        now_ms = int(time.time() * 1000)  # one time for all, by which the next stage keeps its partitions level
        return [
            await self.producer.send(own.topic, own.value, own.key, own.partition, now_ms, list(own.headers))
            for own in records
        ]

    async def tick(self) -> float:
        """Between two steps, so that a new record never waits for more than one turn of other work."""
        async with self.lock, self.guarded():
            self.heart.beat(self.offsets)
            return self.stage.tick()
        return 0


class _Consumer(driver.Consumer):
    logger = _FAUST_LOG
    runner: Runner
    _fetched_at = (0.0, 0.0)  # the last two times
    _numbers = itertools.count()

    async def seek_to_committed(self) -> Mapping[Any, int]:
        return {}

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's warnings about slow commits do not apply: it commits nothing."""

    async def _getmany(self, active_partitions: set[Any], timeout: float) -> dict[Any, list[ConsumerRecord]]:
        runner = self.runner
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await runner.taken.wait()
        runner.taken.set()
        runner.polled_at = time.monotonic()
        wait_s = min(await runner.tick(), _FETCH_WAIT_S)
        cursors = await runner.own(self.partitions)
        if runner.backlog.hungry:
            async with runner.guarded():
                runner.backlog.add(await self._thread.call_thread(self._fetch, cursors, wait_s))
        if not self.flow_active or not (step := runner.backlog.take()):
            return {}
        runner.taken.clear()
        topic, partition = next(iter(step))
        return {
            faust.types.TP(topic, partition): [
                ConsumerRecord(topic, partition, next(self._numbers), 0, 0, None, step, None, 0, 0, ())
            ]
        }

    def partitions(self) -> set[Partition]:
        return {(tp.topic, tp.partition) for tp in self.assignment()}

    async def _fetch(self, cursors: Mapping[Partition, int], wait_s: float) -> Step:
        """In the consumer's thread: the records from `cursors` on, or none if the assignment changed meanwhile."""
        consumer = self._thread._consumer
        assignment = consumer._subscription.subscription.assignment
        if assignment is None or not assignment.active or assignment.tps != cursors.keys():
            await asyncio.sleep(0.01)
            return {}
        states = {partition: assignment.state_value(partition) for partition in cursors}
        for partition, state in states.items():
            if not state.has_valid_position or state.position != cursors[partition]:
                consumer.seek(TopicPartition(*partition), cursors[partition])
        try:
            fetched = await consumer.getmany(timeout_ms=wait_s * 1000)
        except NoOffsetForPartitionError:  # raised for a new assignment, before we could seek
            return {}
        self._pace(consumer._fetcher, bool(fetched))
        if not assignment.active:
            return {}
        return {
            partition: Chunk(
                cursors[partition], state.position, fetched.get(partition, []), state.position < (state.lso or 0)
            )
            for partition, state in states.items()
        }

    def _pace(self, fetcher: Any, fetched: bool) -> None:
        """While records come thick and fast, have the broker gather them: waking for each would take all the time."""
        now, least_s = time.monotonic(), self.runner.stage.gather_s
        gather_s = min(max(_GATHER_STEPS * self.runner.step_s, least_s), 4 * least_s)
        if fetched:
            self._fetched_at = (self._fetched_at[1], now)
        busy = now < self._fetched_at[0] + 5 * gather_s
        fetcher._fetch_min_bytes = _GATHERED_BYTES if busy else 1
        fetcher._fetch_max_wait_ms = int(1000 * (gather_s if busy else _FETCH_WAIT_S))

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def housekeep(self, offsets: Mapping[Partition, int]) -> bool:
        """In the consumer's thread: wake a coordinator parked by an error, and tell Kafka's lag tools where we are.

        Returns whether they were told.
        """
        consumer = self._thread._consumer
        try:
            consumer._coordinator.check_errors()
            if offsets:
                async with asyncio.timeout(_SESSION_TIMEOUT_S):
                    await consumer.commit({TopicPartition(*partition): offset for partition, offset in offsets.items()})
        except (KafkaError, TimeoutError) as error:
            if advice := _REFUSALS.get(type(error)):
                raise InputError(f"Kafka refuses the consumer group {self.app.conf.id}. {advice}") from error
            log.debug("Could not report offsets to Kafka: %r", error)
            return False
        return True

    async def leave(self) -> None:
        """Leave the group, so that others need not wait for the session to time out."""
        with contextlib.suppress(Exception, asyncio.CancelledError):
            async with asyncio.timeout(1):
                await self._thread.call_thread(self._thread._consumer._coordinator._maybe_leave_group)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = _FAUST_LOG

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust has no settings for these. All that is fetched is taken at once, so a fetch never has to leave a
        # partition out and wait on the idle ones.
        consumer._isolation_level = "read_committed"
        consumer._consumer_timeout = 1.0
        return consumer


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Steps(faust.Schema):
    """A message's value is a step, and needs no decoding."""

    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _App(faust.App):
    logger = _FAUST_LOG

    class BootStrategy(faust.App.BootStrategy):
        enable_kafka_producer = False  # it is not idempotent; the runner has its own
        enable_web = False

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no tables to keep on disk."""

    async def on_started(self) -> None:
        """Faust would wait here for the group to be joined, which an error can put off for ever. `_watch` waits."""


def _credentials(options: Mapping[str, Any]) -> Any:
    """aiokafka's options in the form that Faust takes, only to turn them back."""
    if "sasl_mechanism" not in options:
        return options["ssl_context"] and faust.SSLCredentials(options["ssl_context"])
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=options["ssl_context"],
    )


async def run(stage: Stage, heart: Heart, group: str, on_ready: Callable[[], object], stop: asyncio.Event) -> None:
    """Run `stage` in the consumer group `group` until `stop` is set. Any failure is raised, before it is committed."""
    try:
        await _run(Runner(stage, heart), group, on_ready, stop)
    except KafkaError as error:
        raise UnavailableError(f"Kafka failed: {error!r}") from error


async def _run(runner: Runner, group: str, on_ready: Callable[[], object], stop: asyncio.Event) -> None:
    stage = runner.stage
    app = _App(
        group,
        broker=[f"kafka://{server.strip()}" for server in stage.settings.kafka.split(",")],
        broker_credentials=_credentials(stage.settings.kafka_options()),
        loop=asyncio.get_running_loop(),
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
        table_standby_replicas=0,  # selects the round-robin assignor
        stream_wait_empty=False,
        stream_recovery_delay=0,
        consumer_auto_offset_reset="none",
        consumer_metadata_max_age_ms=30_000,
        broker_client_id=group,
        broker_session_timeout=_SESSION_TIMEOUT_S,
        broker_heartbeat_interval=_HEARTBEAT_S,
        broker_rebalance_timeout=20,
        broker_request_timeout=_REQUEST_TIMEOUT_S,
    )

    @app.agent(app.topic(*stage.inputs, schema=_Steps(), acks=False), name=group)
    async def agent(steps: AsyncIterable[Step]) -> None:
        async for step in steps:
            await runner.process(step)

    app.finalize()
    consumer = app.consumer
    consumer.runner = runner
    await runner.producer.start()
    await app.start()
    tasks: list[asyncio.Future[Any]] = [
        asyncio.create_task(job) for job in (_watch(app, runner, on_ready), stop.wait())
    ]
    done, _ = await asyncio.wait([runner.failure, *tasks], return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await consumer.leave()
    done.pop().result()


async def _watch(app: Any, runner: Runner, on_ready: Callable[[], object]) -> None:
    consumer, reported = app.consumer, dict[Partition, int]()
    while not app.crashed:
        partitions = consumer.partitions()
        settled = runner.stage.held or partitions == runner.offsets.keys()
        if app.tables.recovery.completed.is_set() and not app.rebalancing and settled:
            on_ready()
        if not partitions:  # Faust does not poll then, so it cannot tell us to let go
            runner.polled_at = time.monotonic()
            await runner.own(set)
            runner.heart.beat()
        elif time.monotonic() > runner.polled_at + _STALL_S:
            raise UnavailableError(f"The consumer has not polled for {_STALL_S} s.")
        async with runner.lock, runner.guarded():
            if not app.rebalancing and consumer.partitions() == runner.offsets.keys():
                runner.stage.check()
        offsets = dict(runner.offsets)
        if await consumer._thread.call_thread(consumer.housekeep, dict(offsets.items() - reported.items())):
            reported = offsets
        await asyncio.sleep(_CHECK_S)
    raise app.crash_reason or UnavailableError("Faust stopped.")
