"""`cluster.json`: which cluster may write under a prefix. It changes only by compare-and-swap."""

import msgspec

from millweir.history.framing import DamagedObject, NewerFormat
from millweir.records.checksum import crc32c

OWNER_KEY = "cluster.json"
VERSION = 1


class Owner(msgspec.Struct, frozen=True):
    cluster_id: str
    generation: int
    """0 at first. Each restore raises it, which shuts out what is left of the cluster before."""
    token: str
    """Random for each write, so that nodes notice a bucket that was emptied and claimed again."""


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    owner: Owner
    checksum: int


def encode_owner(owner: Owner) -> bytes:
    return msgspec.json.encode(_Stored(VERSION, owner, _checksum(owner))) + b"\n"


def decode_owner(data: bytes) -> Owner:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
            raise NewerFormat(OWNER_KEY, version)
        stored = msgspec.json.decode(data, type=_Stored)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedObject(OWNER_KEY, str(error)) from None
    if stored.checksum != _checksum(stored.owner):
        raise DamagedObject(OWNER_KEY)
    return stored.owner


def _checksum(owner: Owner) -> int:
    return crc32c(msgspec.json.encode(owner))
