"""A server that is asked with a time limit. Its own client would wait for a frozen one longer than a scrape does."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Generic, TypeVar

from kafka.errors import KafkaError
from redis import RedisError

from eddyrec.errors import UnavailableError

log = logging.getLogger(__name__)

Connection = TypeVar("Connection")
Answer = TypeVar("Answer")

PATIENCE_S = 4.0
_RECHECK_S = 0.5  # for one that is known to be down, unless its last answer was only late


class Source(Generic[Connection]):
    """`connect` puts what has to be closed on the stack. It is called again after a fault."""

    def __init__(self, name: str, connect: Callable[[ExitStack], Connection]) -> None:
        self.name, self.up = name, True
        self._connect, self._stack, self._thread = connect, ExitStack(), ThreadPoolExecutor(1)
        self._connection: Connection | None = None
        self._last: Future | None = None

    def close(self) -> None:
        self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)

    def ask(self, question: Callable[[Connection], Answer]) -> Answer | None:
        """None if the server is down. While one question hangs, no other is put."""
        if self._last and not self._last.done():
            return None
        hopeful = self.up or not (self._last and self._last.exception())
        self._last = asked = self._thread.submit(self._put, question)
        late = wait([asked], PATIENCE_S if hopeful else _RECHECK_S).not_done
        try:
            if late:
                raise UnavailableError(f"It gave no answer within {PATIENCE_S:g} s.")
            answer = asked.result()
        except (UnavailableError, RedisError, KafkaError, OSError) as error:
            if self.up:
                log.warning("%s is down. %s: %s", self.name, type(error).__name__, error)
            self.up = False
            return None
        if not self.up:
            log.warning("%s answers again.", self.name)
        self.up = True
        return answer

    def _put(self, question: Callable[[Connection], Answer]) -> Answer:
        try:
            if self._connection is None:
                self._connection = self._connect(self._stack)
            return question(self._connection)
        except Exception:
            self._connection = None
            with suppress(Exception):  # the first fault is the one to report
                self._stack.close()
            raise
