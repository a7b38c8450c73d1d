"""`eddyrec up` as a person runs it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

from eddyrec import Client
from eddyrec.config import find_system, read_settings
from eddyrec.errors import EddyrecError, InputError
from eddyrec.state.connection import connect
from tests.support import assert_same_state, eventually, messy, tribes

EDDYREC = [sys.executable, "-m", "eddyrec"]


@contextmanager
def up(folder):
    process = subprocess.Popen([*EDDYREC, "up", "--dir", folder], start_new_session=True)
    try:
        eventually(lambda: process.poll() is not None or (folder / "endpoints.json").exists(), 300)
        assert process.poll() is None
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait(60)


def settled(client):
    try:
        return client.wait(90)
    except EddyrecError:  # a server is still starting
        return None


def test_servers_are_revived_ctrl_c_leaves_nothing_and_a_restart_keeps_all(tmp_path):
    folder, log = tmp_path / "a folder", messy(3000)
    with up(folder) as parent, Client(folder) as client:
        endpoints = json.loads((folder / "endpoints.json").read_text())
        assert endpoints["kafka"].startswith("127.0.0.1:")
        assert httpx.get(f"{endpoints['http']}/v1/trending", trust_env=False).json()["items"] == []
        listening = {
            own.laddr.ip for child in parent.children() for own in child.net_connections() if own.status == "LISTEN"
        }
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        second = subprocess.run([*EDDYREC, "up", "--dir", folder], capture_output=True, text=True)
        assert "already running" in second.stderr

        client.learn(log[:1000])
        for child in parent.children():
            if child.name() in ("java", "redis-server"):
                child.kill()
        eventually(lambda: settled(client), 120)
        client.learn(log[1000:2000])
        before, children = client.wait(), parent.children(recursive=True)
        assert len(children) == 8
        os.killpg(parent.pid, signal.SIGINT)
        parent.wait(60)
        assert not any(child.is_running() for child in children)
        assert not (folder / "endpoints.json").exists()

    with up(folder) as parent, Client(folder) as client:
        assert client.status().events_applied == before.events_applied
        assert len(client.recommend("0")) == 10
        client.learn(log[2000:])
        client.wait()
        with closing(connect(client.settings.redis)) as redis:
            assert_same_state(redis, client.settings, log)
        if sys.platform == "linux":
            children = parent.children()
            parent.kill()
            eventually(lambda: all(not own.is_running() or own.status() == "zombie" for own in children), 60)


def orders(path):
    """A file in the layout of the shop's guide. Customers buy within one of four ranges of products."""
    codes = {"a0": "85123A", "b0": "22423", "b1": "22699", "c0": "POST"}
    log = tribes(users=120).replace({"item": codes})
    customers = 17850 + log["user"].str[1:].astype(int)
    table = {
        "InvoiceNo": customers + 500_000,
        "StockCode": log["item"],
        "Description": "THING " + log["item"],
        "Quantity": [-1 if n % 50 == 0 else 6 for n in range(len(log))],
        "InvoiceDate": pd.to_datetime(log["ts"], unit="s").dt.strftime("%m/%d/%Y %H:%M"),
        "UnitPrice": 2.55,
        "CustomerID": customers.astype(str).mask(log.index % 41 == 0, ""),
        "Country": log["region"].map({"d": "France"}).fillna("United Kingdom"),
    }
    pd.DataFrame(table).to_csv(path, index=False)


def test_the_commands_of_the_shops_guide(tmp_path):
    orders(tmp_path / "orders.csv.xz")
    guide = (Path(__file__).parents[1] / "docs/shop.md").read_text("utf-8")
    lines = [line for block in re.findall(r"```sh\n(.*?)```", guide, re.DOTALL) for line in block.splitlines()]
    with up(tmp_path / ".eddyrec"):
        address = json.loads((tmp_path / ".eddyrec/endpoints.json").read_text())["http"]
        options = {"cwd": tmp_path, "env": {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}, "text": True}
        printed = [
            subprocess.check_output(line.replace("localhost:8420", address), shell=True, **options) for line in lines
        ]
    *lists, sent = (json.loads(own) for own in printed if own.startswith("{"))
    ranges = [{own["item"][0].translate(str.maketrans("82", "ab")) for own in found["items"]} for found in lists]
    assert (ranges, sent) == ([{"a"}, {"d"}, {"a"}, {"b"}], {"accepted": 1})


def test_settings_come_from_the_environment_over_a_file(tmp_path, monkeypatch):
    (file := tmp_path / "own.toml").write_text('shards = 2\nlist_size = 5\n[fields]\nuser = "who"\n[model]\nseed = 4\n')
    for name, value in {
        "SHARDS": "3",
        "TOPICS": "clicks, ratings",
        "FIELDS__ITEM": "sku",
        "MODEL__MODELS": "popularity",
    }.items():
        monkeypatch.setenv(f"EDDYREC_{name}", value)
    settings = read_settings(file)
    assert (settings.shards, settings.list_size, settings.topics) == (3, 5, ("clicks", "ratings"))
    assert (settings.fields.user, settings.fields.item, settings.model.seed, settings.model.models) == (
        "who",
        "sku",
        4,
        ("popularity",),
    )


@pytest.mark.parametrize(
    ("written", "message"),
    [("shard = 2", "shard: Extra"), ("shards = 0", "shards: Input"), ("=", "Cannot read"), ("", "No running system")],
)
def test_a_bad_or_missing_setting_is_named(tmp_path, monkeypatch, written, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eddyrec.toml").write_text(written)
    with pytest.raises(InputError, match=message):
        find_system()
