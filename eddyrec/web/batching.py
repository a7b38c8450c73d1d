"""Lets concurrent requests share one piece of blocking work, which costs little more for fifty than for one."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, TypeVar

from eddyrec.errors import EddyrecError, InputError, UnavailableError

log = logging.getLogger(__name__)

Given = TypeVar("Given")
Made = TypeVar("Made")
_Call = tuple[Sequence[Any], asyncio.Future[Any]]

MAX_WAITING = 2000
_CALLS_AT_ONCE = 64
_IDLE_S = 0.1


class Batcher(Generic[Given, Made]):
    """A thread that gives `work` all that is waiting. Nothing is held back to fill a batch.

    `work` returns a result for each input. If it refuses one, it must have done nothing for the others. `idle` is
    called in the pauses, and says whether it has more to do.
    """

    def __init__(self, work: Callable[[list[Given]], Sequence[Made]], idle: Callable[[], bool] = lambda: False) -> None:
        self._work, self._idle = work, idle
        self._waiting: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._waiting.put(None)

    def __call__(self, inputs: Sequence[Given]) -> asyncio.Future[list[Made]]:
        if self._waiting.qsize() >= MAX_WAITING:
            raise UnavailableError(f"{MAX_WAITING:,} requests are waiting already. Try again later.")
        future = asyncio.get_running_loop().create_future()
        self._waiting.put((inputs, future))
        return future

    def _run(self) -> None:
        busy = False
        while True:
            try:
                first = self._waiting.get(timeout=0 if busy else _IDLE_S)
            except queue.Empty:
                busy = self._pause()
                continue
            taken = [first, *(self._waiting.get() for _ in range(min(self._waiting.qsize(), _CALLS_AT_ONCE - 1)))]
            if calls := [call for call in taken if call]:
                outcomes = self._outcomes(calls)
                with suppress(RuntimeError):  # the loop has closed
                    calls[0][1].get_loop().call_soon_threadsafe(_settle, calls, outcomes)
            if len(calls) < len(taken):
                return

    def _pause(self) -> bool:
        try:
            return self._idle()
        except Exception as error:  # the next request meets the same fault, and reports it
            log.log(logging.DEBUG if isinstance(error, EddyrecError) else logging.ERROR, "%r", error)
            return False

    def _outcomes(self, calls: list[_Call]) -> list[Any]:
        """For each call, its results or its error. Halving finds the calls that are at fault."""
        try:
            made = iter(self._work([own for inputs, _ in calls for own in inputs]))
        except Exception as error:
            if isinstance(error, InputError) and (half := len(calls) // 2):
                return self._outcomes(calls[:half]) + self._outcomes(calls[half:])
            return [error] * len(calls)
        return [list(islice(made, len(inputs))) for inputs, _ in calls]


def _settle(calls: list[_Call], outcomes: list[Any]) -> None:
    for (_, future), outcome in zip(calls, outcomes, strict=True):
        if not future.done():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
