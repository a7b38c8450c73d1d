"""`eddyrec up`: servers and workers in one folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eddyrec.config import ENDPOINTS_FILE, Settings
from eddyrec.local.folder import claim
from eddyrec.local.processes import Supervisor
from eddyrec.local.servers import Servers, reserve
from eddyrec.local.workers import start_workers
from eddyrec.monitoring.logs import say
from eddyrec.roles import SERVE, Role


@contextmanager
def running(folder: Path, settings: Settings) -> Iterator[tuple[Supervisor, Settings]]:
    """A whole system, ready for events. It is stopped on the way out, and its data stays in `folder`."""
    endpoints = folder / ENDPOINTS_FILE
    with claim(folder), Supervisor() as supervisor:
        endpoints.unlink(missing_ok=True)
        servers = Servers(folder, supervisor)
        say("Starting Kafka and Redis.")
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
    with reserve("HTTP", port) as probe:
        return int(probe.getsockname()[1])
