"""What the stored files share: a first line that names the format, and being replaced in one step."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from eddyrec.errors import InputError
from eddyrec.state.formats import VERSIONS, check_version


class FileFormat(NamedTuple):
    name: str  # in VERSIONS
    magic: bytes
    description: str
    mode: int = 0o666

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """`path` is replaced only if the block ends well, so a failure leaves the old file whole."""
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with open(draft, "wb", opener=lambda own, flags: os.open(own, flags, self.mode)) as file:
                file.write(b"%s%d\n" % (self.magic, VERSIONS[self.name]))
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    @contextmanager
    def reading(self, path: Path) -> Iterator[BinaryIO]:
        """The file after its first line."""
        with open(path, "rb") as file:
            version = (first := file.readline(64)).removeprefix(self.magic).strip()
            if not first.startswith(self.magic) or not version.isdigit():
                raise InputError(f"{path} is not {self.description}.")
            check_version(self.name, int(version))
            yield file
