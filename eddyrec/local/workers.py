"""Starts worker processes."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from eddyrec.config import Settings
from eddyrec.local.processes import Child, Supervisor
from eddyrec.monitoring.logs import say
from eddyrec.roles import SERVE, Role
from eddyrec.security import WITH_SECRETS
from eddyrec.state.connection import connect, prepare
from eddyrec.streams.topics import Admin, Topics
from eddyrec.web.access import Access

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def worker(role: str, settings: Settings, ready_file: Path) -> Child:
    """Settings travel on standard input, where other users of the machine cannot read their passwords."""
    command = [sys.executable, "-P", "-m", "eddyrec.worker", role, str(ready_file)]
    return Child(
        f"The {role} worker",
        command,
        stdin=settings.model_dump_json(context=WITH_SECRETS).encode() + b"\n",
        environment={} if role == Role.TRAIN else dict.fromkeys(_THREAD_VARIABLES, "1"),
    )


def start_workers(supervisor: Supervisor, settings: Settings, roles: Iterable[str] = Role) -> None:
    """Check the servers, start a worker for each role, and wait until all have joined their groups."""
    if SERVE in (roles := list(roles)):
        Access(settings.http)
    with closing(connect(settings.redis)) as client, closing(Admin(settings)) as admin:
        prepare(client, settings)
        admin.create(Topics(settings))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, role) for role in roles]
        for file in files:
            supervisor.start(worker(file.name, settings, file))
        say("Starting the workers. After an install, they first compile the models, which takes a few minutes.")
        supervisor.wait_until(lambda: all(file.exists() for file in files), "The workers", 900)
