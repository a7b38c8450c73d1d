"""What can be done to a user, besides adding events. `dated` is when it was asked for."""

import msgspec
import numpy as np


class Describe(msgspec.Struct, array_like=True, tag="describe"):
    """Replace the user's attributes."""

    user: str
    dated: int
    traits: list[int]
    attributes: bytes  # JSON


class Join(msgspec.Struct, array_like=True, tag="join"):
    """`user`, a visitor so far, has logged in as `account`."""

    user: str
    dated: int
    account: str


class Handover(msgspec.Struct, array_like=True, tag="handover"):
    """The stored state of a visitor who has logged in as `user`."""

    user: str
    dated: int
    visitor: str
    profile: bytes | None
    archive: bytes | None


class Erase(msgspec.Struct, array_like=True, tag="erase"):
    user: str
    dated: int
    account: str = ""  # set if this only follows from the erasure of an account that the visitor joined


Command = Describe | Join | Handover | Erase


class Commands(msgspec.Struct, array_like=True, tag="commands"):
    """Commands in order, on their way to their users' shard."""

    commands: list[Command]
    origins: np.ndarray

    def __len__(self) -> int:
        return len(self.commands)

    def take(self, indices: np.ndarray) -> "Commands":
        return Commands([self.commands[n] for n in indices], self.origins.take(indices))


class Erased(msgspec.Struct, array_like=True, tag="erased"):
    """Tells the learner whom to forget. Hearing it twice does no harm."""

    user_keys: np.ndarray
