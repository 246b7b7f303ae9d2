"""A piece: one object with a run of committed batches, exactly as in the log, and their index.

    batches (`Piece.size` bytes) | index (`Piece.index_size` bytes)

A piece answers for the offsets [first, end). Compaction may have left gaps in them, and after
DeleteRecords the first batch may begin before `first`. No batch reaches past `end`.
"""

from bisect import bisect_right
from typing import NamedTuple

import msgspec

from millweir.buckets.bucket import Data
from millweir.history.framing import DamagedObject, frame, unframe
from millweir.records.checksum import crc32c

VERSION = 1
MAX_BLOCK_BYTES = 1 << 20
"""A block is larger only if it is one batch."""
_KIND = b"MWIX"


class Abort(NamedTuple):
    producer_id: int
    first: int
    marker: int


class Piece(msgspec.Struct, frozen=True, array_like=True, gc=False, tag=0):
    """What a manifest or a page says of a piece."""

    name: str
    first: int
    end: int
    size: int
    max_timestamp: int
    appended_ms: int
    """When its last batch had arrived at the leader: maybe later, never sooner."""
    opened_ms: int
    """About when its first batch arrived."""
    index_size: int
    stable: int
    """The first offset of the oldest transaction that is open at `end`, or else `end`."""
    late_aborts: tuple[Abort, ...] = ()
    """Transactions that were open at `end`, and that a later piece aborts."""


class Block(NamedTuple):
    """Whole batches that are read and checked together."""

    first: int
    end: int
    position: int
    size: int
    max_timestamp: int
    crc: int

    def check(self, data: Data, piece: Piece) -> None:
        if len(data) != self.size or crc32c(data) != self.crc:
            how = f"offsets {self.first} to {self.end - 1} do not match their checksum"
            raise DamagedObject(piece.name, how)


class PieceIndex(msgspec.Struct, frozen=True, array_like=True):
    name: str
    """Of its piece, so that one object can't pass for another."""
    blocks: tuple[Block, ...]
    """Each begins where the one before it ends, in offsets and in bytes."""
    aborts: tuple[Abort, ...]
    """Those whose markers are in the piece. A reader needs `Piece.late_aborts` too."""
    producers: bytes
    """Producer state at the piece's end, in Kafka's `.snapshot` format."""

    def block_number(self, offset: int) -> int:
        """Of the first block that ends after `offset`, or else the number of blocks."""
        return bisect_right(self.blocks, offset, key=lambda block: block.end)


def aborts_touching(piece: Piece, index: PieceIndex, first: int, end: int) -> list[Abort]:
    """For offsets [first, end) of the piece. These are all, below the manifest's `stable_end`."""
    known = (*index.aborts, *piece.late_aborts)
    return [each for each in known if each.first < end and each.marker >= first]


def encode_index(index: PieceIndex) -> bytes:
    return frame(_KIND, VERSION, index)


def decode_index(data: Data, piece: Piece) -> PieceIndex:
    index = unframe(_KIND, VERSION, PieceIndex, data, piece.name)
    if index.name != piece.name:
        raise DamagedObject(piece.name, f"it holds {index.name}")
    return index
