"""Events and items in pandas frames."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.inputs.events import Columns, Refusals

FIELDS = ("user", "item", "type", "id", "session", "list", "rating", "ts", "count")
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d{1,2}|\d{4,})$")  # "1,234" could be either, so it is refused
_NO_NUMBER = ("", "na", "n/a", "null", "none")


def as_frame(table: Any, required: tuple[str, ...]) -> pd.DataFrame:
    """`table` is a frame, or what one can be made of, such as a list of dicts."""
    try:
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, dtype=object)
    except (ValueError, TypeError) as error:
        raise InputError(f"Expected a pandas frame or a list of dicts, not {type(table).__name__}: {error}") from None
    if not frame.columns.is_unique:
        raise InputError(f"The column {frame.columns[frame.columns.duplicated()][0]!r} appears twice.")
    if len(frame) and (missing := [name for name in required if name not in frame.columns]):
        raise InputError(f"There is no column {missing[0]!r}. The columns are: {', '.join(map(str, frame.columns))}.")
    return frame


def read_frame(table: Any, day_first: bool | None = None) -> Columns:
    """The events in a frame. Columns other than FIELDS are context, as are the dicts in a column `context`."""
    frame = as_frame(table, ("user", "item"))
    series, size = {str(name): column for name, column in frame.items()}, len(frame)
    if "context" in series and any(isinstance(cell, dict) for cell in series["context"]):
        nested = [cell if isinstance(cell, dict) else {} for cell in series.pop("context")]
        spread = pd.DataFrame(nested, dtype=object)
        extra = {str(name): column for name, column in spread.items()}
    else:
        extra = {}
    extra |= {name: column for name, column in series.items() if name not in FIELDS}
    if len(extra) > values.MAX_CONTEXT_FIELDS:
        raise InputError(
            f"There are {len(extra)} columns besides {', '.join(FIELDS)}. They count as context, and the limit is "
            f"{values.MAX_CONTEXT_FIELDS}. Leave some out."
        )
    context, conditions = np.zeros((size, len(extra)), np.int64), dict[int, tuple[str, str]]()
    for n, (name, column) in enumerate(extra.items()):
        spelled = _texts(column)
        named = {value: values.condition(name, value) for value in set(spelled)}
        context[:, n] = list(map({value: key for value, (key, _) in named.items()}.__getitem__, spelled))
        conditions.update(own for own in named.values() if own[0])
    user, item, kind, event_id, session, list_id = (
        _texts(series[name]) if name in series else [""] * size for name in FIELDS[:6]
    )
    rating, count = (
        _numbers(series[name]) if name in series else np.full(size, np.nan) for name in ("rating", "count")
    )
    ts = _times(series["ts"], day_first) if "ts" in series else np.full(size, np.nan)

    def given(field: str, n: int) -> object:
        return _plain(series[field].iloc[n])

    return Columns(user, item, kind, event_id, session, list_id, rating, ts, count, context, conditions, given)


def read_entries(table: Any, field: str = "item") -> list[dict[str, Any]]:
    """The rows of a frame of items or users, whose ids are in `field`, as JSON-like dicts."""
    frame = as_frame(table, (field,))
    columns = {
        str(name): _texts(own) if name == field else list(map(_plain, own.tolist())) for name, own in frame.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def raise_first(refusals: Refusals) -> None:
    """Refuse a whole frame if any of its rows was."""
    if refusals:
        first = min(refusals)
        more = f" ({len(refusals) - 1:,} more rows are refused too)" if len(refusals) > 1 else ""
        raise InputError(f"Row {first}: {refusals[first]}{more}. Nothing in this frame was taken.")


def _plain(cell: Any) -> Any:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return [_plain(part) for part in (sorted(cell, key=str) if isinstance(cell, set) else cell)]
    if isinstance(cell, dict) or pd.isna(cell):
        return None
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if isinstance(cell, str | int | float) else values.text(cell)


def _texts(column: pd.Series) -> list[str]:
    if isinstance(column.dtype, pd.StringDtype):
        return list(column.to_numpy(object, na_value="").tolist())
    cells = column.tolist()
    if column.dtype.kind in "iu" and not column.hasnans:
        return list(map(str, cells))
    missing = column.isna().tolist()
    for cell in cells:
        if isinstance(cell, float) and 2**53 < abs(cell) < np.inf:
            raise InputError(
                f"The column {column.name!r} holds {cell!r} as a float, which loses digits. Read it as text."
            )
    return [
        "" if flag else cell if type(cell) is str else values.text(cell)
        for cell, flag in zip(cells, missing, strict=True)
    ]


def _numbers(column: pd.Series) -> np.ndarray:
    if types.is_numeric_dtype(column.dtype):
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype == object and set(map(type, cells := column.tolist())) <= {float, int, type(None)}:
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    codes, spellings = pd.factorize(column.astype("string").str.strip())
    spelled = pd.Series(spellings)
    read = pd.to_numeric(spelled.str.replace(_DECIMAL_COMMA, r"\1.\2", regex=True), errors="coerce")
    numbers = np.where(spelled.str.lower().isin(_NO_NUMBER), np.nan, read.to_numpy(np.float64, na_value=np.inf))
    return np.append(numbers, np.nan)[codes]


def _times(column: pd.Series, day_first: bool | None) -> np.ndarray:
    if types.is_datetime64_any_dtype(column.dtype):
        return _seconds(column)
    numbers = _numbers(column)
    if (unread := np.isinf(numbers)).any() and not types.is_numeric_dtype(column.dtype):
        codes, spellings = pd.factorize(column[unread].astype("string").str.strip())
        numbers[unread] = np.nan_to_num(_dates(pd.Series(spellings), day_first), nan=np.inf)[codes]
    # 20240131 would otherwise be a day in August 1970.
    known = numbers[np.isfinite(numbers)]
    if len(known) and (((known > 19e6) & (known < 21e6)).all() or ((known > 19e12) & (known < 21e12)).all()):
        layout = "%Y%m%d" if known[0] < 21e6 else "%Y%m%d%H%M%S"
        dates = _seconds(pd.to_datetime(pd.Series(known.astype(np.int64).astype(str)), format=layout, errors="coerce"))
        if not np.isnan(dates).any():
            numbers = numbers.copy()
            numbers[np.isfinite(numbers)] = dates
    return numbers


def _seconds(dates: pd.Series) -> np.ndarray:
    elapsed = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return values.as_dated(elapsed.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))


def _dates(spelled: pd.Series, day_first: bool | None) -> np.ndarray:
    """Seconds for dates in words or figures, or NaN. Day and month are told apart by the whole column."""
    seconds = _seconds(pd.to_datetime(spelled, format="ISO8601", errors="coerce", utc=True))
    if not (unread := np.isnan(seconds)).any():
        return seconds
    # The parser reads GMT+2 the POSIX way, as two hours behind.
    rest = spelled[unread].str.replace(r"(?:GMT|UTC)([+-]\d)", r"\1", regex=True)
    parts = rest.str.extract(r"^(\d{1,2})[./-](\d{1,2})[./-]\d").dropna().astype(int)
    if day_first is None:
        day_first, month_first = bool((parts[0] > 12).any()), bool((parts[1] > 12).any())
        if day_first == month_first and (unclear := parts[0] != parts[1]).any():
            raise InputError(
                f"Cannot tell the day from the month in the ts {rest[unclear.idxmax()]!r}. Write dates as 2024-01-31, "
                "or give --day-first or --month-first when reading a file."
            )
    day_first = day_first and len(parts) > 0
    with warnings.catch_warnings(action="ignore"):
        # A date without a year is left unread: the parser would make one up.
        rest = rest.where(rest.str.contains(r"\d{4}|\d[./-]\w+[./-]\d"))
        layout = guess_datetime_format(str(rest.iloc[0]), dayfirst=day_first) or "mixed"
        read = _seconds(pd.to_datetime(rest, format=layout, dayfirst=day_first, errors="coerce", utc=True))
        left = rest[np.isnan(read)]
        read[np.isnan(read)] = _seconds(
            pd.to_datetime(left, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
        )
    seconds[unread] = read
    return seconds
