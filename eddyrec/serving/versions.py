"""Keeps a worker's trained models at their serving versions, without a pause in its work."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from eddyrec.config import ModelConfig
from eddyrec.models import registry
from eddyrec.serving.warmup import warm_up
from eddyrec.stages.train import install
from eddyrec.state.versions import RedisVersions

_POLL_S = 0.5


class Serving:
    """A new version is fetched, checked and tried out in a thread. The old one serves until `follow` swaps them."""

    def __init__(self, versions: RedisVersions, config: ModelConfig) -> None:
        self._versions, self._config = versions, config
        self._thread, self._polled_at = ThreadPoolExecutor(1), 0.0
        self._opening: Future[tuple[bytes, dict[str, Any], int]] | None = None
        # The stamp is that of the ledgers which the models in use come from. No work is done without the first.
        # The number is that of the first trained model's version, and goes into the ids of lists.
        self.stamp, self.fitted, self.number = self._open(versions.stamp())

    def follow(self, wait: bool = False) -> None:
        """Bring `fitted` up to date. Call it between two pieces of work."""
        if not self._opening and (wait or time.monotonic() > self._polled_at + _POLL_S):
            self._polled_at = time.monotonic()
            if (stamp := self._versions.stamp()) != self.stamp:
                self._opening = self._thread.submit(self._open, stamp)
        if (opening := self._opening) and (wait or opening.done()):
            self._opening = None
            self.stamp, self.fitted, self.number = opening.result()

    def _open(self, stamp: bytes) -> tuple[bytes, dict[str, Any], int]:
        fitted: dict[str, Any] = {}
        numbers = install(registry.trained(self._config), self._versions, fitted)
        if fitted:
            warm_up(self._config, fitted=fitted)
        return stamp, fitted, next(iter(numbers.values()), 0)
