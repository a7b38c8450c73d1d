"""What is popular, at half-lives from minutes to a year."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import DAY_MS, RECENT, VISIT_MS, Ragged
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.tables import Memory
from eddyrec.models.users.bots import SKETCH_CELLS, repeats

_HOUR_MS = DAY_MS // 24
HALF_LIVES_MS = np.array([_HOUR_MS / 12, _HOUR_MS / 2, 3 * _HOUR_MS, DAY_MS, 5 * DAY_MS, 30 * DAY_MS, 365 * DAY_MS])
_SPANS = ("5m", "30m", "3h", "1d", "5d", "30d", "1y")
_PRIORS = (0.1, 0.2, 0.3, 0.3, 0.3, 0.3, 0.3)
_QUOTAS = (15, 30, 30, 40, 50, 50, 40)
_WORDS = ("trending now",) * 2 + ("trending today",) * 2 + ("popular this week", "popular this month", "popular")
_RUNGS = len(HALF_LIVES_MS)
_AGE = _RUNGS + 2  # lines of features
_BURST, _STANDOUT, _DORMANT = range(_RUNGS + 6, _RUNGS + 9)
_USUAL, _UNUSUAL, _PASSED, _USUAL_AGE = range(_DORMANT + 1, _DORMANT + 9, 2)  # two lines each
_LEADERS = 1024
_BUSY_EVENTS = 50  # a user with more is watched for repeats beyond the events that a lesson carries
_LOGS = np.log1p(np.arange(RECENT + 1, dtype=np.float32))
_FLOOR = -5.0  # a decayed count below 2 ** _FLOOR is as good as none

# `heat` is log2 of the sum of weight * 2 ** (ts / half-life). It needs no update as time passes, and no order.
_ITEM = np.dtype(
    [("heat", "<f8", (_RUNGS,)), ("first_ts", "<i8"), ("events", "<i8"), ("liked", "<i8"), ("repeats", "<i8")]
)


class Popularity(Model):
    """Exponentially decayed counts in event time. Dislikes add nothing."""

    name = "popularity"
    features = (
        *(Feature(f"count_{span}", prior) for span, prior in zip(_SPANS, _PRIORS, strict=True)),
        *(Feature(f"traffic_{span}") for span in (_SPANS[1], _SPANS[3])),
        Feature("age"),
        Feature("rise_fast"),
        Feature("rise_slow"),
        Feature("repeats"),
        # These are zero while nothing changes, so a ranker that has only seen a steady stream keeps their priors.
        # The last two only shape trending: a user with a history is better served by that.
        Feature("burst", 2.0, rule=True),
        Feature("standout", 4.0, rule=True),
        Feature("dormant", -3.0, rule=True),
        # How much of a follower of hits the user is, and how far the candidate is from that.
        *(Feature(f"{kind}_{span}") for kind in ("usual", "unusual") for span in (_SPANS[4], _SPANS[6])),
        # The user's latest events and visits since the item came out: chances to choose it that were let pass.
        Feature("passed_events"),
        Feature("passed_visits"),
        # How old the user's items were when they were chosen, and how far the candidate is from that.
        Feature("usual_age"),
        Feature("unusual_age"),
    )

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.items = memory.items.column("popularity", _ITEM)
        self.total = memory.array("popularity.total", np.full(_RUNGS, -np.inf))
        self.leaders = memory.array("popularity.leaders", np.full((_RUNGS, _LEADERS), -1, np.int32))
        self.leader_heat = memory.array("popularity.leader_heat", np.full((_RUNGS, _LEADERS), -np.inf))
        self._sketch = memory.array("popularity.repeats", np.zeros(SKETCH_CELLS, np.uint8))
        self._noted = memory.array("popularity.noted", np.zeros(1, np.int64))

    def learn(self, batch: Batch) -> None:
        items = self.items
        _learn(
            items.values,
            items.changed,
            self.total,
            self.leaders,
            self.leader_heat,
            batch.steps,
            batch.first,
            batch.at,
            batch.ts,
            batch.user_keys,
            batch.events_before,
            self._sketch,
            self._noted,
        )

    def retire(self, gone: np.ndarray) -> None:
        for leaders, heat in zip(self.leaders, self.leader_heat, strict=True):
            leaders[dropped := gone[leaders]], heat[dropped] = -1, -np.inf
            order = np.argsort(-heat, kind="stable")
            leaders[:], heat[:] = leaders[order], heat[order]

    def offer(self, queries: Queries) -> list[Offer]:
        lows = np.zeros(len(queries), np.int64)
        highs = lows + _LEADERS
        return [Offer(self.leaders[rung], lows, highs, quota) for rung, quota in enumerate(_QUOTAS)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        _describe(self.items.values, self.total, candidates.values, queries.clock, out, evidence)
        np.log(out[_AGE], out=out[_AGE])
        out[_AGE] /= 4
        # Well above the count of the tenth most popular item, and more than a few events.
        usual = max(self.leader_heat[2, 9] - queries.clock / HALF_LIVES_MS[2], 1.5)
        out[_STANDOUT] = np.maximum(out[_STANDOUT] - usual - 1, 0)
        out[_STANDOUT : _DORMANT + 1] *= (queries.users.events == 0).repeat(candidates.lengths)
        _compare(self.items.values, self.total, queries.recent, candidates.starts, queries.clock, out)
        _date(self.items.values, queries.recent, *candidates, out)

    def explain(self, evidence: int) -> str:
        return _WORDS[evidence]


def most_popular(memory: Memory, mask: np.ndarray, count: int) -> np.ndarray:
    """The rows of up to `count` items under `mask`, by their events of the last month, and then the newest first."""
    rows = np.flatnonzero(mask[: memory.items.size])[::-1].astype(np.int32)
    if (column := memory.items.columns.get(Popularity.name)) is None:
        return rows[:count]
    heat = column.values["heat"][:, _SPANS.index("30d")][rows]
    # A sample finds a threshold sooner than a partition of all would.
    if len(rows) > 32 * count:
        floor = np.partition(heat[::16], -count // 8)[-count // 8]
        above = heat > floor
        kept = np.append(np.flatnonzero(above), np.flatnonzero(heat == floor)[:count])
        rows, heat = rows[kept], heat[kept]
    return rows[np.argsort(-heat, kind="stable")[:count]]


def is_untried(memory: Memory, item: int) -> bool:
    """Whether the item is known to have no events."""
    column = memory.items.columns.get(Popularity.name)
    return column is not None and not column.values["events"][item]


@kernel
def _add_logs(first: float, second: float) -> float:
    return max(first, second) + np.log2(1.0 + np.exp2(-abs(first - second)))


@lean_kernel
def _learn(
    items: np.ndarray,
    changed: np.ndarray,
    total: np.ndarray,
    leaders: np.ndarray,
    leader_heat: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    at: np.ndarray,
    ts: np.ndarray,
    user_keys: np.ndarray,
    events_before: np.ndarray,
    sketch: np.ndarray,
    noted: np.ndarray,
) -> None:
    for event in range(len(at)):
        row, weight = steps[at[event]]["item"], steps[at[event]]["weight"]
        item = items[row]
        changed[row] = True
        item["first_ts"] = min(item["first_ts"], ts[event]) if item["events"] else ts[event]
        item["events"] += 1
        if weight <= 0:
            continue
        times = 0
        for earlier in range(max(first[event], at[event] - 16), at[event]):
            times += steps[earlier]["item"] == row
        if events_before[event] > _BUSY_EVENTS:
            times = max(times, repeats(sketch, noted, user_keys[event], row))
        if times:  # one user's repeats say little about what others want
            item["repeats"] += 1
            weight *= 0.1 / times**2
        log_weight = np.log2(np.float64(weight))
        for rung in range(_RUNGS):
            heat = ts[event] / HALF_LIVES_MS[rung] + log_weight
            total[rung] = _add_logs(total[rung], heat)
            before = item["heat"][rung] if item["liked"] else -np.inf
            item["heat"][rung] = _add_logs(before, heat)
            _promote(leaders, leader_heat, rung, row, before, item["heat"][rung])
        item["liked"] += 1


@lean_kernel
def _promote(leaders: np.ndarray, heats: np.ndarray, rung: int, row: int, before: float, heat: float) -> None:
    """Keep a rung's leaders sorted. Decay never reorders them, so the list is exact."""
    place = _LEADERS - 1
    if heat <= heats[rung, place]:
        return
    if before >= heats[rung, place]:
        low = 0
        while low < place:
            middle = (low + place) // 2
            if heats[rung, middle] > before:
                low = middle + 1
            else:
                place = middle
        while place < _LEADERS - 1 and leaders[rung, place] != row and leaders[rung, place] >= 0:
            place += 1
    while place > 0 and heats[rung, place - 1] < heat:
        leaders[rung, place], heats[rung, place] = leaders[rung, place - 1], heats[rung, place - 1]
        place -= 1
    leaders[rung, place], heats[rung, place] = row, heat


