"""Starts worker processes."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from eddyrec.config import Settings
from eddyrec.display import err
from eddyrec.local.processes import Child, Supervisor
from eddyrec.state.connection import connect, prepare
from eddyrec.streams.topics import ROLES, Admin, Topics

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def worker(role: str, settings: Settings, ready_file: Path) -> Child:
    """Settings travel on standard input, where other users of the machine cannot read their passwords."""
    command = [sys.executable, "-P", "-m", "eddyrec.streams.worker", role, str(ready_file)]
    return Child(
        f"The {role} worker", command, stdin=settings.model_dump_json().encode() + b"\n", environment=_ONE_THREAD
    )


def start_workers(supervisor: Supervisor, settings: Settings, roles: Iterable[str] = ROLES) -> None:
    """Check the servers, start a worker for each role, and wait until all have joined their groups."""
    with closing(connect(settings.redis)) as client, closing(Admin(settings.kafka)) as admin:
        prepare(client, settings)
        admin.create(Topics(settings))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, role) for role in roles]
        for file in files:
            supervisor.start(worker(file.name, settings, file))
        err.print("Starting the workers. After an install, they first compile the models, which takes a minute.")
        supervisor.wait_until(lambda: all(file.exists() for file in files), "The workers", 900)
