"""A `Recommender` in one file: a line that names the format, then MessagePack in a checksummed LZ4 frame."""

import os
import tempfile
from pathlib import Path
from typing import Any

import lz4.frame
import msgspec

from eddyrec.errors import InputError, StateError
from eddyrec.state.formats import VERSIONS, check_version

_MAGIC = b"eddyrec recommender "


class Saved(msgspec.Struct):
    config: dict[str, Any]
    pages: dict[str, bytes]
    users: dict[str, dict[str, bytes]]  # by part
    cutoffs: dict[int, int]
    clicks: dict[int, int]
    items: dict[str, bytes]
    ledgers: dict[str, bytes]
    files: dict[str, bytes]
    sampled: int
    latest_ts: int


def write(path: Path, saved: Saved) -> None:
    """Replace `path` in one step, so that a failed save leaves the old file whole."""
    body = lz4.frame.compress(msgspec.msgpack.encode(saved), content_checksum=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            file.writelines([b"%s%d\n" % (_MAGIC, VERSIONS["file"]), body])
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def read(path: Path) -> Saved:
    with open(path, "rb") as file:
        version = (first := file.readline(64)).removeprefix(_MAGIC).strip()
        if not first.startswith(_MAGIC) or not version.isdigit():
            raise InputError(f"{path} is not a saved Recommender.")
        check_version("file", int(version))
        try:
            return msgspec.msgpack.decode(lz4.frame.decompress(file.read()), type=Saved)
        except (RuntimeError, msgspec.DecodeError) as error:
            raise StateError(f"{path} is damaged or cut short: {error}") from error
