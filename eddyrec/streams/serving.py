"""Keeps a worker's trained models at their serving versions, without a pause in its work."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from eddyrec.config import ModelConfig
from eddyrec.models import registry
from eddyrec.stages.train import install
from eddyrec.state.versions import RedisVersions
from eddyrec.warmup import warm_up

_POLL_S = 0.5


class Serving:
    """A new version is fetched, checked and tried out in a thread. The old one serves until `follow` swaps them."""

    def __init__(self, versions: RedisVersions, config: ModelConfig) -> None:
        self._versions, self._config = versions, config
        self._thread, self._polled_at = ThreadPoolExecutor(1), 0.0
        self._opening: Future[tuple[bytes, dict[str, Any]]] | None = None
        # The stamp is that of the ledgers which the models in use come from. No work is done without the first.
        self.stamp, self.fitted = self._open(versions.stamp())

    def follow(self) -> None:
        """Bring `fitted` up to date. Call it between two pieces of work."""
        if self._opening and self._opening.done():
            (self.stamp, self.fitted), self._opening = self._opening.result(), None
        elif not self._opening and time.monotonic() > self._polled_at + _POLL_S:
            self._polled_at = time.monotonic()
            if (stamp := self._versions.stamp()) != self.stamp:
                self._opening = self._thread.submit(self._open, stamp)

    def _open(self, stamp: bytes) -> tuple[bytes, dict[str, Any]]:
        fitted: dict[str, Any] = {}
        install(registry.trained(self._config), self._versions, fitted)
        if fitted:
            warm_up(self._config, fitted=fitted)
        return stamp, fitted
