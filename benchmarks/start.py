"""The start part of speed.py: `--help`, a warm `eddyrec up`, and the first event after it.

Warm means that it has run in its folder before: the servers are installed, the kernels compiled, and there is state.
"""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import msgspec
import numpy as np
import pandas as pd
from latency import delays_ms, versions_of
from table import Row

from eddyrec import Client
from eddyrec.config import ENDPOINTS_FILE

_COMMAND = [sys.executable, "-m", "eddyrec"]
_HELPS, _KNOWN_EVENTS, _LATER_EVENTS, _LATER_RATE = 7, 5000, 30, 10


def _help_s() -> float:
    started = time.perf_counter()
    subprocess.run([*_COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


@contextmanager
def _up(folder: Path) -> Iterator[str]:
    """Gives the URL of the HTTP API as soon as `up` does."""
    with subprocess.Popen([*_COMMAND, "up", "--dir", folder], stdout=subprocess.DEVNULL) as process:
        try:
            while not (folder / ENDPOINTS_FILE).exists():
                if process.poll() is not None:
                    raise SystemExit("`eddyrec up` ended. Its message is above.")
                time.sleep(0.02)
            yield msgspec.json.decode((folder / ENDPOINTS_FILE).read_bytes())["http"]
        finally:
            process.send_signal(signal.SIGTERM)


def start_rows(log: pd.DataFrame) -> Iterator[Row]:
    yield Row("`eddyrec --help`", float(np.median([_help_s() for _ in range(_HELPS)])), "s", aim="0.3 s")
    log = log[: _KNOWN_EVENTS + 1 + _LATER_EVENTS]
    versions, first, later = versions_of(log), slice(_KNOWN_EVENTS, _KNOWN_EVENTS + 1), slice(_KNOWN_EVENTS + 1, None)
    with tempfile.TemporaryDirectory() as folder:
        with _up(Path(folder)), Client(folder) as client:
            client.learn(log[:_KNOWN_EVENTS])
            client.wait()
        started = time.perf_counter()
        with _up(Path(folder)) as url, Client(folder) as client:
            address = f"{url}/v1/users/{quote(log['user'][0], safe='')}/recommendations"
            with build_opener(ProxyHandler({})).open(address, timeout=60) as answer:
                found = msgspec.json.decode(answer.read())
            up_s = time.perf_counter() - started
            if found["fallback"] or not found["items"]:
                raise SystemExit(f"After a restart, a known user got {found}.")
            (first_ms,) = delays_ms(client, log[first], versions[first], _LATER_RATE)
            later_ms = np.median(delays_ms(client, log[later], versions[later], _LATER_RATE))
    yield Row("A warm `eddyrec up`, until HTTP gives a user's list", up_s, "s", aim="15 s")
    beside = f"eddyrec, median of the next {_LATER_EVENTS}"
    yield Row("The first event after that, to its changed list", first_ms, "ms", beside, later_ms, "no pause")