@kernel
def _age_days(first_ts: int, ts: int) -> float:
    return (max(ts - first_ts, 0) + 60_000) / DAY_MS


@kernel
def _describe(
    items: np.ndarray, total: np.ndarray, candidates: np.ndarray, clock: int, out: np.ndarray, evidence: np.ndarray
) -> None:
    elapsed = clock / HALF_LIVES_MS
    traffic = np.maximum(total - elapsed, 0.0)
    shares = np.empty(_RUNGS)
    for place in range(len(candidates)):
        item = items[candidates[place]]
        best = -np.inf
        for rung in range(_RUNGS):
            count = max(item["heat"][rung] - elapsed[rung], _FLOOR) if item["liked"] else _FLOOR
            shares[rung] = count - traffic[rung]
            out[rung, place] = (shares[rung] + 8) / 3
            # The span in which the item has its largest share, on at least a few events.
            if item["liked"] and (count >= 1.5 or rung == _RUNGS - 1) and shares[rung] + 0.1 * rung > best:
                best, evidence[place] = shares[rung] + 0.1 * rung, rung
        out[_RUNGS, place], out[_RUNGS + 1, place] = traffic[1] / 6 - 1, traffic[3] / 6 - 1.5
        out[_AGE, place] = _age_days(item["first_ts"] if item["events"] else clock, clock)
        out[_RUNGS + 3, place] = (shares[1] - shares[2]) / 2
        out[_RUNGS + 4, place] = (shares[4] - shares[5]) / 2
        out[_RUNGS + 5, place] = 4 * item["repeats"] / (item["liked"] + 10)
        out[_BURST, place] = max(min(shares[1] + traffic[1], shares[1] - shares[5]) - 2.5, 0)
        for rung in range(2, _RUNGS - 1):
            # Far fewer events than its share of the year would give it, where that is at least one.
            if item["liked"] and shares[-1] + traffic[rung] >= 0:
                out[_DORMANT, place] = max(out[_DORMANT, place], min(shares[-1] - shares[rung] - 4, 4))
        out[_STANDOUT, place] = shares[2] + traffic[2]


