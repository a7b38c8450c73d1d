"""The compacted topic of erasures: for the key of each erased user, the time up to which all that is theirs is dropped.

It holds no id, and outlives Redis. A profile worker reads it before it takes a shard, and so before any replay.
"""

import msgspec

from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.streams.topics import Admin, Record


class _Erasure(msgspec.Struct):
    ts_ms: int
    format: int = VERSIONS["erased"]


class Erasures:
    def __init__(self, admin: Admin, topic: str) -> None:
        self._admin, self._topic, self._offset = admin, topic, 0
        self.cutoffs: dict[int, int] = {}

    def follow(self) -> None:
        for record in self._admin.read((self._topic, 0), self._offset):
            erasure, key = msgspec.json.decode(record.value, type=_Erasure), int(record.key)
            check_version("erased", erasure.format)
            self.cutoffs[key], self._offset = max(erasure.ts_ms, self.cutoffs.get(key, 0)), record.offset + 1

    def record(self, user_key: int) -> Record:
        return Record(self._topic, 0, msgspec.json.encode(_Erasure(self.cutoffs[user_key])), b"%d" % user_key)
