"""Downloads a partition's pieces ahead of their reader, in checked blocks.

Requests grow with what has been read, so a reader that wants a few records fetches few. All the
readers of a process share `MAX_AHEAD_BYTES`, but each has at least one block.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import islice, takewhile
from typing import NamedTuple

from millweir.background import in_background
from millweir.history.chain import pieces
from millweir.history.folder import Folder
from millweir.history.manifest import Manifest
from millweir.history.piece import MAX_BLOCK_BYTES, Block, Piece, PieceIndex, aborts_touching

MAX_AHEAD_BYTES = 64 << 20
MAX_REQUESTS = 4
"""Of one reader at a time, and as many for indexes."""
_STRETCH_BYTES = 4 << 20

_readers: set[object] = set()


class Stretch(NamedTuple):
    """The batches that answer for the offsets [first, end). They may reach past either."""

    first: int
    end: int
    batches: memoryview
    aborted: list[tuple[int, int]]
    """As in a Fetch reply: each one's producer id and first offset."""


class _Request(NamedTuple):
    piece: Piece
    piece_index: PieceIndex
    blocks: tuple[Block, ...]
    data: Future[memoryview]


def download(folder: Folder, manifest: Manifest, first: int, end: int) -> Iterator[Stretch]:
    """Each stretch begins where the one before it ends, and the last one ends at `end`."""
    bytes_read, reader = 0, object()

    def requests() -> Iterator[_Request]:
        for piece, index in _indexed(folder, manifest, first, end):
            wanted = index.blocks[index.block_number(first) :]
            blocks = tuple(takewhile(lambda block: block.first < end, wanted))
            while blocks:
                share = MAX_AHEAD_BYTES // (MAX_REQUESTS * len(_readers))
                some = _leading(blocks, min(max(bytes_read, MAX_BLOCK_BYTES), share))
                yield _Request(piece, index, some, in_background(folder.batches, piece, some))
                blocks = blocks[len(some) :]

    ahead: deque[_Request] = deque()
    unasked, position = requests(), first
    _readers.add(reader)
    try:
        while True:
            room = min(MAX_REQUESTS, MAX_AHEAD_BYTES // (MAX_BLOCK_BYTES * len(_readers)))
            ahead.extend(islice(unasked, max(room - len(ahead), not ahead) if bytes_read else 1))
            if not ahead:
                break
            piece, index, blocks, pending = ahead.popleft()
            data = pending.result()
            bytes_read += max(len(data), 1)
            while blocks:
                some = _leading(blocks, _STRETCH_BYTES)
                size, stop = sum(each.size for each in some), min(some[-1].end, end)
                aborts = aborts_touching(piece, index, some[0].first, some[-1].end)
                aborted = [(each.producer_id, each.first) for each in aborts]
                yield Stretch(position, stop, data[:size], aborted)
                position, data, blocks = stop, data[size:], blocks[len(some) :]
    finally:
        _readers.remove(reader)
    if position < end:  # Compaction left no batch there.
        yield Stretch(position, end, memoryview(b""), [])


def _indexed(
    folder: Folder, manifest: Manifest, first: int, end: int
) -> Iterator[tuple[Piece, PieceIndex]]:
    ahead: deque[tuple[Piece, Future[PieceIndex]]] = deque()
    for piece in pieces(manifest.chain, folder.page, first):
        ahead.append((piece, in_background(folder.piece_index, piece)))
        if piece.end >= end:
            break
        if len(ahead) == MAX_REQUESTS:
            oldest, index = ahead.popleft()
            yield oldest, index.result()
    for piece, index in ahead:
        yield piece, index.result()


def _leading(blocks: tuple[Block, ...], size: int) -> tuple[Block, ...]:
    """As many as fit in `size`, and at least one."""
    limit = blocks[0].position + size
    return tuple(takewhile(lambda each: each.position + each.size <= limit, blocks)) or blocks[:1]
