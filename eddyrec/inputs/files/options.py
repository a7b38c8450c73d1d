"""What a person can say about a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from eddyrec.errors import InputError


@dataclass(frozen=True)
class Options:
    """Unset means that the file decides."""

    mapped: Mapping[str, str] = field(default_factory=dict)  # field -> column
    keep: Sequence[str] = ()  # the only other columns to take; "" alone takes none
    drop: Sequence[str] = ()
    type: str | None = None  # of events that have none
    day_first: bool | None = None
    days_from: datetime | None = None  # numbers in ts count days from then
    decimal_comma: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    refused: Path | None = None


def read_mapping(pairs: Iterable[str]) -> dict[str, str]:
    """
    >>> read_mapping(["User=Kunde", "ts = a=b"])
    {'user': 'Kunde', 'ts': 'a=b'}
    """
    mapped: dict[str, str] = {}
    for pair in pairs:
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column:
            raise InputError(f"--map takes field=column, such as user=CustomerID, not {pair!r}.")
        if mapped.setdefault(name.lower(), column) != column:
            raise InputError(f"--map gives {name} two columns: {mapped[name.lower()]} and {column}.")
    return mapped
