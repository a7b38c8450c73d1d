"""Columns of numbers, as people write them."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api import types

_DECIMAL_COMMA = r"^(-?\d+),(\d{1,2}|\d{4,})$"  # "1,234" could be either, so it is refused
NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_PLAIN_INTEGER = r"\d{1,15}"
_CURRENCY = re.compile(r"^([-+(\u2212]?)[$€£¥]\s?|\s?[$€£¥]$")
_NEGATIVE = "^(?:[-\u2212](.*\\d.*)|\\((.*\\d.*)\\)|(.*\\d)-)$"  # also an accountant's (3) and 3-
# Leading zeros and more than 15 digits mark a code, whose digits a number would lose.
_AMOUNTS = {
    mark: re.compile(
        rf"[-+]?(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}}){{1,4}})([{mark}]\d+)?([eE](-\d\d?|\+0?\d))?"
    )
    for mark, group in (".,", ",.")
}


def read(column: pd.Series) -> np.ndarray:
    """NaN where a cell is empty, and infinite where it is no number."""
    if types.is_numeric_dtype(column.dtype):
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype == object and set(map(type, cells := column.tolist())) <= {float, int, type(None)}:
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    codes, spelled = distinct(column)
    if spelled.str.fullmatch(_PLAIN_INTEGER).all():  # ten times as fast, for a column of Unix times
        numbers = spelled.astype("float64[pyarrow]").to_numpy(np.float64)
    else:
        found = pd.to_numeric(spelled.str.replace(_DECIMAL_COMMA, r"\1.\2", regex=True), errors="coerce")
        numbers = np.where(spelled.str.lower().isin(NO_NUMBER), np.nan, found.to_numpy(np.float64, na_value=np.inf))
    return np.append(numbers, np.nan)[codes]


def not_positive(column: pd.Series) -> np.ndarray:
    """Which cells are zero or negative. That is clear even for -1,200."""
    negative = column.astype("string[pyarrow]").str.match(_NEGATIVE).to_numpy(bool, na_value=False)
    return (read(column) <= 0) | negative


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's place among the column's different texts, or -1 if it is missing, and those texts."""
    codes, spellings = pd.factorize(column.astype("string[pyarrow]").str.strip())
    return codes, pd.Series(spellings)


def amount(text: str, mark: str) -> int | float | None:
    """The number in a text whose decimal mark is `mark`, perhaps with thousands and a currency sign.

    >>> amount("1.234,50 €", ","), amount("$1,234", "."), amount("4,5", "."), amount("007", ".")
    (1234.5, 1234, None, None)
    """
    bare = re.sub(_NEGATIVE, r"-\1\2\3", _CURRENCY.sub(r"\1", unicodedata.normalize("NFKC", text)))
    if not _AMOUNTS[mark].fullmatch(bare):
        return None
    number = float(re.sub(rf"[^-\deE{mark}]", "", bare).replace(",", "."))
    return int(number) if number.is_integer() else number


class Amounts:
    """Finds out, part by part, whether a column's texts are numbers, and which decimal marks they show."""

    def __init__(self) -> None:
        self.marks: set[str] = set()
        self.unclear: tuple[int, str] | None = None  # the first row like 1,234, and its cell
        self._counts = Counter[bool]()

    @property
    def mostly_numbers(self) -> bool:
        return self._counts[True] > self._counts[False]

    def add(self, column: pd.Series) -> None:
        cells = column.tolist()
        self._counts[True] += sum(type(cell) in (int, float) and cell == cell for cell in cells)
        for text, count in Counter(cell for cell in cells if type(cell) is str).items():
            read_as = {mark: number for mark in _AMOUNTS if (number := amount(text, mark)) is not None}
            self._counts[bool(read_as)] += count * (text.lower() not in NO_NUMBER)
            if len(read_as) == 1:
                self.marks.update(read_as)
            elif len(set(read_as.values())) > 1 and not self.unclear:
                self.unclear = (column.index[cells.index(text)], text)
