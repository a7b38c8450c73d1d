"""Builds what the models are asked about. Training and serving both come through here."""

import numpy as np

from eddyrec.models.arrays import RECENT, VISIT_MS, Ragged
from eddyrec.models.base import STEP, TASTE, Feature, Queries, Users
from eddyrec.models.jit import kernel
from eddyrec.models.tables import Memory
from eddyrec.models.users.windows import mean_age_days

# A stored list is made right after an event and read a little later, so shorter gaps all count as this one.
SHORTEST_GAP_MS = 5000

USER_FEATURES = tuple(
    map(Feature, ("new", "history", "gap", "away", "visit", "basket", "weight", "tenure", "context", "requested"))
)


Ranges = tuple[np.ndarray, np.ndarray, np.ndarray]  # steps, and where each user's start and stop


def queries_of(
    steps: Ranges,
    archived: Ranges,
    users: Users,
    context: np.ndarray,
    requested: np.ndarray,
    now: np.ndarray,
    clock: int,
    window_days: int,
    memory: Memory,
) -> Queries:
    recent, *taste = _summarise(*steps, *archived, now, window_days, memory.marks())
    return Queries(recent, Ragged(*taste), users, context, requested, now, clock)


@kernel
def _summarise(
    steps: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    archived: np.ndarray,
    archive_first: np.ndarray,
    archive_stop: np.ndarray,
    now: np.ndarray,
    window_days: int,
    marks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each user's latest steps, and taste values with their starts; both are newest first."""
    recent = np.zeros((len(first), RECENT), STEP)
    taste = np.empty((stop - first).sum() + (archive_stop - archive_first).sum(), TASTE)
    opinion_ts, rating_ts = np.empty(len(taste), np.int64), np.empty(len(taste), np.int64)
    signs = np.empty(len(taste), np.float32)
    starts = np.zeros(len(first) + 1, np.int64)
    for query in range(len(first)):
        own = stop[query] - first[query]
        for n in range(RECENT):
            if n < own:
                recent[query, n] = steps[stop[query] - 1 - n]
            else:
                recent[query, n]["item"], recent[query, n]["rating"] = -1, np.nan
        end = starts[query]
        for n in range(own + archive_stop[query] - archive_first[query]):
            step = steps[stop[query] - 1 - n] if n < own else archived[archive_stop[query] - 1 - (n - own)]
            if step["item"] < 0:
                continue
            if not marks[step["item"]]:
                taste[end]["item"], taste[end]["weight"], taste[end]["rating"] = step["item"], 0, np.nan
                taste[end]["sketch"], opinion_ts[end], rating_ts[end], signs[end] = 0, -1, -1, 1
                taste[end]["barred"] = False
                end += 1
                marks[step["item"]] = end
            place, rated = marks[step["item"]] - 1, not np.isnan(step["rating"])
            age_days = mean_age_days(step["ts"], now[query], window_days)
            taste[place]["weight"] += abs(step["weight"]) * step["count"] / age_days
            taste[place]["barred"] |= step["bars_until"] > now[query]
            if rated and step["ts"] > rating_ts[place]:
                taste[place]["rating"], rating_ts[place] = step["rating"], step["ts"]
                taste[place]["sketch"] = step["sketch"]
            # A plain click is no opinion, so it does not undo a dislike.
            if (rated or step["weight"] < 0 or step["weight"] > 1) and step["ts"] > opinion_ts[place]:
                signs[place], opinion_ts[place] = -1 if step["weight"] < 0 else 1, step["ts"]
        for place in range(starts[query], end):
            marks[taste[place]["item"]] = 0
            taste[place]["weight"] *= signs[place]
        starts[query + 1] = end
    return recent, taste[: starts[-1]], starts


def describe_users(queries: Queries) -> np.ndarray:
    """USER_FEATURES, (features, queries): they let the ranker weigh the models differently for each user."""
    conditions = np.count_nonzero(queries.context, axis=1)
    return _describe_users(queries.recent, queries.taste.starts, queries.now, conditions, queries.requested)


@kernel
def _describe_users(
    recent: np.ndarray, starts: np.ndarray, now: np.ndarray, conditions: np.ndarray, requested: np.ndarray
) -> np.ndarray:
    out = np.zeros((10, len(now)), np.float32)
    for query in range(len(now)):
        last = recent[query, 0]
        out[8, query], out[9, query] = conditions[query] > 0, requested[query]
        if last["count"] == 0:
            out[0, query] = 1
            continue
        visit, basket, oldest = 0, 0, last["ts"]
        for step in recent[query]:
            if step["count"]:
                visit += last["ts"] - step["ts"] < VISIT_MS or (step["session"] and step["session"] == last["session"])
                basket += step["ts"] == last["ts"]
                oldest = step["ts"]
        gap = max(now[query] - last["ts"], SHORTEST_GAP_MS)
        out[1, query] = np.log(1.0 + starts[query + 1] - starts[query]) / 2 - 1
        out[2, query] = np.log(gap / VISIT_MS) / 4
        out[3, query] = gap / (gap + VISIT_MS)
        out[4, query], out[5, query] = np.log(visit) / 2, np.log(basket) / 2
        out[6, query] = min(max(last["weight"], -3), 3) - 1
        out[7, query] = np.log(1 + (last["ts"] - oldest) / 3_600_000) / 4
    return out
