"""`eddyrec up`: servers and workers in one folder."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from eddyrec.config import ENDPOINTS_FILE, Settings
from eddyrec.display import err
from eddyrec.errors import InputError
from eddyrec.local.processes import Supervisor
from eddyrec.local.servers import Servers
from eddyrec.local.workers import start_workers
from eddyrec.roles import SERVE, Role


@contextmanager
def running(folder: Path, settings: Settings) -> Iterator[tuple[Supervisor, Settings]]:
    """A whole system, ready for events. It is stopped on the way out, and its data stays in `folder`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another eddyrec is already running in {folder}. Stop it, or choose another --dir.") from None
    endpoints = folder / ENDPOINTS_FILE
    with lock, Supervisor() as supervisor:
        endpoints.unlink(missing_ok=True)
        servers = Servers(folder, supervisor)
        err.print("Starting Kafka and Redis.")
        servers.wait()
        http = settings.http.model_copy(update={"port": _free(settings.http.port)})
        settings = settings.on_local(servers.kafka, servers.redis).model_copy(update={"http": http})
        start_workers(supervisor, settings, [*Role, SERVE])
        found = {"kafka": servers.kafka, "redis": servers.redis, "http": http.url}
        shared = settings.model_dump(mode="json", exclude={*found, "kafka_security"})
        draft = endpoints.with_suffix(".tmp")
        draft.write_text(json.dumps(found | {"settings": shared}, indent=2))
        draft.replace(endpoints)
        try:
            yield supervisor, settings
        finally:
            endpoints.unlink(missing_ok=True)


def _free(port: int) -> int:
    """`port`, or another if it is in use."""
    try:
        probe = socket.create_server(("127.0.0.1", port))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])
