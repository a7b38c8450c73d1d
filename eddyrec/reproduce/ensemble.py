"""The ensemble of clusters on MovieLens 100K: does its SVD arm beat its KNN arm, and more so as ratings are removed?"""

import copy
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec.models.fitted.residuals import fit_biases, residuals
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.sparse import Sparse
from eddyrec.models.svd.incremental import RANK
from eddyrec.models.svd.updates import change_cell, truncated
from eddyrec.reproduce import data
from eddyrec.reproduce.bench import Bench, rmse
from eddyrec.reproduce.findings import Findings, Plot, over_seeds, tracked

SOURCE = data.MOVIELENS
_ARMS = {"SVD arm": "clusters", "KNN arm": "clusters_knn"}
_STREAMED = {"biased SVD, online": "svd", "SVD++, online": "svd_plus_plus"}
_ABLATIONS = {
    "no clusters": ({"clusters": 1}, {}),
    "8 clusters": ({"clusters": 8}, {}),
    "k-means alone": ({}, {"voting": False}),
    "no context": ({}, {"context": False}),
    "no imputation": ({}, {"imputing": False}),
}
_LATE_SHARE = 0.2


def run(folder: Path, quick: bool) -> Findings:
    ratings, seeds = data.read_ratings(folder, quick), 1 if quick else 3
    runs, ablations, updates = [], [], []
    for seed, share in tracked(product(range(seeds), (1, 0.25) if quick else (1, 0.5, 0.25, 0.1))):
        train, test = ratings.split(seed)
        bench = Bench(ratings, [*_ARMS.values(), *_STREAMED.values(), "incremental_svd"], seed=seed)
        bench.teach(train := train[: int(share * len(train))])
        found = {name: _measure(bench, kind, test, seed) for name, kind in _ARMS.items()}
        found["offline SVD, fold-in"] = _measure(bench, "incremental_svd", test, seed)
        found |= {name: {"rmse": bench.error(bench.models[kind].stars, test)} for name, kind in _STREAMED.items()}
        found["biases"] = {"rmse": bench.error(bench.biases, test)}
        sparsity = 1 - len(train) / ratings.log["user"].nunique() / ratings.log["item"].nunique()
        runs += [own | {"model": name, "sparsity": f"{sparsity:.1%}"} for name, own in found.items()]
        if share == 1:
            ablations += [found[arm] | {"change": "none", "model": arm} for arm in _ARMS]
            for (name, changes), (arm, kind) in product(_ABLATIONS.items(), _ARMS.items()):
                if (name, arm) != ("no imputation", "KNN arm"):
                    ablations.append(_measure(bench, kind, test, seed, *changes) | {"change": name, "model": arm})
            found_late = _updates(ratings, train, test, seed) | {
                "all ratings offline": found["offline SVD, fold-in"]["rmse"]
            }
            updates += [{"update": name, "rmse": error, "measure": "RMSE"} for name, error in found_late.items()]
    errors = over_seeds(runs, "model", "sparsity", "rmse")
    return Findings(
        "Ensemble clustering, SVD and context",
        "The claim: the SVD arm beats the KNN arm, and holds up better as training ratings are removed.",
        {
            "RMSE by sparsity": errors,
            "Seconds to fit, by sparsity": over_seeds(runs, "model", "sparsity", "seconds"),
            "RMSE with one step changed, on all training ratings": over_seeds(ablations, "change", "model", "rmse"),
            f"Incremental SVD, when the last {_LATE_SHARE:.0%} of the ratings come after the factorisation": over_seeds(
                updates, "update", "measure", "rmse"
            ),
        },
        Plot("RMSE by sparsity: lower is better", {"": errors.T}),
        [
            f"Means of {seeds} random splits, 80% to train and 20% to test; only the training part is thinned.",
            "The paper's own tables give errors near 90 on a scale of 1 to 5, so there is nothing to compare with.",
        ],
    )


def _measure(
    bench: Bench, kind: str, test: pd.DataFrame, seed: int, settings: dict | None = None, steps: dict | None = None
) -> dict[str, float]:
    model, started = copy.copy(bench.models[kind]), time.perf_counter()
    model.config = model.config.model_copy(update=settings)
    if steps:
        model.recipe = model.recipe._replace(**steps)
    fitted = bench.fit(model, Effort(0, seed))
    return {"seconds": time.perf_counter() - started, "rmse": bench.error(model.trying(fitted).stars, test)}


def _updates(ratings: data.Ratings, train: pd.DataFrame, test: pd.DataFrame, seed: int) -> dict[str, float]:
    early, late = train[: -int(_LATE_SHARE * len(train))], train[-int(_LATE_SHARE * len(train)) :]
    errors = {}
    for method in ("zhou", "brand"):
        bench = Bench(ratings, ["incremental_svd"], svd_update=method)
        bench.teach(early)
        fitted = bench.fit(model := bench.models["incremental_svd"], Effort(0, seed))
        bench.teach(late)
        errors["none: fold-in only"] = bench.error(model.trying(fitted).stars, test)
        errors[f"{method.title()}, runs of ratings as columns"] = bench.error(model.stars, test)
    return errors | {"Brand, cell by cell": _cell_by_cell(early, late, test, seed)}


def _cell_by_cell(early: pd.DataFrame, late: pd.DataFrame, test: pd.DataFrame, seed: int) -> float:
    """The form that keeps the users' factors too."""
    log = pd.concat([early, late, test], ignore_index=True)
    log = log.assign(user=log["user"].factorize()[0], item=log["item"].factorize()[0])
    users, items = log["user"].max() + 1, log["item"].max() + 1
    known = log[: len(early)].sort_values("user")
    stars = Sparse.of(known["user"].to_numpy(), known["item"].to_numpy(), known["rating"].to_numpy(), users)
    rest, levels = residuals(stars, biases := fit_biases(stars, items))
    log["baseline"] = levels[log["user"]] + biases["biases"][log["item"]]
    left, values = truncated(matrix := rest.dense(items).astype(np.float64), RANK, seed)
    right = matrix.T @ left / np.maximum(values, 1e-9)
    for user, item, rating, baseline in log[len(early) : -len(test)].itertuples(index=False):
        left, values, right = change_cell(left, values, right, (user, item), rating - baseline, RANK)
    asked = log[-len(test) :]
    predicted = asked["baseline"] + (left[asked["user"]] * values * right[asked["item"]]).sum(axis=1)
    return rmse(predicted.to_numpy().clip(log["rating"].min(), log["rating"].max()), test)
