"""Finds a shard's idle users. Idleness counts from arrival, so the users of an old log do not expire on import."""

import time
from collections.abc import Iterator

from eddyrec.state.shards import Shards
from eddyrec.state.users import Account, stamp_of

_AT_ONCE = 500


def idle_users(users: Shards, shard: int, idle_s: float) -> Iterator[list[str]]:
    """Some at a time, and often none. Each lot is read when it is asked for."""
    for found in users.entries(shard, "users", _AT_ONCE):
        since_s = time.time() - idle_s
        yield [user_id for user_id, profile in found.items() if stamp_of(profile) < since_s]
    # A visitor's link lasts as long as the user whom it leads to.
    for found in users.entries(shard, "accounts", _AT_ONCE):
        old = [user_id for user_id, own in found.items() if Account.decode(own).dated < 1000 * (time.time() - idle_s)]
        owners = [link.decode() if link else own for own, link in zip(old, users.fetch("links", old), strict=True)]
        yield [user_id for user_id, profile in zip(old, users.fetch("users", owners), strict=True) if not profile]
