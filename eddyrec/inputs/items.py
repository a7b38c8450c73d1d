"""Entries of the catalogue and of users: an id, attributes, and a few fields that say what to do with them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple, TypeVar

import msgspec

from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.inputs.events import Refusals
from eddyrec.inputs.requests import MAX_ID_LENGTH
from eddyrec.models.arrays import trait_keys
from eddyrec.models.items.catalogue import MAX_TRAITS
from eddyrec.models.users.commands import Command, Describe, Erase, Join

ITEM_FIELDS = ("item", "hidden", "expires", "deleted", "merge")
USER_FIELDS = ("user", "visitor", "erased")
_WORDS = re.compile(r"\w{2,40}")
_DECIMAL = re.compile(r"-?\d{1,15}\.\d+")
_FLAGS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)

Entry = Mapping[str, Any]
Read = TypeVar("Read")


class ItemChange(NamedTuple):
    """None leaves a field as it is."""

    item: str
    attributes: dict[str, Any]
    hidden: bool | None
    expires_ms: int | None  # 0 for never
    deleted: bool
    merge: bool  # the attributes are laid over the item's others


def read_items(entries: Sequence[Entry]) -> tuple[dict[int, ItemChange], Refusals]:
    """By the entries' indices: the changes, and the reasons why some entries make none."""
    return _read_each(entries, lambda _, entry: _item(entry))


def read_users(entries: Sequence[Entry], dated: Sequence[int] = ()) -> tuple[dict[int, list[Command]], Refusals]:
    """The same for users. Each entry's commands are `dated` by its arrival."""
    return _read_each(entries, lambda n, entry: _user(entry, dated[n] if dated else 0))


def traits_of(attributes: Entry) -> list[tuple[str, str]]:
    """What the models use. Attributes take turns, so that a long one does not crowd the others out."""
    attributes = {field.lower(): value for field, value in attributes.items()}
    turns = zip_longest(*(_traits(field, attributes[field]) for field in sorted(attributes)))
    return list(dict.fromkeys(islice(filter(None, chain.from_iterable(turns)), 4 * MAX_TRAITS)))[:MAX_TRAITS]


def _read_each(entries: Sequence[Entry], read: Callable[[int, Entry], Read]) -> tuple[dict[int, Read], Refusals]:
    found, refusals = {}, {}
    for n, entry in enumerate(entries):
        try:
            found[n] = read(n, entry)
        except InputError as error:
            refusals[n] = str(error)
    return found, refusals


def _item(entry: Entry) -> ItemChange:
    item_id, expires = _id("item", entry), entry.get("expires")
    flags = bool(_flag("deleted", entry)), bool(_flag("merge", entry))
    expires_ms = None if expires in (None, "") else values.moment_ms(expires, "expires")
    return ItemChange(item_id, _attributes(entry, ITEM_FIELDS), _flag("hidden", entry), expires_ms, *flags)


def _user(entry: Entry, dated: int) -> list[Command]:
    """An age counts by its decade."""
    user_id, attributes, commands = _id("user", entry), _attributes(entry, USER_FIELDS), list[Command]()
    if _flag("erased", entry):
        return [Erase(user_id, dated)]
    if joins := entry.get("visitor") not in (None, ""):
        if (visitor := _id("visitor", entry)) == user_id:
            raise InputError("visitor is the same as user")
        commands.append(Join(visitor, dated, user_id))
    if attributes or not joins:
        traits = [
            (field, value[:-1] + "0" if field == "age" and value.isdigit() else value)
            for field, value in traits_of(attributes)
        ]
        commands.append(Describe(user_id, dated, trait_keys(traits).tolist(), msgspec.json.encode(attributes)))
    return commands


def _attributes(entry: Entry, others: tuple[str, ...]) -> dict[str, Any]:
    return {field: value for field, value in entry.items() if field not in others and value not in (None, "")}


def _id(field: str, entry: Entry) -> str:
    if (given := entry.get(field)) is None or given == "":
        raise InputError(f"{field} is missing")
    if isinstance(given, bool) or not isinstance(given, str | int) or len(str(given)) > MAX_ID_LENGTH:
        raise InputError(f"{field} is not an integer, or text of up to {MAX_ID_LENGTH} characters: {given!r:.60}")
    return str(given)


def _flag(field: str, entry: Entry) -> bool | None:
    if (given := entry.get(field)) is None or given == "":
        return None
    if (flag := _FLAGS.get(values.text(given).lower())) is None:
        raise InputError(f"{field} is neither true nor false: {given!r:.60}")
    return flag


def _traits(field: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each entry of a list or of a|b, each word of a text, or the value; fractions are rounded to two digits."""
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value)
    if isinstance(value, str) and "|" not in value and " " in value.strip():
        value = _WORDS.findall(value)
    elif isinstance(value, str):
        value = value.split("|")
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, str):  # a file's 24.0 is JSON's 24
            part = float(part) if _DECIMAL.fullmatch(part) else part
        if isinstance(part, float) and not part.is_integer():
            part = float(f"{part:.2g}") if math.isfinite(part) else None
        if isinstance(part, str | int | float) and (spelled := values.text(part).strip().lower()):
            yield field[:100], spelled[:100]
