"""The frame of every binary object: what kind it is, a checksum, and its format's version."""

from struct import Struct
from typing import TypeVar

import msgspec

from millweir.buckets.bucket import BucketError, Data
from millweir.records.checksum import crc32c

T = TypeVar("T")

_HEAD = Struct(">4sI")
"""The kind, and the CRC of the rest: a version byte and MessagePack."""


class DamagedObject(BucketError):
    def __init__(self, key: str, how: str = "it does not match its checksum") -> None:
        super().__init__(f"{key} in the bucket is damaged: {how}")


class NewerFormat(BucketError):
    def __init__(self, key: str, version: int) -> None:
        super().__init__(
            f"{key} in the bucket has format {version}, from a newer millweir; upgrade"
        )


def frame(kind: bytes, version: int, value: object) -> bytes:
    body = bytes([version]) + msgspec.msgpack.encode(value)
    return _HEAD.pack(kind, crc32c(body)) + body


def unframe(kind: bytes, version: int, shape: type[T], data: Data, key: str) -> T:
    """`version` is the newest that the caller reads, and `key` is for messages."""
    body = memoryview(data)[_HEAD.size :]
    if not body or _HEAD.unpack_from(data) != (kind, crc32c(body)):
        raise DamagedObject(key)
    if body[0] > version:
        raise NewerFormat(key, body[0])
    try:
        return msgspec.msgpack.decode(body[1:], type=shape)
    except msgspec.DecodeError as error:
        raise DamagedObject(key, str(error)) from None
