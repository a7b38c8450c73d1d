"""Sorts any number of lines in bounded memory. SQLite spills them to files that vanish with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from eddyrec.errors import UnavailableError

_CACHE_KB = 32_000


class Sorter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(
            f"PRAGMA temp_store = FILE; PRAGMA cache_size = -{_CACHE_KB}; PRAGMA journal_mode = OFF;"
            "CREATE TABLE lines (place NUMERIC, line BLOB, name TEXT);"
            "CREATE UNIQUE INDEX names ON lines (name) WHERE name IS NOT NULL;"
        )

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM lines").fetchone()[0]

    def add(self, lines: Iterable[tuple[float, bytes]]) -> None:
        """Take (place, line). Lines with equal places stay in the order in which they came."""
        self._database.executemany("INSERT INTO lines (place, line) VALUES (?, ?)", lines)

    def replace(self, lines: Iterable[tuple[float, bytes, str, bool]]) -> None:
        """Take (place, line, name, wins), and keep one line of each name: the last that wins, else the first."""
        self._database.executemany(
            "INSERT INTO lines VALUES (?, ?, ?) ON CONFLICT (name) WHERE name IS NOT NULL "
            "DO UPDATE SET line = excluded.line WHERE ?",
            lines,
        )

    def __iter__(self) -> Iterator[bytes]:
        return (line for (line,) in self._database.execute("SELECT line FROM lines ORDER BY place, rowid"))


@contextmanager
def sorter() -> Iterator[Sorter]:
    try:
        with closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise UnavailableError(f"Cannot sort the rows: {error}. Set TMPDIR to a folder with more room.") from None
