"""Records of the internal topics: a format byte, then MessagePack in an LZ4 block. Arrays travel as their raw bytes."""

from typing import Any

import lz4.block
import msgspec
import numpy as np

from eddyrec.models.arrays import COUNTER, ORIGIN, ROW, WINDOW, Events, ItemUpdates, Lessons, objects
from eddyrec.models.users.commands import Commands, Erased
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.streams.topics import INDEX_BITS, MAX_INTERNAL_RECORD_BYTES

MAX_BATCH_BYTES = 1_000_000

_OVERHEAD_BYTES = 1000  # of a record and its batch
_DTYPES = [np.dtype(object), np.dtype("<i8"), ROW, WINDOW, ORIGIN, COUNTER]

Message = Events | Lessons | ItemUpdates | Commands


def _encode_array(array: np.ndarray) -> Any:
    data = array.tolist() if array.dtype == object else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return _DTYPES.index(array.dtype), array.shape, data


def _decode_array(_: type, encoded: Any) -> np.ndarray:
    kind, shape, data = encoded
    return np.frombuffer(bytearray(data), _DTYPES[kind]).reshape(shape) if kind else objects(data)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
EVENTS: msgspec.msgpack.Decoder[Events | Commands] = msgspec.msgpack.Decoder(Events | Commands, dec_hook=_decode_array)
LESSONS: msgspec.msgpack.Decoder[Lessons | ItemUpdates | Erased] = msgspec.msgpack.Decoder(
    Lessons | ItemUpdates | Erased, dec_hook=_decode_array
)
USERS = msgspec.msgpack.Decoder(list[str])


def origins(sources: np.ndarray | int, offsets: np.ndarray | int, indices: np.ndarray) -> np.ndarray:
    found = np.empty(len(indices), ORIGIN)
    found["source"], found["position"] = sources, offsets << INDEX_BITS | indices
    return found


def encode(message: Message | Erased | list[str]) -> bytes:
    return bytes([VERSIONS["wire"]]) + lz4.block.compress(_ENCODER.encode(message))


def encode_parts(message: Message) -> list[bytes]:
    """Records that each fit the internal topics. They keep every source in order, as the receiver's marks need."""
    if len(message) < 2**INDEX_BITS and len(record := encode(message)) < MAX_INTERNAL_RECORD_BYTES - _OVERHEAD_BYTES:
        return [record]
    order = np.lexsort((message.origins["position"], message.origins["source"]))
    cuts = 1 + np.flatnonzero(message.origins[order][1:] != message.origins[order][:-1])  # one cause stays whole
    halves = np.split(order, [cuts[len(cuts) // 2]])
    return [record for half in halves for record in encode_parts(message.take(np.sort(half)))]


def decode(record: bytes, decoder: msgspec.msgpack.Decoder[Any]) -> Any:
    check_version("wire", record[0] if record else None)
    return decoder.decode(lz4.block.decompress(memoryview(record)[1:]))
