"""Writes lists on Redis Cluster, where a list lies in another slot than its user's state and mark.

The one script of a single Redis becomes four steps. A writer leaves its ticket before it reads, and writes only where
that is still the latest. So one that froze or died between any two steps cannot undo what another has done since.

1. Leave a ticket beside each list.
2. Leave a ticket in the shard, and read which users exist and how they are marked.
3. Set or delete each list whose ticket is still ours.
4. If the shard's ticket is still ours, clear the marks that those lists answer and that have not changed.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from eddyrec.state.keys import Keys

_TICKET_MS = 60_000  # a ticket that a dead writer left names a user, so it has to go

# KEYS: a list and its ticket. ARGV: our ticket, the value or nothing to delete, and the newest version to replace.
_PUT = """
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
local stored = string.match(redis.call('GETRANGE', KEYS[1], 0, 40), '^{"version":(%d+)')
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif not stored or ARGV[3] == 'any' or tonumber(stored) <= tonumber(ARGV[3]) then redis.call('SET', KEYS[1], ARGV[2])
end
return redis.call('DEL', KEYS[2])
"""
# KEYS: a shard's ticket, dirty marks and users. ARGV: our ticket, then users. Gives each one's existence and mark.
_LOOK = """
redis.call('SET', KEYS[1], ARGV[1])
local found = {}
for n = 2, #ARGV do
  found[n - 1] = {redis.call('HEXISTS', KEYS[3], ARGV[n]), redis.call('HGET', KEYS[2], ARGV[n])}
end
return found
"""
# KEYS: as above. ARGV: our ticket, then each user with their existence and mark as they were.
_CLEAR = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
for n = 2, #ARGV, 3 do
  local same = redis.call('HEXISTS', KEYS[3], ARGV[n]) == tonumber(ARGV[n + 1])
  if same and redis.call('HGET', KEYS[2], ARGV[n]) == ARGV[n + 2] then redis.call('HDEL', KEYS[2], ARGV[n]) end
end
"""


def write_lists(cluster: Any, keys: Keys, by_shard: Mapping[int, Sequence[tuple[str, int, bytes]]]) -> None:
    """Each list is a user, a version, and a value that is empty if the user is to have none."""
    ticket, pipeline = secrets.token_hex(8), cluster.pipeline(transaction=False)
    homes = {shard: [keys.shard(shard, part) for part in ("ticket", "dirty", "users")] for shard in by_shard}
    tickets = {user_id: keys.ticket(user_id) for lists in by_shard.values() for user_id, _, _ in lists}
    for key in tickets.values():
        pipeline.set(key, ticket, px=_TICKET_MS)
    pipeline.execute()

    for shard, lists in by_shard.items():
        pipeline.eval(_LOOK, 3, *homes[shard], ticket, *(user_id for user_id, _, _ in lists))
    looked = pipeline.execute()

    answered: list[tuple[int, tuple[object, ...]]] = []  # for each list, its shard and the mark that it would clear
    erasing = False
    for (shard, lists), found in zip(by_shard.items(), looked, strict=True):
        for (user_id, version, value), (exists, mark) in zip(lists, found, strict=True):
            marked, erasing = mark == b"%d" % version, erasing or not exists
            newest = "any" if marked else version  # versions start again after an erasure
            pipeline.eval(_PUT, 2, keys.recs(user_id), tickets[user_id], ticket, value if exists else b"", newest)
            answered.append((shard, (user_id, exists, mark) if marked or (mark and not exists) else ()))
    written = pipeline.execute(replicated=erasing)

    marks: dict[int, list[object]] = {}
    for (shard, own), done in zip(answered, written, strict=True):
        if own and done:
            marks.setdefault(shard, []).extend(own)
    for shard, flat in marks.items():
        pipeline.eval(_CLEAR, 3, *homes[shard], ticket, *flat)
    pipeline.execute()
