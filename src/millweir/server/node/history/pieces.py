"""Makes pieces from batches, and edits chains. All of it blocks, and none of it touches the node.

A piece's aborts and producer state follow from its batches and the state before them. So the
bucket describes itself, whichever replica wrote which piece.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from millweir.buckets.bucket import BucketError, NoSuchObject
from millweir.history.chain import Chain, Entry, LoadPage, Page, extended, opened_at
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.manifest import Manifest
from millweir.history.names import PIECE, Writer
from millweir.history.piece import (
    MAX_BLOCK_BYTES,
    Abort,
    Block,
    Piece,
    PieceIndex,
    encode_index,
)
from millweir.records.batch import NO_TIMESTAMP, BatchHeader, headers
from millweir.records.checksum import crc32c
from millweir.records.lost import STAND_IN_EPOCH, is_stand_in
from millweir.records.read import read_marker
from millweir.server.log import snapshot
from millweir.server.log.holes import empty_batch
from millweir.server.log.log import PRODUCER_EXPIRATION_MS
from millweir.server.log.producers import Producers


class BrokenEntry(BucketError):
    """An object that the manifest names is missing or damaged."""

    def __init__(self, entry: Entry, cause: object) -> None:
        super().__init__(str(cause))
        self.entry = entry


class Run(NamedTuple):
    """Sound batches that answer for the offsets [first, end)."""

    data: bytes
    first: int
    end: int
    opened_ms: int
    appended_ms: int
    lasting: Sequence[Abort] = ()
    """If it has holes, and so maybe lost markers: the log's aborted and open transactions."""


class Draft(NamedTuple):
    """A piece that is not stored yet."""

    piece: Piece
    index: PieceIndex  # type: ignore[assignment]  # It hides tuple.index, which nobody needs.
    data: bytes

    def store(self, folder: Folder) -> None:
        folder.put(self.piece.name, b"".join((self.data, encode_index(self.index))))


def build(
    run: Run, state: bytes | None, writer: Writer, expiration_ms: int = PRODUCER_EXPIRATION_MS
) -> Draft:
    """`state` is the producer state before the run. The loop here is over batches, not records."""
    producers, view = snapshot.decode(state) or Producers(), memoryview(run.data)
    blocks: list[Block] = []
    aborts: list[Abort] = []
    first, end, start, newest = run.first, run.first, 0, -1

    def end_block(stop: int) -> None:
        blocks.append(Block(first, end, start, stop - start, newest, crc32c(view[start:stop])))

    for position, header in headers(view):
        if position > start and position + header.size - start > MAX_BLOCK_BYTES:
            end_block(position)
            first, start, newest = end, position, -1
        if header.base_offset > end:
            producers.note_gap(header.base_offset)
        end, newest = header.last_offset + 1, max(newest, header.max_timestamp)
        if header.producer_id < 0:
            if is_stand_in(header):
                aborts += _pass_hole(producers, header, run.lasting)
        elif not header.is_control:
            producers.apply_batch(header, header.base_offset, run.appended_ms)
        else:
            commit, epoch = read_marker(view, position, header) if header.count else (True, -1)
            began = producers.apply_marker(header, header.base_offset, epoch, run.appended_ms)
            if began is not None and not commit:
                aborts.append(Abort(header.producer_id, began, header.base_offset))
    if view:
        end_block(len(view))
    assert end <= run.end and sum(each.size for each in blocks) == len(view), "a batch was cut"
    producers.expire(run.appended_ms - expiration_ms)
    name = writer.name(run.first, PIECE)
    index = PieceIndex(name, tuple(blocks), tuple(aborts), snapshot.encode(producers))
    return _draft(run, index, next(iter(producers.open.values()), run.end))


def _pass_hole(producers: Producers, hole: BatchHeader, lasting: Sequence[Abort]) -> list[Abort]:
    """End the transactions whose markers were lost there, as the log did."""
    aborts = []
    producers.note_gap(hole.last_offset + 1)
    for producer_id, first in list(producers.open.items()):
        own = (each for each in lasting if each.producer_id == producer_id)
        marker = next((each.marker for each in own if each.first <= first <= each.marker), None)
        if marker is None or marker <= hole.last_offset:
            del producers.open[producer_id]
            aborts += [] if marker is None else [Abort(producer_id, first, marker)]
    return aborts


def _draft(run: Run, index: PieceIndex, stable: int) -> Draft:
    piece = Piece(
        index.name,
        run.first,
        run.end,
        len(run.data),
        max((block.max_timestamp for block in index.blocks), default=-1),
        run.appended_ms,
        run.opened_ms,
        len(encode_index(index)),
        stable,
    )
    return Draft(piece, index, run.data)


def fetch(folder: Folder, piece: Piece) -> Draft:
    index = folder.piece_index(piece)
    return Draft(piece, index, bytes(folder.batches(piece, index.blocks)))