@lean_kernel
def _compare(
    items: np.ndarray, total: np.ndarray, recent: np.ndarray, starts: np.ndarray, clock: int, out: np.ndarray
) -> None:
    for line, rung in enumerate((4, 6)):
        elapsed = clock / HALF_LIVES_MS[rung]
        traffic = max(total[rung] - elapsed, 0.0)
        for query in range(len(recent)):
            summed, weights, weight = 0.0, 0.0, 1.0
            for back in range(16):
                row = recent[query, back]["item"]
                if row >= 0:
                    count = max(items[row]["heat"][rung] - elapsed, _FLOOR) if items[row]["liked"] else _FLOOR
                    summed, weights, weight = (
                        summed + weight * (count - traffic + 8) / 3,
                        weights + weight,
                        weight * 0.8,
                    )
            if weights:
                for place in range(starts[query], starts[query + 1]):
                    out[_USUAL + line, place] = summed / weights
                    out[_UNUSUAL + line, place] = abs(out[rung, place] - summed / weights)


@kernel
def _date(items: np.ndarray, recent: np.ndarray, candidates: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Set each candidate's first event against the times of the user's events."""
    ts, visits = np.empty(RECENT, np.int64), np.zeros(RECENT + 1, np.int64)
    for query in range(len(recent)):
        events, ages, weights, weight = 0, 0.0, 0.0, 1.0
        while events < RECENT and recent[query, events]["count"]:
            row, ts[events] = recent[query, events]["item"], recent[query, events]["ts"]
            visits[events + 1] = visits[events] + (events == 0 or ts[events - 1] - ts[events] > VISIT_MS)
            if row >= 0 and events < 16:
                ages += weight * np.log(_age_days(items[row]["first_ts"], ts[events])) / 4
                weights, weight = weights + weight, weight * 0.8
            events += 1
        for place in range(starts[query], starts[query + 1]):
            item, passed = items[candidates[place]], 0
            for back in range(events if item["events"] else 0):
                passed += ts[back] >= item["first_ts"]
            out[_PASSED, place], out[_PASSED + 1, place] = _LOGS[passed] / 2, _LOGS[visits[passed]]
            if weights:
                out[_USUAL_AGE, place], out[_USUAL_AGE + 1, place] = (
                    ages / weights,
                    abs(out[_AGE, place] - ages / weights),
                )
