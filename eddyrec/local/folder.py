"""The folder of `eddyrec up`. Its owner holds a lock, and writes the endpoints once the system is ready."""

import time
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from eddyrec.config import ENDPOINTS_FILE
from eddyrec.display import err
from eddyrec.errors import InputError

_LOCK_FILE = "lock"


def claim(folder: Path) -> AcquireReturnProxy:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return FileLock(folder / _LOCK_FILE).acquire(timeout=1)  # `_starting` holds it for a moment
    except Timeout:
        raise InputError(f"Another eddyrec is already running in {folder}. Stop it, or choose another --dir.") from None


def wait_for_start(folder: Path) -> None:
    """Returns at once unless the folder has an owner that is not ready. Then it waits until that is, or has gone."""
    if _starting(folder):
        err.print(f"Waiting for `eddyrec up` in {folder}, which is not ready yet.")
    while _starting(folder):
        time.sleep(0.2)


def _starting(folder: Path) -> bool:
    if (folder / ENDPOINTS_FILE).exists() or not (folder / _LOCK_FILE).exists():
        return False
    try:
        with FileLock(folder / _LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
