"""Keeps a recent snapshot, which all scrapes, health checks and dashboards of one server share."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from eddyrec.config import Settings
from eddyrec.monitoring.history import History
from eddyrec.monitoring.snapshot import Observer, Snapshot

log = logging.getLogger(__name__)

_FRESH_S = 0.9  # just under the dashboard's pace
_UNASKED_S = 5.0


class Monitor:
    """It also looks while nobody asks, so that the first health check after a stall already knows of it."""

    def __init__(self, settings: Settings) -> None:
        self.history = History()
        self._observer, self._lock, self._closed = Observer(settings), threading.Lock(), threading.Event()
        self._latest: Snapshot | None = None
        self._taken_at, self._thread = 0.0, ThreadPoolExecutor(1)
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._observer.close()

    async def latest(self) -> Snapshot:
        """Callers wait in the monitor's one thread, so a frozen server uses up none that requests need."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self.snapshot)

    def snapshot(self, fresh_s: float = _FRESH_S) -> Snapshot:
        with self._lock:
            if self._latest is None or time.monotonic() > self._taken_at + fresh_s:
                snapshot = self._observer.look()
                _log_changes(self._latest, snapshot)
                self.history.add(snapshot)
                self._latest, self._taken_at = snapshot, time.monotonic()
            return self._latest

    def _keep_looking(self) -> None:
        while not self._closed.is_set():
            try:
                self.snapshot(_UNASKED_S / 2)
            except Exception as error:  # the next request meets the same fault, and reports it
                log.debug("Could not take a snapshot: %r", error)
            self._closed.wait(_UNASKED_S)


def _log_changes(earlier: Snapshot | None, later: Snapshot) -> None:
    stalled = {own.stage for own in earlier.stages if own.stalled} if earlier else set()
    for own in later.stages:
        if own.stalled != (own.stage in stalled):
            change = "has stalled" if own.stalled else "is moving again"
            log.warning("The %s stage %s.", own.stage, change, extra={"stage": own.stage, "lag_events": own.events})
