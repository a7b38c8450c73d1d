"""Reads events, items or users from a CSV or Parquet file."""

import lzma
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from tarfile import TarError
from zipfile import BadZipFile

import pandas as pd
import pyarrow
from xxhash import xxh3_64

from eddyrec.config import FieldNames
from eddyrec.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_LINES = 30  # a title may stand above the header
_MAX_COLUMNS = 512
_PARQUET_MAGIC = b"PAR1"
# Other names for a column, without case, spaces or punctuation. The first that a file has is taken.
_ALIASES = {
    "user": ("userid", "customerid", "visitorid"),
    "item": ("itemid", "movieid", "productid", "articleid"),
    "type": ("eventtype",),
    "rating": (),
    "ts": ("timestamp", "datetime", "time", "date"),
    "id": ("eventid",),
    "session": ("sessionid",),
    "count": (),
    "hidden": (),
}
_KINDS = {
    "events": (("user", "item"), ("type", "rating", "ts", "id", "session", "count")),
    "items": (("item",), ("hidden",)),
    "users": (("user",), ()),
}


def digest(path: Path) -> int:
    """Names a file by its content."""
    state = xxh3_64()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.intdigest() >> 1


def read_file(path: Path, names: FieldNames, kind: str = "events") -> pd.DataFrame:
    """The file's rows under the standard column names, indexed by row number, the first line being 1."""
    required, optional = _KINDS[kind]
    wanted = required + optional
    own = names.model_dump()
    spellings = {field: (_simple(own.get(field, field)), field, *_ALIASES[field]) for field in wanted}
    frame, columns, is_parquet = _read(path, [spellings[field] for field in required])
    found = {field: next((columns[key] for key in keys if key in columns), None) for field, keys in spellings.items()}
    if missing := [field for field in required if found[field] is None]:
        raise InputError(_no_column(path, missing[0], frame.columns))
    if "ts" in wanted and {"date", "time"} <= columns.keys() and found["ts"] == columns["time"]:
        frame[found["ts"]] = frame.pop(columns["date"]).astype("string") + " " + frame[found["ts"]].astype("string")
    if not is_parquet and found.get("ts") and len(frame) and _are_day_numbers(frame[found["ts"]]):
        raise InputError(
            f"The times in {path}, such as {frame[found['ts']].iloc[0]}, look like a spreadsheet's day numbers. "
            "Format that column as dates and save it again, or use Unix seconds."
        )
    return frame.rename(columns={name: field for field, name in found.items() if name is not None})


def read_table(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """Only the columns `wanted`, however their names are spelled, indexed as by `read_file`."""
    frame, columns, _ = _read(path, [(_simple(name),) for name in wanted])
    if missing := [name for name in wanted if _simple(name) not in columns]:
        raise InputError(f"{path} has no {missing[0]} column; it has: {', '.join(map(str, frame.columns)):.200}.")
    return frame[[columns[_simple(name)] for name in wanted]].set_axis(list(wanted), axis=1)


def _read(path: Path, required: list[tuple[str, ...]]) -> tuple[pd.DataFrame, dict[str, str], bool]:
    """The rows, each column's name by its simple form, and whether the file is Parquet."""
    try:
        with open(path, "rb") as file:
            is_parquet = file.read(4) == _PARQUET_MAGIC
        frame = _read_parquet(path) if is_parquet else _read_csv(path, required)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text or Parquet. Save it as CSV in UTF-8. ({error})") from None
    except (
        OSError,
        ValueError,
        EOFError,
        lzma.LZMAError,
        zlib.error,
        BadZipFile,
        TarError,
        pyarrow.ArrowException,
    ) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None
    simple = [_simple(name) for name in frame.columns]
    if twice := [name for name, key in zip(frame.columns, simple, strict=True) if simple.count(key) > 1]:
        raise InputError(f"{path} has more than one column called {twice[0]!r}.")
    return frame, dict(zip(simple, frame.columns, strict=True)), is_parquet


def _are_day_numbers(times: pd.Series) -> bool:
    """Days since 1900, from 1990 to 2050. As Unix seconds they would all fall within six hours in 1970."""
    return bool(times.str.fullmatch(r"(3[3-9]|4\d|5[0-4])\d{3}([.,]\d+)?").all())


def _simple(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _no_column(path: Path, field: str, columns: Iterable[object]) -> str:
    return (
        f"{path} has no {field} column; it has: {', '.join(map(str, columns)):.200}. Call it {field}, or name it in "
        f"the setting fields.{field} (EDDYREC_FIELDS__{field.upper()})."
    )


def _read_parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")  # integer ids with gaps must not become floats
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_csv(path: Path, required: list[tuple[str, ...]]) -> pd.DataFrame:
    def read(separator: str, **options: object) -> pd.DataFrame:
        return pd.read_csv(  # type: ignore[call-overload]
            path,
            sep=separator,
            header=None,
            dtype="string",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
            **options,
        )

    best: tuple[int, int, str, list[str]] = (-1, 0, ",", [])
    for separator in _SEPARATORS:
        top = read(separator, nrows=_HEADER_LINES, names=range(_MAX_COLUMNS)).fillna("")
        for line, cells in enumerate(top.to_numpy().tolist()):
            cells = [cell for cell in cells if cell]
            matches = sum(not set(map(_simple, cells)).isdisjoint(spellings) for spellings in required)
            if cells and (matches > best[0] or (line == best[1] and matches == best[0] and len(cells) > len(best[3]))):
                best = (matches, line, separator, cells)
    _, line, separator, cells = best
    if not cells:
        raise InputError(f"{path} is empty.")
    if best[0] < len(required):
        return pd.DataFrame(columns=cells)  # the caller names the missing column
    table = read(separator, skiprows=line).fillna("").apply(lambda column: column.str.strip())
    table.index += line + 1
    header, table = table.iloc[0], table.iloc[1:]
    # Empty rows go, as do a header that is repeated further down and columns with no name, such as a row index.
    table = table[(table != "").any(axis=1) & (table != header).any(axis=1)]
    return table.set_axis(header.tolist(), axis=1).loc[:, (header != "").to_numpy()]
