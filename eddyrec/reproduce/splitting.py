"""Item, user and UI splitting on DePaulMovie and TripAdvisor: does it lower the same base model's error?"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.models.arrays import COUNTER, Events, Ragged, starts_of
from eddyrec.models.jit import kernel
from eddyrec.models.splitting.criteria import CRITERIA, FIRST_LOOK, Criterion, choose_splits, t_mean
from eddyrec.models.svd.descent import VECTOR, descend, start
from eddyrec.models.users.profiles import absorb
from eddyrec.reproduce import data
from eddyrec.reproduce.bench import Bench, rmse
from eddyrec.reproduce.findings import Findings, Plot, over_seeds, tracked
from eddyrec.state.users import unpack_profiles

SOURCE = (
    "Give a folder with depaulmovie.csv (userid, itemid, rating, Time, Location, Companion), tripadvisor.csv (UserID, "
    "ItemID, Rating, TripType), or both. They are among the data sets of the CARSKit repository on GitHub (Zheng, "
    "Mobasher and Burke, 2015 and 2014); rename their ratings files."
)
_CONTEXT = {"DePaulMovie": ["time", "location", "companion"], "TripAdvisor": ["triptype"]}
_SIDES = {"item": ("item",), "user": ("user",), "UI": ("item", "user")}
_FOLDS = 5
_EPOCHS, _RATE, _PENALTY = 60, 0.01, 0.1


def _t_size(counts: np.ndarray, *_: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return counts.sum(axis=2).min(axis=1), np.zeros(len(counts))


def _random(counts: np.ndarray, *_: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).random(len(counts)), np.zeros(len(counts))


def run(folder: Path, quick: bool) -> Findings:
    logs = {name: data.read_log(file, own) for name, own in _CONTEXT.items() if (file := data.find(folder, name))}
    if not logs:
        raise InputError(f"{folder} has neither data set. {SOURCE}")
    logs["planted"], seeds, runs = _planted(), 1 if quick else 3, []
    for name, shuffled, seed in tracked(product(logs, (False, True), range(seeds))):
        log, rng = logs[name].sample(frac=1, random_state=seed, ignore_index=True), np.random.default_rng(seed)
        if shuffled:
            log.iloc[:, 3:] = log.iloc[rng.permutation(len(log)), 3:].to_numpy()
        # A pair's ratings under all contexts stay together, or the model would have seen the answer.
        folds = log.groupby(["user", "item"], sort=False).ngroup().to_numpy() % _FOLDS
        for fold in range(1 if quick else _FOLDS):
            found = _one_fold(log, folds == fold, seed, all_criteria=not shuffled)
            runs += [own | {"data": name + ", shuffled" * shuffled} for own in found]

    def table(kind: str, value: str = "rmse") -> pd.DataFrame:
        return over_seeds([own for own in runs if own["kind"] == kind], "data", "model", value)

    noise = _false_splits(200 if quick else 2000)
    gains = {
        title: table(kind).rsub(table(kind)["no split"], axis=0).drop(columns="no split").T.rename_axis("split")
        for kind, title in (("paper", "the paper's rule"), ("guarded", "the guarded rule"))
    }
    return Findings(
        "Item, user and UI splitting",
        "The claim: where context matters, splitting lowers the error of the same base model.",
        {
            "RMSE of biased SVD, split by t_mean under the paper's rule": table("paper"),
            "RMSE under the guarded rule": table("guarded"),
            "Entities split under the paper's rule": table("paper", "splits"),
            "Entities split under the guarded rule": table("guarded", "splits"),
            "RMSE of UI splitting by each criterion and two controls, under the paper's rule": table("criteria"),
            "RMSE of the serving models, after one pass over the stream": table("serving"),
            "Share of entities split on pure noise, tested as ratings arrive": noise,
        },
        Plot("RMSE gained by splitting: above 0 is better", gains),
        [
            f"Means of {1 if quick else _FOLDS} folds by user and item pair, and {seeds} seeds.",
            "shuffled: the control, with contexts dealt out at random.",
            "planted: made-up ratings, in which a third of the items and of the users move 0.8 stars with the day.",
        ],
    )


def _one_fold(log: pd.DataFrame, tested: np.ndarray, seed: int, all_criteria: bool) -> list[dict]:
    train, test, runs = log[~tested], log[tested], list[dict]()
    events = {side: data.as_events(log.assign(user=log[side])) for side in ("item", "user")}
    counted = {side: _count(own, ~tested) for side, own in events.items()}

    def note(kinds: list[str], model: str, sides: tuple[str, ...], criterion: Criterion = t_mean) -> None:
        ids, splits = {side: 2 * numbers for side, (numbers, _) in counted.items()}, 0
        for side in sides:
            numbers, counters = counted[side]
            conditions = choose_splits(counters, criterion, 4, kinds == ["guarded"])["condition"]
            ids[side] += (events[side].context == conditions[numbers, None]).any(axis=1) & (conditions[numbers] != 0)
            splits += int(np.count_nonzero(conditions))
        ratings, mean = log["rating"].to_numpy(), train["rating"].mean()
        predicted = mean + _factorise(ids["user"], ids["item"], ratings - mean, np.flatnonzero(~tested), seed)[tested]
        error = rmse(predicted.clip(ratings.min(), ratings.max()), test)
        runs.extend({"kind": kind, "model": model, "rmse": error, "splits": splits} for kind in kinds)

    note(["paper", "guarded", "criteria"][: 2 + all_criteria], "no split", ())
    for rule, (name, sides) in product(("paper", "guarded"), _SIDES.items()):
        note([rule], name, sides)
    for name, criterion in (CRITERIA | {"t_size": _t_size, "random": _random}).items() if all_criteria else ():
        note(["criteria"], name, _SIDES["UI"], criterion)
    bench = Bench(data.Ratings(log, pd.DataFrame(), pd.DataFrame()), ["rating_factors", "splitting"], seed=seed)
    for low in range(0, len(train), 500):
        bench.teach(train[low : low + 500])
    errors = {name: bench.error_in_context(model, test) for name, model in bench.models.items()}
    return runs + [{"kind": "serving", "model": name, "rmse": error} for name, error in errors.items()]


def _count(events: Events, known: np.ndarray) -> tuple[np.ndarray, Ragged]:
    """The number of each event's user, and those users' counters over the events that are `known`."""
    keys, numbers = np.unique(events.user_keys, return_inverse=True)
    counted = absorb(unpack_profiles([None] * len(keys)), events.take(np.flatnonzero(known)), numbers[known])
    return numbers, counted.profiles.counters


@kernel
def _factorise(
    user_ids: np.ndarray, item_ids: np.ndarray, targets: np.ndarray, known: np.ndarray, seed: int
) -> np.ndarray:
    """Biased SVD over many passes, and its prediction of every target."""
    users, items = np.zeros(user_ids.max() + 1, VECTOR), np.zeros(item_ids.max() + 1, VECTOR)
    none = np.zeros(0, np.int32)
    for n in known:
        start(users[user_ids[n]], -1 - user_ids[n] - (seed << 32))
        start(items[item_ids[n]], item_ids[n] + (seed << 32))
    for _ in range(_EPOCHS):
        for n in known:
            descend(users[user_ids[n]], items[item_ids[n]], items, none, targets[n], _RATE, _PENALTY)
    predicted = np.empty(len(targets))
    for n in range(len(targets)):
        predicted[n] = -descend(users[user_ids[n]], items[item_ids[n]], items, none, 0.0, 0.0, 0.0)
    return predicted


def _planted() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    (users, items), weekend = rng.integers(0, 90, (2, 6000)), rng.random(6000) < 0.5
    moved = (items % 3 == 0) * np.where(items % 2, 1, -1) + (users % 3 == 0) * np.where(users % 2, 1, -1)
    ratings = 3 + rng.normal(0, 0.4, 90)[users] + rng.normal(0, 0.4, 90)[items] + 0.8 * moved * (weekend - 0.5)
    ratings = (ratings + rng.normal(0, 0.5, 6000)).round().clip(1, 5)
    context = {"day": np.where(weekend, "weekend", "weekday"), "noise": rng.choice(list("abc"), 6000)}
    return pd.DataFrame({"user": users.astype(str), "item": items.astype(str), "rating": ratings, **context})


def _false_splits(entities: int, ratings: int = 640) -> pd.DataFrame:
    """Five conditions with no effect. The paper's rule tests after every rating, the guarded one at its looks."""
    rng, counters = np.random.default_rng(0), np.zeros((entities, 6, 5), COUNTER)
    counters["condition"], counters["level"] = np.arange(6)[:, None], 100 * np.arange(1, 6)
    split, shares, every = np.zeros((2, entities), np.bool_), {}, np.arange(entities)
    for count in range(1, ratings + 1):
        under = np.column_stack([np.ones(entities, np.uint32), rng.random((entities, 5)) < 0.4])
        counters["events"][every, :, rng.integers(0, 5, entities)] += under
        at_a_look = count in FIRST_LOOK * 2 ** np.arange(10)
        for guarded in (False, True)[: 1 + at_a_look]:
            whole = np.flatnonzero(~split[int(guarded)])
            rows = Ragged(counters[whole].ravel(), starts_of(np.full(len(whole), 30)))
            split[int(guarded), whole] = choose_splits(rows, t_mean, 4, guarded)["condition"] != 0
        if at_a_look:
            shares[count] = split.mean(axis=1)
    return pd.DataFrame(shares, ["paper", "guarded"]).rename_axis("rule, by ratings")
