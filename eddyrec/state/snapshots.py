"""An installation's keys in one file: a line that names the format, then MessagePack in a checksummed LZ4 frame.

Each message has its length in four bytes before it. The first is a `Header`, and the others are `Part`s of keys.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import lz4.frame
import msgspec

from eddyrec.errors import StateError
from eddyrec.state.connection import Redis
from eddyrec.state.files import FileFormat
from eddyrec.state.keys import Keys

_FORMAT = FileFormat("backup", b"eddyrec backup ", "a backup of eddyrec", mode=0o600)
_ENTRIES = 500


class Header(msgspec.Struct):
    prefix: str
    ts: float
    fixed: dict[str, int]  # the settings that the state was made under
    heads: dict[str, bytes]  # each one's progress
    cutoffs: dict[int, int]  # of erasures


class Part(msgspec.Struct, array_like=True):
    key: str
    kind: str  # hash, set or zset
    entries: list[tuple[bytes, bytes | float]]


def read_parts(client: Redis, keys: Iterable[str]) -> Iterator[Part]:
    for key in keys:
        kind = client.type(key).decode()
        if kind == "none":
            continue
        scan = {"hash": client.hscan_iter, "set": client.sscan_iter, "zset": client.zscan_iter}[kind]
        entries = (own if kind != "set" else (own, b"") for own in scan(key, count=_ENTRIES))
        while some := list(islice(entries, _ENTRIES)):
            yield Part(key, kind, some)


def load_parts(client: Redis, keys: Keys, parts: Iterable[Part]) -> None:
    """Each key appears whole, so that a replica never reads half a model."""
    drafts: dict[str, str] = {}
    for part in (own for own in parts if own.entries):
        tag = found[1] if (found := re.search(r"{(.+?)}", part.key)) else part.key
        draft = drafts.setdefault(part.key, keys.draft(tag, len(drafts)))
        if part.kind == "set":
            client.sadd(draft, *dict(part.entries))
        elif part.kind == "zset":
            client.zadd(draft, dict(part.entries))
        else:
            client.hset(draft, mapping=dict(part.entries))
    for key, draft in drafts.items():
        client.rename(draft, key)


@contextmanager
def writing(path: Path) -> Iterator[Callable[[Header | Part], None]]:
    """`path` is replaced only if the block ends well. Only its owner may read it."""
    with _FORMAT.writing(path) as file, lz4.frame.open(file, "wb", content_checksum=True) as frame:
        yield lambda own: frame.write(len(data := msgspec.msgpack.encode(own)).to_bytes(4, "little") + data)


def check(path: Path) -> Header:
    """Read all of a file, to be sure that it is whole."""
    header: Header = next(messages := _messages(path))
    for _ in messages:
        pass
    return header


def parts_in(path: Path) -> Iterator[Part]:
    return islice(_messages(path), 1, None)


def _messages(path: Path) -> Iterator[Any]:
    with _FORMAT.reading(path) as file:
        try:
            with lz4.frame.open(file) as frame:
                yield msgspec.msgpack.decode(frame.read(int.from_bytes(frame.read(4), "little")), type=Header)
                while size := frame.read(4):
                    yield msgspec.msgpack.decode(frame.read(int.from_bytes(size, "little")), type=Part)
        except (RuntimeError, EOFError, msgspec.DecodeError) as error:
            raise StateError(f"{path} is damaged or cut short: {error}. Nothing was changed.") from None
