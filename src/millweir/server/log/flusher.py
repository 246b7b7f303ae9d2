"""Log flushes: syncs, checkpoints, and the removal of the segments that have left the log.

Invariants:
- All below `flushed` is synced. It never passes the log's end, and only a truncation lowers it.
- A checkpoint takes effect only once all that it describes is synced.
- A segment's files are removed only once its leaving the log is durable.
- Background jobs only sync. Every write, rename and removal of a live name happens on the serving
  thread, so no job can race with a truncation, or with a topic made again under its old name.
- A failed sync is never retried, since the kernel may have dropped the pages that it could not
  write. The log then refuses all work, and the node must stop and recover.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from millweir.records.errors import BadBatch
from millweir.server.log import checkpoint, files
from millweir.server.log.contents import Contents
from millweir.server.log.segment import Segment
from millweir.server.pending import Pending
from millweir.server.ports import Disk, File

logger = logging.getLogger(__name__)

MAX_SPARE_SNAPSHOTS = 2
"""Besides those at the start of a segment. A truncation replays from one of them."""
MAX_RESCAN_BYTES = 1024 * 1024
"""A log up to this size is rescanned sooner than its indexes and checkpoint are synced."""
MAX_REMOVALS_A_TURN = 32
"""Of retired segments, each of which is five files."""

_DRAFT = files.CHECKPOINT + ".tmp"


class _Rounds:
    """Runs one round of some work at a time. All who ask during a round share the next."""

    __slots__ = ("_contents", "_next", "_running", "_work")

    def __init__(self, contents: Contents, work: Callable[[], Pending[None]]) -> None:
        self._contents = contents
        self._work = work
        self._next: Pending[None] | None = None
        self._running = False

    @property
    def is_idle(self) -> bool:
        return self._next is None and not self._running

    def join(self) -> Pending[None]:
        if self._next is None:
            self._next = Pending()
            if not self._running:
                # Waiting a turn lets the other requests of the same read join in.
                self._contents.clock.call_soon(self._begin)
        return self._next

    def _begin(self) -> None:
        waiting, self._next, self._running = self._next, None, True
        assert waiting is not None
        self._work().then(partial(self._end, waiting))

    def _end(self, waiting: Pending[None], work: Pending[None]) -> None:
        self._running = False
        if self._next is not None:
            self._contents.clock.call_soon(self._begin)
        waiting.follow(work)


class Flusher:
    __slots__ = (
        "_checkpoints",
        "_contents",
        "_flushes",
        "_retired",
        "_unsynced_caches",
        "checkpointed",
        "closed",
        "directory_is_new",
        "failure",
        "flushed",
        "generation",
        "names_changed",
        "stale",
    )

    def __init__(self, contents: Contents, checkpointed: int) -> None:
        self._contents = contents
        self._flushes = _Rounds(contents, self._flush)
        self._checkpoints = _Rounds(contents, self._checkpoint)
        self._retired: list[Segment] = []
        self._unsynced_caches: list[str] = []
        self.flushed = contents.end
        self.checkpointed = checkpointed
        self.generation = 0
        """Rises at a truncation or a close. Results of jobs started before that are ignored."""
        self.directory_is_new = False
        self.names_changed = False
        self.stale = False
        """Whether something other than an append has changed since the last checkpoint."""
        self.closed = False
        self.failure: BaseException | None = None

    # Flushes

    def flush(self) -> Pending[None]:
        if self._flushes.is_idle and self.failure is None and not self._is_dirty():
            return Pending.of(None)
        return self._flushes.join()

    def flush_unwatched(self) -> None:
        """Start a flush that nobody waits for. Its failure stops the node."""
        self.flush().then(self._raise_failure)

    def flush_now(self) -> None:
        """Sync on the loop. A flush in flight is not waited for, so its work is done again."""
        self.raise_if_failed()
        names = self.names_changed or not self._flushes.is_idle
        with self.or_stop():
            self._sync_job(names)()
        self.flushed, self.directory_is_new = self._contents.end, False

    @contextmanager
    def or_stop(self) -> Iterator[None]:
        """For work on the loop that can't be undone or retried: its failure stops the node."""
        try:
            yield
        except OSError as error:
            if self.failure is None:
                self.failure = error
                if not self.closed:
                    self._contents.clock.call_soon(self.raise_if_failed)
            raise

    def raise_if_failed(self) -> None:
        if self.failure is not None:
            raise self.failure

    def _is_dirty(self) -> bool:
        return self.flushed < self._contents.end or self.names_changed

    def _flush(self) -> Pending[None]:
        if self.failure is not None:
            failed: Pending[None] = Pending()
            failed.fail(self.failure)
            return failed
        if self.closed or not self._is_dirty():
            return Pending.of(None)
        generation, end = self.generation, self._contents.end
        flushed: Pending[None] = Pending()

        def settle(job: Pending[None]) -> None:
            self._note_failure(job, generation)
            if self.failure is not None:
                return flushed.fail(self.failure)
            if generation == self.generation:
                assert end <= self._contents.end, "the log shrank within a generation"
                self.flushed, self.directory_is_new = max(self.flushed, end), False
            flushed.resolve(None)

        self._contents.disk.run(self._sync_job(self.names_changed)).then(settle)
        return flushed

    def _sync_job(self, names: bool) -> Callable[[], None]:
        contents = self._contents
        disk, directory = contents.disk, contents.directory
        segments = contents.segments[contents.number_of(self.flushed) :]
        dirty = [each.file for each in segments if each.has_file and each.end > self.flushed]
        directories = [directory] if names and contents.segments[-1].has_file else []
        small_files = []
        if self.directory_is_new:
            small_files, directories = [f"{directory}/{files.METADATA}"], [directory, ""]
        self.names_changed = False
        return partial(_sync, disk, dirty, small_files, directories)

    def _note_failure(self, job: Pending[None], generation: int) -> None:
        # The directory of a log that was deleted or started over is rightly gone.
        moved = generation != self.generation and isinstance(job.error, FileNotFoundError)
        if job.error is not None and not moved and self.failure is None:
            self.failure = job.error

    def _raise_failure(self, work: Pending[None]) -> None:
        if work.error is not None and not self.closed:
            self._contents.clock.call_soon(work.result)

    # Checkpoints

    @property
    def is_checkpointed(self) -> bool:
        contents = self._contents
        saved = all(segment.is_saved for segment in contents.segments)
        return saved and self.checkpointed == contents.end and not self.stale

    @property
    def bytes_since_checkpoint(self) -> int:
        """What a recovery would have to read."""
        contents = self._contents
        if self.checkpointed >= contents.end:
            return 0
        segments = contents.segments[contents.number_of(self.checkpointed) :]
        return sum(each.size for each in segments) - segments[0].position_of(self.checkpointed)

    def snapshot(self, offset: int) -> None:
        """Save the producers' state as of `offset`, unless the disk is full or damaged."""
        try:
            if name := self._contents.write_snapshot(offset):
                self._unsynced_caches.append(name)
        except (OSError, BadBatch) as error:
            logger.warning("no producer snapshot for %s: %s", self._contents.directory, error)

    def checkpoint(self) -> Pending[None]:
        """Flush and checkpoint off the loop. Succeeds without the checkpoint on a full disk."""
        self.stale = True
        done = self._checkpoints.join()
        done.then(self._raise_failure)
        return done

    def settle(self) -> None:
        """Flush and remove retired segments now, and start a new generation."""
        self.flush_now()
        self.generation += 1
        self.stale |= not self._checkpoints.is_idle
        if self._retired:
            self._contents.disk.sync_dir(self._contents.directory)
            self._remove(len(self._retired))
            self._contents.disk.sync_dir(self._contents.directory)

    def checkpoint_now(self, *, durably: bool) -> None:
        """Flush and checkpoint on the loop."""
        self.settle()
        contents = self._contents
        disk, directory = contents.disk, contents.directory
        caches = self._write_draft()
        if durably:
            _sync(disk, [], caches or [], [])
        if caches is not None:
            self._adopt_draft(contents.end)
        elif not self.closed:
            disk.remove(f"{directory}/{files.CHECKPOINT}")
        if durably:
            disk.sync_dir(directory)

    def _checkpoint(self) -> Pending[None]:
        if self.closed:
            return Pending.of(None)
        contents = self._contents
        generation, end, retired = self.generation, contents.end, len(self._retired)
        caches = self._write_draft()
        job = partial(_sync, contents.disk, [], caches or [], [contents.directory])
        done: Pending[None] = Pending()

        def after_flush(flush: Pending[None]) -> None:
            if flush.error is not None or generation != self.generation:
                done.follow(flush)
            else:
                contents.disk.run(job).then(after_caches)

        def after_caches(sync: Pending[None]) -> None:
            self._note_failure(sync, generation)
            if self.failure is not None:
                return done.fail(self.failure)
            if generation == self.generation and caches is not None:
                self._adopt_draft(end)
            remove(retired)

        def remove(count: int) -> None:
            if generation == self.generation:
                self._remove(min(count, MAX_REMOVALS_A_TURN))
                if count > MAX_REMOVALS_A_TURN:
                    return contents.clock.call_soon(partial(remove, count - MAX_REMOVALS_A_TURN))
            done.resolve(None)

        self.flush().then(after_flush)
        return done

    def _write_draft(self) -> list[str] | None:
        """Write indexes, a snapshot and the next checkpoint. Return the files to sync."""
        contents = self._contents
        draft = f"{contents.directory}/{_DRAFT}"
        self.snapshot(contents.end)
        try:
            for segment in contents.segments:
                if not segment.is_saved:
                    self._unsynced_caches += segment.save_indexes()
            # A new file, or a power loss could leave an older draft's bytes as the checkpoint.
            contents.disk.remove(draft)
            files.write_new(contents.disk, draft, checkpoint.encode(contents))
        except OSError as error:
            logger.warning("no checkpoint for %s: %s", contents.directory, error)
            return None
        caches, self._unsynced_caches, self.stale = self._unsynced_caches, [], False
        return [*dict.fromkeys(caches), draft]

    def _adopt_draft(self, end: int) -> None:
        contents = self._contents
        directory = contents.directory
        assert end <= self.flushed, "a checkpoint of records that are not synced"
        try:
            contents.disk.rename(f"{directory}/{_DRAFT}", f"{directory}/{files.CHECKPOINT}")
        except OSError as error:
            logger.warning("no checkpoint for %s: %s", directory, error)
            contents.disk.remove(f"{directory}/{files.CHECKPOINT}")
            return
        self.checkpointed = end
        # Those of retired segments go with them.
        bases = {segment.base for segment in (*self._retired, *contents.segments)}
        spare = [offset for offset in contents.snapshots if offset <= end and offset not in bases]
        first = contents.segments[0].base
        recent = [offset for offset in spare[-MAX_SPARE_SNAPSHOTS:] if offset > first]
        contents.remove_snapshots([offset for offset in spare if offset not in recent])

    # Retirement

    def retire(self, segments: list[Segment]) -> Pending[None]:
        """Remove the files of segments that have left the log, once their leaving is durable."""
        for segment in segments:
            segment.close()
        self._retired += segments
        return self.checkpoint()

    def _remove(self, count: int) -> None:
        contents, disk, doomed = self._contents, self._contents.disk, []
        for segment in self._retired[:count]:
            name = segment.path(files.LOG + files.DELETED)
            try:
                disk.rename(segment.path(), name)
                doomed.append(name)
            except OSError:
                # A full disk may have no room even for a longer name.
                disk.remove(segment.path())
            for suffix in files.INDEXES:
                disk.remove(segment.path(suffix))
            if segment.base in contents.snapshots:
                contents.remove_snapshots([segment.base])
        del self._retired[:count]
        if doomed:
            files.remove_later(disk, doomed)

    # Closing

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        segments = self._contents.segments
        try:
            self.flush_now()
            if segments[-1].has_file and (self._retired or not self.is_checkpointed):
                size = sum(segment.size for segment in segments)
                self.checkpoint_now(durably=size > MAX_RESCAN_BYTES)
        finally:
            self.abandon()

    def abandon(self) -> None:
        self.closed = True
        self.generation += 1
        for segment in self._contents.segments:
            segment.close()


def _sync(disk: Disk, open_files: list[File], names: list[str], directories: list[str]) -> None:
    for file in open_files:
        file.sync()
    for name in names:
        disk.sync_file(name)
    for directory in directories:
        disk.sync_dir(directory)
