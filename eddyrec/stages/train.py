"""The train stage: when to fit a model, and which of its versions serves.

A version is held to account twice, each time beside its predecessor on the same events, which neither has trained on:
before it serves, on the latest events; and afterwards, on those that have come since.
"""

import logging
import math
import time
from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.errors import TrainingError
from eddyrec.models.blas import one_thread
from eddyrec.models.fitted.trained import Arrays, Effort, Histories, Trained
from eddyrec.state.versions import Ledger, Version, Versions, digest_of, encode_file

log = logging.getLogger(__name__)

JUDGED_EVENTS = 1000
_JUDGED_SHARE = 0.1  # of all events, at most
_JUDGED_OF_A_USER = 100
_LEAST_JUDGED = 30
_GROWTH = 0.1
_MAX_INTERVALS = 50  # however large the log, it is trained on after this many times `train_events`
_CLEARLY = 3.0  # standard errors


def last_attempt(ledger: Ledger) -> Version | None:
    """The latest training. One that was interrupted is tried again at once, but only once: it may be what kills."""
    versions = ledger.versions
    if versions and versions[-1].state == "interrupted" and [own.state for own in versions[-2:-1]] != ["interrupted"]:
        versions = versions[:-1]
    return versions[-1] if versions else None


def close_interrupted(name: str, versions: Versions) -> None:
    """Note it if an earlier training did not finish."""
    for version in versions.ledger(name).versions:
        if version.state == "training":
            versions.change(name, partial(Ledger.mark, number=version.number, state="interrupted"))


def training_due(ledger: Ledger, config: ModelConfig) -> int:
    """The count of events at which to train next."""
    last = version.events if (version := last_attempt(ledger)) else 0
    return last + min(max(int(_GROWTH * last), config.train_events), _MAX_INTERVALS * config.train_events)


def review_due(ledger: Ledger) -> float:
    """The count of events at which to review the serving version."""
    promoted = ledger.promoted
    return promoted[0].events + 2 * JUDGED_EVENTS if len(promoted) > 1 and not promoted[0].reviewed else math.inf


