"""Segment swaps, for cleaning and repair: one new segment replaces consecutive sealed ones.

The replacement is built under a name that recovery discards, and one rename puts it in the place
of the first. It ends where the last of them ended, so recovery knows the others for leftovers:
a crash at any point leaves either all the old segments or the new one.
"""

from __future__ import annotations

from array import array

from millweir.native.sieve import index_run
from millweir.records.batch import HEADER_SIZE, read_header
from millweir.records.chunks import Bytes
from millweir.server.log import files
from millweir.server.log.contents import Contents
from millweir.server.log.flusher import Flusher
from millweir.server.log.holes import Hole
from millweir.server.log.index import ABORTED_ENTRY, OFFSET_ENTRY, TIME_ENTRY
from millweir.server.log.segment import MAX_SIZE, Segment
from millweir.server.pending import Pending

_INDEXING_STATE = (
    "size",
    "end",
    "last_position",
    "max_timestamp",
    "max_timestamp_offset",
    "_indexed_position",
    "_indexed_timestamp",
)


class Rewrite:
    """Made and swapped on the loop. `append`, `sync` and `seal` may run in one job at a time."""

    def __init__(
        self, contents: Contents, flusher: Flusher, old: list[Segment], suffix: str
    ) -> None:
        self._suffix = suffix
        self._contents = contents
        self._flusher = flusher
        self._generation = flusher.generation
        self._old = old
        self._end = old[-1].end
        self._aborts = {entry[3]: entry for each in old for entry in each.aborted.starting_at(0)}
        self._sealed = False
        self._new = contents.new_segment(old[0].base, old[0].interval)
        self._new.opened_ms = old[-1].opened_ms
        self._new.appended_ms = max(each.appended_ms for each in old)
        contents.disk.remove(self._new.path(self._suffix))
        self._new.open(self._suffix)

    @property
    def size(self) -> int:
        return self._new.size

    def append(self, data: Bytes) -> None:
        """Add whole batches, in order."""
        new = self._new
        assert new.size + len(data) <= MAX_SIZE, "the segments are too large to merge"
        if not data:
            return
        if not new.size:
            new.first_timestamp = read_header(data).max_timestamp
        new.file.append(data)
        for offset in self._index(data):
            if offset in self._aborts:
                new.aborted.data += ABORTED_ENTRY.pack(*self._aborts[offset])
        assert new.size == new.file.size, "a batch was cut"

    def learn_aborted(self, entries: bytes) -> None:
        """Another replica's entries of the aborted index, for markers that are yet to be added."""
        self._aborts.update((entry[3], entry) for entry in ABORTED_ENTRY.iter_unpack(entries))

    def append_stand_ins(self, data: Bytes, hole: Hole) -> None:
        """A transaction stays aborted though its marker is in the hole."""
        self.append(data)
        for segment in self._old:
            self._new.aborted.data += segment.aborted_between(hole.first, hole.end)

    def _index(self, data: Bytes) -> list[int]:
        """`Segment.note` for each batch, in one native call. Returns the abort markers' offsets."""
        new = self._new
        state = array("q", [getattr(new, name) for name in _INDEXING_STATE])
        max_entries = len(data) // max(new.interval, HEADER_SIZE) + 2
        offsets, times = (
            bytearray(max_entries * OFFSET_ENTRY.size),
            bytearray(max_entries * TIME_ENTRY.size),
        )
        offsets_size, times_size, aborts = index_run(
            data, memoryview(state), new.base, new.interval, offsets, times
        )
        new._offsets.data += offsets[:offsets_size]
        new._times.data += times[:times_size]
        for name, value in zip(_INDEXING_STATE, state, strict=True):
            setattr(new, name, value)
        return aborts

    def sync(self) -> None:
        self._new.file.sync()

    def seal(self, holes: tuple[Hole, ...] = ()) -> None:
        assert self._new.end == self._end, "the last batch must be kept, even if emptied"
        self._new.holes = holes
        self._new.index_max_timestamp()
        self._new.file.sync()
        # Recovery takes it for a merge only if it finds the segment that follows.
        self._contents.disk.sync_dir(self._contents.directory)
        self._sealed = True

    def abandon(self) -> None:
        self._new.close()
        if not self._flusher.closed:
            self._contents.disk.remove(self._new.path(self._suffix))

    def swap(self) -> Pending[bool]:
        """True once the swap is durable. False if the old segments have changed meanwhile."""
        assert self._sealed
        contents, flusher, new, old = self._contents, self._flusher, self._new, self._old
        first = contents.number_of(new.base)
        span = slice(first, first + len(old))
        if flusher.generation != self._generation or contents.segments[span] != old:
            self.abandon()
            return Pending.of(False)
        # Replaying the compacted log from these snapshots could leave a transaction open for ever.
        contents.remove_snapshots([at for at in contents.snapshots if at < new.end])
        new.close()
        replaced = [old[0].file.slice(0, 0)] if contents.disk.exists(new.path()) else []
        contents.disk.rename(new.path(self._suffix), new.path())
        flusher.names_changed = True
        old[0].close()
        new.open()
        contents.segments[span] = [new]
        contents.assert_invariants()
        # The old file's blocks are freed with its last reference, which is too slow for the loop.
        contents.disk.run(replaced.clear)
        contents.disk.remove(new.path(files.ABORTED_INDEX))

        durable: Pending[bool] = Pending()
        flusher.retire(old[1:]).then(
            lambda done: (
                durable.fail(done.error)
                if done.error
                else durable.resolve(flusher.generation == self._generation)
            )
        )
        return durable
