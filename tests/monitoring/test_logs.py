"""What the processes that keep running write to standard error."""

import json
import os
import pty
import subprocess
import sys

import pytest

from eddyrec.config import Settings
from eddyrec.local.workers import worker

KEY = "s3cret-key-for-the-tests"
CARELESS = """
import logging, threading, warnings
from urllib.parse import unquote
from eddyrec.config import read_settings
from eddyrec.monitoring import logs

logs.configure("rank", settings := read_settings())
password = unquote(settings.redis.split(":")[2].split("@")[0])
told = f"{settings.redis} {password} {settings.http.admin_keys} {settings.kafka_security.password.get_secret_value()}"
logging.getLogger("eddyrec.own").warning("one\\ntwo %s", told, extra={"told": told, "events": 3})
logging.getLogger("eddyrec.own").info("Not at this level.")
warnings.warn(told)
(thread := threading.Thread(target=int, args=[told])).start()
thread.join()
raise ValueError(told)
"""


@pytest.fixture
def environment(tmp_path):
    """Redis is at a socket that nothing listens on."""
    return {
        "EDDYREC_KAFKA": "127.0.0.1:1",
        "EDDYREC_REDIS": f"unix://me:s3cret%22%2F%C3%A9@{tmp_path}/none",
        "EDDYREC_HTTP__ADMIN_KEYS": KEY,
        "EDDYREC_KAFKA_SECURITY__USERNAME": "me",
        "EDDYREC_KAFKA_SECURITY__PASSWORD": "s3cret-of-kafka",
    }


def logged(command, environment, **options):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, **options)
    assert done.returncode == 1
    assert b"s3cret" not in done.stdout + done.stderr
    return list(map(json.loads, done.stderr.splitlines()))


def test_all_is_json_and_no_secret_gets_out_even_if_it_is_logged(environment):
    own, warning, in_thread, uncaught = logged([sys.executable, "-c", CARELESS], environment)
    assert (own["level"], own["role"], own["logger"], own["events"]) == ("warning", "rank", "eddyrec.own", 3)
    assert own["message"].startswith("one\ntwo unix://***@")
    assert "UserWarning" in warning["message"]
    assert all("ValueError" in line["traceback"] for line in (in_thread, uncaught))


def test_a_supervisor_and_a_worker_say_why_they_stop(environment, monkeypatch, tmp_path):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    child = worker("route", Settings(), tmp_path / "ready")
    lines = logged([sys.executable, "-m", "eddyrec", "serve"], {}) + logged(child.command, {}, input=child.stdin)
    assert [line["role"] for line in lines] == ["supervisor", "route"]
    assert all("Cannot use Redis" in line["message"] for line in lines)


@pytest.mark.parametrize(("setting", "expected"), [("auto", b" rank WARNING one"), ("json", b'"role": "rank"')])
def test_a_terminal_gets_plain_text_unless_json_is_set(environment, setting, expected):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as errors:
        changed = os.environ | environment | {"EDDYREC_LOG_FORMAT": setting}
        subprocess.run([sys.executable, "-c", CARELESS.partition("warnings.warn")[0]], env=changed, stderr=errors)
        text = shown.read(4096)
    assert expected in text
    assert b"s3cret" not in text
