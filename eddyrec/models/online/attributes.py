"""Items that share rare traits with what a user chose."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import RECENT, Ragged, starts_of
from eddyrec.models.base import Batch, Feature, Model, Offer, Queries
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.items.slots import squash
from eddyrec.models.items.trait_index import TraitIndex
from eddyrec.models.jit import kernel, lean_kernel, uniform
from eddyrec.models.tables import Memory

_DEBUT_EVENTS = 10_000  # a debut also lasts this long, since an old log followed by live events makes time jump
_SEED_TRAITS = 24
_STEPS = 32
_ROOTS = np.concatenate([[0, 0], np.arange(2, 4096) ** -0.25]).astype(np.float32)
_DECAYS = np.array([0.8, 0.0, 0.98, 0.8], np.float32)[:, None] ** np.arange(_STEPS, dtype=np.float32)
_DECAYS *= np.array([0.2, 1, 0.03, 0.2], np.float32)[:, None]
_DISLIKED = 3  # the line of _DECAYS that is applied to dislikes
_MANY, _DEBUT, _LIFTS = 2, 4, 5
_LIFT_DECAYS = np.array([0.7, 0.98], np.float32)[:, None] ** np.arange(RECENT, dtype=np.float32)


class Attributes(Model):
    """Cosine between items' traits, each weighted by its rarity. Candidates are what lately sold under those traits.

    The ranker knows nothing good of an item that nobody has chosen. So while it is new, it is promised a place with the
    users whom it matches.
    """

    name = "attributes"
    relates = True
    features = (
        Feature("recent", 0.3, opinion=1),
        Feature("last"),
        Feature("many", 0.3),
        Feature("disliked", opinion=-1),
        Feature("debut", promised=True),
        # How much more or less the user chooses the item's traits than people do.
        Feature("lift_recent"),
        Feature("lift_many"),
    )

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.catalogue = Catalogue(memory)
        self.index = TraitIndex(memory)
        self._learned = memory.arrays["learned"]
        self._sums = np.zeros((0, len(_DECAYS)), np.float32)

    def learn(self, batch: Batch) -> None:
        self.index.learn(batch)
        items, debuts = batch.steps["item"][batch.at], self.catalogue.debuts
        chosen = items[debuts.values["learned"][items] > 0]
        debuts.values[chosen], debuts.changed[chosen] = 0, True

    def retire(self, gone: np.ndarray) -> None:
        self.index.retire(gone)

    def offer(self, queries: Queries) -> list[Offer]:
        if not self.catalogue.traits.size:
            return []
        seeds, weights = _seeds(
            self.catalogue.item_traits.values, self.catalogue.holders.values, self.memory.items.size, queries.recent
        )
        offers = [self.index.offer(seeds, weights, 20)]
        if self.catalogue.newest().size:
            items = self.catalogue.trait_debuts.values["items"][seeds] - 1
            new = (items >= 0) & (seeds >= 0)[..., None] & self._in_debut(items, queries.clock)
            bounds = starts_of(new.sum(axis=(1, 2)))
            offers.append(Offer(items[new], bounds[:-1], bounds[1:], 5, weights[np.nonzero(new)[:2]]))
        return offers

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        catalogue = self.catalogue
        if not catalogue.traits.size:
            return
        if len(self._sums) < catalogue.traits.size:
            self._sums = np.zeros((catalogue.traits.capacity, len(_DECAYS)), np.float32)
        known = (catalogue.item_traits.values, catalogue.holders.values, self.memory.items.size)
        _describe(*known, queries.recent, self._sums, *candidates, out, evidence)
        squash(out[:_DEBUT], 40)
        shares = self.index.chosen.values, self.index.all_chosen[0]
        _lifts(*known[:2], *shares, queries.recent, self._sums, *candidates, lifts := out[_LIFTS:])
        np.log(lifts, out=lifts)
        lifts /= 3
        if catalogue.newest().size and (new := self._in_debut(candidates.values, queries.clock)).any():
            _claim(out, new, queries.users.keys, *candidates)
        evidence[:] = np.where(evidence < 0, evidence, 2 * evidence + (out[_DEBUT] > 0))

    def explain(self, evidence: int) -> str:
        field, value = self.catalogue.names.values[evidence // 2]
        return f"{'new, and ' * (evidence % 2)}like what you chose ({field}: {value})"

    def _in_debut(self, items: np.ndarray, clock: int) -> np.ndarray:
        debuts, hours = self.catalogue.debuts.values[items], self.config.debut_hours
        young = (clock < debuts["ts"] + hours * 3_600_000) | (self._learned < debuts["learned"] + _DEBUT_EVENTS)
        return np.asarray((debuts["learned"] > 0) & young & (hours > 0))


@kernel
def _claim(out: np.ndarray, new: np.ndarray, users: np.ndarray, candidates: np.ndarray, starts: np.ndarray) -> None:
    """New items that match at least as well as the usual candidate claim a place. Equals are shared out among users."""
    for query in range(len(users)):
        low, high = starts[query], starts[query + 1]
        usual = out[_MANY, low:high].sum() / max(high - low, 1) - 1e-4
        for place in range(low, high):
            if new[place] and out[_MANY, place] >= usual and out[0, place] > out[_DISLIKED, place]:
                out[_DEBUT, place] = out[_MANY, place] * (1 + 0.2 * uniform(users[query], candidates[place]))


@kernel
def _rarity(held: int, scale: np.float32) -> np.float32:
    """(items / holders) ** 0.25 - 1, given `scale` = items ** 0.25. A trait of one item alone can match nothing."""
    root = _ROOTS[held] if held < len(_ROOTS) else np.float32(held**-0.25)
    return max(scale * root - np.float32(1), np.float32(0))


@lean_kernel
def _length(own: np.ndarray, count: int, holders: np.ndarray, scale: np.float32) -> np.float32:
    squares = np.float32(1)
    for n in range(count):
        squares += _rarity(holders[own[n]], scale) ** 2
    return np.sqrt(squares)


@kernel
def _seeds(traits: np.ndarray, holders: np.ndarray, items: int, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seeds = np.full((len(recent), _SEED_TRAITS), -1, np.int32)
    weights, scale = np.zeros(seeds.shape, np.float32), np.float32(items**0.25)
    for query in range(len(recent)):
        filled = 0
        for back in range(8):
            item = recent[query, back]["item"]
            if item >= 0 and recent[query, back]["weight"] > 0:
                own, count = traits[item]["rows"], traits[item]["count"]
                unit = _DECAYS[0, back] / _length(own, count, holders, scale)
                for n in range(count):
                    if filled < _SEED_TRAITS and holders[own[n]] > 1:
                        seeds[query, filled], weights[query, filled] = own[n], unit * _rarity(holders[own[n]], scale)
                        filled += 1
    return seeds, weights


@lean_kernel
def _describe(
    traits: np.ndarray,
    holders: np.ndarray,
    items: int,
    recent: np.ndarray,
    sums: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
    evidence: np.ndarray,
) -> None:
    scale = np.float32(items**0.25)
    for query in range(len(recent)):
        for back in range(_STEPS):
            item, opinion = recent[query, back]["item"], recent[query, back]["weight"]
            if item >= 0 and opinion != 0:
                own, count = traits[item]["rows"], traits[item]["count"]
                unit = np.float32(1) / _length(own, count, holders, scale)
                for n in range(count):
                    weight = unit * _rarity(holders[own[n]], scale)
                    for k in range(len(_DECAYS)):
                        if (opinion < 0) == (k == _DISLIKED):
                            sums[own[n], k] += weight * _DECAYS[k, back]
        for place in range(starts[query], starts[query + 1]):
            own = traits[candidates[place]]["rows"]
            squares, best, best_trait = np.float32(1), np.float32(0), -1
            lately = last = many = disliked = np.float32(0)
            for n in range(traits[candidates[place]]["count"]):
                trait, weight = own[n], _rarity(holders[own[n]], scale)
                squares += weight * weight
                lately, last = lately + weight * sums[trait, 0], last + weight * sums[trait, 1]
                many, disliked = many + weight * sums[trait, 2], disliked + weight * sums[trait, _DISLIKED]
                if weight * sums[trait, 0] > best:
                    best, best_trait = weight * sums[trait, 0], trait
            unit = np.float32(1) / np.sqrt(squares)
            out[0, place], out[1, place] = lately * unit, last * unit
            out[2, place], out[_DISLIKED, place] = many * unit, disliked * unit
            if best * unit > 0.002:
                evidence[place] = best_trait
        _clear(traits, recent[query, :_STEPS], sums)


@lean_kernel
def _lifts(
    traits: np.ndarray,
    holders: np.ndarray,
    chosen: np.ndarray,
    all_chosen: float,
    recent: np.ndarray,
    sums: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Naive Bayes: the product of P(trait | user) / P(trait), each shrunk towards 1."""
    unit = 1 / max(all_chosen, 1)
    for query in range(len(recent)):
        lately = many = np.float32(0)
        for back in range(RECENT):
            item = recent[query, back]["item"]
            if item >= 0 and recent[query, back]["weight"] > 0:
                lately, many = lately + _LIFT_DECAYS[0, back], many + _LIFT_DECAYS[1, back]
                for trait in traits[item]["rows"][: traits[item]["count"]]:
                    sums[trait, 0] += _LIFT_DECAYS[0, back]
                    sums[trait, 1] += _LIFT_DECAYS[1, back]
        for place in range(starts[query], starts[query + 1]):
            had_lately = due_lately = had_many = due_many = 1.0
            for trait in traits[candidates[place]]["rows"][: traits[candidates[place]]["count"]]:
                share = chosen[trait] * unit * (holders[trait] > 1)
                smoothing = 0.5 + 3 * share
                had_lately, due_lately = (
                    had_lately * (sums[trait, 0] + smoothing),
                    due_lately * (lately * share + smoothing),
                )
                had_many, due_many = had_many * (sums[trait, 1] + smoothing), due_many * (many * share + smoothing)
            out[0, place] = min(max(had_lately / due_lately, 1e-6), 1e6)
            out[1, place] = min(max(had_many / due_many, 1e-6), 1e6)
        _clear(traits, recent[query], sums)


@lean_kernel
def _clear(traits: np.ndarray, steps: np.ndarray, sums: np.ndarray) -> None:
    for step in steps:
        for trait in traits[step["item"]]["rows"][: traits[step["item"]]["count"] * (step["item"] >= 0)]:
            for k in range(len(_DECAYS)):
                sums[trait, k] = 0
