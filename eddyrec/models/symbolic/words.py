"""A user's modal profile, in words."""

import msgspec
import numpy as np

from eddyrec.models.base import Queries
from eddyrec.models.symbolic import modal
from eddyrec.models.symbolic.content import Cmbf

_LEVELS = ("strongly dislikes", "dislikes", "is neutral on", "likes", "loves")
_SHOWN = 4  # categories of an attribute


class Level(msgspec.Struct):
    """The items that a user put at one level, from 1 to 5. Clicks are at 4."""

    level: int
    items: int
    attributes: dict[str, dict[str, float]]  # the heaviest values of each, with their weights

    def __str__(self) -> str:
        parts = (
            f"{field}: {', '.join(f'{value} {weight:.0%}' for value, weight in values.items())}"
            for field, values in self.attributes.items()
        )
        return "; ".join([f"{_LEVELS[self.level - 1]} {self.items} item{'s' * (self.items > 1)}", *parts])


def profile_of(model: Cmbf, queries: Queries) -> list[Level]:
    """The levels that the one user of `queries` has items at, highest first."""
    counts = np.bincount(modal.levels_of(model.latest(queries).values), minlength=modal.LEVELS)
    profile, names, levels = model.profiles(queries), model.descriptions.catalogue.names.values, []
    for level in np.flatnonzero(counts)[::-1].tolist():
        row, attributes = profile.take(np.array([level])), dict[str, dict[str, float]]()
        for weight, (field, value) in sorted(zip(-row.values, map(tuple, names[row.columns]), strict=True)):
            if len(attributes.setdefault(field, {})) < _SHOWN:
                attributes[field][value] = round(-float(weight), 4)
        levels.append(Level(level + 1, int(counts[level]), dict(sorted(attributes.items()))))
    return levels
