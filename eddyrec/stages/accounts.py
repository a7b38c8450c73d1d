"""The part of the profile stage that is not events: users' attributes, logins and erasures.

A shard only ever touches its own users. What concerns another user goes to that one's shard as a command.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple, cast

import msgspec
import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.models.arrays import WINDOW, Events, Ragged, keys_of, objects
from eddyrec.models.users.commands import Command, Describe, Erase, Handover, Join
from eddyrec.models.users.profiles import united
from eddyrec.stages.profile import archived
from eddyrec.state.users import Account, UserChanges, UserStore, pack_profiles, unpack_archive, unpack_profiles

MAX_LOGINS = 16  # that are remembered for one visitor
MAX_VISITORS = 1000  # that are remembered for one user, to be erased with them


class Screened(NamedTuple):
    own: Events
    forwarded: Events | None  # of visitors who have logged in, now under their users' ids
    erased: np.ndarray  # the user's key of each event that an erasure covers


@dataclass
class Obeyed:
    sent: list[tuple[int, Command]] = field(default_factory=list)  # each with the index of the command that caused it
    erased: list[int] = field(default_factory=list)  # users' keys
    changed: list[str] = field(default_factory=list)  # users whose list has to change or go


def screen(events: Events, users: UserStore) -> Screened:
    erased = events.user_keys[:0]
    if users.cutoffs:
        cutoffs = np.array([users.cutoffs.get(key, -1) for key in events.user_keys.tolist()], np.int64)
        if (covered := events.dated <= cutoffs).any():
            events, erased = events.take(np.flatnonzero(~covered)), events.user_keys[covered]
    if not any(links := users.fetch("links", events.user_ids)):
        return Screened(events, None, erased)
    linked = np.array(list(map(bool, links)))
    forwarded = events.take(np.flatnonzero(linked))
    visitors = list(dict.fromkeys(forwarded.user_ids.tolist()))
    accounts = dict(zip(visitors, map(Account.decode, users.fetch("accounts", visitors)), strict=True))
    moments = zip(forwarded.user_ids.tolist(), forwarded.dated.tolist(), filter(None, links), strict=True)
    forwarded.user_ids = objects([_user_at(accounts[own], dated) or link.decode() for own, dated, link in moments])
    forwarded.user_keys = keys_of(forwarded.user_ids)
    forwarded.file_origins[:] = 0  # this shard has let them in, and the other has its own place in the file
    return Screened(events.take(np.flatnonzero(~linked)), forwarded, erased)


def obey(commands: Sequence[Command], users: UserStore, config: ModelConfig) -> Obeyed:
    """Carry out `commands` in order, writing to `users`."""
    outcome = Obeyed()
    for kind, run in groupby(enumerate(commands), lambda own: type(own[1])):
        if kind is Describe:
            _describe([cast(Describe, own) for _, own in run if not _is_covered(own, users)], users)
            continue
        for n, command in run:
            if isinstance(command, Join):
                sent = _hand_over(command, users)
            elif isinstance(command, Handover):
                sent = _take_over(command, users, config)
            else:
                sent = _erase(cast(Erase, command), users)
                outcome.erased.append(_key(command.user))
            outcome.sent += [(n, own) for own in sent]
            outcome.changed.append(command.user)
    return outcome


def _user_at(visitor: Account, dated: int) -> str | None:
    """Who was logged in then, unless it is the latest user. In a replay, logins may overtake events."""
    return next((user for (_, user), (left, _) in pairwise(visitor.logins) if dated < left), None)


def _key(user_id: str) -> int:
    return int(keys_of([user_id])[0])


def _is_covered(command: Command, users: UserStore) -> bool:
    return bool(users.cutoffs) and command.dated <= users.cutoffs.get(_key(command.user), -1)


def _describe(commands: list[Describe], users: UserStore) -> None:
    """Each user's last one wins."""
    if lasts := {command.user: command for command in commands}:
        user_ids, traits = objects(list(lasts)), [np.array(own.traits, np.int64) for own in lasts.values()]
        after = replace(unpack_profiles(users.fetch("users", user_ids)), traits=Ragged.join(traits, np.dtype(np.int64)))
        users.write(UserChanges(user_ids, keys_of(user_ids), after.versions, pack_profiles(after), {}))
        accounts = zip(lasts.values(), map(Account.decode, users.fetch("accounts", user_ids)), strict=True)
        users.put(
            "accounts",
            {new.user: msgspec.structs.replace(old, attributes=new.attributes).encode() for new, old in accounts},
        )


