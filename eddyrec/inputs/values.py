"""The limits on input, and the one spelling of ids, times and context."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from eddyrec.errors import InputError
from eddyrec.inputs.requests import MAX_CONTEXT_FIELDS as MAX_CONTEXT_FIELDS
from eddyrec.inputs.requests import MAX_ID_LENGTH as MAX_ID_LENGTH
from eddyrec.inputs.requests import MAX_RECORD_BYTES as MAX_RECORD_BYTES
from eddyrec.models.arrays import keys_of

MAX_NESTING = 32
MAX_COUNT = 1_000_000
MAX_AHEAD_S = 86_400  # a time zone mistake is less
CLOCK_SLACK_S = 60
_MILLISECONDS_FROM = 1e11  # the year 5138 in seconds, and 1973 in milliseconds
_MAX_NAME_LENGTH = 200  # the rest of a context field or value is ignored


def text(value: Any) -> str:
    """A scalar as text, so that 7, 7.0 and "7" are one id.

    >>> [text(value) for value in ("007", 7, 7.0, 7.5, True)]
    ['007', '7', '7', '7.5', 'true']
    """
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def seconds(value: str | datetime) -> float:
    """A time as a Unix number. It is UTC unless it names a zone. Infinite if it cannot be read."""
    if isinstance(value, str):
        try:
            return (
                float(value) if value.replace(".", "", 1).isdigit() else seconds(datetime.fromisoformat(value.strip()))
            )
        except ValueError:
            return np.inf
    return float(as_dated((value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()))


def as_dated(seconds: Any) -> np.ndarray:
    """Seconds that came from dates, held below the size at which they would be taken for milliseconds."""
    return np.minimum(seconds, _MILLISECONDS_FROM - 1)


def milliseconds(ts: Any) -> np.ndarray:
    """Unix seconds or milliseconds, told apart by their size, as whole milliseconds in floats."""
    with np.errstate(over="ignore"):
        return np.rint(np.where(np.abs(ts) < _MILLISECONDS_FROM, ts * 1000.0, ts))


@lru_cache(maxsize=65_536, typed=True)
def condition(field: str, value: Any) -> tuple[int, tuple[str, str]]:
    """The key and name of one context value. The key is 0 if the value is empty."""
    field, value = field.lower()[:_MAX_NAME_LENGTH], "" if value is None else text(value)[:_MAX_NAME_LENGTH]
    key = int(keys_of([f"{field}\0{value}"])[0]) if value else 0
    return key, (field, value)


def in_order(context: np.ndarray) -> np.ndarray:
    """Each row of condition keys in a fixed order, with the zeros last."""
    return np.ascontiguousarray(np.sort(context.view(np.uint64), axis=1)[:, ::-1]).view(np.int64)


def request_context(context: Mapping[str, Any]) -> np.ndarray:
    """The context of a request, as one row of keys."""
    return in_order(np.array([[condition(str(field), value)[0] for field, value in context.items()]], np.int64))


def moment_ms(now: Any, field: str = "now") -> int:
    """A time that is given like an event's."""
    number = seconds(now) if isinstance(now, str | datetime) else now
    if isinstance(number, bool) or not isinstance(number, int | float | np.number) or not 0 <= number < 1e15:
        raise InputError(f"{field} must be Unix seconds or milliseconds, or an ISO 8601 time, not {now!r:.60}")
    return int(milliseconds(float(number)))
