"""A hold makes workers let go of their partitions, so that the state stands still."""

import secrets
from typing import Literal

from eddyrec.errors import StateError
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys

Purpose = Literal["backup", "restore"]

_BACKUP_S = 30


class Hold:
    """A backup's stops route, and lapses unless it is renewed. A restore's stops all stages, until it is lifted."""

    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._key, self._token = client, keys.hold, secrets.token_hex(8)

    def purpose(self) -> str | None:
        return stored.decode().partition(":")[0] if (stored := self._client.get(self._key)) else None

    def take(self, purpose: Purpose) -> None:
        """Take or renew it. A restore takes over from any other, which may have been interrupted."""
        value = f"{purpose}:{self._token}"
        if purpose == "restore":
            self._client.set(self._key, value)
        elif not self._client.set(self._key, value, nx=True, ex=_BACKUP_S):
            if self._client.get(self._key) != value.encode():
                raise StateError(
                    f"A {self.purpose()} is under way, or was interrupted. Let it finish, or run it again."
                )
            self._client.expire(self._key, _BACKUP_S)

    def lift(self) -> None:
        if (self._client.get(self._key) or b"").endswith(self._token.encode()):
            self._client.delete(self._key)
