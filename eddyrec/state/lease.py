"""The trainers' lease: one holds it and trains, and the others stand by."""

import secrets

from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys

LEASE_S = 10

_HOLD = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1
"""


class Lease:
    """It only saves work. What keeps a deposed trainer from publishing is the check of `token` in that write."""

    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._key = client, keys.trained("lease")
        self.token = secrets.token_hex(8).encode()

    def hold(self, seconds: float = LEASE_S) -> bool:
        """Take or extend the lease, unless another has it. Zero seconds gives it up."""
        return bool(self._client.eval(_HOLD, 1, self._key, self.token, int(1000 * seconds)))
