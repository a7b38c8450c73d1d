"""A snapshot and a server's traffic as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from eddyrec.monitoring.snapshot import Snapshot
from eddyrec.monitoring.traffic import Traffic
from eddyrec.roles import Role
from eddyrec.state.histogram import BOUNDS_S, Histogram
from eddyrec.streams.heart import memory_bytes
from eddyrec.streams.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_EDGES = [*(str(float(bound)) for bound in BOUNDS_S), "+Inf"]
_FAILED = ("failed", "interrupted", "damaged")

Values = Mapping[Any, Any]  # by the value of the one label, or by a tuple of all


def _labelled(values: Values) -> Iterator[tuple[list[str], Any]]:
    for labels, value in values.items():
        if value is not None:
            yield list(map(str, labels if isinstance(labels, tuple) else [labels])), value


def _gauge(name: str, meaning: str, labels: str, values: Values, kind: Any = GaugeMetricFamily) -> Metric:
    family = kind(f"eddyrec_{name}", meaning, labels=labels.split())
    for own in _labelled(values):
        family.add_metric(*own)
    return family


def _counter(name: str, meaning: str, labels: str, values: Values) -> Metric:
    return _gauge(name, meaning, labels, values, CounterMetricFamily)


def _histogram(name: str, meaning: str, labels: str, values: Mapping[Any, Histogram | None]) -> Metric:
    family = HistogramMetricFamily(f"eddyrec_{name}", meaning, labels=labels.split())
    for own, histogram in _labelled(values):
        family.add_metric(own, list(zip(_EDGES, accumulate(histogram.counts), strict=False)), histogram.total_s)
    return family


def _lag(snapshot: Snapshot) -> Iterator[Metric]:
    for name, field, meaning in (
        ("lag_events", "events", "Events that a stage has yet to take; for rank, users awaiting a list."),
        ("lag_seconds", "seconds", "Age of the oldest record that a stage has not read."),
        ("stage_stuck_seconds", "stuck_s", "For how long a stage has had work and made no progress."),
        ("stage_stalled", "stalled", "1 once that is stall_s or more."),
    ):
        yield _gauge(name, meaning, "stage", {own.stage: getattr(own, field) for own in snapshot.stages})
    partitions = {(stage.stage, own.topic, own.partition): own for stage in snapshot.stages for own in stage.partitions}
    for unit in ("events", "seconds"):
        values = {labels: getattr(own, unit) for labels, own in partitions.items()}
        yield _gauge(f"partition_lag_{unit}", f"The lag in {unit} of one partition.", "stage topic partition", values)


def _counts(status: Status) -> Iterator[Metric]:
    for name, meaning, value in (
        ("events_applied", "Events in users' state.", status.events_applied),
        ("events_learned", "Events in the stored item model.", status.events_learned),
        ("impressions", "Impressions taken.", status.impressions),
        ("quality_scored_events", "Events scored before they were learned.", status.quality.get("scored", 0)),
        ("quality_drifts", "Changes found in live quality.", status.quality.get("drifts", 0)),
    ):
        yield _counter(name, meaning, "", {(): value})
    dropped = {"duplicate": status.events_duplicate, "erased": status.events_erased}
    yield _counter("events_dropped", "Valid events that were left out on purpose.", "reason", dropped)
    dead = {"event": status.events_rejected, "item": status.items_rejected, "user": status.users_rejected}
    yield _counter("dead_letters", "Refused records.", "kind", dead)
    expired = {"user": status.users_expired, "item": status.items_expired}
    yield _counter("expired", "Users and items that were dropped for being idle.", "kind", expired)
    yield _gauge("users", "Users with state.", "", {(): status.users})
    yield _gauge("items", "Items in the item model.", "", {(): status.items})
    yield _gauge("lists_pending", "Users whose list is behind them, or the item model.", "", {(): status.lists_pending})
    yield _gauge("quality_ndcg", "Live NDCG@10 of the ranker and each model.", "model", status.quality.get("ndcg", {}))


def _workers(snapshot: Snapshot, stall_s: float) -> Iterator[Metric]:
    beats = {(beat.role, beat.name): beat for beat in snapshot.workers}
    live = {labels: beat for labels, beat in beats.items() if beat.silent_s(snapshot.ts) <= stall_s}
    roles = Counter(role for role, _ in live)
    yield _gauge("workers", "Workers with a fresh heartbeat.", "role", {role.value: roles[role] for role in Role})
    silences = {labels: beat.silent_s(snapshot.ts) for labels, beat in beats.items()}
    yield _gauge("worker_silent_seconds", "Time since a worker's last heartbeat.", "role worker", silences)
    sizes = {labels: beat.memory_bytes for labels, beat in live.items()}
    yield _gauge("worker_memory_bytes", "A worker's resident memory.", "role worker", sizes)
    latencies = {beat.name: beat.vitals.latency for beat in beats.values()}
    yield _histogram("event_to_list_seconds", "From an event's record to its user's stored list.", "worker", latencies)
    tables = next((beat.vitals.tables for beat in live.values() if beat.vitals.tables and beat.partitions), {})
    for unit in ("rows", "bytes"):
        values = {name: getattr(size, unit) for name, size in tables.items()}
        yield _gauge(f"model_table_{unit}", f"The {unit} of a table of the item model.", "table", values)


def _training(snapshot: Snapshot) -> Iterator[Metric]:
    ledgers = snapshot.versions.items()
    serving = {model: own for model, versions in ledgers for own in versions if own.state == "serving"}
    ended = {model: own for model, versions in ledgers for own in versions if own.state != "training"}  # the last wins
    for name, meaning, versions, field in (
        ("model_version", "The number of the serving version.", serving, "number"),
        ("model_score", "The serving version's score on validation.", serving, "score"),
        ("training_timestamp_seconds", "When the last finished training began.", ended, "ts"),
        ("training_duration_seconds", "How long it took.", ended, "seconds"),
    ):
        yield _gauge(name, meaning, "model", {model: getattr(own, field) for model, own in versions.items()})
    failed = {model: own.state in _FAILED for model, own in ended.items()}
    yield _gauge("training_failed", "1 if it failed, was interrupted or left a damaged file.", "model", failed)
    running = {model: any(own.state == "training" for own in versions) for model, versions in ledgers}
    yield _gauge("training_running", "1 while a model is being trained.", "model", running)


def _http(traffic: Traffic) -> Iterator[Metric]:
    used = {labels: own for labels, own in traffic.items() if own.statuses}
    counts = {(*labels, status): n for labels, own in used.items() for status, n in dict(own.statuses).items()}
    yield _counter("http_requests", "Requests that this server answered.", "method route status", counts)
    durations = {labels: own.durations for labels, own in used.items()}
    yield _histogram("http_request_seconds", "Time in a route's handler.", "method route", durations)
    yield _gauge("http_memory_bytes", "This server's resident memory.", "", {(): memory_bytes()})


@dataclass
class Metrics(Collector):
    """What is not known is left out, and never given as zero."""

    snapshot: Snapshot
    traffic: Traffic
    stall_s: float

    def text(self) -> bytes:
        return generate_latest(self)  # type: ignore[arg-type, unused-ignore]

    def collect(self) -> Iterable[Metric]:
        snapshot = self.snapshot
        yield _gauge("healthy", "1 if /healthz passes.", "", {(): not snapshot.problems})
        yield _gauge("server_up", "1 if Kafka, or Redis, answers.", "server", snapshot.servers)
        yield from _lag(snapshot)
        if snapshot.status and (redis := snapshot.redis):
            yield from _counts(snapshot.status)
            yield from _workers(snapshot, self.stall_s)
            yield from _training(snapshot)
            yield _gauge(
                "redis_memory_bytes", "Memory that Redis uses, over all primaries.", "", {(): redis.used_bytes}
            )
            yield _gauge("redis_memory_limit_bytes", "Their maxmemory, or 0 for none.", "", {(): redis.limit_bytes})
        yield from _http(self.traffic)
