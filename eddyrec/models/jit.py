"""How kernels are compiled, and the random numbers they share."""

import logging
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from xxhash import xxh32_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])


class _Notice(event.Listener):
    """Explains the long wait, once in a process, if a kernel is not on disk yet."""

    given = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.given and compiling.data["dispatcher"].py_func.__module__.startswith("eddyrec."):
            self.given = True
            logging.getLogger(__name__).warning(
                "Compiling eddyrec's kernels. That can take a few minutes, and is done once after an install."
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


@cache
def _digest(module: str) -> str:
    """Changes with the module's source, and with that of the models' modules that it imports."""
    source = Path(sys.modules[module].__file__ or "").read_text(encoding="utf-8")
    imported = re.findall(r"^from (eddyrec\.models\.[\w.]+) import", source, re.MULTILINE)
    return xxh32_hexdigest("".join([source, *map(_digest, imported)]).encode())


def _compile(function: Function, **options: Any) -> Function:
    # Numba's cache only watches the function's own file, and would keep old copies of what it takes from others.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk.

    Arithmetic is strict. With fastmath, a loop's rounding depends on where its arrays lie, and runs stop repeating.
    """
    return _compile(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no array and returns none. It counts no references, which cost more than a short loop."""
    return _compile(function, _nrt=False)


@partial(_compile, _nrt=False, fastmath={"reassoc", "contract"})
def dot(first: np.ndarray, second: np.ndarray) -> np.float32:
    """The dot product of float32 vectors. It writes nothing, so it is vectorised the same way every time."""
    total = np.float32(0)
    for n in range(len(first)):
        total += first[n] * second[n]
    return total


@partial(_compile, _nrt=False, fastmath={"nnan", "nsz"})
def extremes(values: np.ndarray) -> tuple[np.float32, np.float32]:
    """The least and the greatest of float32 values, of which there is one or more, and none is NaN."""
    least = most = values[0]
    for n in range(len(values)):
        least, most = least if least < values[n] else values[n], most if most > values[n] else values[n]
    return least, most


@kernel
def mix(first: int, second: int) -> int:
    """Hash two integers into one that is not negative."""
    bits = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)))


@kernel
def uniform(first: int, second: int) -> float:
    """A number in [0, 1) that depends on the arguments alone, so no generator has to be saved."""
    return (mix(first, second) >> 10) / 2.0**53
