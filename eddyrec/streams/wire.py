"""Records of the internal topics: a format byte, then MessagePack in an LZ4 block. Arrays travel as their raw bytes."""

from typing import Any

import lz4.block
import msgspec
import numpy as np

from eddyrec.models.arrays import ORIGIN, ROW, WINDOW, Events, ItemUpdates, Lessons, objects
from eddyrec.state.formats import VERSIONS, check_version

# A record with this header holds JSON Lines. Its value is empty, or "<file digest>:<number of the first line>".
BATCH_HEADER = "eddyrec-batch"
MAX_BATCH_BYTES = 1_000_000
INDEX_BITS = 20  # a position is a record's offset, then the index within the record

_DTYPES = [np.dtype(object), np.dtype("<i8"), ROW, WINDOW, ORIGIN]


def _encode_array(array: np.ndarray) -> Any:
    data = array.tolist() if array.dtype == object else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return _DTYPES.index(array.dtype), array.shape, data


def _decode_array(_: type, encoded: Any) -> np.ndarray:
    kind, shape, data = encoded
    return np.frombuffer(bytearray(data), _DTYPES[kind]).reshape(shape) if kind else objects(data)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
EVENTS = msgspec.msgpack.Decoder(Events, dec_hook=_decode_array)
LESSONS: msgspec.msgpack.Decoder[Lessons | ItemUpdates] = msgspec.msgpack.Decoder(
    Lessons | ItemUpdates, dec_hook=_decode_array
)
USERS = msgspec.msgpack.Decoder(list[str])


def encode(message: Events | Lessons | ItemUpdates | list[str]) -> bytes:
    return bytes([VERSIONS["wire"]]) + lz4.block.compress(_ENCODER.encode(message))


def decode(record: bytes, decoder: msgspec.msgpack.Decoder[Any]) -> Any:
    check_version("wire", record[0] if record else None)
    return decoder.decode(lz4.block.decompress(memoryview(record)[1:]))
