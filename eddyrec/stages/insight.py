"""What the models have found out, and what is kept of a user, for people to read."""

from collections.abc import Callable, Sequence
from heapq import nsmallest
from typing import Any

import msgspec
import numpy as np

from eddyrec.models.arrays import UNRATED, type_keys
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.splitting.model import Split, Splitting
from eddyrec.models.symbolic.content import Cmbf
from eddyrec.models.symbolic.words import Level, profile_of
from eddyrec.models.tables import Table
from eddyrec.stages.histories import Chunks
from eddyrec.stages.rank import ask
from eddyrec.state.users import PARTS, Account, Part, StoredUsers, unpack_archive, unpack_profiles


def profile(ensemble: Ensemble, user: StoredUsers) -> list[Level]:
    return profile_of(ensemble.model(Cmbf), ask(ensemble, user))


def splits(ensemble: Ensemble, chunks: Chunks, limit: int) -> list[Split]:
    """Up to `limit` of each kind, those least likely to be chance first."""
    model, users = ensemble.model(Splitting), dict[str, Split]()
    for user_ids, stored in chunks if model.weights.rated and model.conditions.table.size else ():
        found = model.split_users(user_ids, unpack_profiles(stored.profiles).rating_counters())
        users = {own.id: own for own in nsmallest(limit, [*users.values(), *found], _certainty)}
    every = sorted([*model.split_items(), *users.values()], key=_certainty)
    return [own for kind in ("item", "user", "clicks") for own in [own for own in every if own.kind == kind][:limit]]


def export(
    ensemble: Ensemble, user_id: str, fetch: Callable[[Part, list[str]], Sequence[bytes | None]]
) -> dict[str, Any]:
    """All that is kept of a user. What is only kept as a hash, and whose name is not known, is given as "#hash"."""
    stored = {part: fetch(part, [user_id])[0] for part in PARTS}
    own, account, memory = unpack_profiles([stored["users"]]), Account.decode(stored["accounts"]), ensemble.memory
    conditions, usual = memory.tables.get("conditions"), ["click", "rating"]
    types = dict(zip(type_keys(usual).tolist(), usual, strict=True))

    def names(table: Table | None, keys: np.ndarray) -> list[Any]:
        rows = table.find(keys.astype(np.int64)) if table else np.full(len(keys), -1)
        return [
            table.columns["name"].values[row] if table and row >= 0 else types.get(key, f"#{key % 2**64:x}")
            for key, row in zip(keys.tolist(), rows.tolist(), strict=True)
        ]

    def spelled(rows: np.ndarray, last: str) -> list[dict[str, Any]]:
        columns = {
            "item": names(memory.items, rows["item"]),
            "type": names(ensemble.types, rows["type"]),
            "ts": (rows["ts"] / 1000).tolist(),
            "rating": [None if np.isnan(rating) else float(str(rating)) for rating in rows["rating"]],
            "count": rows["count"].tolist(),
            last: [f"#{key:x}" if key else None for key in rows[last]] if last == "session" else rows[last].tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def context(keys: np.ndarray) -> list[str]:
        return [name if isinstance(name, str) else "=".join(name) for name in names(conditions, keys)]

    counters, shown = own.counters.values[own.counters.values["condition"] != 0], own.shown.values
    return {
        "user": user_id,
        "attributes": msgspec.json.decode(account.attributes),
        "visitors": account.visitors,
        "joined": stored["links"].decode() if stored["links"] else None,
        "events": int(own.events[0]),
        "recent": spelled(own.recent.values, "session"),
        "windows": spelled(unpack_archive(stored["archives"]), "events"),
        "last_context": context(own.context.values),
        "by_context": [
            {"context": name, "rating": None if level == UNRATED else level / 100, "events": events}
            for name, (_, level, events) in zip(context(counters["condition"]), counters.tolist(), strict=True)
        ],
        "shown": [
            {"item": name, "times": times, "ts": 60 * minute}
            for name, (_, times, minute) in zip(names(memory.items, shown["item"]), shown.tolist(), strict=True)
        ],
    }


def _certainty(split: Split) -> tuple[float, float, str]:
    return split.p, -split.statistic, split.id  # the smallest p-values all round to 0
