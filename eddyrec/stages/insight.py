"""What the models have found out, for people to read."""

from heapq import nsmallest

from eddyrec.models.ensemble import Ensemble
from eddyrec.models.splitting.model import Split, Splitting
from eddyrec.models.symbolic.content import Cmbf
from eddyrec.models.symbolic.words import Level, profile_of
from eddyrec.stages.histories import Chunks
from eddyrec.stages.rank import ask
from eddyrec.state.users import StoredUsers, unpack_profiles


def profile(ensemble: Ensemble, user: StoredUsers) -> list[Level]:
    return profile_of(ensemble.model(Cmbf), ask(ensemble, user))


def splits(ensemble: Ensemble, chunks: Chunks, limit: int) -> list[Split]:
    """Up to `limit` of each kind, those least likely to be chance first."""
    model, users = ensemble.model(Splitting), dict[str, Split]()
    for user_ids, stored in chunks if model.weights.rated and model.conditions.table.size else ():
        found = model.split_users(user_ids, unpack_profiles(stored.profiles).rating_counters())
        users = {own.id: own for own in nsmallest(limit, [*users.values(), *found], _certainty)}
    every = sorted([*model.split_items(), *users.values()], key=_certainty)
    return [own for kind in ("item", "user", "clicks") for own in [own for own in every if own.kind == kind][:limit]]


def _certainty(split: Split) -> tuple[float, float, str]:
    return split.p, -split.statistic, split.id  # the smallest p-values all round to 0
