"""Modal profiles on MovieLens 100K: do they rank better than kNN when little is known about the user?"""

import copy
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Queries
from eddyrec.models.fitted.offline import Fitted
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.ranking.quality import K
from eddyrec.models.symbolic.content import Cmbf
from eddyrec.models.weights import LIKED_STARS
from eddyrec.reproduce import data
from eddyrec.reproduce.bench import Bench
from eddyrec.reproduce.findings import Findings, Plot, over_seeds, tracked
from eddyrec.reproduce.measures import half_life_utility

SOURCE = f"{data.MOVIELENS} This experiment needs items' attributes; the paper has director, cast and genre."
_METHODS = {
    **{f"{kind.upper()} {variant.upper()}": (kind, variant) for kind in ("cmbf", "hmbf", "smcf") for variant in "ab"},
    "kNN-CB": ("knn_cb", None),
    "kNN-CF": ("knn_cf", None),
}
_KNOWN = (5, 10, 20)

Scores = Callable[[Queries, Ragged], np.ndarray]


def run(folder: Path, quick: bool) -> Findings:
    ratings, seeds, runs = data.read_ratings(folder, quick), 1 if quick else 3, []
    counts = ratings.log["user"].value_counts().sort_index()
    newcomers = min(150, len(counts) // 4, (counts >= 2 * max(_KNOWN)).sum())
    if ratings.items.shape[1] < 2 or newcomers < 5:
        raise InputError(f"{folder} needs items with attributes, and 5 users with {2 * max(_KNOWN)} ratings. {SOURCE}")
    sizes = [(len(counts) - newcomers) // part for part in ((4, 1) if quick else (16, 4, 1))]
    for seed, size in tracked(product(range(seeds), sizes)):
        shuffled, log = counts.sample(frac=1, random_state=seed), ratings.log.sample(frac=1, random_state=seed)
        new = shuffled.index[shuffled >= 2 * max(_KNOWN)][:newcomers]
        bench = Bench(ratings, sorted({kind for kind, _ in _METHODS.values()}))
        bench.teach(community := log[log["user"].isin(shuffled.index.difference(new, sort=False)[:size])])
        methods, own = _methods(bench, community, seed), log[log["user"].isin(new)]
        turns = own.groupby("user").cumcount()
        test = own[turns >= max(_KNOWN)].sort_values("user", kind="stable")
        for low, known in zip((0, *_KNOWN), _KNOWN, strict=False):
            bench.teach(own[turns.between(low, known - 1)], shared=False)
            found = {name: _measure(bench, scores, test) for name, scores in methods.items()}
            runs += [each | {"method": name, "known ratings": known, "community": size} for name, each in found.items()]

    def table(value: str, by: str) -> pd.DataFrame:
        fixed = ("community", sizes[-1]) if by == "known ratings" else ("known ratings", _KNOWN[1])
        return over_seeds([own for own in runs if own[fixed[0]] == fixed[1]], "method", by, value)

    views = {"known ratings": f"with a community of {sizes[-1]}", "community": f"with {_KNOWN[1]} known ratings"}
    measures = {"utility": "Half-life utility", "precision": f"Precision at {K}", "recall": f"Recall at {K}", "f": "F"}
    tables = {f"{name} by {by}, {view}": table(key, by) for key, name in measures.items() for by, view in views.items()}
    return Findings(
        "Modal symbolic profiles",
        "The claim: modal profiles give a higher half-life utility than kNN when little is known about the user.",
        tables | {"Milliseconds for a list, by community": table("ms", "community")},
        Plot("Half-life utility: higher is better", {view: table("utility", by).T for by, view in views.items()}),
        [
            f"{newcomers} new users each have the same held-out rated items ranked; means of {seeds} samples.",
            "A and B are two reconstructions of the dissimilarity. An item is liked at 4 stars or more.",
            "The item mean is the same list for everyone.",
        ],
    )


def _methods(bench: Bench, community: pd.DataFrame, seed: int) -> dict[str, Scores]:
    methods: dict[str, Scores] = {}
    for name, (kind, variant) in _METHODS.items():
        model = copy.copy(bench.models[kind])
        model.config = model.config.model_copy(update={"symbolic_variant": variant})
        if isinstance(model, Fitted):
            methods[name] = model.trying(bench.fit(model, Effort(0))).scores
        else:
            methods[name] = model.published_scores if isinstance(model, Cmbf) else model.stars
    departures = (community["rating"] - community["rating"].mean()).groupby(community["item"])
    ids = bench.ensemble.memory.item_ids.values[: bench.ensemble.memory.items.size]
    means = (departures.sum() / (departures.size() + 10)).reindex(ids, fill_value=0).to_numpy()
    return methods | {
        "item mean": lambda _, candidates: means[candidates.values],
        "random": lambda _, candidates: np.random.default_rng(seed).random(len(candidates.values)),
    }


def _measure(bench: Bench, scores: Scores, test: pd.DataFrame) -> dict[str, float]:
    queries, candidates = bench.ask(test)
    scores(*bench.ask(test[:1]))  # loads the kernels
    started = time.perf_counter()
    found, ms = (
        Ragged(scores(queries, candidates), candidates.starts),
        1000 * (time.perf_counter() - started) / len(queries),
    )
    stars = Ragged(bench.ensemble.weights.stars(test["rating"].to_numpy()), candidates.starts)
    lists = [stars.part(n)[np.argsort(-found.part(n), kind="stable")] for n in range(len(queries))]
    utility = sum(map(half_life_utility, lists)) / sum(half_life_utility(np.sort(own)[::-1]) for own in lists)
    hits, liked = (np.array([(own[:cut] >= LIKED_STARS).sum() for own in lists]) for cut in (K, None))
    precision, recall = hits.mean() / K, (hits / np.maximum(liked, 1)).mean()
    f = 2 * precision * recall / max(precision + recall, 1e-9)
    return {"utility": 100 * utility, "precision": precision, "recall": recall, "f": f, "ms": ms}
