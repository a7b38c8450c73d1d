"""`eddyrec up` as a person runs it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from importlib.metadata import version

import httpx
import psutil
import pytest

from eddyrec import Client
from eddyrec.config import find_system, read_settings
from eddyrec.errors import EddyrecError, InputError
from eddyrec.local.folder import claim
from eddyrec.local.servers import reserve
from eddyrec.state.connection import connect
from tests.support import assert_same_state, eventually, messy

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


def test_a_command_waits_for_a_system_that_is_starting(tmp_path):
    with claim(tmp_path):
        waiting = subprocess.Popen([*EDDYREC, "status", "--dir", tmp_path], stderr=subprocess.PIPE, text=True)
        assert "Waiting for `eddyrec up`" in waiting.stderr.readline()
        assert waiting.poll() is None
    assert "No running system found" in waiting.communicate(timeout=30)[1]


def test_a_port_in_use_is_replaced_and_that_is_said(capsys):
    with reserve("HTTP", 0) as first, reserve("HTTP", first.getsockname()[1]) as second:
        said = f"The HTTP port is {second.getsockname()[1]}, not {first.getsockname()[1]}"
    assert said in capsys.readouterr().err


def test_the_help_loads_no_heavy_library():
    done = subprocess.run([sys.executable, "-X", "importtime", *EDDYREC[1:], "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"faust", "kafka", "numba", "numpy", "pandas", "pydantic", "redis", "rich", "torch"})
    assert "...\n" not in done.stdout.partition("Commands:")[2]
    assert subprocess.check_output([*EDDYREC, "--version"], text=True) == f"eddyrec {version('eddyrec')}\n"


def test_compiling_is_announced_only_the_first_time(tmp_path):
    command = [sys.executable, "-c", "from eddyrec.models.jit import uniform; uniform(1, 2)"]
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stderr": subprocess.STDOUT, "text": True}
    assert [subprocess.check_output(command, **options).count("Compiling") for _ in range(2)] == [1, 0]


TAKING_TURNS = """
import numpy, sys
from eddyrec.models.jit import dot, mix, uniform
from eddyrec.serving.warmup import taking_turns

with taking_turns():
    mix(1, 2)
    print("compiling", flush=True)
    sys.stdin.readline()
    uniform(1, 2)
    dot(numpy.ones(1), numpy.ones(1))
print(len(dot.stats.cache_hits))
"""


def test_of_workers_that_start_together_one_compiles(tmp_path):
    def start():
        environment, pipe = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, subprocess.PIPE
        process = subprocess.Popen([sys.executable, "-c", TAKING_TURNS], env=environment, stdin=pipe, stdout=pipe)
        assert process.stdout.readline() == b"compiling\n"
        return process

    first, second = start(), start()
    with pytest.raises(subprocess.TimeoutExpired):
        second.communicate(b"\n", timeout=5)
    assert (first.communicate(b"\n")[0], second.communicate()[0]) == (b"0\n", b"1\n")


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
