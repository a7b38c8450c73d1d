"""The HTTP API of a running system."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from eddyrec.config import HttpSettings
from eddyrec.web.access import Access
from eddyrec.web.routing import MAX_BODY_BYTES
from tests.support import KEYS, command, consume, eventually, mostly, working


def ids(response):
    assert response.status_code == 200, response.text
    return [own["item"] for own in response.json()["items"]]


def kinds(response):
    return "".join(item[0] for item in ids(response))


def test_an_event_that_is_waited_for_is_in_the_next_list(http):
    sent = http.post("/v1/events?wait=true", json={"user": "web1", "item": "b1"})
    assert (sent.status_code, sent.json()) == (200, {"accepted": 1})
    found = http.get("/v1/users/web1/recommendations")
    assert mostly(kinds(found)) == "b"
    assert found.json().keys() == {"id", "fallback", "next", "items"}
    assert found.json()["items"][0].keys() == {"item", "score", "reason"}
    assert not set(ids(http.get("/v1/users/web1/recommendations", params={"after": found.json()["next"]}))) & set(
        ids(found)
    )


def test_kafka_has_what_was_acknowledged_and_a_bad_event_spoils_only_its_request(http, system, paused):
    def send(n):
        events = [{"user": f"web-{n}", "item": "w1"}, {"user": f"web-{n}", "item": "w2" if n % 3 else None}]
        return http.post("/v1/events", content=json.dumps(events, indent=2))

    system.add_items([{"item": item, "hidden": True} for item in ("w1", "w2")], wait=True)  # or they would trend
    with paused("route"), ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(send, range(30)))
        in_kafka = b"".join(
            own.value() for n in range(4) for own in consume(system.settings.kafka, system.topics.events, n)
        )
    assert [own.status_code for own in replies] == [400, 202, 202] * 10
    assert "Row 1: item is missing" in replies[0].json()["detail"]
    assert [in_kafka.count(b'"web-%d"' % n) for n in range(30)] == [0, 2, 2] * 10
    system.wait()
    assert [own["item"] for own in http.get("/v1/users/web-1").json()["recent"]] == ["w1", "w2"]


def test_rules_in_a_query_and_in_a_body_agree(http):
    query = {"k": 4, "filter": ["kind=a", "kind=b", "price<=20", "tags!=even"], "cap": "kind=2", "exclude": "a1"}
    rules = {"kind": ["a", "b"], "price": {"max": 20}, "tags": {"none": ["even"]}}
    body = {"user": "u0", "k": 4, "filter": rules, "cap": {"kind": 2}, "exclude": ["a1"]}
    for found in (http.get("/v1/users/u0/recommendations", params=query), http.post("/v1/lists", json=body)):
        assert kinds(found) == "aabb"
        assert all(int(item[1:]) in range(1, 20, 2) and item != "a1" for item in ids(found))
    assert mostly(kinds(http.get("/v1/trending", params={"boost": "kind=d*1000"}))) == "d"
    assert mostly(kinds(http.get("/v1/trending", params={"context": "region=b"}))) == "b"
    assert mostly(kinds(http.get("/v1/items/c1/similar"))) == "c"


def test_a_page_asks_for_several_lists_at_once(http):
    asked = [
        {"kind": "session", "items": ["d1"], "k": 2},
        {"kind": "trending", "k": 3},
        {"kind": "rerank", "user": "u1", "items": ["a1", "b1"]},
        {"kind": "ratings", "user": "u1", "items": ["a1"]},
    ]
    found = http.post("/v1/lists", json=asked).json()
    assert [(own["id"].split("-")[0], len(own["items"])) for own in found] == [
        ("session", 2),
        ("trending", 3),
        ("rerank", 2),
        ("ratings", 1),
    ]


@pytest.mark.parametrize("odd", ["a b/c:{d}", "%2F+?#&=;", "日本語🙂/recommendations", ' "q"\r\n'])
def test_any_text_is_an_id_on_every_path(http, odd):
    item, user = f"/v1/items/{quote(odd, safe='')}", f"/v1/users/{quote(odd, safe='')}"
    replies = [
        http.put(item, json={"kind": "odd", "note": "x"}),
        http.patch(item, json={"note": None}),
        http.put(user, json={"age": 3}),
        http.post("/v1/events?wait=1", json=[{"user": f"{odd}!", "item": own} for own in (odd, "a1")]),
        http.post(f"{user}/join", json={"visitor": f"{odd}!"}),
    ]
    assert [own.status_code for own in replies] == [200] * 5
    assert http.get(item).json() == {"item": odd, "kind": "odd", "hidden": False, "expires": None}
    assert [own["item"] for own in http.get(user).json()["recent"]] == [odd, "a1"]
    assert http.get(f"{user}/recommendations").json()["fallback"] is None
    eventually(lambda: http.get(f"{item}/similar").json()["fallback"] is None)  # once the learner has it
    assert ids(http.get("/v1/trending", params={"filter": "kind=odd"})) == [odd]
    assert ids(http.get("/v1/trending", params={"filter": "kind=odd", "exclude": odd})) == []
    assert (http.delete(item).status_code, http.delete(user).status_code) == (200, 200)
    assert (http.get(item).status_code, http.get(user).json()["events"]) == (404, 0)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("GET", "/v1/trending?k=1001", None, 400, "k"),
        ("GET", "/v1/trending?filters=a", None, 400, "filters"),
        ("GET", "/v1/trending?filter=price<3", None, 400, "A filter is"),
        ("GET", "/v1/users/%ff/recommendations", None, 400, "UTF-8"),
        ("GET", f"/v1/users/{'x' * 513}/recommendations", None, 400, "512"),
        ("POST", "/v1/events", b"", 400, "empty"),
        ("POST", "/v1/events", b"[" * 100_000, 400, "Bad request"),
        ("POST", "/v1/events", b"[" + b"{}," * 10_000 + b"{}]", 400, "10000"),
        ("POST", "/v1/events", iter([b" " * MAX_BODY_BYTES, b"{}"]), 413, "8,388,608"),
        ("POST", "/v1/items", b'[{"item":"ok"},{"item":"x","hidden":"maybe"}]', 400, "Row 1: hidden"),
        ("PUT", "/v1/items/a1", b'{"item":"a2"}', 400, "not the one in the path"),
        ("POST", "/v1/users", b'{"user":"u1","erased":true}', 400, "DELETE"),
        ("POST", "/v1/lists", b'{"kind":"similar"}', 400, "one item"),
    ],
    ids=lambda own: str(own)[:24] if isinstance(own, str | int) else "",
)
def test_a_bad_request_is_named(http, method, path, body, status, message):
    reply = http.request(method, path, content=body)
    assert reply.status_code == status
    assert message in reply.json()["detail"]


def test_reads_are_whole_throughout_a_restart_of_the_workers(http, system):
    def read():
        for path in (
            "users/u0/recommendations",
            "users/u0/recommendations?filter=kind=a",
            "items/a1/similar",
            "trending",
        ):
            assert len(ids(http.get(f"/v1/{path}"))) == 10

    for role in ("route", "profile", "learn", "rank"):
        system.workers[role].process.terminate()
        read()
        system.workers[role].process.wait()
        system.workers[role].start()
    http.post("/v1/events", json={"user": "meanwhile", "item": "a1"})
    eventually(lambda: read() or not http.get("/v1/users/meanwhile/recommendations").json()["fallback"], 90)


def test_each_key_opens_its_own_routes_only(http, system):
    operations = [
        (method, path.replace("{user}", "nobody").replace("{item}", "nothing"), own["security"][0]["key"][0])
        for path, methods in http.get("/openapi.json").json()["paths"].items()
        for method, own in methods.items()
        if "security" in own
    ]
    assert len(operations) >= 17
    assert {right for method, _, right in operations if method == "delete"} == {"write", "admin"}
    with httpx.Client(base_url=system.settings.http.url, trust_env=False) as bare:
        assert bare.get("/readyz").status_code == 200
        for method, path, right in operations:
            shown = [{}, {"X-API-Key": "x" * 20}, *({"X-API-Key": KEYS[own]} for own in ("read", "write"))]
            statuses = [bare.request(method, f"{path}?refuse=me", headers=own).status_code for own in shown]
            assert statuses == [401, 401, *(400 if own == right else 403 for own in ("read", "write"))], path


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"host": "127.0.0.1:8420"}, True),
        ({"host": "[::1]:8420"}, True),
        ({"host": "localhost:8420", "origin": "http://localhost:8420"}, True),
        ({"host": "localhost:8420", "origin": "https://shop.example"}, False),
        ({"host": "localhost:8420", "origin": "null"}, False),
        ({"host": "rebound.example:8420"}, False),
    ],
)
def test_with_no_key_other_sites_cannot_use_a_browser_to_get_in(headers, allowed):
    try:
        Access(HttpSettings()).check(Headers(headers), "admin")
    except HTTPException:
        assert not allowed
    else:
        assert allowed


def test_another_address_is_refused_without_a_key(system):
    refused = command(system, "serve", "--host", "0.0.0.0")
    assert refused.returncode == 1
    assert "without an API key" in refused.stderr


def test_schemathesis_finds_no_server_error(new_settings, tmp_path):
    """It has a system of its own, since it fills it with nonsense."""
    settings = new_settings(shards=1, model={"models": ["popularity", "rating_factors"]})
    with working(settings, ["route", "profile", "learn", "rank", "serve"]) as (supervisor, client):
        client.learn([{"user": "0", "item": "0", "rating": 3}], wait=True)
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        arguments = ["--checks", checks, "--max-examples", "12", "--seed", "1", "--phases", "fuzzing", "--workers", "4"]
        program, url = Path(sys.executable).with_name("schemathesis"), f"{client.settings.http.url}/openapi.json"
        run = subprocess.run([program, "run", url, *arguments], cwd=tmp_path, env={}, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
        assert client.wait().items > 1
        assert all(child.process.poll() is None for child in supervisor.children)
