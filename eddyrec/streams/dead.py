"""The records of the topic of dead letters. Each is keyed by its origin, so compaction drops repeats."""

from typing import Any

import msgspec

from eddyrec.streams.topics import MAX_INTERNAL_RECORD_BYTES, Record

REPLAYED = b"replayed:"  # with an origin after it, the key of an empty record: that letter was sent again


class DeadLetter(msgspec.Struct):
    origin: str  # topic:partition:offset:line
    reason: str
    ts: float  # of the refused record
    text: str
    replayed: bool = False


def letter_of(topic: str, origin: str, reason: str, ts_ms: int, batched: bool, text: bytes) -> Record:
    headers = {"reason": reason, "origin": origin, "ts": str(ts_ms)} | ({"batched": "true"} if batched else {})
    encoded = [(name, value.encode(errors="backslashreplace")) for name, value in headers.items()]
    return Record(topic, 0, text[: MAX_INTERNAL_RECORD_BYTES // 2], origin.encode(), encoded)


def read_letter(record: Any, most_bytes: int) -> DeadLetter:
    headers, text = dict(record.headers), record.value[:most_bytes].decode(errors="backslashreplace")
    return DeadLetter(record.key.decode(), headers["reason"].decode(), int(headers["ts"]) / 1000, text)
