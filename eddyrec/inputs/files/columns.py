"""Decides what each column of a file is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import pandas as pd

from eddyrec.config import FieldNames
from eddyrec.errors import InputError
from eddyrec.inputs.files import names
from eddyrec.inputs.files.names import simple
from eddyrec.inputs.files.options import Options
from eddyrec.inputs.values import MAX_CONTEXT_FIELDS

_REQUIRED = {"events": ("user", "item"), "items": ("item",), "users": ("user",)}


@dataclass(frozen=True)
class Plan:
    """Each dict leads from our name to the file's."""

    fields: dict[str, str]
    others: dict[str, str]  # context, or attributes
    left_out: list[str]
    sales: dict[str, str]  # the quantity and perhaps the price, if the rows are the lines of orders
    date: str | None = None  # the column that goes before ts, if that only has the time of day

    def field_series(self, frame: pd.DataFrame) -> dict[str, pd.Series]:
        series = pick(frame, self.fields)
        if self.date:
            date, time = (own.astype("string").fillna("") for own in (frame[self.date], series["ts"]))
            series["ts"] = (date + " " + time).str.strip()
        return series

    def describe(self, kind: str) -> str:
        parts = {
            "Columns": [f"{field}={column}" for field, column in self.fields.items()],
            "context" if kind == "events" else "attributes": list(self.others.values()),
            "left out": self.left_out,
        }
        return "; ".join(f"{title}: {', '.join(own):.300}" for title, own in parts.items() if own) + "."


def pick(frame: pd.DataFrame, columns: dict[str, str]) -> dict[str, pd.Series]:
    return {name: frame[column] for name, column in columns.items()}


class Planner:
    """A column is found by --map, else by the setting `fields`, else by its usual names.

    Columns with the simple names `ignored` are left out.
    """

    def __init__(self, path: Path, kind: str, own: FieldNames, options: Options, ignored: Sequence[str] = ()) -> None:
        self._path, self._kind, self._options, self._ignored = path, kind, options, ignored
        self._nested = f"{own.context}.".lower()
        self._spellings = {
            field: [simple(getattr(own, field, field)), field, *usual.split()] for field, usual in names.USUAL.items()
        }
        if kind != "events":
            self._spellings[_REQUIRED[kind][0]].append("id")
            del self._spellings["id"]
        elif unknown := [field for field in options.mapped if field not in names.USUAL]:
            raise InputError(f"--map takes field=column, and {unknown[0]} is none of: {', '.join(names.USUAL)}.")
        self._spellings |= {field: [simple(column)] for field, column in options.mapped.items()}

    @property
    def required(self) -> names.Required:
        return [self._spellings[field] for field in _REQUIRED[self._kind]]

    def plan(self, columns: Sequence[str]) -> Plan:
        options, free = self._options, by_simple_name(self._path, columns)
        mapped = {field: self._named(column, columns) for field, column in options.mapped.items()}
        kept, dropped = ([self._named(name, columns) for name in own if name] for own in (options.keep, options.drop))
        dropped += [free[key] for key in self._ignored if key in free]
        free = {key: column for key, column in free.items() if column not in (*mapped.values(), *kept, *dropped)}
        found = {}
        for field, spellings in self._spellings.items():
            if column := mapped.get(field) or next((free.pop(key) for key in spellings if key in free), None):
                found[field] = column
        if missing := [field for field in _REQUIRED[self._kind] if field not in found]:
            hint = " A file of items or users is imported with --items or --users." if self._kind == "events" else ""
            raise InputError(
                f"{self._path} has no {' column and no '.join(missing)} column; it has: {', '.join(columns):.200}. "
                f"Say which to take, with {' '.join(f'--map {field}=COLUMN' for field in missing)}.{hint}"
            )
        if self._kind == "events":
            return self._of_events(columns, found, free, kept)
        return self._of_entries(columns, found, free, kept, dropped)

    def _of_events(self, columns: Sequence[str], found: dict[str, str], free: dict[str, str], kept: list[str]) -> Plan:
        date = free.pop("date", None) if simple(found.get("ts")) == "time" else None
        sales = {"quantity": found.pop("quantity")} if "quantity" in found else {}
        context = kept if self._options.keep else _of_the_buyer(free) if sales else list(free.values())
        if len(context) > MAX_CONTEXT_FIELDS:
            raise InputError(
                f"{self._path} has {len(context)} columns that would be context, and the limit is "
                f"{MAX_CONTEXT_FIELDS}. Choose some with --keep COLUMN."
            )
        others = {column.lower().removeprefix(self._nested): column for column in context}
        left_out = [column for column in columns if column not in (*found.values(), *context, date)]
        return Plan(found, others, left_out, {} if "type" in found else sales, date)

    def _of_entries(
        self, columns: Sequence[str], found: dict[str, str], free: dict[str, str], kept: list[str], dropped: list[str]
    ) -> Plan:
        field, sales = _REQUIRED[self._kind][0], {}
        renamed = {name: found[name] for name in self._options.mapped if name != field}
        fields = {field: found[field]} | self._reserved(field, renamed, free | {simple(own): own for own in kept})
        attributes = [column for column in columns if column not in dropped]
        if {"user", "item", "session", "quantity"} <= found.keys():
            prices = [column for column in columns if simple(column) in names.PRICES]
            sales = {"quantity": found["quantity"]} | ({"price": prices[0]} if prices else {})
            of_the_item = [column for key, column in free.items() if key in names.OF_THE_ITEM]
            attributes = of_the_item if field == "item" else _of_the_buyer(free)
            renamed = {name: column for name, column in renamed.items() if name not in names.USUAL}
        taken = (*fields.values(), *renamed.values())
        others = {own.lower(): own for own in (kept if self._options.keep else attributes) if own not in taken}
        others = {name: column for name, column in (others | renamed).items() if name not in fields}
        return Plan(fields, others, [own for own in columns if own not in (*fields.values(), *others.values())], sales)

    def _reserved(self, field: str, mapped: dict[str, str], free: dict[str, str]) -> dict[str, str]:
        """The columns that say what to do with an entry, rather than describe it."""
        found = {name: column for name in names.RESERVED[field] if (column := mapped.get(name) or free.get(name))}
        for name, column in found.items():
            if name in names.ON_REQUEST and name not in mapped:
                raise InputError(
                    f"{self._path} has a column {column!r}, which would {names.ON_REQUEST[name]}. "
                    f"If that is meant, give --map {name}={quote(column)}. Else give --drop {quote(column)}, "
                    f"or make it an attribute under another name, as in --map was_{name}={quote(column)}."
                )
        return found

    def _named(self, name: str, columns: Sequence[str]) -> str:
        for column in columns:
            if simple(name) in (simple(column), simple(column.lower().removeprefix(self._nested))):
                return column
        raise InputError(f"{self._path} has no column {name!r}; it has: {', '.join(columns):.200}.")


def by_simple_name(path: Path, columns: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for column in columns:
        if simple(column) in found:
            raise InputError(f"{path} has more than one column called {column!r}.")
        found[simple(column)] = column
    return found


def _of_the_buyer(free: dict[str, str]) -> list[str]:
    return [column for key, column in free.items() if key not in (*names.OF_THE_ITEM, *names.OF_THE_SALE)]
