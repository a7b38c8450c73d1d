"""The one interface by which a model learns, offers candidates and describes them to the ranker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Ragged
from eddyrec.models.tables import Memory

# An event as models see it. `item` is a row, or -1 if unknown; `weight` is below 0 for a dislike. A window
# row is a step too, with the number of `events` merged into it. It keeps its item out of lists until `bars_until`.
STEP = np.dtype(
    {
        "names": ["ts", "item", "weight", "rating", "session", "count", "events", "sketch", "bars_until"],
        "formats": ["i8", "i4", "f4", "f4", "u4", "f4", "f4", "i8", "i8"],
    },
    align=True,
)
# All of a user's events on one item: the time-window weight, signed by the latest opinion, the latest rating, and
# whether any of them keeps it out of lists.
TASTE = np.dtype([("item", "i4"), ("weight", "f4"), ("rating", "f4"), ("barred", "?"), ("sketch", "i8")], align=True)

NO_EVIDENCE = -1

Result = TypeVar("Result")


class Feature(NamedTuple):
    """An input of the ranker, of a size near 1."""

    name: str
    prior: float = 0.0  # its weight before anything has been learned
    opinion: int = 0  # 1 if it measures nearness to what the user liked, -1 to what they disliked; never below 0 then
    rule: bool = False  # its prior holds for any value, not only for those that the ranker has seen
    promised: bool = False  # the candidate with its highest value above 0 gets a place among the first ten


@dataclass
class Batch:
    """Events to learn. Event `n` is `steps[at[n]]`, and its user's earlier events start at `steps[first[n]]`."""

    steps: np.ndarray
    first: np.ndarray
    at: np.ndarray
    events_before: np.ndarray  # how many its user had in all
    user_keys: np.ndarray
    owners: np.ndarray  # its user's number in `counters`
    counters: Ragged  # COUNTER, of users who have rated with a context
    ts: np.ndarray  # each event's time, held back to the stream's clock
    freshness: np.ndarray  # 1 for an event of the moment, near 0 for a backfill: its weight in what is "lately"
    context: np.ndarray  # (events, width) keys of conditions
    conditions: dict[int, tuple[str, str]]
    learned: int  # how many events came before these
    _taught: set[str] = field(default_factory=set, init=False)

    def first_for(self, part: str) -> bool:
        """True only once for each name: a part of the memory that several models share must learn a batch once."""
        first = part not in self._taught
        self._taught.add(part)
        return first


class Users(NamedTuple):
    """What is known of some users, apart from their events."""

    keys: np.ndarray
    events: np.ndarray  # how many each has had
    counters: Ragged  # COUNTER, of those who have rated with a context
    traits: Ragged  # keys


@dataclass
class Queries:
    """Users to make lists for."""

    recent: np.ndarray  # (queries, RECENT) STEP, newest first; padding has item -1 and weight 0
    taste: Ragged  # TASTE: every known item of each user
    users: Users
    context: np.ndarray  # (queries, width) keys of conditions
    requested: np.ndarray  # whether the context came with the request, not from the user's last event
    now: np.ndarray
    clock: int  # the stream's time
    _results: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.now)

    def once(self, work: Callable[["Queries"], Result]) -> Result:
        """`work(self)`, kept for the next call: for what both `offer` and `describe` need."""
        if work not in self._results:
            self._results[work] = work(self)
        return cast(Result, self._results[work])


class Offer(NamedTuple):
    """Items that a model puts forward: `items[lows[n]:highs[n]]` for query `n`, of which `quota` unseen are taken.

    With `scores`, an item may come several times, and those with the highest sums are taken. Without, the first are.
    Where all queries are offered the same distinct items, `scores` has a line for each.
    """

    items: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    quota: int
    scores: np.ndarray | None = None

    @classmethod
    def to_all(cls, items: np.ndarray, scores: np.ndarray, active: np.ndarray, quota: int) -> "Offer":
        """Distinct `items` by `scores`, (queries, items), for the queries that are `active`.

        An item of -1 is left out: a trained version may know items that have expired, or that a replica still lacks.
        """
        if not (known := items >= 0).all():
            items, scores = items[known], scores[:, known]
        return cls(items, np.zeros(len(active), np.int64), active * len(items), quota, scores)


class Scope(NamedTuple):
    """What each query may be given, beyond the rule that seen items are left out."""

    now: np.ndarray  # by which items expire
    excluded: Ragged  # item rows
    masks: np.ndarray  # (masks, items / 8): a bit for each item that passes a filter
    mask_numbers: np.ndarray  # -1 for no filter
    offers: tuple[Offer, ...] = ()

    @classmethod
    def at(cls, now: np.ndarray) -> "Scope":
        """Every item that is open at `now`."""
        nothing = Ragged(np.empty(0, np.int32), np.zeros(len(now) + 1, np.int64))
        return cls(now, nothing, np.empty((0, 0), np.uint8), np.full(len(now), -1))


class Model(ABC):
    """A source of candidates and features. It keeps all that it learns in `memory`, and only `learn` changes that."""

    name: ClassVar[str]
    features: ClassVar[tuple[Feature, ...]]
    relates: ClassVar[bool] = False  # its features say how near two items are, so it has a say in similar items

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        self.memory = memory
        self.config = config

    @abstractmethod
    def learn(self, batch: Batch) -> None:
        """Take in events."""

    @abstractmethod
    def offer(self, queries: Queries) -> list[Offer]:
        """Put items forward, at a cost that does not grow with the catalogue."""

    @abstractmethod
    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        """Fill `out`, (features, candidates) and zero on entry. Set `evidence` where `explain` has something to say."""

    @abstractmethod
    def explain(self, evidence: int) -> str:
        """Put a piece of evidence into words."""

    def retire(self, gone: np.ndarray) -> None:
        """Drop what points to the item rows that `gone` flags. Their own columns are blanked for the next items."""
        return

    def forget(self, user_keys: np.ndarray) -> None:
        """Drop whatever is kept under the keys of these users, who were erased or have expired."""
        return
