"""The stages in a row, with memory behind them."""

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import Events
from eddyrec.models.ensemble import Ensemble
from eddyrec.models.rating_factors import RatingFactors
from eddyrec.stages.learn import learn, live_quality
from eddyrec.stages.profile import profile, sample_rate
from eddyrec.stages.rank import ask
from eddyrec.state.users import MemoryUsers

_SLICE_EVENTS = 8192


class InProcess:
    def __init__(self, config: ModelConfig) -> None:
        self.ensemble = Ensemble(config)
        self.users = MemoryUsers()
        self.quality = live_quality(self.ensemble)
        self.sampled = 0
        self.latest_ts = 0

    def absorb(self, events: Events) -> None:
        """Learn `events` in time order."""
        order = np.argsort(events.rows["ts"], kind="stable")
        ts, low = events.rows["ts"][order], 0
        while low < len(order):
            # Cut between timestamps where possible, so that a basket stays whole.
            high = min(int(np.searchsorted(ts, ts[: low + _SLICE_EVENTS][-1], "right")), low + 2 * _SLICE_EVENTS)
            profiled = profile(
                events.take(order[low:high]), self.users, self.ensemble.config, sample_rate(self.sampled)
            )
            self.users.write(profiled.changes)
            self.sampled += int(np.count_nonzero(profiled.lessons.targets))
            learn(self.ensemble, profiled.lessons, self.quality.update)
            self.latest_ts, low = max(self.latest_ts, int(ts[high - 1])), high

    def predict_rating(self, user_id: str, item_key: int, context: np.ndarray | None = None) -> float:
        """NaN until a rating has been learned."""
        queries = ask(self.ensemble, self.users.read([user_id]), context)
        rows = self.ensemble.memory.items.find(np.array([item_key]))
        return float(self.ensemble.model(RatingFactors).predict(queries, rows)[0])
