"""The rating model as a River estimator."""

from collections.abc import Mapping
from typing import Any

from river import base, reco

from eddyrec.errors import InputError
from eddyrec.models.online.rating_factors import RatingFactors
from eddyrec.recommender import Recommender


class RatingRanker(reco.base.Ranker, base.Regressor):
    """eddyrec's rating model behind River's `Ranker` interface. Events count as happening in the order given.

    River's `progressive_val_score` only takes regressors, and passes features first. So this is one too, and beside
    `learn_one(user, item, y)` it takes `learn_one(x, y)`, with `user` and `item` in `x` or as keywords.

    >>> model = RatingRanker()
    >>> for user, item, rating in [("ann", "tea", 5), ("ann", "gin", 1), ("bob", "tea", 5), ("bob", "gin", 2)]:
    ...     model.learn_one(user, item, rating)
    >>> model.rank("cy", {"gin", "tea"})
    ['tea', 'gin']
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(seed=seed)
        self._recommender = Recommender(models=[RatingFactors.name], seed=seed or 0)
        self._rated = False

    def learn_one(self, *arguments: Any, **named: Any) -> None:
        given = _bind(arguments, named, ("y",))
        self._recommender.learn([{"user": given["user"], "item": given["item"], "rating": given["y"]}])
        self._rated = True

    def predict_one(self, *arguments: Any, **named: Any) -> float:
        """0 before the first rating, like River's own models."""
        given = _bind(arguments, named, ())
        return self._recommender.predict_rating(given["user"], given["item"]) if self._rated else 0.0


def _bind(arguments: tuple[Any, ...], named: dict[str, Any], target: tuple[str, ...]) -> dict[str, Any]:
    names = ("x", *target) if arguments and isinstance(arguments[0], Mapping) else ("user", "item", *target, "x")
    given = dict(zip(names, arguments, strict=False)) | named
    given = dict(given.get("x") or {}) | given
    if missing := [name for name in ("user", "item", *target) if name not in given]:
        raise InputError(f"No {missing[0]} was given, as an argument or among the features.")
    return given
