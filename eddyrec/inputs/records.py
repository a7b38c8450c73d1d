"""Events as JSON records."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from eddyrec.config import FieldNames
from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.inputs.events import Columns, Refusals
from eddyrec.models.arrays import Ragged, starts_of

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BYTE_ORDER_MARK = "\ufeff".encode()

ENTRIES = msgspec.json.Decoder(dict[str, Any])  # of items and users


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """Only `user` and `item` are required."""

    user: str | int | None = None
    item: str | int | None = None
    type: str | None = None
    rating: float | None = None
    ts: float | str | None = None
    id: str | int | None = None
    session: str | int | None = None
    count: float | None = None
    context: dict[str, str | int | float | bool | None] | None = None
    list: str | int | None = None


def decoder_for(names: FieldNames) -> msgspec.json.Decoder[Any]:
    """A decoder of events whose fields have these names. It takes "4.5" for 4.5."""
    fields = [(field.name, field.type, None) for field in msgspec.structs.fields(Event)]
    return msgspec.json.Decoder(msgspec.defstruct("Event", fields, rename=names.model_dump(), gc=False), strict=False)


def parse(record: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    """Decode one record, or raise InputError with the reason."""
    if len(record) > values.MAX_RECORD_BYTES:
        raise InputError(f"too large: {len(record):,} bytes, and the limit is {values.MAX_RECORD_BYTES:,}")
    if not record.isascii():
        try:
            record.decode()
        except UnicodeDecodeError as error:
            raise InputError(f"not UTF-8: {error.reason} at byte {error.start}") from None
        record = record.removeprefix(_BYTE_ORDER_MARK)
    if record.count(b"{") + record.count(b"[") > values.MAX_NESTING and _depth(record) > values.MAX_NESTING:
        raise InputError(f"too deeply nested: the limit is {values.MAX_NESTING} levels")
    try:
        return decoder.decode(record)
    except msgspec.ValidationError as error:
        raise InputError(f"wrong type: {error}") from None
    except msgspec.DecodeError as error:
        if found := re.search(rb'"(\w{1,40})"\s*:\s*(NaN|-?Infinity)', record):
            raise InputError(f"not JSON: {found[1].decode()} is {found[2].decode()}") from None
        raise InputError(f"not JSON: {error}" if record.strip() else "not JSON: the record is empty") from None


def _depth(record: bytes) -> int:
    brackets = _STRINGS.sub(b"", record).translate(None, _NOT_BRACKETS)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)


def read_records(records: Sequence[bytes], decoders: Sequence[msgspec.json.Decoder[Any]]) -> tuple[Columns, Refusals]:
    """A line of columns for each record, and the reasons why some could not be decoded."""
    events, refusals = [], {}
    for record, decoder in zip(records, decoders, strict=True):
        try:
            events.append(parse(record, decoder))
        except InputError as error:
            refusals[len(events)] = str(error)
            events.append(Event())
    # Few combinations of context occur, so each is worked out once.
    combinations: dict[bytes, int] = {}
    encode = msgspec.msgpack.Encoder(enc_hook=str).encode
    try:
        spelled = [encode(event.context) for event in events]
    except OverflowError:  # an integer beyond 64 bits
        spelled = [repr(event.context).encode() for event in events]
    numbers = [combinations.setdefault(own, n) for n, own in enumerate(spelled)]
    firsts = list(combinations.values())
    named = [[values.condition(*pair) for pair in (events[n].context or {}).items()] for n in firsts]
    # One more than the limit is enough to refuse the event.
    keys = [[key for key, _ in own if key][: values.MAX_CONTEXT_FIELDS + 1] for own in named]
    context = Ragged(np.array([key for own in keys for key in own], np.int64), starts_of(list(map(len, keys)))).padded()
    columns = Columns(
        user=_texts([event.user for event in events]),
        item=_texts([event.item for event in events]),
        type=_texts([event.type for event in events]),
        id=_texts([event.id for event in events]),
        session=_texts([event.session for event in events]),
        list_id=_texts([event.list for event in events]),
        rating=_numbers([event.rating for event in events]),
        ts=_numbers([values.seconds(ts) if type(ts := event.ts) is str else ts for event in events]),
        count=_numbers([event.count for event in events]),
        context=context[np.searchsorted(firsts, numbers)],
        conditions={key: name for own in named for key, name in own if key},
        given=lambda field, n: getattr(events[n], field),
    )
    return columns, refusals


def write_records(columns: Columns, ts_ms: np.ndarray, rows: np.ndarray) -> list[bytes]:
    """These rows as JSON, dated `ts_ms`."""
    encode, names = msgspec.json.Encoder().encode, columns.conditions
    numbers = ([None if x != x else x for x in own[rows].tolist()] for own in (columns.rating, columns.count))
    lines = zip(rows.tolist(), *numbers, (ts_ms[rows] / 1000).tolist(), columns.context[rows].tolist(), strict=True)
    return [
        encode(
            Event(
                columns.user[n],
                columns.item[n],
                columns.type[n] or None,
                rating,
                ts,
                columns.id[n] or None,
                columns.session[n] or None,
                count,
                dict([names[key] for key in context if key]) or None,
                columns.list_id[n] or None,
            )
        )
        for n, rating, count, ts, context in lines
    ]


def _texts(given: list[str | int | None]) -> list[str]:
    return [value if type(value) is str else "" if value is None else str(value) for value in given]


def _numbers(given: list[float | None]) -> np.ndarray:
    """None is missing, but a NaN that was sent is a fault."""
    return np.array([np.nan if value is None else value if value == value else np.inf for value in given], np.float64)
