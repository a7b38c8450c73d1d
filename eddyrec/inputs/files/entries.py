"""The items or users in a file."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs import frames, lines, numbers, times
from eddyrec.inputs.events import Refusals
from eddyrec.inputs.files.columns import pick
from eddyrec.inputs.files.refused import GUEST
from eddyrec.inputs.files.sorting import Sorter
from eddyrec.inputs.files.source import Source, unusable_ids

_TOTALS = ("total", "totals", "grand total")
_EARLIEST_EXPIRY_S = 1e8  # in 1973. Less is a year or a shelf life, and would take the item off every list.


def sort(source: Source, field: str, sorter: Sorter) -> lines.Lines:
    """The last row of each id. With reserved columns, rows are steps that build on each other, so then all are kept."""
    plan, readers, spelling = source.plan, _number_readers(source), source.spelling("expires")
    for chunk in source.chunks():
        series: dict[str, Any] = pick(chunk.frame, plan.fields | plan.others)
        unusable, series[field] = unusable_ids(field, series[field]), frames.texts(series[field])
        if source.table.last_line in chunk.frame.index and series[field][-1].lower() in _TOTALS:
            unusable[len(chunk.frame) - 1] = f"{field} marks a row of totals: {series[field][-1]!r}"
        for name, read in readers.items():
            series[name] = pd.Series(list(map(read, series[name].tolist())), chunk.frame.index, object)
        if "expires" in series:
            series["expires"], too_early = _expiries(series["expires"], spelling)
            unusable = too_early | unusable
        cells = frames.read_cells(pd.DataFrame(series, chunk.frame.index))
        entries = [{name: cell for name, cell in own.items() if cell != ""} for own in cells]
        written = lines.of_dicts(entries, field)
        if plan.sales and field == "user":
            unusable |= {n: GUEST for n, user in enumerate(series[field]) if not user}
        source.refused.add(chunk, refusals := written.refusals | unusable)
        # In a list of sales, returns and corrections of stock have notes such as "damaged" for a description.
        unsold = np.zeros(len(entries), bool)
        for column in pick(chunk.frame, plan.sales).values():
            unsold |= numbers.not_positive(column)
        rows = [
            (place, line, entry[field], len(entry) > 1 and not unsold[n])
            for n, (place, line, entry) in enumerate(zip(chunk.frame.index, written.lines, entries, strict=True))
            if n not in refusals
        ]
        if len(plan.fields) > 1:
            sorter.add(row[:2] for row in rows)
        else:
            sorter.replace(rows)
    return lines.Lines(sorter, {})


def _expiries(column: pd.Series, spelling: times.Spelling) -> tuple[pd.Series, Refusals]:
    """Unix times, and the rows with a number too small to be meant as one. Other cells stay, to be refused later."""
    found = times.read(column, spelling)
    refusals = {
        n: f"expires is a small number, not a time: {frames.plain(column.iloc[n])!r:.60}"
        for n in np.flatnonzero((found > 0) & (found < _EARLIEST_EXPIRY_S)).tolist()
    }
    return pd.Series(found, column.index, object).mask(np.isinf(found), column.astype(object)), refusals


def _number_readers(source: Source) -> dict[str, Callable[[Any], Any]]:
    """For each attribute that mostly holds numbers, what turns the texts of those into numbers."""
    found = {name: numbers.Amounts() for name in source.plan.others}
    for chunk in source.table:
        for name, column in pick(chunk.frame, source.plan.others).items():
            found[name].add(column)
    return {name: _reader(_marks(source, name, own)) for name, own in found.items() if own.mostly_numbers}


def _marks(source: Source, name: str, found: numbers.Amounts) -> str:
    """The decimal marks to try, in order."""
    if source.options.decimal_comma is not None:
        return ",." if source.options.decimal_comma else ".,"
    if found.marks == {","}:
        return ","
    if found.unclear and found.marks != {"."}:
        line, cell = found.unclear
        # Where the decimal mark is a comma, spreadsheets do not separate cells with one.
        by_a_spreadsheet = source.table.sheet or source.table.separator not in ("", ",")
        if found.marks or "," in cell or by_a_spreadsheet:
            raise InputError(
                f"{source.table.path}, row {line}: cannot tell whether the {name} {cell!r} has decimals or thousands. "
                "Give --decimal-comma or --decimal-point."
            )
    return ".,"


def _reader(marks: str) -> Callable[[Any], Any]:
    @lru_cache(maxsize=1024)
    def read(text: str) -> str | float:
        if text.lower() in numbers.NO_NUMBER:
            return ""
        return next((number for mark in marks if (number := numbers.amount(text, mark)) is not None), text)

    return lambda cell: read(cell) if type(cell) is str else cell
