"""What has been idle for long leaves the item model. Idleness counts from arrival, so an old log does not expire."""

import numpy as np

from eddyrec.models.arrays import HIDDEN
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.tables import FREE, TOUCHED, Table

MAX_RETIRED = 20_000  # items at a time, which bounds a checkpoint
_GRAINS = 64  # a row is stamped at most this often within its idle time, so stamps seldom change a page


def user_tables(ensemble: Ensemble) -> list[Table]:
    return [
        own for own in ensemble.memory.tables.values() if TOUCHED in own.columns and own is not ensemble.memory.items
    ]


def touch(table: Table, keys: np.ndarray, now_s: float, idle_s: float) -> None:
    """The stamp is set ahead, so that nothing expires early."""
    touched, rows = table.columns[TOUCHED], table.find(keys)
    rows = rows[(rows >= 0) & (touched.values[rows] < now_s)]
    touched.values[rows], touched.changed[rows] = np.ceil(now_s + idle_s / _GRAINS), True


def expire(ensemble: Ensemble, now_s: float, item_idle_s: float, user_idle_s: float) -> int:
    """Free the rows of idle users and of dead items, and return how many items that were.

    An item is dead if it is idle, and is not in the catalogue or expired there as long ago.
    """
    for table in user_tables(ensemble):
        table.free(_idle(table, now_s - user_idle_s))
    catalogue, idle = ensemble.catalogue, _idle(ensemble.memory.items, now_s - item_idle_s)
    closes = catalogue.closes.values[idle]
    dead = idle[~catalogue.listed.values[idle] | ((closes > HIDDEN) & (closes < 1000 * (now_s - item_idle_s)))]
    if len(dead := dead[:MAX_RETIRED]):
        ensemble.retire(dead)
    return len(dead)


def _idle(table: Table, since_s: float) -> np.ndarray:
    return np.flatnonzero(((table.columns[TOUCHED].values < since_s) & (table.keys.values != FREE))[: table.size])
