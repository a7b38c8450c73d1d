"""Lists dead letters, and sends them again."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from eddyrec.config import Settings
from eddyrec.errors import InputError
from eddyrec.inputs.requests import MAX_RECORD_BYTES
from eddyrec.streams.dead import REPLAYED, DeadLetter, read_letter
from eddyrec.streams.producer import Producer
from eddyrec.streams.topics import BATCH_HEADER, INDEX_BITS, Admin, Partition, Record, Topics

_AT_ONCE = 1000


def latest(admin: Admin, topics: Topics, limit: int) -> list[DeadLetter]:
    """Up to `limit` of them, newest first."""
    place, reach, letters = (topics.dead, 0), limit + 1, dict[bytes, DeadLetter]()
    if not limit or not admin.describe([topics.dead]):
        return []
    first, start = admin.first_offsets([place])[place], (end := admin.end_offsets([place])[place])
    while len(letters) < limit and start > first:
        start, reach, letters, replayed = end - reach, 4 * reach, {}, set()
        for record in admin.read(place, start):
            if record.key.startswith(REPLAYED):
                replayed.add(record.key.removeprefix(REPLAYED))
            else:
                letters[record.key] = read_letter(record, MAX_RECORD_BYTES)
        for key in replayed & letters.keys():
            letters[key].replayed = True
    return list(letters.values())[: -limit - 1 : -1]


def replay(admin: Admin, settings: Settings, choose: Callable[[DeadLetter], str | None]) -> int:
    """Send letters to the topics that they came from, with their first time, and return how many.

    `choose` gives the text to send, or None. A letter and the note that it was sent share a transaction, so no letter
    is sent twice, whatever is interrupted or run at the same time.
    """
    topics, count = Topics(settings), 0
    with closing(Producer(settings, f"{settings.prefix}-replay")) as producer:
        records = list[Record]()
        for record in _waiting(admin, topics):
            letter = read_letter(record, MAX_RECORD_BYTES)
            if (text := choose(letter)) is None or (text == letter.text and len(record.value) > MAX_RECORD_BYTES):
                continue
            headers = [(BATCH_HEADER, b"")] if "batched" in dict(record.headers) else []
            value = record.value if text == letter.text else text.replace("\n", " ").encode()
            topic, ts_ms = letter.origin.partition(":")[0], round(1000 * letter.ts)
            records += [
                Record(topic, 0, value, None, headers, ts_ms),
                Record(topics.dead, 0, b"", REPLAYED + record.key),
            ]
            if (count := count + 1) % _AT_ONCE == 0:
                producer.send_together(records)
                records = []
        producer.send_together(records)
    return count


def corrections(path: Path) -> dict[str, str]:
    """By origin, the texts in what `eddyrec dead list --json` printed."""
    try:
        letters = msgspec.json.decode(path.read_text("utf-8-sig"), type=list[DeadLetter])
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path} is not as `eddyrec dead list --json` prints it: {error}") from None
    return {own.origin: own.text for own in letters}


def replayed(admin: Admin, topics: Topics) -> dict[Partition, list[int]]:
    """Where the records lie that were sent again. If their topic is read anew, only the copy may count."""
    found: dict[Partition, list[int]] = defaultdict(list)
    for origin in _done(admin, topics):
        topic, partition, offset, line = origin.decode().split(":")
        found[topic, int(partition)].append(int(offset) << INDEX_BITS | int(line))
    return found


def _done(admin: Admin, topics: Topics) -> set[bytes]:
    return {own.key.removeprefix(REPLAYED) for own in admin.read((topics.dead, 0)) if own.key.startswith(REPLAYED)}


def _waiting(admin: Admin, topics: Topics) -> Iterator[Any]:
    done = _done(admin, topics)
    for record in admin.read((topics.dead, 0)):
        if not record.key.startswith(REPLAYED) and record.key not in done:
            done.add(record.key)
            yield record
