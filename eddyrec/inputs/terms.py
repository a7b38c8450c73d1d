"""Rules and context as short texts, the way a command line and a query string give them."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from eddyrec.errors import InputError
from eddyrec.inputs.requests import bad_request

_TERM = re.compile(r"(.+?)(!=|>=|<=|&=|=)(.*)", re.DOTALL)
_LISTS, _BOUNDS = {"=": "any", "&=": "all", "!=": "none"}, {">=": "min", "<=": "max"}


def filter_of(terms: Iterable[str]) -> dict[str, Any]:
    """
    >>> filter_of(["kind=tea", "kind=cup", "price<=9", "tags!=old"])
    {'kind': {'any': ['tea', 'cup']}, 'price': {'max': '9'}, 'tags': {'none': ['old']}}
    """
    found: dict[str, Any] = {}
    for term in terms:
        if not (parts := _TERM.fullmatch(term)):
            raise InputError(f"A filter is FIELD=VALUE, or has one of != &= >= <= for the =, but not {term!r:.60}.")
        field, sign, value = parts.groups()
        condition = found.setdefault(field.strip(), {})
        if sign in _LISTS:
            condition.setdefault(_LISTS[sign], []).append(value)
        elif condition.setdefault(_BOUNDS[sign], value) != value:
            raise InputError(f"The filter has {field + sign!r:.60} twice.")
    return found


def pairs_of(name: str, terms: Iterable[str], kind: type = str) -> dict[str, Any]:
    """
    >>> pairs_of("cap", ["brand=2"], int)
    {'brand': 2}
    """
    found = {}
    for term in terms:
        field, sign, value = term.partition("=")
        if not (field and sign) or field in found:
            raise InputError(f"Each {name} must be FIELD=VALUE, with a field of its own, not {term!r:.60}.")
        found[field] = _converted(value, kind, name)
    return found


def boosts_of(terms: Iterable[str]) -> list[dict[str, Any]]:
    """
    >>> boosts_of(["brand=acme*2"])
    [{'filter': {'brand': {'any': ['acme']}}, 'factor': 2.0}]
    """
    found = []
    for term in terms:
        condition, sign, factor = term.rpartition("*")
        if not sign:
            raise InputError(f"A boost is a filter, a star and a factor, as in brand=acme*2, not {term!r:.60}.")
        found.append({"filter": filter_of([condition]), "factor": _converted(factor, float, "boost")})
    return found


class Terms(msgspec.Struct, forbid_unknown_fields=True):
    """What any list may be asked with."""

    context: list[str] = []
    filter: list[str] = []
    exclude: list[str] = []
    boost: list[str] = []
    cap: list[str] = []
    after: str | None = None

    def fields(self) -> dict[str, Any]:
        """The same as fields of a request."""
        return {
            "context": pairs_of("context", self.context),
            "filter": filter_of(self.filter),
            "exclude": self.exclude,
            "boost": boosts_of(self.boost),
            "cap": pairs_of("cap", self.cap, int),
            "after": self.after,
        }


def _converted(text: str, kind: type, name: str) -> Any:
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError:
        raise bad_request(ValueError(f"{name} needs a number, not {text!r:.60}")) from None
