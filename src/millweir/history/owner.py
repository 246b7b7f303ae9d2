"""`cluster.json`: which cluster may write under a prefix. It changes only by compare-and-swap."""

import msgspec

from millweir.buckets.bucket import Bucket
from millweir.history.framing import DamagedObject, NewerFormat
from millweir.records.checksum import crc32c

OWNER_KEY = "cluster.json"
VERSION = 1


class Owner(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cluster_id: str
    generation: int
    """0 at first. Each restore raises it, which shuts out what is left of the cluster before."""
    token: str
    """Random for each claim, so that nodes notice a bucket that was emptied and claimed again."""
    position: int = 0
    """A recent position of the owner's metadata log. Copies of a cluster share an id and a
    generation, but only one of them has this position under this term."""
    term: bytes | None = None
    """The incarnation of the controller at that position."""
    is_challenged: bool = False
    """Set by a restore to learn whether the cluster still runs. Any running node clears it."""


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    owner: Owner
    checksum: int


def read_owner(bucket: Bucket) -> tuple[Owner, str] | None:
    """With its version, for `swap_owner`."""
    found = bucket.get(OWNER_KEY)
    return found and (decode_owner(found.data), found.version)


def swap_owner(bucket: Bucket, owner: Owner, expected: str | None) -> str | None:
    """As `Bucket.swap`."""
    return bucket.swap(OWNER_KEY, encode_owner(owner), expected)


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
