"""Reads users' stored windows and events as the histories that models are fitted on, in bounded memory."""

from collections.abc import Iterable, Sequence

import numpy as np

from eddyrec.models.arrays import WINDOW, Ragged, starts_of
from eddyrec.models.fitted.trained import Histories
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.users.windows import as_windows
from eddyrec.state.users import StoredUsers, unpack_archive, unpack_profiles

MAX_ROWS = 1_000_000
MAX_USER_ROWS = 2000

Chunks = Iterable[tuple[Sequence[str], StoredUsers]]


def read_histories(ensemble: Ensemble, chunks: Chunks) -> Histories:
    """The latest rows of the users who were active last, about MAX_ROWS. The order of `chunks` makes no difference."""
    parts, rows = [_read(ensemble, StoredUsers(np.empty(0, np.int64), [], []))], 0
    for _, users in chunks:
        parts.append(_read(ensemble, users))
        if (rows := rows + len(parts[-1].steps.values)) > MAX_ROWS:
            parts, rows = [_latest(parts)], 0
    return _latest(parts)


def _read(ensemble: Ensemble, users: StoredUsers) -> Histories:
    profiles = unpack_profiles(users.profiles)
    archived = np.flatnonzero([archive is not None for archive in users.archives])
    archives = Ragged.join(
        [unpack_archive(users.archives[user])[-MAX_USER_ROWS:] for user in archived.tolist()], WINDOW
    )
    steps = ensemble.weights.steps(np.concatenate([archives.values, as_windows(profiles.recent.values)]))
    owners = np.concatenate(
        [archived.repeat(archives.lengths), np.arange(len(users.keys)).repeat(profiles.recent.lengths)]
    )
    order = np.lexsort((steps["ts"], owners))
    order = order[steps["item"][order] >= 0]
    ends = np.searchsorted(owners[order], np.arange(len(users.keys) + 1))
    kept = Ragged(steps.take(order), ends).cut(np.maximum(ends[:-1], ends[1:] - MAX_USER_ROWS), ends[1:])
    return Histories(kept, profiles.events, users.keys, profiles.traits)


def _latest(parts: list[Histories]) -> Histories:
    steps, traits = Ragged.chain([part.steps for part in parts]), Ragged.chain([part.traits for part in parts])
    events, keys = np.concatenate([part.events for part in parts]), np.concatenate([part.user_keys for part in parts])
    users = np.flatnonzero(steps.lengths)
    users = users[np.unique(keys[users], return_index=True)[1]]  # a scan of Redis may give a user twice
    users = users[np.argsort(-steps.values["ts"][steps.starts[users + 1] - 1], kind="stable")]
    return Histories(steps, events, keys, traits).take(users[starts_of(steps.lengths[users])[:-1] < MAX_ROWS])
