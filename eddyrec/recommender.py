"""The whole pipeline in one process, with no servers."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from eddyrec.api import Api, Id
from eddyrec.config import ModelConfig, model_config
from eddyrec.inputs import frames
from eddyrec.inputs.events import Refusals, check, raise_reason
from eddyrec.inputs.items import read_users
from eddyrec.inputs.requests import Request, identifier, plain_data
from eddyrec.listing import ClickThrough, Listing, click_through
from eddyrec.models.arrays import Events
from eddyrec.models.ranking.quality import Figures
from eddyrec.models.splitting.model import Split
from eddyrec.models.symbolic.words import Level
from eddyrec.serving.compute import Source, compute
from eddyrec.serving.rules import Index
from eddyrec.stages import insight
from eddyrec.stages.catalogue import revise
from eddyrec.stages.in_process import InProcess
from eddyrec.state import pages, saved
from eddyrec.state.versions import Version

_GATHERED_EVENTS = 256


class Recommender(Api):
    """Learns from events and makes lists, with the same stage functions as the running system.

    Settings come as a ModelConfig or as its fields: `Recommender(models=["popularity"], seed=1)`. The same calls give
    the same results. It may be shared between threads. `learn` checks a single event at once, but lets it wait for
    more, or for the next call of another kind: a step of learning costs much the same for one event as for a hundred.
    """

    def __init__(self, config: ModelConfig | None = None, **settings: Any) -> None:
        self.config = model_config(config, settings)
        self._behind, self._waiting = InProcess(self.config), list[Events]()
        self._index = Index(self._stages.ensemble, self._stages.records)
        self._lock, self._arrived, self._latest_ts = threading.RLock(), 0, 0

    def answer(self, requests: Sequence[Request]) -> list[Listing]:
        with self._lock:
            version = next(iter(self._stages.serving.values()), 0)
            return compute(Source(self._index, self._stages.users.read, version, _wall_ms()), requests)

    def learn(self, events: Any) -> None:
        columns = frames.read_frame(events)
        with self._lock:
            checked, refusals = check(columns, self._latest_ts + 1 + np.arange(len(columns.user)), time.time())
            frames.raise_first(refusals)
            checked.dated = np.where(
                np.isnan(columns.ts), self._arrival(), np.minimum(checked.rows["ts"], self._arrived)
            )
            self._latest_ts = int(checked.rows["ts"].max(initial=self._latest_ts))
            self._waiting.append(checked)
            if len(checked) != 1 or len(self._waiting) >= min(_GATHERED_EVENTS, self._behind.events_until_training):
                self._catch_up()

    def add_items(self, items: Any) -> None:
        self._take("item", frames.read_entries(items), frames.raise_first)

    def add_users(self, users: Any) -> None:
        self._take("user", frames.read_entries(users, "user"), frames.raise_first)

    def change(self, field: str, entry: dict[str, Any]) -> None:
        self._take(field, [plain_data(entry)], raise_reason)

    def export_user(self, user: Id) -> dict[str, Any]:
        user_id = identifier("user", user)
        with self._lock:
            return insight.export(self._stages.ensemble, user_id, self._stages.users.fetch)

    def click_through(self) -> list[ClickThrough]:
        with self._lock:
            return click_through(self._stages.users.clicks)

    def profile(self, user: Id) -> list[Level]:
        """What kinds of item `user` has at each rating level. `str` puts a level into words."""
        with self._lock:
            return insight.profile(self._stages.ensemble, self._stages.users.read([identifier("user", user)]))

    def splits(self, limit: int = 20) -> list[Split]:
        """The items and users that context splits in two, up to `limit` of each kind."""
        with self._lock:
            return insight.splits(self._stages.ensemble, self._stages.users.chunks(), limit)

    def quality(self) -> Figures:
        """How well the latest sampled events were predicted, before each was learned. Starts afresh after `load`."""
        with self._lock:
            return self._stages.quality.figures()

    def versions(self) -> dict[str, list[Version]]:
        """For each trained model, its latest versions, oldest first."""
        with self._lock:
            return self._stages.versions.all()

    def roll_back(self, model: str = "sequence") -> tuple[Version, Version | None]:
        """Withdraw the serving version of `model`. Returns it, and the one that serves now."""
        with self._lock:
            outcome = self._stages.versions.roll_back(model)
            self._stages.install()
        return outcome

    def save(self, path: str | Path) -> None:
        """Write everything learned to one file, which holds no code."""
        saved.write(Path(path), self.__getstate__())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """A saved recommender. It gives the same lists, and goes on learning as the original would."""
        loaded = cls.__new__(cls)
        loaded.__setstate__(saved.read(Path(path)))
        return loaded

    @property
    def _stages(self) -> InProcess:
        """Up to date. Whoever asks holds the lock."""
        self._catch_up()
        return self._behind

    def _catch_up(self) -> None:
        if waiting := self._waiting:
            self._waiting = []
            self._behind.absorb(Events.join(waiting))

    def _record(self, item_id: str) -> bytes | None:
        return self._behind.items.get(item_id)

    def _take(self, field: str, entries: list[dict[str, Any]], refuse: Callable[[Refusals], None]) -> None:
        with self._lock:
            if field == "item":
                refuse((revised := revise(entries, self._stages.records)).refusals)
                self._stages.revise(revised)
            else:
                found, refusals = read_users(entries, [self._arrival()] * len(entries))
                refuse(refusals)
                self._stages.obey(command for own in found.values() for command in own)

    def _arrival(self) -> int:
        """The time of a call, for erasures to be compared with. Each is later than the one before."""
        self._arrived = max(self._arrived + 1, _wall_ms())
        return self._arrived

    def __getstate__(self) -> saved.Saved:
        """Copying goes the way of saving: the models hold views of shared arrays, which a plain copy would part."""
        with self._lock:
            stages, users = self._stages, self._stages.users
            stored = pages.dump(stages.ensemble.memory, changed_only=False)
            return saved.Saved(
                self.config.model_dump(),
                stored,
                {part: dict(own) for part, own in users.parts.items()},
                dict(users.cutoffs),
                dict(users.clicks),
                dict(stages.items),
                dict(stages.versions.ledgers),
                dict(stages.versions.files),
                stages.sampled,
                self._latest_ts,
            )

    def __setstate__(self, stored: saved.Saved) -> None:
        Recommender.__init__(self, **stored.config)
        stages = self._stages
        pages.load(stages.ensemble.memory, stored.pages)
        stages.users.parts, stages.users.cutoffs, stages.items = stored.users, stored.cutoffs, stored.items
        stages.users.clicks.update(stored.clicks)
        stages.sampled, self._latest_ts = stored.sampled, stored.latest_ts
        stages.versions.ledgers, stages.versions.files = stored.ledgers, stored.files
        stages.install()


def _wall_ms() -> int:
    return int(time.time() * 1000)