def merge(parts: Sequence[Draft], writer: Writer) -> Draft:
    """One piece in place of consecutive ones. The last must be the end of its chain."""
    oldest, newest = parts[0].piece, parts[-1].piece
    blocks: list[Block] = []
    for part in parts:
        for block in part.index.blocks:
            last = blocks[-1] if blocks else Block(oldest.first, oldest.first, 0, 0, -1, 0)
            if blocks and last.size + block.size <= MAX_BLOCK_BYTES:
                blocks[-1] = last._replace(
                    end=block.end,
                    size=last.size + block.size,
                    max_timestamp=max(last.max_timestamp, block.max_timestamp),
                    crc=crc32c(memoryview(part.data)[block.position :][: block.size], last.crc),
                )
            else:
                blocks.append(block._replace(first=last.end, position=last.position + last.size))
    aborts = tuple(abort for part in parts for abort in part.index.aborts)
    name = writer.name(oldest.first, PIECE)
    index = PieceIndex(name, tuple(blocks), aborts, parts[-1].index.producers)
    data = b"".join(part.data for part in parts)
    appended_ms = max(part.piece.appended_ms for part in parts)
    run = Run(data, oldest.first, newest.end, oldest.opened_ms, appended_ms)
    return _draft(run, index, newest.stable)


def state_at_end(folder: Folder, chain: Chain) -> bytes | None:
    if not chain:
        return None
    last = opened_at(chain[-1:], folder.page, chain[-1].end - 1)[-1]
    assert isinstance(last, Piece)
    return folder.piece_index(last).producers


def with_gap(folder: Folder, manifest: Manifest, end: int, epoch: int, writer: Writer) -> Manifest:
    """With a piece that marks the offsets from the manifest's end to `end` as lost.

    Transactions that are open before the gap count as aborted. The caller swaps the result in.
    """
    chain, first = manifest.chain, manifest.end
    state = state_at_end(folder, chain)
    still_open = (snapshot.decode(state) or Producers()).open.items()
    aborts = [Abort(*each, end - 1) for each in still_open]
    time_ms = chain[-1].appended_ms if chain else 0  # so that it holds up no retention
    batch = empty_batch(first, end, epoch, NO_TIMESTAMP, STAND_IN_EPOCH)
    draft = build(Run(batch, first, end, time_ms, time_ms, aborts), state, writer)
    draft.store(folder)
    return replace(manifest, chain=extended(chain, draft.piece, draft.index.aborts))


def cut(folder: Folder, manifest: Manifest, offset: int, writer: Writer) -> Manifest:
    """As it would be without the batches from `offset` on. The caller swaps the result in."""
    if offset >= manifest.end:
        return manifest
    if offset <= manifest.start:
        return replace(manifest, start=offset, chain=(), epochs=(), cleaned=0)
    whole = opened_at(manifest.chain, folder.page, offset - 1)
    *before, last = (entry for entry in whole if entry.first < offset)
    assert isinstance(last, Piece)
    if last.end > offset:
        data = fetch(folder, last).data
        size = next((at for at, each in headers(data) if each.last_offset >= offset), len(data))
        run = Run(data[:size], last.first, offset, last.opened_ms, last.appended_ms)
        draft = build(run, state_at_end(folder, tuple(before)), writer)
        draft.store(folder)
        last = draft.piece
    # The transactions that are open again must be able to end either way, and pages can't change.
    chain = tuple(_reopened((*before, last), folder.page, last.stable, offset))
    epochs = tuple(each for each in manifest.epochs if each[1] < offset)
    return replace(manifest, chain=chain, epochs=epochs, cleaned=min(manifest.cleaned, offset))


def _reopened(chain: Chain, load: LoadPage, stable: int, end: int) -> Iterator[Piece | Page]:
    for entry in chain:
        if entry.end <= stable:
            yield entry
        elif isinstance(entry, Page):
            yield from _reopened(load(entry), load, stable, end)
        else:
            aborts = tuple(each for each in entry.late_aborts if each.marker < end)
            yield replace(entry, late_aborts=aborts)


def trimmed(manifest: Manifest, load: LoadPage, start: int) -> Manifest:
    """Without what lies wholly before `start`. Its chain then begins with a piece."""
    chain = manifest.chain
    with suppress(NoSuchObject, DamagedObject):  # Then retention takes that page as a whole.
        chain = opened_at(chain, load, start)
    return replace(manifest, start=start, chain=tuple(each for each in chain if each.end > start))


def opened_to(chain: Chain, load: LoadPage, entry: Entry) -> Chain:
    """With the entry taken out of the pages that hold it. It is not read itself."""
    for number, each in enumerate(chain):
        if isinstance(each, Page) and each != entry and each.first <= entry.first < each.end:
            return (*chain[:number], *opened_to(load(each), load, entry), *chain[number + 1 :])
    return chain


def unneeded(old: Chain, new: Chain, load: LoadPage) -> Iterable[str]:
    """The objects of one chain that an edit of it, not yet sealed, does without."""
    kept = {entry.name for entry in new}
    for entry in old:
        if entry.name not in kept:
            yield entry.name
            if isinstance(entry, Page):
                yield from unneeded(load(entry), new, load)
