"""Answers requests from the lists in Redis, where those will do. This needs none of the models."""

from collections.abc import Sequence

from eddyrec.inputs.requests import Request
from eddyrec.listing import Listing, Recommendation, item_key, new_id
from eddyrec.state.items import StoredItems
from eddyrec.state.lists import TRENDING, TRENDING_SIZE, Lists


def read_stored(lists: Lists, items: StoredItems, size: int, requests: Sequence[Request]) -> list[Listing | None]:
    """None where too little of a stored list of `size` items is left. All `requests` share two calls to Redis."""
    user_ids = list({str(request.user) for request in requests if request.user is not None})
    *own_lists, trending = lists.read(user_ids)
    by_user = dict(zip(user_ids, own_lists, strict=True))
    chosen = [(request.user is not None and by_user[str(request.user)]) or trending for request in requests]
    wanted = [own.items[: request.k] if own else [] for own, request in zip(chosen, requests, strict=True)]
    hidden = items.hidden(set().union(*wanted))
    if hidden or any(request.exclude or request.after for request in requests):
        hidden = items.hidden({item_id for own in chosen if own for item_id in own.items})
    answers: list[Listing | None] = []
    for request, ranked in zip(requests, chosen, strict=True):
        if ranked is None:
            answers.append(request.answer([], new_id(TRENDING, 0), TRENDING if request.kind == "user" else None))
            continue
        whole = (left_out := set(request.left_out())) or hidden
        found = list(map(Recommendation, ranked.items[: None if whole else request.k], ranked.scores, ranked.reasons))
        if whole:
            found = [own for own in found if own.item not in hidden and item_key(own.item) not in left_out]
        cut_short = len(ranked.items) >= (max(size, TRENDING_SIZE) if ranked is trending else size)
        fallback = ranked.fallback if request.kind == "user" else None
        enough = len(found) >= request.k or not cut_short
        answers.append(request.answer(found[: request.k], ranked.id, fallback) if enough else None)
    return answers
