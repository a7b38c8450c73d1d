"""Compiles or loads every kernel before the first real event needs it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numba.core import event

from eddyrec.config import FieldNames, ModelConfig
from eddyrec.inputs.events import check
from eddyrec.inputs.items import read_users
from eddyrec.inputs.records import decoder_for, read_records
from eddyrec.inputs.requests import request_of
from eddyrec.models import jit
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.scorers import Predictor
from eddyrec.roles import SERVE, Role
from eddyrec.serving.compute import Source, compute
from eddyrec.serving.rules import Index
from eddyrec.stages.accounts import obey
from eddyrec.stages.catalogue import revise
from eddyrec.stages.learn import learn
from eddyrec.stages.profile import profile
from eddyrec.stages.rank import rank
from eddyrec.state.users import NOBODY, MemoryUsers


class _Turn(event.Listener):
    """Takes a lock at the first kernel that is not on disk."""

    def __init__(self) -> None:
        kernel: Any = jit.mix
        self.lock = FileLock(Path(kernel.stats.cache_path, "compiling.lock"), thread_local=False)

    def on_start(self, compiling: event.Event) -> None:
        self.lock.acquire()

    def on_end(self, compiling: event.Event) -> None:
        pass


@contextmanager
def taking_turns() -> Iterator[None]:
    """Of the processes that start together, one compiles, and the others then load what it left on disk."""
    logging.getLogger(jit.__name__).setLevel(logging.ERROR)  # their supervisor tells of the wait, once for all
    turn = _Turn()
    try:
        with event.install_listener("numba:compile", turn):
            yield
    finally:
        turn.lock.release(force=True)


@taking_turns()
def warm_up(config: ModelConfig, role: str = Role.RANK, fitted: dict[str, Any] | None = None) -> None:
    """Run a few made-up events through the stages, up to `role`. Compiling is slow; after that it is cached."""
    # User 0 has enough events for an archive, and item 0 enough for a test of splitting.
    records = [
        b'{"user":"%d","item":"%d","ts":%d,"rating":%d,"id":%d,"context":{"a":%d}}'
        % (n % 5 * (n < 60), n % 23 * (n < 60), min(n, 60), 5 - n % 3, n, n % 2)
        for n in range(180)
    ] + [b'{"user":1,"item":1,"type":"impression"}']
    columns, _ = read_records(records, [decoder_for(FieldNames())] * len(records))
    events, _ = check(columns, np.zeros(len(records)), len(records))
    if role == Role.ROUTE:
        return
    users = MemoryUsers()
    profiled = profile(events, users, config, 1.0)
    users.write(profiled.changes)
    if role == Role.PROFILE:
        handover = obey(read_users([{"user": 0, "visitor": 1}])[0][0], users, config).sent[0][1]
        obey([handover], users, config)
        return
    ensemble = Ensemble(config)
    ensemble.memory.fitted = fitted or {}
    ensemble.catalogue.update((revised := revise([{"item": n, "kind": n % 3} for n in range(23)])).updates)
    learn(ensemble, profiled.lessons, lambda ranks, learned: None)
    ensemble.catalogue.update(revise([{"item": "new", "kind": 0}]).updates)
    for some in (NOBODY, users.read(["0"]), users.read(["0", "1"])):
        rank(ensemble, some, 3, 0)
    if role == SERVE:
        rules: dict[str, Any] = {"filter": {"kind": {"min": 0, "none": [2]}}, "cap": {"kind": 1}, "exclude": ["3"]}
        requests = [
            request_of("user", 3, user=0, context={"a": 1}, boost=[{"filter": {"kind": 1}, "factor": 2}], **rules),
            request_of("session", 3, items=[1, 2]),
            request_of("rerank", 3, user=1, items=[1, 2]),
            *(request_of("similar", 3, items=[item]) for item in (1, "new")),
        ]
        if ensemble.has(Predictor):
            requests += [request_of("ratings", 0, user=0, items=[1], context=own) for own in ({"a": 1}, None)]
        index = Index(ensemble, lambda item_ids: list(map(revised.records.get, item_ids)))
        compute(Source(index, users.read, 0, 0), requests)
