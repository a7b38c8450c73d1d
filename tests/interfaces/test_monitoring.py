"""Health and metrics of a running system."""

import asyncio
import re
import socket
import time
from contextlib import closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from eddyrec import Client
from eddyrec.cli import app
from eddyrec.monitoring import sources
from eddyrec.monitoring.snapshot import Observer
from eddyrec.streams.topics import Admin
from eddyrec.web.access import Access
from eddyrec.web.app import make_app
from eddyrec.web.service import Service
from tests.monitoring.support import ROOT, alerts, grafana_queries, promtool
from tests.support import KEYS, as_json, eventually, publish, tribes


class Scrape(list):
    def __init__(self, http):
        reply = http.get("/metrics", headers={"Authorization": f"Bearer {KEYS['read']}"})
        assert reply.status_code == 200
        self.text, self.families = reply.text, list(text_string_to_metric_families(reply.text))
        super().__init__(sample for family in self.families for sample in family.samples)

    def values(self, name, **labels):
        return [own.value for own in self if own.name == f"eddyrec_{name}" and labels.items() <= own.labels.items()]

    def __call__(self, name, **labels):
        return sum(self.values(name, **labels))


class InProcess:
    def __init__(self, app):
        self._client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    def get(self, path, **options):
        return asyncio.run(self._client.get(path, **options))


def scraped(http, condition):
    return eventually(lambda: condition(scrape := Scrape(http)) and scrape)


def health(system, *roles):
    names = {
        f"EDDYREC_{own.upper()}": str(getattr(system.settings, own)) for own in ("kafka", "redis", "prefix", "stall_s")
    }
    return CliRunner().invoke(app, ["health", *(f"--role={role}" for role in roles)], env=names)


def test_metrics_agree_with_status_and_are_what_the_rules_and_grafana_ask_for(http, system):
    status = system.wait()
    http.get("/v1/users/u1/recommendations")
    http.get("/v1/users/u1/recommendations?k=-1")
    scrape = scraped(
        http,
        lambda own: (
            own("events_learned_total") == status.events_learned
            and own("model_table_rows", table="items") == status.items
        ),
    )
    assert scrape("users") == status.users
    assert scrape.values("expired_total") == [status.users_expired, status.items_expired]
    assert scrape("quality_ndcg", model="ranker") == status.quality["ndcg"]["ranker"] > 0
    assert min(scrape.values("worker_memory_bytes")) > 10**7 < 100 * scrape("redis_memory_bytes")
    route = "/v1/users/{user}/recommendations"
    assert all(scrape("http_requests_total", route=route, status=status) for status in ("200", "400"))
    assert scrape("http_request_seconds_count", route=route) == scrape("http_requests_total", route=route)
    promtool("check", "metrics", text=scrape.text)

    endings = {"gauge": [""], "counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
    exported = {own.name + ending for own in scrape.families for ending in endings[own.type]}
    queries = " ".join([*alerts().values(), *grafana_queries()])
    assert set() < set(re.findall(r"eddyrec_\w+", queries)) <= exported
    grouped = {label.strip() for group in re.findall(r"by \(([^)]*)\)", queries) for label in group.split(",")}
    assert grouped - {"job"} <= {label for sample in scrape for label in sample.labels}
    page = (ROOT / "docs/monitoring.md").read_text()
    assert [own.name for own in scrape.families if f"`{own.name.removeprefix('eddyrec_')}" not in page] == []


@pytest.mark.parametrize("stage", ["profile", "rank"])
def test_a_frozen_worker_fails_health_and_shows_as_lag_until_it_thaws(http, system, paused, stage):
    system.wait()
    scraped(http, lambda own: own("healthy") and not own("lag_events"))
    with paused(stage):
        started = time.time()
        publish(system.settings.kafka, system.topics.events, [b'{"user": "cold", "item": "a%d"}' % n for n in range(5)])
        scrape = scraped(http, lambda own: own("stage_stalled", stage=stage))
        reply, checked = http.get("/healthz"), health(system, stage)
        assert http.get("/readyz").status_code == 200
    assert reply.status_code == 503
    assert reply.json()["detail"].startswith(f"The {stage} stage has had work and made no progress")
    assert checked.exit_code == 1
    assert f"The {stage} worker on {socket.gethostname()} has been silent" in str(checked.exception)
    assert scrape("lag_events", stage=stage) == scrape("partition_lag_events") == {"profile": 5, "rank": 1}[stage]
    assert 3 <= max(scrape.values("partition_lag_seconds", stage=stage)) < time.time() - started

    eventually(lambda: http.get("/healthz").status_code == 200)
    eventually(lambda: health(system).exit_code == 0)
    after = scraped(http, lambda own: not own("lag_events"))
    assert not after("lag_seconds")
    if stage == "profile":  # the events waited for it, and that is measured
        after = scraped(
            http, lambda own: own("event_to_list_seconds_count") >= scrape("event_to_list_seconds_count") + 5
        )
        waited_s = (after("event_to_list_seconds_sum") - scrape("event_to_list_seconds_sum")) / 5
        assert 3 <= waited_s < time.time() - started


def test_lag_needs_no_worker_and_at_most_one_consumer(new_settings, monkeypatch):
    settings, consumers, make = new_settings(shards=1), [], Admin.consumer
    monkeypatch.setattr(Admin, "consumer", lambda *own, **options: consumers.append(1) or make(*own, **options))
    with Client(settings=settings) as client, closing(Observer(settings)) as observer:
        client.connect()
        assert [own.events for own in observer.look().stages] == [0] * 4
        assert not consumers
        started = time.time()
        publish(settings.kafka, client.topics.events, as_json(tribes(users=10)), key=str)
        published = time.time()
        eventually(lambda: all(own.seconds for own in observer.look().stages[0].partitions if own.events))
        route = (snapshot := observer.look()).stages[0]
    assert (route.events, route.workers, route.stalled, len(consumers)) == (120, 0, False, 1)
    assert all(started - 0.01 < snapshot.ts - own.seconds < published + 0.01 for own in route.partitions[:4])


@pytest.mark.parametrize("server", ["kafka", "redis"])
def test_with_a_server_down_the_rest_is_still_reported(system, monkeypatch, server):
    monkeypatch.setattr(sources, "PATIENCE_S", 1.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        settings = system.settings.model_copy(update={server: {"kafka": place, "redis": f"redis://{place}"}[server]})
        with Client(settings=settings) as client, closing(Service(client)) as service:
            http = InProcess(make_app(service, Access(settings.http)))
            scrape = scraped(http, lambda own: own("server_up") == 1)
            reply, ready = http.get("/healthz"), http.get("/readyz")
            overview = http.get("/dashboard/overview", headers={"X-API-Key": KEYS["admin"]})
    assert (reply.status_code, reply.json()) == (503, {"detail": f"{server.title()} does not answer."})
    assert overview.json()["now"]["problems"] == [reply.json()["detail"]]
    assert scrape.values("server_up", server=server) == scrape.values("healthy") == [0]
    assert scrape.values("lag_events") == []
    assert bool(scrape.values("users")) == (ready.status_code == 200) == (server == "kafka")
    assert place not in ready.text
