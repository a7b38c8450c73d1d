"""Counts the rows that are refused, and writes them all to a CSV file."""

import csv
import json
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkstemp
from typing import Any

from eddyrec import display
from eddyrec.errors import InputError
from eddyrec.inputs import frames
from eddyrec.inputs.events import Refusals
from eddyrec.inputs.files.chunks import Chunk, Fault

_HEADER = ("line", "reason", "row")
_ENCODING = "utf-8-sig"  # by which Excel knows UTF-8
_SHOWN_KINDS = 10
# Every list of sales has such rows. They teach nothing, but neither is anything wrong with the file.
RETURN = "quantity is not positive, as in a return"
GUEST = "user is missing, as in a guest's order"


class Refused(ExitStack):
    """The rows go to `path`, or else to a new file in the temporary folder once there is one.

    A row is one cell of JSON, so a spreadsheet takes nothing in it for a formula, a date or a number.
    """

    def __init__(self, source: Path, path: Path | None) -> None:
        super().__init__()
        self.path, self._source = path, source
        self._kinds, self._firsts = Counter[str](), dict[str, Fault]()
        self._writer: Any = None
        if path:
            if path.exists() and (path.samefile(source) or not _may_replace(path)):
                raise InputError(f"--refused would overwrite {path}. Give a new file, or an earlier list of refusals.")
            self._open(path)

    @property
    def count(self) -> int:
        return self._kinds.total()

    @property
    def faults(self) -> int:
        """How many of the rows need to be corrected."""
        return self.count - self._kinds[RETURN] - self._kinds[GUEST]

    def add(self, chunk: Chunk, refusals: Refusals) -> None:
        """The chunk's own faults, and those of its rows that `refusals` has by index."""
        rows = chunk.frame.iloc[list(refusals)]
        cells = frames.read_cells(rows)
        faults = sorted([*chunk.faults, *map(Fault, rows.index, refusals.values(), cells)], key=lambda own: own.line)
        if faults:
            self._write(faults)

    def report(self, rows: int) -> None:
        """Print the first row that was refused for each cause."""
        if not self.count:
            return
        display.err.print(f"Refused {self.count:,} of {rows:,} rows:")
        for kind, count in self._kinds.most_common(_SHOWN_KINDS):
            first, more = self._firsts[kind], f" (and {count - 1:,} more like it)" if count > 1 else ""
            display.err.print(f"  row {first.line}: {display.plain(first.reason)}{more}")
        display.err.print(f"They are listed in {display.plain(str(self.path))}")

    def _write(self, faults: Iterable[Fault]) -> None:
        if not self.path:
            handle, name = mkstemp(".csv", f"{self._source.name.partition('.')[0]:.100}-refused-")
            self.path = Path(name)
            self._open(handle)
        for fault in faults:
            kind = fault.reason.partition(":")[0]
            self._kinds[kind] += 1
            self._firsts.setdefault(kind, fault)
            self._writer.writerow((fault.line, fault.reason, json.dumps(fault.row, ensure_ascii=False)))

    def _open(self, place: Path | int) -> None:
        self._writer = csv.writer(self.enter_context(open(place, "w", encoding=_ENCODING, newline="")))  # noqa: SIM115
        self._writer.writerow(_HEADER)


def _may_replace(path: Path) -> bool:
    if not path.is_file():  # such as /dev/null
        return True
    with open(path, encoding=_ENCODING, errors="replace") as file:
        return file.readline(100) in ("", ",".join(_HEADER) + "\n")