def _hand_over(join: Join, users: UserStore) -> list[Command]:
    if _is_covered(join, users):
        return []
    profile, archive, account = (users.fetch(part, [join.user])[0] for part in ("users", "archives", "accounts"))
    remove([join.user], users)
    users.put("links", {join.user: join.account.encode()})
    old = Account.decode(account)
    logins = (
        old.logins if old.logins and old.logins[-1][1] == join.account else [*old.logins, (join.dated, join.account)]
    )
    users.put("accounts", {join.user: Account(b"{}", old.visitors, join.dated, logins[-MAX_LOGINS:]).encode()})
    return [Handover(join.account, join.dated, join.user, profile, archive)]


def _take_over(handover: Handover, users: UserStore, config: ModelConfig) -> list[Command]:
    user_ids = objects([handover.user])
    if _is_covered(handover, users):
        return [Erase(handover.visitor, users.cutoffs[_key(handover.user)], handover.user)]
    # Whoever is logged in to is a user, even if once a visitor. So links form no circle.
    users.put("links", {handover.user: None})
    account = Account.decode(users.fetch("accounts", user_ids)[0])
    visitors = list(dict.fromkeys([*account.visitors, handover.visitor]))[-MAX_VISITORS:]
    users.put(
        "accounts",
        {handover.user: msgspec.structs.replace(account, visitors=visitors, dated=handover.dated, logins=[]).encode()},
    )
    if handover.profile:
        both = united(unpack_profiles(users.fetch("users", user_ids)), unpack_profiles([handover.profile]))
        windows = Ragged.join(list(map(unpack_archive, [*users.fetch("archives", user_ids), handover.archive])), WINDOW)
        both, archives = archived(both, {0: windows.values} if len(windows.values) else {}, config, every=True)
        stored = {handover.user: archives[0]} if archives else {}
        users.write(UserChanges(user_ids, keys_of(user_ids), both.versions, pack_profiles(both), stored))
    return []


def _erase(erase: Erase, users: UserStore) -> list[Command]:
    key, repeated = _key(erase.user), _is_covered(erase, users)
    link, account = (users.fetch(part, [erase.user])[0] for part in ("links", "accounts"))
    if erase.account and link and link != erase.account.encode():
        _erase_login(erase, Account.decode(account), users)
        return []
    users.cutoffs[key] = max(erase.dated, users.cutoffs.get(key, -1))
    if erase.account and not link:
        return []  # it is erased already, or has become a user itself
    if repeated and _began_after(erase, users):
        return []  # in a replay, the user's return may overtake the erasure
    remove([erase.user], users)
    sent: list[Command] = [Erase(visitor, erase.dated, erase.user) for visitor in Account.decode(account).visitors]
    return sent + ([Erase(link.decode(), erase.dated)] if link and not erase.account else [])


def _erase_login(erase: Erase, visitor: Account, users: UserStore) -> None:
    """Somebody else has logged in on that device since. The erasure reaches only up to then."""
    last = max((n for n, (_, user) in enumerate(visitor.logins) if user == erase.account), default=-1)
    visitor.logins, key = visitor.logins[last + 1 :], _key(erase.user)
    users.cutoffs[key] = max(visitor.logins[0][0] - 1, users.cutoffs.get(key, -1))
    users.put("accounts", {erase.user: visitor.encode()})


def _began_after(erase: Erase, users: UserStore) -> bool:
    rows = unpack_profiles(users.fetch("users", [erase.user])).recent.values
    times = np.append(rows["ts"], unpack_archive(users.fetch("archives", [erase.user])[0])["ts"])
    return bool(len(times) and times.min() > erase.dated)


def remove(user_ids: list[str], users: UserStore) -> None:
    """Drop all that a shard has of these users. Their lists follow."""
    nothing, versions = dict.fromkeys(user_ids), np.zeros(len(user_ids), np.int64)
    users.write(UserChanges(objects(user_ids), keys_of(user_ids), versions, objects([None] * len(user_ids)), nothing))
    users.put("accounts", nothing)
    users.put("links", nothing)
