"""Checks the arguments of a request for a list. It imports little, so that reading a list starts quickly."""

from numbers import Integral, Real
from typing import Any

from eddyrec.config import MAX_K
from eddyrec.errors import InputError


def identifier(field: str, given: Any) -> str:
    """A user or item id as text."""
    if isinstance(given, str) and given:
        return given
    if (
        isinstance(given, Real)
        and not isinstance(given, bool)
        and (isinstance(given, Integral) or float(given).is_integer())
    ):
        return str(int(given))  # type: ignore[call-overload]
    raise InputError(f"{field} must be text or an integer, not {given!r:.60}.")


def list_length(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or not 0 <= int(k) <= MAX_K:
        raise InputError(f"k must be a whole number from 0 to {MAX_K}, not {k!r:.60}.")
    return int(k)
