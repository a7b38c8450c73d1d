"""The rating model on split ids, with splits decided from the streaming counters."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged, sketches_of
from eddyrec.models.base import Batch, Feature, Queries
from eddyrec.models.items.conditions import Conditions
from eddyrec.models.jit import lean_kernel
from eddyrec.models.online.rating_factors import ITEM, REASONS, RatingFactors
from eddyrec.models.splitting.counters import CLICKS, RATINGS, ItemCounters
from eddyrec.models.splitting.criteria import CRITERIA, SPLIT, choose_splits, look_number, t_prop
from eddyrec.models.tables import Memory
from eddyrec.models.weights import LIKED_STARS, Weights

_PLAIN_REASONS = len(REASONS)
_LEAST_CLICKS = 5
_SMOOTHING = 5.0  # events, in a half's mean rating or lift
_DOUBT = 0.05  # added to the variance of a new half's bias


class Split(msgspec.Struct):
    """An item or a user that is treated as two. Each pair is under the condition, and then otherwise."""

    kind: Literal["item", "user", "clicks"]
    id: str
    field: str
    value: str
    events: tuple[int, int]  # ratings; for clicks, those on all items
    means: tuple[float, float]  # the mean rating; for clicks, the item's share of them
    statistic: float
    p: float


class Splitting(RatingFactors):
    """An item has two rows of factors, and a split user is folded in from the ratings on the query's side only.

    An item is tested each time that its count doubles, and stays split; both halves start from what it had learned. A
    user is tested when asked about, so a user's state stays a function of the events. Unrated events split an item by
    its share of the clicks under a condition, which gives each half a lift.
    """

    name = "splitting"
    features = (*RatingFactors.features, Feature("clicks", 0.5))
    halves = 2

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.counters, self.conditions, self.weights = ItemCounters(memory), Conditions(memory), Weights(memory, config)
        self.splits = memory.items.column("splits", np.dtype([("by", SPLIT, (2,))]))  # by RATINGS and by CLICKS
        self.sketches = memory.items.column("splits.sketch", np.int64)  # of the condition, for ratings
        self.split_by = memory.items.column("splits.condition", np.dtype([("rows", "<i4", (2,))]))  # plus one

    def learn(self, batch: Batch) -> None:
        super().learn(batch)
        steps, counts = batch.steps.take(batch.at), self.counters.items.values["events"]
        before = counts[steps["item"]]
        self.counters.count(steps, self.conditions.admit(batch))
        if self.config.split == "users" or not self.conditions.table.size:
            return
        after = counts[steps["item"]]
        due = look_number(after) > look_number(before)
        due[:, RATINGS] |= (after > before)[:, RATINGS] & (self.config.split_rule == "paper")
        due &= self.split_by.values["rows"][steps["item"]] == 0
        if len(items := np.unique(steps["item"][due[:, RATINGS]])):
            self._split_ratings(items, self._test(self.counters.ratings(items)))
        if len(items := np.unique(steps["item"][due[:, CLICKS]])):
            looks = look_number(counts[items, CLICKS])
            splits = choose_splits(self.counters.clicks(items, _LEAST_CLICKS), t_prop, 1, True, looks)
            self._note(items, CLICKS, splits)

    def retire(self, gone: np.ndarray) -> None:
        self.counters.retire(gone)

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        super().describe(queries, candidates, out, evidence)
        if queries.context.size:
            conditions = self.conditions.table.find(queries.context)
            splits = self.splits.values.view(SPLIT).reshape(-1, 2)
            _describe(splits, self.split_by.values["rows"], conditions, *candidates, out[-1], evidence)

    def explain(self, evidence: int) -> str:
        if evidence < _PLAIN_REASONS:
            return super().explain(evidence)
        condition, case = divmod(evidence - _PLAIN_REASONS, 4)
        field, value = self.conditions.names.values[condition]
        return f"{('rated higher', 'chosen more')[case // 2]} when {field} is {'not ' * (case % 2)}{value}"

    def split_items(self) -> list[Split]:
        splits, ids = self.splits.values["by"][: self.memory.items.size], self.memory.item_ids.values
        return self._named("item", ids, splits[:, RATINGS]) + self._named("clicks", ids, splits[:, CLICKS])

    def split_users(self, user_ids: Sequence[str], counters: Ragged) -> list[Split]:
        return self._named("user", user_ids, self._test(counters)) if self.config.split != "items" else []

    def _item_sketches(self) -> np.ndarray:
        return self.sketches.values

    def _user_sketches(self, counters: Ragged) -> np.ndarray:
        if self.config.split == "items" or not len(counters.values):
            return super()._user_sketches(counters)
        return sketches_of(self._test(counters)["condition"][:, None].copy())

    def _test(self, counters: Ragged) -> np.ndarray:
        liked_from = float(self.weights.ratings(np.array(LIKED_STARS)))
        criterion = CRITERIA[self.config.split_criterion]
        return choose_splits(counters, criterion, liked_from, self.config.split_rule == "guarded")

    def _note(self, items: np.ndarray, kind: int, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Record those that are split, and return them."""
        items, splits = items[splits["condition"] != 0], splits[splits["condition"] != 0]
        self.splits.values["by"][items, kind] = splits
        self.split_by.values["rows"][items, kind] = self.conditions.table.find(splits["condition"]) + 1
        self.splits.changed[items] = self.split_by.changed[items] = True
        return items, splits

    def _split_ratings(self, items: np.ndarray, splits: np.ndarray) -> None:
        items, splits = self._note(items, RATINGS, splits)
        self.sketches.values[items] = sketches_of(splits["condition"][:, None].copy())
        halves = self.items.values.view(ITEM).reshape(-1, 2)  # otherwise, and then under the condition
        halves[items, 1] = halves[items, 0]
        events, means = splits["events"], splits["means"]
        shifts = (means - np.average(means, 1, events, keepdims=True)) * events / (events + _SMOOTHING)
        halves["vector"][items, :, 0] += shifts[:, ::-1]
        halves["covariance"][items, :, 0, 0] += _DOUBT
        self.sketches.changed[items] = self.items.changed[items] = True

    def _named(
        self, kind: Literal["item", "user", "clicks"], ids: Sequence[str] | np.ndarray, splits: np.ndarray
    ) -> list[Split]:
        found, rows = [], self.conditions.table.find(splits["condition"])
        for n in np.flatnonzero(rows >= 0).tolist():
            (field, value), (_, statistic, p, events, means) = self.conditions.names.values[rows[n]], splits[n].item()
            pairs = (int(events[0]), int(events[1])), (float(f"{means[0]:.4g}"), float(f"{means[1]:.4g}"))
            found.append(Split(kind, ids[n], field, value, *pairs, round(statistic, 3), float(f"{p:.3g}")))
        return found


@lean_kernel
def _describe(
    splits: np.ndarray,
    split_by: np.ndarray,
    conditions: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    lifts: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """A lift is the log of a half's clicks over what it would have had if the condition made no difference."""
    for query in range(len(conditions)):
        known = False
        for own in conditions[query]:
            known |= own >= 0
        for place in range(starts[query], starts[query + known]):
            for kind in (CLICKS, RATINGS):
                condition, side = split_by[candidates[place], kind] - 1, 1
                if condition < 0:
                    continue
                for own in conditions[query]:
                    side &= own != condition
                events, means = splits[candidates[place], kind]["events"], splits[candidates[place], kind]["means"]
                if kind == CLICKS:
                    usual = (events[0] * means[0] + events[1] * means[1]) / (events[0] + events[1])
                    lifts[place] = np.log(
                        (events[side] * means[side] + _SMOOTHING) / (events[side] * usual + _SMOOTHING)
                    )
                if means[side] > means[1 - side]:
                    evidence[place] = _PLAIN_REASONS + 4 * condition + 2 * kind + side
