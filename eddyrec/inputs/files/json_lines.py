"""JSON Lines: an object on each line."""

from collections.abc import Iterator
from typing import Any

import msgspec
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs.files.chunks import Chunk, Fault, batches, check_width
from eddyrec.inputs.records import parse

_BYTES_PER_LETTER = 8  # once decoded


def _float(spelled: str) -> float | str:
    """A number too large for a float to hold its digits may be an id."""
    return number if abs(number := float(spelled)) < 2**53 else spelled


_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=_float)


def read(lines: Iterator[str]) -> Iterator[Chunk]:
    """A key that a line lacks is NaN, and null is None. The keys of an inner object become columns: `outer.inner`."""
    rows = ((n, line, _BYTES_PER_LETTER * len(line)) for n, line in enumerate(lines, 1) if not line.isspace())
    keys, first_fault = set[str](), None
    for numbers, texts in batches(rows):
        records, faults = {}, []
        for number, text in zip(numbers, texts, strict=True):
            try:
                record = parse(text.encode(), _DECODER)
            except InputError as error:
                faults.append(Fault(number, str(error), text.strip()))
                first_fault = first_fault or faults[0]
                continue
            records[number] = record = dict(_flat(record)) if text.count("{") > 1 else record
            keys.update(record)
        check_width(len(keys))
        yield Chunk(pd.DataFrame(list(records.values()), pd.Index(list(records), dtype=int), dtype=object), faults)
    if not keys:
        cause = f" (line {first_fault.line}: {first_fault.reason})" if first_fault else ""
        raise InputError(f"no line of it is a JSON object{cause}. JSON Lines has one on each line, and no array.")


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