def effort_for(ledger: Ledger, events: int, config: ModelConfig) -> Effort:
    """Work in proportion to the events that the serving version has not had."""
    new = max(events - (ledger.promoted[0].events if ledger.promoted else 0), config.train_events // 4)
    return Effort(config.train_passes * new, (config.seed + events) % 2**31, device=config.device)


def review(model: Trained, histories: Histories, versions: Versions) -> None:
    """Roll the serving version back if it has done clearly worse than its predecessor since it was promoted."""
    usable = _usable(model, versions)
    if len(usable) < 2:
        return
    (serving, arrays), (before, old_arrays) = usable[:2]
    judged = _judged(model, histories, serving.cutoff)
    try:
        with one_thread():
            own, old = (model.judge(histories, model.open(each), judged) for each in (arrays, old_arrays))
    except Exception:
        log.exception("Could not review version %d of %s.", serving.number, model.name)
        own = old = np.full(len(judged), np.nan)
    changes: dict[str, Any] = {"reviewed": True}
    if _clearly_worse(own, old, histories.owners(judged)):
        note = f"It scored {np.nanmean(own):.4f} on live events, and version {before.number} {np.nanmean(old):.4f}."
        log.warning("Rolling back version %d of %s. %s", serving.number, model.name, note)
        changes |= {"state": "rolled back", "note": note}
    versions.change(model.name, lambda ledger: ledger.mark(serving.number, **changes))


def train(model: Trained, histories: Histories, versions: Versions, events: int, effort: Effort, ts: float = 0) -> None:
    """Fit a candidate from the serving version, and promote it if it is no worse on later events."""
    serving, previous = next(iter(_usable(model, versions)), (None, None))
    known, started, file = versions.ledger(model.name).versions, time.monotonic(), None
    version = Version(known[-1].number + 1 if known else 1, "training", events, ts)
    if lack := model.lacks(histories):
        # One record says so, however often it is found.
        version.number -= bool(known) and known[-1].state == "skipped"
        version.state, version.note = "skipped", lack
    versions.change(model.name, lambda ledger: ledger.record(version))
    if lack:
        return
    try:
        with one_thread():
            file = encode_file(_fit(model, histories, serving, previous, effort, version))
        version.size, version.digest, version.device = len(file), digest_of(file), effort.used
    except TrainingError as error:
        version.state, version.note = "failed", str(error)
    except Exception as error:  # such as a GPU out of memory: the serving version stays, and so does the stream
        log.exception("Could not train %s.", model.name)
        version.state, version.note = "failed", f"{type(error).__name__}: {error!s:.300}"
    version.seconds = round(time.monotonic() - started, 1)

    def finish(ledger: Ledger) -> None:
        rivals = [own.number for own in ledger.promoted if own.number != version.number]
        if version.state == "promoted" and serving and serving.number not in rivals:
            version.state, version.note = "rejected", f"Version {serving.number}, its start, was rolled back meanwhile."
        ledger.record(version)

    versions.change(model.name, finish, file)


def install(kinds: Iterable[type[Trained]], versions: Versions, fitted: MutableMapping[str, Any]) -> dict[str, int]:
    """Put each model's serving version, opened, into `fitted`, and return their numbers, 0 for none.

    A damaged one is passed over for the one before.
    """
    numbers = {}
    for kind in kinds:
        for version in versions.ledger(kind.name).promoted:
            if (arrays := versions.arrays(version)) is not None:
                fitted[kind.name], numbers[kind.name] = kind.open(arrays), version.number
                break
            log.warning("The file of version %d of %s is damaged or gone.", version.number, kind.name)
        else:
            fitted.pop(kind.name, None)
            numbers[kind.name] = 0
    return numbers


def _usable(model: Trained, versions: Versions) -> list[tuple[Version, Arrays]]:
    """The promoted versions whose files are whole, serving first. The others are marked as damaged."""
    usable = []
    for version in versions.ledger(model.name).promoted:
        if (arrays := versions.arrays(version)) is not None:
            usable.append((version, arrays))
        else:
            versions.change(model.name, partial(Ledger.mark, number=version.number, state="damaged"))
    return usable


def _fit(
    model: Trained,
    histories: Histories,
    serving: Version | None,
    previous: Arrays | None,
    effort: Effort,
    version: Version,
) -> Arrays:
    """A candidate's arrays. Its verdict goes into `version`."""
    ts = histories.steps.values["ts"]
    judged = _judged(model, histories, serving.cutoff if serving else -1)
    if len(judged) < _LEAST_JUDGED or (cutoff := int(ts[judged].min()) - 1) < ts.min():
        raise TrainingError(
            "Too few events of the kind that it predicts are later than the rest, so a version could not be validated."
        )
    histories, version.cutoff = replace(histories, cutoff=cutoff), cutoff
    arrays = model.fit(histories, previous, effort)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise TrainingError("Some weights are not finite numbers.")
    own = model.judge(histories, model.open(arrays), judged)
    if np.isfinite(own).sum() < _LEAST_JUDGED:
        raise TrainingError("Too few of the latest events are of a kind that this model predicts.")
    rival = model.judge(histories, previous and model.open(previous), judged)
    version.score, version.rival_score = float(np.nanmean(own)), float(np.nanmean(rival))
    version.state = "promoted" if version.score >= version.rival_score else "rejected"
    return arrays


def _judged(model: Trained, histories: Histories, after: int) -> np.ndarray:
    """The latest steps, all later than `after`. Few are of any one user, so a bot or a wrong clock decides nothing."""
    steps, starts = histories.steps
    suited = np.flatnonzero(model.predicts(steps))
    latest = suited[np.argsort(-steps["ts"][suited], kind="stable")[: int(_JUDGED_SHARE * len(suited))]]
    from_the_end = starts[histories.owners(latest) + 1] - latest
    return np.sort(latest[(steps["ts"][latest] > after) & (from_the_end <= _JUDGED_OF_A_USER)][:JUDGED_EVENTS])


def _clearly_worse(own: np.ndarray, rival: np.ndarray, users: np.ndarray) -> bool:
    """A paired test. One user's events are not independent, so it runs over users."""
    scored = np.isfinite(own)
    gaps = np.bincount(np.unique(users[scored], return_inverse=True)[1], (own - rival)[scored])
    return scored.sum() >= _LEAST_JUDGED and gaps.sum() < -_CLEARLY * np.sqrt(len(gaps)) * gaps.std() and len(gaps) > 5
