"""Files that are small enough to be one frame, indexed by line. A malformed row stops the reading."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from eddyrec.config import FieldNames
from eddyrec.errors import InputError
from eddyrec.inputs.files import table
from eddyrec.inputs.files.columns import Planner, by_simple_name, pick
from eddyrec.inputs.files.names import simple
from eddyrec.inputs.files.options import Options


def read_file(path: Path, kind: str = "events") -> pd.DataFrame:
    """Events, items or users, under the standard column names."""
    planner = Planner(path, kind, FieldNames(), Options())
    with table.read(path, planner.required, Options(), planner.plan) as own:
        plan, frame = planner.plan(own.columns), _join(own)
    return pd.DataFrame(pick(frame, plan.others) | plan.field_series(frame))


def read_table(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """Only the columns `wanted`, however their names are spelled."""

    def find(columns: Sequence[str]) -> dict[str, str]:
        found = by_simple_name(path, columns)
        if missing := [name for name in wanted if simple(name) not in found]:
            raise InputError(f"{path} has no {missing[0]} column; it has: {', '.join(columns):.200}.")
        return {name: found[simple(name)] for name in wanted}

    with table.read(path, [[simple(name)] for name in wanted], Options(), find) as own:
        return pd.DataFrame(pick(_join(own), find(own.columns)))


def _join(own: table.Table) -> pd.DataFrame:
    chunks = list(own)
    if fault := next((fault for chunk in chunks for fault in chunk.faults), None):
        raise InputError(f"{own.path}, row {fault.line}: {fault.reason}.")
    return pd.concat(chunk.frame for chunk in chunks)
