"""Time-window compression on OULAD: do short windows save rows and time without hurting the next-item prediction?"""

import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from eddyrec.config import ModelConfig
from eddyrec.errors import InputError
from eddyrec.models.arrays import DAY_MS, WINDOW, Ragged
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.neural.encoders import ENCODERS
from eddyrec.models.neural.next_item import fit
from eddyrec.models.ranking.quality import K, gains_of
from eddyrec.models.sequence.batches import STEPS, Sequences
from eddyrec.models.sequence.model import step_inputs
from eddyrec.models.sequence.next_item import NextItem
from eddyrec.models.tables import Memory
from eddyrec.models.users.windows import compress, merged
from eddyrec.models.weights import Weights
from eddyrec.reproduce import data
from eddyrec.reproduce.findings import Findings, Plot, over_seeds, tracked

SOURCE = (
    "Give a folder with studentVle.csv and studentInfo.csv of the Open University Learning Analytics Dataset (Kuzilek, "
    "Hlosta and Zdrahal, 2017; CC BY 4.0), from analyse.kmi.open.ac.uk/open_dataset or the UCI repository."
)
_FORMS = {"raw": 0, "7 days": 7, "14 days": 14, "30 days": 30, "60 days": 60}
_COURSE, _STUDENT = ["code_module", "code_presentation"], ["code_module", "code_presentation", "id_student"]
# The paper also uses final_result, which is not known until the course is over.
_CODED, _NUMBERS = ["gender", "highest_education", "age_band"], ["num_of_prev_attempts", "studied_credits"]
_INPUTS = ["value", "frequency", "window age", "code_module", *_CODED, *_NUMBERS]
_SPLIT_DAY = 4200  # every window length divides it, so no window straddles the split
_PAPER_SAVED = [0.0, 51.0, 59.8, 67.8, 73.3]
_PAPER_VALIDATION = {
    "lstm": [0.865, 0.877, 0.751, 0.559],
    "gru": [0.881, 0.905, 0.837, 0.706],
    "lstm_attention": [0.912, 0.886, 0.786, 0.681],
    "gru_attention": [0.809, 0.898, 0.791, 0.728],
    "bilstm": [0.830, 0.810, 0.672, 0.572],
}


class _Log(NamedTuple):
    rows: Ragged  # WINDOW, one event each, by student and day
    attributes: np.ndarray  # (students, columns)
    courses: np.ndarray
    testers: np.ndarray  # from here on, for each test event: its student
    before: np.ndarray  # how many rows that student had on earlier days
    tests: np.ndarray  # its own row


def run(folder: Path, quick: bool) -> Findings:
    log = _read(folder, students=200 if quick else None, tests=500 if quick else 5000)
    repeated = np.array([test["item"] in own["item"] for test, own in zip(log.tests, _pasts(log, 0), strict=True)])
    runs, sizes, dropped = [], [], set()

    def note(form: str, name: str, ranks: np.ndarray, seconds: float = np.nan) -> None:
        hits = {
            "repeats": (ranks[repeated] < K).mean(),
            "new": (ranks[~repeated] < K).sum() / max((~repeated).sum(), 1),
        }
        figures = {"accuracy": (ranks == 0).mean(), "ndcg": gains_of(ranks).mean(), "seconds": seconds}
        runs.append({"data": form, "model": name, **hits, **figures})

    for (form, days), kind in tracked(product(_FORMS.items(), ENCODERS)):
        if kind == next(iter(ENCODERS)):
            students = [log.rows.part(student) for student in range(len(log.courses))]
            sizes.append(sum(len(_form(own, days)) for own in students))
            known = [_form(own[own["ts"] < _SPLIT_DAY * DAY_MS], days) for own in students]
            training = _sequences(log, known, np.arange(len(known)), None, days)
            pasts = _pasts(log, days)
            asked = _sequences(log, [own[-STEPS:] for own in pasts], log.testers, log.tests["ts"].copy(), days)
            fit(training, kind, None, Effort(1))  # loads libraries and kernels, which is not to be timed
        started = time.perf_counter()
        arrays = fit(training, kind, None, Effort((1 if quick else 2) * len(training.keys)))
        seconds, network = time.perf_counter() - started, NextItem(arrays)
        states = network.states(asked.keys, asked.inputs, asked.starts[:-1], asked.starts[1:])
        ranks = [
            _rank(network.keys, network.vectors[1:] @ state + network.biases[1:], item)
            for state, item in zip(states, log.tests["item"], strict=True)
        ]
        note(form, kind, np.array(ranks), seconds)
        dropped |= {f"{name} ({form})" for name, kept in zip(_INPUTS, arrays["kept"], strict=True) if not kept}
        if kind == list(ENCODERS)[-1]:
            for name, ranks_ in _baselines(log, pasts, days).items():
                note(form, name, ranks_)
    return _findings(runs, sizes, log, repeated.mean(), sorted(dropped))


