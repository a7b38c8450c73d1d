"""A `Recommender` in one file: a line that names the format, then MessagePack in a checksummed LZ4 frame."""

from pathlib import Path
from typing import Any

import lz4.frame
import msgspec

from eddyrec.errors import StateError
from eddyrec.state.files import FileFormat

_FORMAT = FileFormat("file", b"eddyrec recommender ", "a saved Recommender")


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
    body = lz4.frame.compress(msgspec.msgpack.encode(saved), content_checksum=True)
    with _FORMAT.writing(path) as file:
        file.write(body)


def read(path: Path) -> Saved:
    with _FORMAT.reading(path) as file:
        try:
            return msgspec.msgpack.decode(lz4.frame.decompress(file.read()), type=Saved)
        except (RuntimeError, msgspec.DecodeError) as error:
            raise StateError(f"{path} is damaged or cut short: {error}") from error
