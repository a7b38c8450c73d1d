"""The denoising autoencoder on shrinking samples: does conditioning augmentation (CA) help more as data shrinks?"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec.models.fitted.autoencoders import ContentAutoencoder
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.ranking.quality import K
from eddyrec.models.sparse import unit_rows
from eddyrec.models.weights import LIKED_STARS
from eddyrec.reproduce import data
from eddyrec.reproduce.bench import Bench
from eddyrec.reproduce.findings import Findings, Plot, over_seeds, tracked
from eddyrec.reproduce.measures import ndcg

SOURCE = f"{data.MOVIELENS} The paper also uses Flixster, as cut by Monti, Bronstein and Bresson (2017)."
_VARIANTS = {"conv + CA": (True, True), "conv": (True, False), "dense + CA": (False, True), "dense": (False, False)}


def run(folder: Path, quick: bool) -> Findings:
    ratings, seeds, passes = data.read_ratings(folder, quick), 2 if quick else 5, 3 if quick else 30
    train, test = ratings.split(0)
    runs, content = [], []
    for seed, share in tracked(product(range(seeds), (1, 1 / 4) if quick else (1, 1 / 4, 1 / 16))):
        bench = Bench(ratings, ["autoencoder", "content_autoencoder", "svd"], seed=seed)
        bench.teach(sample := train.sample(frac=1, random_state=seed)[: int(share * len(train))])
        errors, model = {}, bench.models["autoencoder"]
        for name, (model.convolving, model.augmenting) in _VARIANTS.items():
            bench.fit(model, Effort(passes * len(sample), seed))
            errors[name] = bench.error(model.stars, test)
        errors["biases"] = bench.error(bench.biases, test)
        errors["biased SVD, online"] = bench.error(bench.models["svd"].stars, test)
        runs += [{"model": name, "ratings": len(sample), "rmse": error, "seed": seed} for name, error in errors.items()]
        if share == 1 and bench.ensemble.catalogue.traits.size:
            content += _content(bench, sample, test, seed, passes)
    table, each = over_seeds(runs, "model", "ratings", "rmse"), over_seeds(runs, ["model", "seed"], "ratings", "rmse")
    gains = {kind: pd.DataFrame(each.xs(kind) - each.xs(f"{kind} + CA")) for kind in ("conv", "dense")}
    shown = {kind: own.mean().map("{:+.4f}".format) + own.sem().map(" ±{:.4f}".format) for kind, own in gains.items()}
    tables = {
        "RMSE by number of ratings": table,
        "RMSE gained by CA, with its standard error": pd.DataFrame(shown).T.rename_axis("encoder"),
    }
    if content:
        tables["Content: finding a user's other liked items"] = over_seeds(content, "model", "measure", "ndcg")
    return Findings(
        "Convolutional denoising autoencoder",
        "The claim: conditioning augmentation (CA) lowers the error, and more so as the data shrinks.",
        tables,
        Plot("RMSE by number of ratings: lower is better", {"": table.T}),
        [
            f"Nested samples, one test set of {len(test):,} ratings, and {seeds} seeds.",
            "All four variants have the same settings, and stop early on a tenth of their sample.",
        ],
    )


def _content(bench: Bench, train: pd.DataFrame, test: pd.DataFrame, seed: int, passes: int) -> list[dict]:
    """A user is the mean vector of the items that they liked; all items that they have not rated are ranked."""
    model: ContentAutoencoder = bench.models["content_autoencoder"]
    items, vectors = np.arange(bench.ensemble.memory.items.size), {}
    for name, (model.convolving, model.augmenting) in _VARIANTS.items():
        cells = passes // 2 * len(model.catalogue.traits_of(items).values)
        arrays = bench.fit(model, Effort(cells, seed)).arrays
        vectors[name] = model.latent(items)
    raw = model.vectors(items, arrays).within(arrays["columns"]).dense(len(arrays["columns"]))
    vectors |= {
        "cosine of the raw vectors": unit_rows(raw),
        "random": np.random.default_rng(seed).normal(size=(len(items), 8)),
    }
    numbers = pd.Series(items, bench.ensemble.memory.item_ids.values[items])
    known, wanted = (
        log.assign(stars=bench.ensemble.weights.stars(log["rating"].to_numpy()))
        .pivot_table("stars", "user", "item")
        .reindex(index=test["user"].unique(), columns=numbers.index)
        .to_numpy(float, na_value=0)
        for log in (train, test)
    )
    users = (known >= LIKED_STARS).any(axis=1) & (wanted >= LIKED_STARS).any(axis=1)
    known, wanted, runs = known[users], wanted[users] >= LIKED_STARS, []
    for name, own in vectors.items():
        order = np.argsort(-np.where(known > 0, -np.inf, (known >= LIKED_STARS) @ own @ own.T), axis=1, kind="stable")
        score = np.mean([ndcg(relevant, K) for relevant in np.take_along_axis(wanted, order, axis=1)])
        runs.append({"model": name, "measure": f"NDCG@{K}", "ndcg": score})
    return runs
