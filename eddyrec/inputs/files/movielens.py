"""The files of MovieLens that have no header, known by their names."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from eddyrec.errors import InputError
from eddyrec.inputs.files import grids
from eddyrec.inputs.files.chunks import CELL_BYTES, Chunk

ENCODING = "latin-1"
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)
_RATINGS = ("user", "item", "rating", "ts")


class Layout(NamedTuple):
    separator: str
    header: tuple[str, ...]  # a column with no name is left out
    flags: tuple[str, ...] = ()  # genres, each a further column of 0 and 1


LAYOUTS = {
    "u.data": Layout("\t", _RATINGS),
    **{f"u{split}.{part}": Layout("\t", _RATINGS) for split in "12345ab" for part in ("base", "test")},
    "u.item": Layout("|", ("item", "title", "released", "", ""), tuple(_GENRES.split())),
    "u.user": Layout("|", ("user", "age", "gender", "occupation", "zip")),
    "ratings.dat": Layout("::", _RATINGS),
    "movies.dat": Layout("::", ("item", "title", "genres")),
    "users.dat": Layout("::", ("user", "gender", "age", "occupation", "zip")),
}


def read(lines: Iterator[str], layout: Layout) -> Iterator[Chunk]:
    """Flags become one column of genres, written as in the later files."""
    if not (first := next(lines, "")):
        raise InputError("it is empty.")
    lines = chain([first], lines)
    header, flags = layout.header + layout.flags, list(layout.flags)
    rows = ((n, line.split(layout.separator), len(line) + CELL_BYTES * len(header)) for n, line in enumerate(lines, 1))
    for chunk in grids.chunks(header, rows, text=True):
        if flags:
            ticked = (chunk.frame[flags] == "1").to_numpy(bool)
            genres = ["|".join(genre for genre, on in zip(flags, row, strict=True) if on) for row in ticked]
            chunk = chunk._replace(frame=chunk.frame.drop(columns=flags).assign(genres=genres))
        yield chunk
