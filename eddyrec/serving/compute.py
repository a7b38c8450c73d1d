"""Computes lists of every kind: retrieve, filter, score, rank. Requests share each step, which costs far less."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from eddyrec.errors import InputError
from eddyrec.inputs.requests import Request
from eddyrec.listing import Listing, Recommendation, new_id
from eddyrec.models.arrays import ROW, Ragged, type_keys
from eddyrec.models.base import Queries
from eddyrec.models.blas import one_thread
from eddyrec.models.online.popularity import is_untried
from eddyrec.models.ranking.candidates import QUOTA_STEP, top
from eddyrec.models.ranking.ensemble import Described, Ensemble
from eddyrec.models.users.profiles import Profiles
from eddyrec.serving.jobs import Job, scope_of
from eddyrec.serving.rules import Index
from eddyrec.stages.rank import USERS_AT_ONCE, ask_about, score, spell
from eddyrec.state.lists import TRENDING
from eddyrec.state.users import StoredUsers, unpack_profiles

ATTRIBUTES, GIVEN_ORDER, AVERAGE = "attributes", "given order", "average"
UNKNOWN_ITEM = "not known yet"

_CLICK = type_keys(["click"])[0]
_KIN = 40


@dataclass(frozen=True)
class Source:
    """What lists are computed from."""

    index: Index
    read_users: Callable[[Sequence[str]], StoredUsers]  # "" is nobody
    model_version: int
    wall_ms: int


def compute(source: Source, requests: Sequence[Request]) -> list[Listing]:
    jobs = [Job(request, source.index, source.wall_ms) for request in requests]
    with one_thread():
        for job in jobs:
            if job.request.kind == "ratings":
                _rate(source, job)
        while waiting := sorted((job for job in jobs if job.open), key=_group):
            for _, group in groupby(waiting, _group):
                alike = list(group)
                for low in range(0, len(alike), USERS_AT_ONCE):
                    _round(source, alike[low : low + USERS_AT_ONCE])
    return [job.request.answer(job.found, new_id(job.request.kind, source.model_version), job.fallback) for job in jobs]


def _group(job: Job) -> tuple[str, int]:
    """Jobs that are worked on together must not change each other's candidates, whose number grows with k."""
    return job.request.kind if job.request.kind in ("similar", "rerank") else "", -(-job.missing // QUOTA_STEP)


def _round(source: Source, jobs: list[Job]) -> None:
    ensemble, kind, k = source.index.ensemble, _group(jobs[0])[0], max(job.missing for job in jobs)
    queries, profiles = _ask(source, jobs)
    unknown: list[list[str]] = [[] for _ in jobs]
    if kind == "rerank":
        described, unknown = _describe_given(ensemble, queries, jobs)
    else:
        for job, seed in zip(jobs, queries.recent["item"][:, 0].tolist(), strict=True):
            if kind == "similar" and seed >= 0 and is_untried(ensemble.memory, seed):
                job.suggested, job.fallback = ensemble.catalogue.kin(seed, _KIN), ATTRIBUTES
        described = ensemble.describe(queries, k, scope_of(jobs, source.index))
    (candidates, starts), personal = described.candidates, queries.taste.lengths > 0
    if kind == "similar":
        scores, near = ensemble.score_nearness(described)
        personal = np.diff(np.searchsorted(np.flatnonzero(near), starts)) > 0
    else:
        scores = score(ensemble, described, profiles, queries.now)
    parts = [slice(low, high) for low, high in pairwise(starts.tolist())]
    for job, part in zip(jobs, parts, strict=True):
        job.open = False
        job.boost(scores[part], candidates[part])
    best = top(scores, starts, k)
    for job, part, own in zip(jobs, parts, best, strict=True):
        own[job.missing :] = -1
        if job.request.cap:
            order = part.start + np.argsort(-scores[part], kind="stable")
            taken = order[job.within_caps(candidates[order])]
            own[: len(taken)], own[len(taken) :] = taken, -1
    lists = spell(ensemble, described, scores, best)
    for job, (items, shares, reasons), known, rest in zip(jobs, lists, personal.tolist(), unknown, strict=True):
        if job.found:  # a later round has other candidates to share among
            shares = [min(share, job.found[-1].score) for share in shares]
        elif not known and job.request.kind != "trending":
            job.fallback = TRENDING if items or not rest else GIVEN_ORDER
        job.found += map(Recommendation, items, shares, reasons)
        job.found += [Recommendation(item_id, 0.0, UNKNOWN_ITEM) for item_id in rest[: job.missing]]


def _ask(source: Source, jobs: list[Job]) -> tuple[Queries, Profiles]:
    """The items of a session, or the one to find similar items for, count as the user's latest clicks."""
    ensemble = source.index.ensemble
    users = source.read_users(["" if job.request.user is None else str(job.request.user) for job in jobs])
    profiles, clock = unpack_profiles(users.profiles), ensemble.clock.now
    now = np.array([clock if job.now is None else job.now for job in jobs], np.int64)
    if any(seeded := [job.request.kind in ("session", "similar") for job in jobs]):
        clicks = Ragged.join(
            [
                _clicks(ensemble, job.item_keys[: None if own else 0], ts)
                for job, own, ts in zip(jobs, seeded, now, strict=True)
            ],
            ROW,
        )
        profiles = replace(
            profiles, recent=profiles.recent.followed_by(clicks), events=profiles.events + clicks.lengths
        )
    if not any(requested := [job.context is not None for job in jobs]):
        return ask_about(ensemble, users, profiles, None, now), profiles
    contexts = [profiles.context.part(n) if job.context is None else job.context for n, job in enumerate(jobs)]
    queries = ask_about(ensemble, users, profiles, Ragged.join(contexts, np.dtype(np.int64)).padded(), now)
    queries.requested = np.array(requested)
    return queries, profiles


def _clicks(ensemble: Ensemble, keys: np.ndarray, now: int) -> np.ndarray:
    keys = keys[ensemble.memory.items.find(keys) >= 0]
    rows = np.zeros(len(keys), ROW)
    rows["item"], rows["type"], rows["rating"], rows["count"] = keys, _CLICK, np.nan, 1
    rows["ts"] = np.maximum(now - 1000 * np.arange(len(keys))[::-1], 0)
    return rows


def _describe_given(ensemble: Ensemble, queries: Queries, jobs: list[Job]) -> tuple[Described, list[list[str]]]:
    """The callers' own candidates, seen or not, and for each job the ids that no model knows."""
    candidates, unknown = [], []
    for job in jobs:
        rows = ensemble.memory.items.find(job.item_keys)
        admitted = job.admitted(rows)
        candidates.append(np.array(list(dict.fromkeys(rows[admitted & (rows >= 0)].tolist())), np.int32))
        unknown.append(list(dict.fromkeys(job.item_ids[n] for n in np.flatnonzero(admitted & (rows < 0)))))
    given = Ragged.join(candidates, np.dtype(np.int32))
    return ensemble.describe_given(queries, given, np.zeros(len(given.values), np.int64)), unknown


def _rate(source: Source, job: Job) -> None:
    ensemble, job.open = source.index.ensemble, False
    model = ensemble.predictor(job.request.model, job.context is not None)
    if not ensemble.weights.rated:
        raise InputError("No rating can be predicted: no event with a rating has been learned.")
    rows = ensemble.memory.items.find(job.item_keys)
    for low in range(0, len(rows), USERS_AT_ONCE):
        some = rows[low : low + USERS_AT_ONCE]
        queries, _ = _ask(source, [job] * len(some))
        rated = not np.isnan(queries.taste.values["rating"]).all()
        job.fallback = None if rated else AVERAGE
        reasons = (
            ("the average rating", "the item's ratings")
            if not rated
            else ("your ratings", "your ratings and the item's")
        )
        job.found += [
            Recommendation(item_id, rating, f"from {reasons[row >= 0]}")
            for item_id, row, rating in zip(
                job.item_ids[low:], some.tolist(), model.predict(queries, some).tolist(), strict=False
            )
        ]
