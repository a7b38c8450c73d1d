"""The sequence model: a network reads a user's latest events in order, and predicts the next item."""

import numpy as np

from eddyrec.models.arrays import VISIT_MS, Ragged
from eddyrec.models.base import STEP, Feature, Offer, Queries
from eddyrec.models.fitted.trained import Arrays, Effort, Histories, Trained
from eddyrec.models.jit import dot, kernel, lean_kernel
from eddyrec.models.ranking.queries import SHORTEST_GAP_MS
from eddyrec.models.sequence.batches import STEPS, Sequences, vocabulary
from eddyrec.models.sequence.next_item import NextItem
from eddyrec.models.tables import Table
from eddyrec.models.users.windows import mean_age_days

INPUTS = ("value", "frequency", "age", "weight", "rated", "pause", "absence", "together", "history")
_SHORTLIST = 1024  # the network's most chosen items, among which it looks for candidates
_JUDGED_AT_ONCE = 128
_FLOOR = -5.0  # an item this much less likely than the average, in log units, is as good as unknown


class Sequence(Trained):
    """Its score is the log of an item's chance of coming next, over that of the average item of the shortlist.

    An item that is newer than the network is read as "some item", and has no score: the other models rank it.
    """

    name = "sequence"
    features = (Feature("score", 0.4), Feature("lift"), Feature("known"), Feature("lead"))

    @staticmethod
    def open(arrays: Arrays) -> NextItem:
        return NextItem(arrays)

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        from eddyrec.models.neural.next_item import fit

        return fit(self.sequences(histories), self.config.network, previous, effort)

    def judge(self, histories: Histories, fitted: NextItem | None, judged: np.ndarray) -> np.ndarray:
        """NDCG among all items that are new to the user, with no cut-off. The baseline is popularity."""
        return 1 / np.log2(self.ranks(histories, fitted, judged) + 2)

    def ranks(self, histories: Histories, fitted: NextItem | None, judged: np.ndarray) -> np.ndarray:
        """Each step's rank from 0, or infinity. NaN unless it is liked, new to its user and after an earlier one."""
        keys, counts = (fitted.keys, np.empty(0)) if fitted else vocabulary(self.sequences(histories))
        histories, judged = histories.around(judged)
        sequences = self.sequences(histories)
        ranks, wanted = np.full(len(judged), np.nan), np.flatnonzero(sequences.sources[judged] >= 0)
        lows, highs = sequences.starts[sequences.owners[judged]], sequences.sources[judged] + 1
        numbers = Table.of(keys).find(sequences.keys) + 1
        for low in range(0, len(wanted), _JUDGED_AT_ONCE):
            part = wanted[low : low + _JUDGED_AT_ONCE]
            if fitted:
                states = fitted.states(sequences.keys, sequences.inputs, lows[part], highs[part])
                scores = states @ fitted.vectors.T + fitted.biases
            else:
                scores = np.tile(np.append(0, counts).astype(np.float32), (len(part), 1))
            ranks[part] = _ranks(scores, numbers, lows[part], highs[part], judged[part])
        return ranks

    def sequences(self, histories: Histories) -> Sequences:
        steps, starts = histories.steps
        ends = steps["ts"][starts[1:] - 1]
        return Sequences(
            keys=self.memory.items.keys.values[steps["item"]],
            inputs=step_inputs(steps, starts, histories.events, ends, self.config.window_days),
            moments=steps["ts"].copy(),
            starts=starts,
            known=steps["ts"] <= histories.cutoff,
            liked=steps["weight"] > 0,
            repeats=False,
        )

    def offer(self, queries: Queries) -> list[Offer]:
        if self.fitted is None:
            return []
        asked, _, scores = queries.once(self._read)
        items = self.memory.items.find(self.fitted.keys[:_SHORTLIST])
        return [Offer.to_all(items, scores, asked, 50)]

    def describe(self, queries: Queries, candidates: Ragged, out: np.ndarray, evidence: np.ndarray) -> None:
        if (network := self.fitted) is not None:
            asked, states, scores = queries.once(self._read)
            highest = scores.max(axis=1)
            levels = np.log(np.exp(scores - highest[:, None]).mean(axis=1)) + highest
            numbers = network.numbers(self.memory.items.keys.values[candidates.values])
            lows, highs = candidates.starts[:-1], candidates.starts[:-1] + asked * candidates.lengths
            _describe(network.vectors, network.biases, states, levels, numbers, lows, highs, out)
            evidence[out[1] > 0] = 0

    def explain(self, evidence: int) -> str:
        return "likely next, after your latest choices"

    def _read(self, queries: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which queries have a history, and the network's states and its scores for the shortlist."""
        network, asked = self.fitted, queries.recent["count"][:, 0] > 0
        steps, starts = _oldest_first(queries.recent[asked])
        inputs = step_inputs(steps, starts, queries.users.events[asked], queries.now[asked], self.config.window_days)
        keys = np.where(steps["item"] < 0, 0, self.memory.items.keys.values[steps["item"]])
        states = np.zeros((len(queries), network.vectors.shape[1]), np.float32)
        states[asked] = network.states(keys, inputs, starts[:-1], starts[1:])
        return asked, states, states @ network.vectors[1 : _SHORTLIST + 1].T + network.biases[1 : _SHORTLIST + 1]


@kernel
def _oldest_first(recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    steps, starts = np.empty(len(recent) * STEPS, STEP), np.zeros(len(recent) + 1, np.int64)
    for query in range(len(recent)):
        starts[query + 1] = starts[query]
        for back in range(STEPS - 1, -1, -1):
            if recent[query, back]["count"]:
                steps[starts[query + 1]] = recent[query, back]
                starts[query + 1] += 1
    return steps[: starts[-1]], starts


@kernel
def step_inputs(
    steps: np.ndarray, starts: np.ndarray, events: np.ndarray, now: np.ndarray, window_days: int
) -> np.ndarray:
    """INPUTS for each step, as of the next one, or of `now` for a user's last. So no step knows of a later one."""
    inputs = np.empty((len(steps), len(INPUTS)), np.float32)
    for user in range(len(events)):
        later, count = now[user], float(events[user])
        for n in range(starts[user + 1] - 1, starts[user] - 1, -1):
            step, own = steps[n], inputs[n]
            age, gap = mean_age_days(step["ts"], later, window_days), max(later - step["ts"], SHORTEST_GAP_MS)
            own[0], own[1], own[2] = np.log1p(step["count"] / age), np.log1p(step["events"]), np.log(age) / 2 - 1
            own[3], own[4] = min(max(step["weight"], -3), 3) - 1, not np.isnan(step["rating"])
            own[5], own[6] = np.log(min(gap, VISIT_MS) / 60_000) / 3, np.log(max(gap, VISIT_MS) / VISIT_MS) / 3
            own[7], own[8] = later == step["ts"] and n < starts[user + 1] - 1, np.log(max(count, 1)) / 2 - 1
            later, count = step["ts"], count - step["events"]
    return inputs


@lean_kernel
def _describe(
    vectors: np.ndarray,
    biases: np.ndarray,
    states: np.ndarray,
    levels: np.ndarray,
    numbers: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(len(states)):
        best = _FLOOR
        for place in range(lows[query], highs[query]):
            number = numbers[place]
            if number:
                score = min(max(dot(vectors[number], states[query]) + biases[number] - levels[query], _FLOOR), 10)
                out[0, place], out[1, place], out[2, place] = score / 2, (score - biases[number]) / 2, 1
                best = max(best, score)
        for place in range(lows[query], highs[query]):
            out[3, place] = out[2, place] * np.exp(2 * out[0, place] - best)


@kernel
def _ranks(scores: np.ndarray, numbers: np.ndarray, lows: np.ndarray, highs: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Half of the ties count as ahead, so a network that scores all items alike gains nothing by it."""
    ranks = np.full(len(at), np.inf)
    for n in range(len(at)):
        own = scores[n]
        own[0] = -np.inf
        for step in range(lows[n], highs[n]):
            own[numbers[step]] = -np.inf
        score = own[numbers[at[n]]]
        if np.isfinite(score):
            ranks[n] = ((own > score).sum() + (own >= score).sum() - 1) / 2
    return ranks
