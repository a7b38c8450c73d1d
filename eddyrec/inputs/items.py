"""Entries of the catalogue (`item`, perhaps `hidden`, and any attributes), and of users (`user` and attributes)."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.inputs.events import Refusals
from eddyrec.models.arrays import ORIGIN, ItemUpdates, Ragged, UserUpdates, objects, starts_of, trait_keys
from eddyrec.models.catalogue import MAX_TRAITS

_WORDS = re.compile(r"\w{2,40}")
_DECIMAL = re.compile(r"-?\d{1,15}\.\d+")
_FLAGS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


def read_items(entries: Sequence[Mapping[str, Any]]) -> tuple[ItemUpdates, Refusals]:
    """An update for each entry, and the reasons why some must be left out."""
    updates, refusals = ItemUpdates([], [], [], np.zeros(len(entries), ORIGIN)), {}
    for n, entry in enumerate(entries):
        try:
            item_id, hidden = _id("item", entry), _flag(entry.get("hidden"))
        except InputError as error:
            item_id, hidden, refusals[n] = "", None, str(error)
        updates.item_ids.append(item_id)
        updates.traits.append(_all_traits(entry, ("item", "hidden")))
        updates.hidden.append(hidden)
    return updates, refusals


def read_users(entries: Sequence[Mapping[str, Any]]) -> tuple[UserUpdates, Refusals]:
    """The same for users. An age counts by its decade."""
    user_ids, traits, refusals = [], [], {}
    for n, entry in enumerate(entries):
        try:
            user_ids.append(_id("user", entry))
        except InputError as error:
            refusals[n] = str(error)
            user_ids.append("")
        own = _all_traits(entry, ("user",)) or []
        traits.append(
            [(field, value[:-1] + "0" if field == "age" and value.isdigit() else value) for field, value in own]
        )
    keys = Ragged(trait_keys(chain.from_iterable(traits)), starts_of(list(map(len, traits))))
    return UserUpdates(objects(user_ids), keys, np.zeros(len(entries), ORIGIN)), refusals


def _all_traits(entry: Mapping[str, Any], others: tuple[str, ...]) -> list[tuple[str, str]] | None:
    """None if the entry has no attributes. They take turns, so that a long one does not crowd the others out."""
    attributes = {
        field.lower(): value for field, value in entry.items() if field not in others and value not in (None, "")
    }
    turns = zip_longest(*(_traits(field, attributes[field]) for field in sorted(attributes)))
    traits = dict.fromkeys(islice(filter(None, chain.from_iterable(turns)), 4 * MAX_TRAITS))
    return list(traits)[:MAX_TRAITS] if attributes else None


def _id(field: str, entry: Mapping[str, Any]) -> str:
    if (given := entry.get(field)) is None or given == "":
        raise InputError(f"{field} is missing")
    if isinstance(given, bool) or not isinstance(given, str | int) or len(str(given)) > values.MAX_ID_LENGTH:
        raise InputError(
            f"{field} is not an integer, or text of up to {values.MAX_ID_LENGTH} characters: {given!r:.60}"
        )
    return str(given)


def _flag(given: Any) -> bool | None:
    if given is None or given == "":
        return None
    if (flag := _FLAGS.get(values.text(given).lower())) is None:
        raise InputError(f"hidden is neither true nor false: {given!r:.60}")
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
