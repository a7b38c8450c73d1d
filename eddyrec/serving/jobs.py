"""A request while it is being answered: what it rules out, and what it has got so far."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from eddyrec.inputs import values
from eddyrec.inputs.requests import Request
from eddyrec.listing import Recommendation
from eddyrec.models.arrays import Ragged, keys_of
from eddyrec.models.base import Offer, Scope
from eddyrec.models.items.facets import Clause
from eddyrec.serving.rules import Index, clauses_of

_FILTER_QUOTA = 60
_BOOSTED = 30  # of the most popular items under each boost
_ROWS = np.dtype(np.int32)


class Job:
    def __init__(self, request: Request, index: Index, wall_ms: int) -> None:
        self.request, self._index = request, index
        self.item_ids = list(map(str, request.items))
        self.item_keys = keys_of(self.item_ids)
        self.now = None if request.now is None else values.moment_ms(request.now)
        self.expiry_ms = wall_ms if self.now is None else self.now
        self.context = values.request_context(request.context)[0] if request.context else None
        self.clauses = clauses_of(request.filter)
        self.boosts = [(index.matches(clauses_of(own.filter)), np.log(own.factor)) for own in request.boost]
        self.excluded = np.frombuffer(b"".join(request.left_out()), ">i8").astype(np.int64)
        if request.kind in ("session", "similar"):
            self.excluded = np.append(self.excluded, self.item_keys)
        self.suggested = np.empty(0, _ROWS)  # rows that should be candidates
        self.found: list[Recommendation] = []
        self.fallback: str | None = None
        self.open = request.k > 0  # whether another round could add to the list
        self._counts = {field.lower(): (most, Counter[int]()) for field, most in request.cap.items()}

    @property
    def missing(self) -> int:
        return self.request.k - len(self.found)

    def admitted(self, rows: np.ndarray) -> np.ndarray:
        """Which of the caller's own items pass the rules. An unknown one, -1, has no attributes."""
        ensemble = self._index.ensemble
        closes = ensemble.catalogue.closes.values[rows]
        passing = ~np.isin(self.item_keys, self.excluded) & ((rows < 0) | (closes == 0) | (closes > self.expiry_ms))
        if self.clauses:
            blank = all(clause.negated for clause in self.clauses)
            passing &= np.where(rows < 0, blank, self._index.matches(self.clauses).holds(rows))
        return passing

    def boost(self, scores: np.ndarray, candidates: np.ndarray) -> None:
        for matches, change in self.boosts:
            scores[matches.holds(candidates)] += change

    def within_caps(self, ranked: np.ndarray) -> list[int]:
        """Go through the rows `ranked`, and give the places of those that are taken.

        If the caps leave the list short, the values that are used up are filtered out, and the job stays open.
        """
        held = [(most, counts, self._index.keys_at(field, ranked)) for field, (most, counts) in self._counts.items()]
        taken = list[int]()
        for place in range(len(ranked)):
            if len(taken) < self.missing and all(
                counts[key] < most for most, counts, keys in held for key in keys[place]
            ):
                taken.append(place)
                for _, counts, keys in held:
                    counts.update(set(keys[place]))
        if 0 < len(taken) < min(self.missing, len(ranked)) and self.request.kind != "rerank":
            self.open, self.clauses = True, clauses_of(self.request.filter)
            for field, (most, counts) in self._counts.items():
                self.clauses += (Clause(field, tuple(key for key, own in counts.items() if own >= most), negated=True),)
            self.excluded = np.append(self.excluded, self._index.ensemble.memory.items.keys.values[ranked[taken]])
        return taken


def scope_of(jobs: Sequence[Job], index: Index) -> Scope:
    """Besides the models' offers, popular items that pass a filter or a boost are candidates, however rare."""
    items, none = index.ensemble.memory.items, np.empty(0, _ROWS)
    excluded = [rows[rows >= 0] for job in jobs for rows in [items.find(job.excluded) if len(job.excluded) else none]]
    filters = {clauses: index.matches(clauses) for clauses in dict.fromkeys(job.clauses for job in jobs) if clauses}
    numbers, masks = {clauses: n for n, clauses in enumerate(filters)}, [own.bits for own in filters.values()]
    offers = []
    if filters:
        popular = Ragged.join([own.popular for own in filters.values()] + [none], _ROWS)
        own = np.array([numbers.get(job.clauses, len(filters)) for job in jobs])
        offers.append(Offer(popular.values, popular.starts[own], popular.starts[own + 1], _FILTER_QUOTA))
    if any(job.boosts or len(job.suggested) for job in jobs):
        lists = [
            np.concatenate([job.suggested, *(own.popular[:_BOOSTED] for own, change in job.boosts if change > 0)])
            for job in jobs
        ]
        wanted = Ragged.join(lists, _ROWS)
        offers.append(Offer(wanted.values, wanted.starts[:-1], wanted.starts[1:], int(wanted.lengths.max())))
    return Scope(
        np.array([job.expiry_ms for job in jobs], np.int64),
        Ragged.join(excluded, _ROWS),
        np.array(masks, np.uint8).reshape(len(masks), items.capacity // 8),
        np.array([numbers.get(job.clauses, -1) for job in jobs], np.int64),
        tuple(offers),
    )
