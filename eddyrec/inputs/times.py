"""Columns of times. What one cell cannot show is settled by the whole column, before any of it is read."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from eddyrec.errors import InputError
from eddyrec.inputs import numbers, values

_DAY_AND_MONTH = r"(^|[\s,])(\d{1,2})[./-](\d{1,2})[./-](\d\d)"
_COMPACT = {"%Y%m%d": (19e6, 21e6), "%Y%m%d%H%M%S": (19e12, 21e12)}
# Days since 1900, from 1990 to 2050. As Unix seconds they would all fall within six hours in 1970.
_DAY_NUMBERS = (33_000, 55_000)
_DAY_S = 86_400


class Spelling(NamedTuple):
    day_first: bool = False
    compact: bool = False  # 20240131 is a date, rather than a second in August 1970
    day_number: float | None = None  # one of the numbers, if all could be a spreadsheet's days
    small_number: float | None = None  # one of the numbers, if all are small enough to count days from any date
    day_zero_s: float | None = None  # if given, numbers count days from this time


def survey(parts: Iterable[pd.Series], day_first: bool | None, field: str = "ts") -> Spelling:
    """How the column made of `parts` is spelled. Raises InputError if day and month cannot be told apart."""
    total = compact = days = small = 0
    day_number, small_number, unclear, orders = None, None, None, set[bool]()
    for part in parts:
        if types.is_datetime64_any_dtype(part.dtype):
            continue
        found = numbers.read(part)
        known = found[np.isfinite(found)]
        total, compact = total + len(known), compact + int(np.isfinite(_compact_dates(known)).sum())
        small += int((np.abs(known) < _DAY_NUMBERS[1]).sum())
        small_number = known[0] if small_number is None and len(known) else small_number
        if not types.is_numeric_dtype(part.dtype):
            like_days = known[(known >= _DAY_NUMBERS[0]) & (known < _DAY_NUMBERS[1])]
            days, day_number = days + len(like_days), day_number or next(iter(like_days.tolist()), None)
        if day_first is None and (unread := np.isinf(found)).any():
            spelled = numbers.distinct(part[unread])[1]
            first, second = _day_and_month(spelled)
            orders.update(order for order, own in ((True, first), (False, second)) if (own > 12).any())
            if not unclear and (differ := first != second).any():
                unclear = spelled[first.index[differ]].iloc[0]
    if unclear and len(orders) != 1:
        raise InputError(
            f"Cannot tell the day from the month in the {field} {unclear!r}. Write dates as 2024-01-31, "
            "or give --day-first or --month-first when reading a file."
        )
    return Spelling(
        bool(day_first) or True in orders,
        2 * compact > total,
        day_number if days == total else None,
        small_number if small == total else None,
    )


def read(column: pd.Series, spelling: Spelling) -> np.ndarray:
    """Unix seconds or milliseconds: NaN where a cell is empty, and infinite where it is no time."""
    if types.is_datetime64_any_dtype(column.dtype):
        return _seconds(column)
    found = numbers.read(column)
    if spelling.day_zero_s is not None:
        found = np.where(np.isfinite(found), values.as_dated(spelling.day_zero_s + found * _DAY_S), found)
    elif spelling.compact:
        dates = _compact_dates(found)
        found = np.where(np.isnan(dates), found, dates)
    if (unread := np.isinf(found)).any() and not types.is_numeric_dtype(column.dtype):
        codes, spelled = numbers.distinct(column[unread])
        found[unread] = np.nan_to_num(_dates(spelled, spelling.day_first), nan=np.inf)[codes]
    return found


def may_be_compact(number: float) -> bool:
    """Whether it is of the size of a date like 20240131."""
    return any(low < number < high for low, high in _COMPACT.values())


def _seconds(dates: pd.Series) -> np.ndarray:
    elapsed = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return values.as_dated(elapsed.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))


def _parse(spelled: pd.Series, layout: str) -> np.ndarray:
    return _seconds(pd.to_datetime(spelled, format=layout, errors="coerce", utc=True))


def _compact_dates(found: np.ndarray) -> np.ndarray:
    """Seconds for numbers like 20240131: infinite if there is no such date, and NaN for numbers of another size."""
    seconds = np.full(len(found), np.nan)
    for layout, (low, high) in _COMPACT.items():
        if (own := (found > low) & (found < high)).any():
            seconds[own] = np.nan_to_num(_parse(pd.Series(found[own].astype(np.int64).astype(str)), layout), nan=np.inf)
    return seconds


def _day_and_month(spelled: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The first two numbers of those dates that are like 01/02/2024."""
    parts = spelled[spelled.str.count(_DAY_AND_MONTH) > 0].str.extract(_DAY_AND_MONTH)
    return parts[1].astype(int), parts[2].astype(int)


def _dates(spelled: pd.Series, day_first: bool) -> np.ndarray:
    """Seconds for dates in words or figures, or NaN."""
    seconds = _parse(spelled, "ISO8601")
    if not (unread := np.isnan(seconds)).any():
        return seconds
    # The parser reads GMT+2 the POSIX way, as two hours behind.
    rest = spelled[unread].str.replace(r"(?:GMT|UTC)([+-]\d)", r"\1", regex=True)
    # It also takes the order of day and month as a mere hint, so it only gets to see dates with the month first.
    rest = rest.str.replace(_DAY_AND_MONTH, r"\1\3/\2/\4" if day_first else r"\1\2/\3/\4", regex=True)
    # A date without a year is left unread: the parser would make one up.
    dated = rest.str.contains(r"\d{4}|\d[./-]\w+[./-]\d") & ~rest.str.contains(r"(?:^|[\s,])(?:1[3-9]|[2-9]\d)/\d+/")
    rest = rest.where(dated)
    with warnings.catch_warnings(action="ignore"):
        found = _parse(rest, guess_datetime_format(str(rest.iloc[0])) or "mixed")
        found[np.isnan(found)] = _parse(rest[np.isnan(found)], "mixed")
    seconds[unread] = found
    return seconds
