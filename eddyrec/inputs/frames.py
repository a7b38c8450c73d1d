"""Events and items in pandas frames."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs import numbers, times, values
from eddyrec.inputs.events import Columns, Refusals
from eddyrec.models.arrays import objects

FIELDS = ("user", "item", "type", "id", "session", "list", "rating", "ts", "count")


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


def read_frame(table: Any) -> Columns:
    """The events in a frame. Columns other than FIELDS are context, as are the dicts in a column `context`."""
    if type(table) is list and len(table) == 1 and (columns := _read_plain(table[0])):
        return columns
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
    return read_series(series, extra, times.survey([series["ts"]] if "ts" in series else [], None), size)


def _read_plain(event: Any) -> Columns | None:
    """One event whose values leave nothing to interpret, or else None. Making a frame of it takes a millisecond."""
    if type(event) is not dict or "user" not in event or "item" not in event:
        return None
    extra = {name: value for name, value in event.items() if name not in FIELDS}
    if type(extra.get("context")) is dict:
        extra = extra.pop("context") | extra
    words, amounts = [event.get(name, "") for name in FIELDS[:6]], [event.get(name, np.nan) for name in FIELDS[6:]]
    if (
        not set(map(type, [*words, *extra.values()])) <= {str, int}
        or not all(type(own) is float or (type(own) is int and abs(own) < 2**53) for own in amounts)
        or not set(map(type, extra)) <= {str}
        or len(extra) > values.MAX_CONTEXT_FIELDS
        or times.may_be_compact(amounts[1])
    ):
        return None
    user, item, kind, event_id, session, list_id = ([str(own)] for own in words)
    rating, ts, count = np.array(amounts, np.float64)[:, None]
    named = [values.condition(name, str(value)) for name, value in extra.items()]
    context, conditions = np.array([[key for key, _ in named]], np.int64), dict(own for own in named if own[0])

    def given(field: str, _: int) -> object:
        return plain(event.get(field))

    return Columns(user, item, kind, event_id, session, list_id, rating, ts, count, context, conditions, given)


def read_series(
    series: Mapping[str, pd.Series], extra: Mapping[str, pd.Series], spelling: times.Spelling, size: int
) -> Columns:
    """`size` events, from the columns of their fields and those of their context."""
    context, conditions = np.zeros((size, len(extra)), np.int64), dict[int, tuple[str, str]]()
    for n, (name, column) in enumerate(extra.items()):
        codes, spelled = pd.factorize(column if isinstance(column.dtype, pd.StringDtype) else objects(texts(column)))
        named = [values.condition(name, value) for value in spelled.tolist()]
        context[:, n] = np.array([*(key for key, _ in named), 0])[codes]
        conditions.update(own for own in named if own[0])
    user, item, kind, event_id, session, list_id = (
        texts(series[name]) if name in series else [""] * size for name in FIELDS[:6]
    )
    rating, count = (
        numbers.read(series[name]) if name in series else np.full(size, np.nan) for name in ("rating", "count")
    )
    ts = times.read(series["ts"], spelling) if "ts" in series else np.full(size, np.nan)

    def given(field: str, n: int) -> object:
        return plain(series[field].iloc[n])

    return Columns(user, item, kind, event_id, session, list_id, rating, ts, count, context, conditions, given)


def read_entries(table: Any, field: str = "item") -> list[dict[str, Any]]:
    """The rows of a frame of items or users, whose ids are in `field`, as JSON-like dicts."""
    frame = as_frame(table, (field,))
    columns = {
        str(name): texts(own) if name == field else list(map(plain, own.tolist())) for name, own in frame.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_cells(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as JSON-like dicts, without the cells that are missing. None is a value."""
    names, columns = list(frame.columns), [own.tolist() for _, own in frame.items()]
    return [
        {
            name: value
            for name, cell in zip(names, row, strict=True)
            if (value := cell if type(cell) is str else plain(cell)) is not None or cell is None
        }
        for row in zip(*columns, strict=True)
    ]


def raise_first(refusals: Refusals) -> None:
    """Refuse a whole frame if any of its rows was."""
    if refusals:
        first = min(refusals)
        more = f" ({len(refusals) - 1:,} more rows are refused too)" if len(refusals) > 1 else ""
        raise InputError(f"Row {first}: {refusals[first]}{more}. Nothing in this frame was taken.")


def plain(cell: Any) -> Any:
    """A cell as JSON holds it."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return [plain(part) for part in (sorted(cell, key=str) if isinstance(cell, set) else cell)]
    if isinstance(cell, dict):
        return {values.text(name): plain(part) for name, part in cell.items()}
    if pd.isna(cell):
        return None
    if isinstance(cell, Decimal):
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if isinstance(cell, str | int | float) else values.text(cell)


def texts(column: pd.Series) -> list[str]:
    """A column of ids or words. Missing cells are empty."""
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
