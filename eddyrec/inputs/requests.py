"""A request for a list, and its limits. This module imports little, so that reading a stored list starts quickly."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta

from eddyrec.config import MAX_K
from eddyrec.errors import InputError
from eddyrec.listing import Kind, Listing, Recommendation, cursor_of, item_key, keys_in

MAX_RECORD_BYTES = 64 * 1024
MAX_ID_LENGTH = 512
MAX_VALUE_LENGTH = 200
MAX_CONTEXT_FIELDS = 32
MAX_EXCLUDED = 10_000

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
Scalar = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | int | float | bool
Scalars = Annotated[list[Scalar], Meta(max_length=1000)]


class Condition(msgspec.Struct, forbid_unknown_fields=True):
    """What must hold for one attribute. `min` and `max` are included, and are numbers or ISO 8601 dates."""

    any: Scalars | None = None
    all: Annotated[list[Scalar], Meta(max_length=32)] = []
    none: Scalars = []
    min: float | str | None = None
    max: float | str | None = None


Filter = Annotated[dict[str, Scalar | Scalars | Condition], Meta(max_length=32)]


class Boost(msgspec.Struct, forbid_unknown_fields=True):
    """Multiplies the score of the items that pass `filter`."""

    filter: Filter
    factor: Annotated[float, Meta(ge=1e-6, le=1e6)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    """`items` is the session or basket, the one item to find similar ones for, or what to re-rank or rate."""

    kind: Kind = "user"
    user: Id | None = None
    items: Annotated[list[Id], Meta(max_length=MAX_K)] = []
    k: Annotated[int, Meta(ge=0, le=MAX_K)] = 10
    context: Annotated[dict[str, str | int | float | bool | None], Meta(max_length=MAX_CONTEXT_FIELDS)] = {}
    now: float | str | None = None
    filter: Filter = {}
    exclude: Annotated[list[Id], Meta(max_length=MAX_EXCLUDED)] = []
    boost: Annotated[list[Boost], Meta(max_length=16)] = []
    cap: Annotated[dict[str, Annotated[int, Meta(ge=1, le=MAX_K)]], Meta(max_length=4)] = {}
    after: Annotated[str, Meta(max_length=11 * MAX_K)] | None = None
    model: Annotated[str, Meta(max_length=100)] | None = None

    def __post_init__(self) -> None:
        if self.kind in ("user", "ratings") and self.user is None:
            raise ValueError(f"user must be given for a list of the kind {self.kind}")
        if self.kind in ("similar", "trending") and self.user is not None:
            raise ValueError(f"a list of the kind {self.kind} takes no user")
        if (wanted := {"user": 0, "trending": 0, "similar": 1}.get(self.kind)) not in (None, len(self.items)):
            raise ValueError(f"a list of the kind {self.kind} takes {'one item' if wanted else 'no items'}")
        if self.kind == "ratings" and (self.filter or self.exclude or self.boost or self.cap or self.after):
            raise ValueError("ratings are predicted for all the items given, and take no rules")
        if self.kind != "ratings" and self.model:
            raise ValueError("only ratings take a model")

    @property
    def may_be_stored(self) -> bool:
        """Whether a stored list can answer it, if enough of that is left."""
        special = self.context or self.now is not None or self.filter or self.boost or self.cap
        return self.kind in ("user", "trending") and not special

    def left_out(self) -> list[bytes]:
        """The keys of the excluded items, and of those on earlier pages."""
        return [*map(item_key, map(str, self.exclude)), *keys_in(self.after)] if self.exclude or self.after else []

    def answer(self, items: list[Recommendation], list_id: str, fallback: str | None) -> Listing:
        """A full page gets a cursor, up to MAX_K items in all."""
        keys = (keys_in(self.after) if self.after else []) + [item_key(own.item) for own in items]
        more = 0 < self.k == len(items) and len(keys) < MAX_K and self.kind != "ratings"
        return Listing(items, list_id, fallback, cursor_of(keys) if more else None)


class Rules(TypedDict, total=False):
    """What any list may be asked with. docs/lists.md has their forms."""

    filter: Mapping[str, Any] | None
    exclude: Iterable[str | int] | None
    boost: Iterable[Mapping[str, Any]] | None
    cap: Mapping[str, int] | None
    after: str | None


def request_of(kind: Kind, k: Any, **fields: Any) -> Request:
    """A checked request from Python's values, which may be numpy's or pandas'. None is as good as not given."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if "user" in fields:
        fields["user"] = identifier("user", fields["user"])
    for name in fields.keys() & {"items", "exclude"}:
        fields[name] = identifiers(name, fields[name])
    request: Request = plain_data({"kind": kind, "k": _list_length(k), **fields}, Request)
    return request


def plain_data(value: Any, kind: Any = Any) -> Any:
    """`value` as it would arrive in JSON."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain), type=kind)
    except (msgspec.MsgspecError, TypeError, UnicodeError, RecursionError) as error:
        raise bad_request(error) from None


def bad_request(error: Exception) -> InputError:
    return InputError(f"Bad request: {str(error).replace('$.', ''):.300}.")


def identifier(field: str, given: Any) -> str:
    """A user or item id as text."""
    if isinstance(given, str) and 0 < len(given) <= MAX_ID_LENGTH and given.encode(errors="ignore").decode() == given:
        return given
    if (
        isinstance(given, Real)
        and not isinstance(given, bool)
        and (isinstance(given, Integral) or float(given).is_integer())
    ):
        return str(int(given))  # type: ignore[call-overload]
    raise InputError(f"{field} must be an integer, or text of 1 to {MAX_ID_LENGTH} characters, not {given!r:.60}.")


def identifiers(field: str, given: Any) -> list[str]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{field} must be a list of ids, not {given!r:.60}.")
    return [identifier(f"each of {field}", own) for own in given]


def _list_length(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or not 0 <= int(k) <= MAX_K:
        raise InputError(f"k must be a whole number from 0 to {MAX_K}, not {k!r:.60}.")
    return int(k)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of one")