def _read(folder: Path, students: int | None, tests: int) -> _Log:
    """Each course run is shifted in time so that 80% of its rows come before _SPLIT_DAY."""
    info = data.read(data.require(folder, "studentInfo", SOURCE), [*_STUDENT, *_CODED], _NUMBERS)
    clicks = data.read(data.require(folder, "studentVle", SOURCE), [*_STUDENT, "id_site"], ["date", "sum_click"])
    info = info.drop_duplicates(_STUDENT).merge(clicks[_STUDENT].drop_duplicates())
    info = info.sample(min(students or len(info), len(info)), random_state=0, ignore_index=True)
    clicks = clicks.merge(info[_STUDENT].reset_index(names="student"))
    clicks["date"] += _SPLIT_DAY - 1 - clicks.groupby(_COURSE)["date"].transform("quantile", 0.8, "lower")
    clicks = clicks.sample(frac=1, random_state=0).sort_values(["student", "date"], kind="stable", ignore_index=True)
    rows = np.zeros(len(clicks), WINDOW)
    rows["ts"], rows["item"] = clicks["date"] * DAY_MS, clicks["id_site"].factorize()[0] + 1
    rows["rating"], rows["count"], rows["events"] = np.nan, clicks["sum_click"].clip(1, 10**6), 1
    before = clicks.groupby("student")["date"].rank(method="min").to_numpy(np.int64) - 1
    chosen = np.random.default_rng(0).permutation(np.flatnonzero((clicks["date"] >= _SPLIT_DAY) & (before > 0)))[:tests]
    if not len(chosen):
        raise InputError(f"{folder} has too few clicks: no student has any in the last fifth of a course. {SOURCE}")
    coded = [info[name].factorize(sort=True)[0] for name in ("code_module", *_CODED)]
    attributes = np.column_stack([*coded, info[_NUMBERS]])
    return _Log(
        Ragged(rows, np.searchsorted(clicks["student"], np.arange(len(info) + 1))),
        ((attributes - attributes.mean(axis=0)) / (attributes.std(axis=0) + 1e-9)).astype(np.float32),
        info.groupby(_COURSE).ngroup().to_numpy(),
        clicks["student"].to_numpy()[chosen],
        before[chosen],
        rows[chosen],
    )


def _form(rows: np.ndarray, days: int) -> np.ndarray:
    """One student's rows in time order: per window, or raw if `days` is 0."""
    rows = compress(rows, days) if days else rows
    return rows[np.argsort(rows["ts"], kind="stable")]


def _pasts(log: _Log, days: int) -> list[np.ndarray]:
    return [_form(log.rows.part(student)[:count], days) for student, count in zip(log.testers, log.before, strict=True)]


def _sequences(
    log: _Log, parts: list[np.ndarray], students: np.ndarray, now: np.ndarray | None, days: int
) -> Sequences:
    """The paper's inputs: a row's value, frequency and window age, and its student's attributes."""
    rows, days = Ragged.join(parts, WINDOW), days or 1
    now = np.full(len(parts), _SPLIT_DAY * DAY_MS) if now is None else now
    inputs = step_inputs(Weights(Memory(), ModelConfig()).steps(rows.values), rows.starts, rows.lengths, now, days)
    inputs = np.hstack([inputs[:, :3], log.attributes[students.repeat(rows.lengths)]])
    every = np.ones(len(inputs), np.bool_)
    moments = rows.values["ts"] // (days * DAY_MS)
    return Sequences(rows.values["item"].copy(), inputs, moments, rows.starts, every, every, repeats=True)


def _rank(items: np.ndarray, scores: np.ndarray, item: int) -> float:
    found = np.flatnonzero(items[np.argsort(-scores, kind="stable")[:K]] == item)
    return float(found[0]) if len(found) else K


def _baselines(log: _Log, pasts: list[np.ndarray], days: int) -> dict[str, np.ndarray]:
    rows, courses = log.rows.values, log.courses.repeat(log.rows.lengths)
    known = rows["ts"] < _SPLIT_DAY * DAY_MS
    popular = {
        course: np.unique(rows["item"][known & (courses == course)], return_counts=True) for course in set(courses)
    }
    ranks = []
    for student, test, past in zip(log.testers, log.tests, pasts, strict=True):
        weights = merged(past, int(test["ts"]), days or 1)
        lists = (weights["item"], weights["weight"]), popular[log.courses[student]], (past["item"][-1:], np.ones(1))
        ranks.append([_rank(items, scores, test["item"]) for items, scores in lists])
    return dict(zip(("merged weight alone", "popular in the course", "the last item"), np.array(ranks).T, strict=True))


def _findings(runs: list[dict], sizes: list[int], log: _Log, repeats: float, dropped: list[str]) -> Findings:
    def table(value: str) -> pd.DataFrame:
        return over_seeds(runs, "model", "data", value)

    saved = {"rows": sizes, "saved, %": 100 - 100 * np.array(sizes) / sizes[0], "in the paper": _PAPER_SAVED}
    paper = pd.DataFrame(_PAPER_VALIDATION, list(_FORMS)[:4]).T.rename_axis("model")
    return Findings(
        "Time-window compression",
        "The claim: short windows cut rows and training time without hurting the prediction of the next item.",
        {
            "Rows": pd.DataFrame(saved, list(_FORMS)).rename_axis("data"),
            "Seconds of training, for the same number of passes": table("seconds"),
            "Accuracy: the first item is right": table("accuracy"),
            "The paper's validation accuracy, on a task that it does not define": paper,
            f"NDCG@{K}": table("ndcg"),
            f"Hit rate at {K}, items that the student had before": table("repeats"),
            f"Hit rate at {K}, items new to the student": table("new"),
        },
        Plot(f"NDCG@{K} and training time", {f"NDCG@{K}": table("ndcg").T, "seconds": table("seconds").T}),
        [
            f"{len(log.courses):,} students. Training has the first 80% of each course run. All forms are tested "
            f"on the same {len(log.tests):,} later raw rows, each from the student's earlier days. "
            f"{repeats:.0%} of those repeat an item.",
            "Rows of one window, or raw rows of one day, have no order, so each is predicted from the windows before.",
            "The BiLSTM reads as many rows as the others, but a sequence gives it one moment to learn from, not all.",
            f"The correlation matrix dropped: {', '.join(dropped) or 'no column'}.",
            "The paper's accuracies are not comparable: its split seems random, with the student's id as an input.",
        ],
    )
