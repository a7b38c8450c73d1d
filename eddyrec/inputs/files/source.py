"""A file that has been read and understood, and is ready to be checked."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from rich.progress import Progress

from eddyrec import display
from eddyrec.config import FieldNames
from eddyrec.errors import InputError
from eddyrec.inputs import times, values
from eddyrec.inputs.events import Refusals
from eddyrec.inputs.files import table
from eddyrec.inputs.files.chunks import Chunk
from eddyrec.inputs.files.columns import Plan, Planner
from eddyrec.inputs.files.options import Options
from eddyrec.inputs.files.refused import Refused

_ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"  # 1.23457E+18
_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"


@dataclass
class Source:
    table: table.Table
    plan: Plan
    options: Options
    refused: Refused
    bars: Progress

    def chunks(self) -> Iterator[Chunk]:
        """The table's chunks, with a progress bar."""
        task = self.bars.add_task("Checked", total=self.table.rows)
        for chunk in self.table:
            yield chunk
            self.bars.advance(task, len(chunk.frame) + len(chunk.faults))

    def spelling(self, field: str) -> times.Spelling:
        """How the times in `field` are written, judging by the whole file."""
        spelling = times.survey(self._parts(field), self.options.day_first, field)
        if field == "ts" and self.options.days_from:
            self._check_thousands(field)
            return spelling._replace(day_zero_s=values.seconds(self.options.days_from))
        if spelling.day_number:
            raise InputError(
                f"The times in {self.table.path}, such as {spelling.day_number:.10g}, look like a spreadsheet's day "
                "numbers. Format that column as dates and save it again"
                + (", or give --days-from 1899-12-30." if field == "ts" else ".")
            )
        if field == "ts" and spelling.small_number is not None and re.search("date|day", self.plan.fields[field], re.I):
            raise InputError(
                f"The column {self.plan.fields[field]} of {self.table.path} holds no dates, but numbers such as "
                f"{spelling.small_number:.10g}. If they count days, give day 0, as in --days-from 2024-01-31. "
                "Else name the column of times with --map ts=COLUMN, or give this one to --keep or --drop."
            )
        return spelling

    def _check_thousands(self, field: str) -> None:
        """Where commas do not separate the cells, they may be the decimal mark, and then 1.200 is a whole number."""
        if self.table.separator in ("", ",") or self.options.decimal_comma is False:
            return
        for column in self._parts(field):
            if len(unclear := column[column.str.fullmatch(_THOUSANDS)]):
                raise InputError(
                    f"{self.table.path}, row {unclear.index[0]}: cannot tell whether the day {unclear.iloc[0]!r} has "
                    "decimals or thousands. Give --decimal-point, or save the file without thousands marks."
                )

    def _parts(self, field: str) -> Iterator[pd.Series]:
        return (self.plan.field_series(own.frame)[field] for own in (self.table if field in self.plan.fields else ()))


@contextmanager
def open_source(
    path: Path, kind: str, names: FieldNames, options: Options, bars: Progress, ignored: Sequence[str] = ()
) -> Iterator[Source]:
    """`kind` is events, items or users. Prints how the columns are taken, and in the end what was refused."""
    planner, megabytes = Planner(path, kind, names, options, ignored), path.stat().st_size // 10**6 + 1
    task = bars.add_task("Read (MB)", total=megabytes)

    def show(position: int) -> None:
        bars.update(task, completed=position // 10**6)

    with (
        Refused(path, options.refused) as refused,
        table.read(path, planner.required, options, planner.plan, show) as own,
    ):
        bars.update(task, completed=megabytes)
        plan = planner.plan(own.columns)
        display.err.print(display.plain(plan.describe(kind)))
        yield Source(own, plan, options, refused, bars)
    refused.report(own.rows)


def unusable_ids(field: str, column: pd.Series) -> Refusals:
    """The cells that would make a text, but not the id that was meant."""
    refusals = {}
    if column.dtype == object:
        cells = enumerate(column.tolist())
        refusals = {n: f"{field} is not an id: {own!r:.60}" for n, own in cells if isinstance(own, list | bool)}
    if not pd.api.types.is_numeric_dtype(column.dtype):
        rounded = column.astype("string[pyarrow]").str.fullmatch(_ROUNDED).to_numpy(bool, na_value=False)
        for n in np.flatnonzero(rounded).tolist():
            refusals[n] = f"{field} has lost digits in a spreadsheet: {column.iloc[n]!r}"
    return refusals
