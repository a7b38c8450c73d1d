"""One shop, in process and as a running system. Tests share the system, so each undoes what it changes."""

import signal
from contextlib import contextmanager

import httpx
import pandas as pd
import pytest

from eddyrec import Client, Recommender
from eddyrec.roles import SERVE, Role
from tests.support import KEYS, KINDS, tribes, working


def stock(api):
    """Four tribes of 30 items, and 12,000 items that nobody has chosen, of which one in a thousand is rare."""
    items = [
        {"item": f"{kind}{n}", "kind": kind, "price": n + 0.5, "brand": f"b{n % 6}", "added": f"2023-01-{n + 1:02}"}
        | {"tags": [tag for tag, step in (("even", 2), ("third", 3)) if n % step == 0]}
        for kind in KINDS
        for n in range(30)
    ]
    api.add_items(items)
    api.add_items(pd.DataFrame({"item": [f"z{n}" for n in range(12_000)], "shelf": (["rare"] + ["usual"] * 999) * 12}))
    if isinstance(api, Client):
        api.wait()
    api.learn(tribes(rated=True))


@pytest.fixture(scope="package")
def system(new_settings):
    http = {f"{right}_keys": [key] for right, key in KEYS.items()}
    settings = new_settings(http=http, shards=3, stall_s=3, model={"repeat_hours": {"refill": 0}})
    with working(settings, [*Role, SERVE]) as (supervisor, client):
        client.workers = dict(zip([*Role, SERVE], supervisor.children, strict=True))
        stock(client)
        client.wait()
        yield client


@pytest.fixture(scope="package")
def stocked(tmp_path_factory):
    stock(recommender := Recommender(repeat_hours={"refill": 0}))
    recommender.save(path := tmp_path_factory.mktemp("shop") / "saved")
    return path


@pytest.fixture(params=["recommender", pytest.param("client", marks=pytest.mark.servers)])
def api(request):
    if request.param == "recommender":
        return Recommender.load(request.getfixturevalue("stocked"))
    (client := request.getfixturevalue("system")).wait()
    return client


@pytest.fixture
def hiding(api):
    @contextmanager
    def hide(*items):
        for item in items:
            api.hide_item(item)
        try:
            yield
        finally:
            for item in items:
                api.hide_item(item, False)

    return hide


@pytest.fixture
def http(system):
    headers = {"Authorization": f"Bearer {KEYS['admin']}"}
    with httpx.Client(base_url=system.settings.http.url, headers=headers, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def paused(system):
    """Freezes workers, for less time than it takes Kafka to notice."""

    @contextmanager
    def pause(*roles):
        processes = [system.workers[role].process for role in roles]
        for process in processes:
            process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                process.send_signal(signal.SIGCONT)

    return pause
