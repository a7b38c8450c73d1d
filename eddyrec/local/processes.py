"""Child processes that are restarted when they die, and never outlive their parent."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from eddyrec.errors import EXIT_FOR_GOOD, StateError, UnavailableError
from eddyrec.monitoring.logs import say

log = logging.getLogger(__name__)

_MAX_PAUSE_S = 10
_HEALTHY_S = 30  # after running this long, a child is restarted without a pause
_REMINDER_S = 30
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _in_child() -> None:
    """Leave Ctrl-C to the supervisor. On Linux, get SIGTERM when it dies, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))


@dataclass
class Child:
    name: str
    command: Sequence[str | Path]
    log_file: Path | None = None  # without one, it writes where we do
    folder: Path | None = None
    stdin: bytes = field(default=b"", repr=False)  # it may hold passwords
    environment: Mapping[str, str] = field(default_factory=dict)
    own_group: bool = False  # out of Ctrl-C's reach, so that it stops only after those that use it
    grace_s: float = 5
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    pause_s: float = 0

    def start(self) -> None:
        with ExitStack() as stack:
            output = stack.enter_context(self.log_file.open("ab")) if self.log_file else None
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **self.environment},
                process_group=0 if self.own_group else None,
                preexec_fn=_in_child,
            )
        self.started_at = time.monotonic()
        assert self.process.stdin
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.write(self.stdin)

    def raise_if_for_good(self) -> None:
        if self.process and self.process.returncode == EXIT_FOR_GOOD:
            raise StateError(f"{self.name} cannot go on. {self.last_words()}")

    def last_words(self) -> str:
        if not self.log_file:
            return "Its message is above."
        lines = self.log_file.read_text(errors="replace").strip().splitlines()
        return "\n".join(
            [f"The end of {self.log_file}:", *(line for line in lines[-40:] if not line.startswith("\t"))][-8:]
        )


class Supervisor:
    """Use it from one thread: on Linux, children end with the thread that started them."""

    def __init__(self) -> None:
        self.children: list[Child] = []
        self._restarts: dict[int, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, child: Child) -> Child:
        self.children.append(child)
        child.start()
        return child

    def wait_until(self, ready: Callable[[], bool], what: str, timeout_s: float) -> None:
        """Wait for a start to finish. A child that dies meanwhile is an error."""
        started, reminder_s = time.monotonic(), _REMINDER_S
        while not ready():
            for child in self.children:
                if child.process and child.process.poll() is not None:
                    child.raise_if_for_good()
                    raise UnavailableError(f"{child.name} could not start. {child.last_words()}")
            if (waited_s := time.monotonic() - started) > timeout_s:
                raise UnavailableError(f"{what} did not start within {timeout_s:g} s.")
            if waited_s > reminder_s:
                say(f"{what}: still starting after {reminder_s} s.")
                reminder_s += _REMINDER_S
            time.sleep(0.05)

    def revive(self) -> None:
        """Restart the children that have died, after a pause that grows while they keep dying."""
        now = time.monotonic()
        for number, child in enumerate(self.children):
            if child.process is None or (code := child.process.poll()) is None:
                continue
            child.raise_if_for_good()
            if number not in self._restarts:
                child.pause_s = (
                    0.2 if now > child.started_at + _HEALTHY_S else min(0.2 + 2 * child.pause_s, _MAX_PAUSE_S)
                )
                self._restarts[number] = now + child.pause_s
                log.warning("%s ended with status %d. Restarting it.", child.name, code)
            if now >= self._restarts[number]:
                del self._restarts[number]
                child.start()

    def run(self) -> None:
        """Keep the children alive until interrupted."""
        with suppress(KeyboardInterrupt):
            while True:
                self.revive()
                time.sleep(0.1)
        say("Stopping.")

    def stop(self) -> None:
        """Stop the workers, then the servers. A second Ctrl-C only cuts the waiting short."""
        try:
            for servers in (False, True):
                running = [
                    (own.process, own.grace_s) for own in self.children if own.process and own.own_group == servers
                ]
                for process, _ in running:
                    process.terminate()
                for process, grace_s in running:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(grace_s)
        finally:
            for child in self.children:
                if child.process:
                    child.process.kill()
                    child.process.wait()
            self.children.clear()
