"""A worker's heartbeat. The loop that does the work writes it, so a stuck loop falls silent."""

import os
import resource
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from redis import RedisError

from eddyrec.config import Settings
from eddyrec.state.beats import Beat, Beats, Vitals
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys

_BEAT_S = 1.0


def memory_bytes() -> int:
    """This process's resident memory. Without /proc, as on macOS, its peak."""
    try:
        with open("/proc/self/statm", "rb") as pages:
            return int(pages.read().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


class Heart:
    def __init__(self, role: str, settings: Settings, client: Redis, vitals: Vitals | None = None) -> None:
        self._beats, self._due_at = Beats(client, Keys(settings.prefix)), 0.0
        self._own = own = Beat(str(role), socket.gethostname(), os.getpid(), time.time(), vitals=vitals or Vitals())
        here = [beat for beat in self._beats.read(own.started) if (beat.role, beat.host) == (own.role, own.host)]
        self._beats.remove(*(beat for beat in here if not _exists(beat.pid)))

    def beat(self, partitions: Iterable[tuple[str, int]] = (), busy_s: float = 0) -> None:
        """Call it at every turn; it writes once a second. `busy_s` announces work during which it is not called."""
        own, now = self._own, time.monotonic()
        if now >= self._due_at or busy_s or own.busy_s:
            self._due_at = now + _BEAT_S
            own.ts, own.busy_s, own.memory_bytes, own.partitions = time.time(), busy_s, memory_bytes(), list(partitions)
            self._beats.write(own)

    def close(self) -> None:
        with suppress(RedisError):
            self._beats.remove(self._own)
