"""The health check of a worker's host, from the heartbeats in Redis."""

import socket
import time
from collections.abc import Iterable

from eddyrec.config import Settings
from eddyrec.state.beats import Beats
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys


def check_workers(settings: Settings, client: Redis, roles: Iterable[str]) -> list[str]:
    """What is wrong with this host's workers of these roles."""
    now, host, problems = time.time(), socket.gethostname(), []
    beats = [beat for beat in Beats(client, Keys(settings.prefix)).read(now) if beat.host == host]
    for role in roles:
        silent_s = min((beat.silent_s(now) for beat in beats if beat.role == role), default=None)
        if silent_s is None:
            problems.append(f"No {role} worker on {host} has a heartbeat. It is starting, or not running.")
        elif silent_s > settings.stall_s:
            problems.append(f"The {role} worker on {host} has been silent for {silent_s:.0f} s.")
    return problems
