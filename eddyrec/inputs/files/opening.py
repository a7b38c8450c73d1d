"""A file's bytes, unpacked, and its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZipFile

import pyarrow

from eddyrec.errors import InputError

MAX_LINE_LENGTH = 1_000_000
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pyarrow.CompressedInputStream(file, "zstd"),
}


def unpack(file: io.BufferedReader, name: str, stack: ExitStack) -> tuple[io.BufferedReader, str]:
    """What is in a file whose name says that it is compressed, and the name of that. Else the file itself."""
    path = PurePosixPath(name.lower())
    packed: Any
    if path.suffix == ".zip":
        archive = stack.enter_context(ZipFile(file))
        members = [own for own in archive.namelist() if not own.endswith(("/", ".DS_Store")) and "__MACOSX/" not in own]
        if len(members) != 1:
            raise InputError(f"it holds {len(members)} files, not one. Unpack it, and give the file to read.")
        if archive.getinfo(members[0]).flag_bits & 1:
            raise InputError("it has a password. Unpack it first.")
        packed, inner = archive.open(members[0]), PurePosixPath(members[0].lower()).name
    elif path.suffix in _UNPACKERS:
        packed, inner = _UNPACKERS[path.suffix](file), path.stem
    else:
        return file, path.name
    return stack.enter_context(io.BufferedReader(packed)), inner


def on_disk(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """A copy, for formats that are not read from front to back."""
    copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def text_lines(file: IO[bytes], encoding: str | None, stack: ExitStack) -> Iterator[str]:
    """UTF-8 unless an `encoding` is given."""
    try:
        name = codecs.lookup(encoding or "utf-8").name
        text = stack.enter_context(io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name))
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}. Usual ones are cp1252, latin-1 and utf-16.") from None
    number = 0
    try:
        while line := text.readline(MAX_LINE_LENGTH + 1):
            number += 1
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(f"line {number:,} is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
            yield line
    except UnicodeError as error:
        raise InputError(
            f"it is not {name.upper()} text ({error}). Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
