"""The data directory and its files, on a real file system.

A descriptor outlives its file's name. So the directory and the segments being written are checked
to be still in place, and once one is not, nothing more is written.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NoReturn, TypeVar

from millweir.records.chunks import Bytes
from millweir.server.log.files import LOG
from millweir.server.pending import Pending
from millweir.server.runtime.descriptors import Descriptor, DescriptorCache
from millweir.server.runtime.disk_threads import DiskThreads
from millweir.server.runtime.fresh_writes import MIN_APPEND_BYTES, FreshWrites, OpenWatcher
from millweir.server.runtime.page_cache import is_cached, peek_if_cached, read_if_cached
from millweir.server.runtime.reserve import Reserve

T = TypeVar("T")

GENTLE_NICENESS = 12
"""Lets a request take the core at once. Not the lowest, since such a thread may hold the GIL."""

MIN_SLICE_BYTES = 32 * 1024
"""Below this, copying the bytes costs less than a `sendfile` of their own."""

MAX_UNCHECKED_S = 0.1
"""For how long appends trust that their segment is in place. A sync always checks."""

RESERVE_FILE = ".reserve"

if sys.platform == "darwin":
    import fcntl

    def _sync_data(fileno: int) -> None:
        # A plain fsync on macOS leaves the data in the drive's cache.
        fcntl.fcntl(fileno, fcntl.F_FULLFSYNC)

else:
    _sync_data = os.fdatasync


class Displaced(OSError):
    """Something that the node writes to was removed or replaced under it."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ESTALE, "it was removed or replaced while in use", path)


class _Root:
    """The data directory that the node started on, which its path may cease to name."""

    def __init__(self, path: str, on_displaced: Callable[[Displaced], object]) -> None:
        self.path = path
        self._on_displaced = on_displaced
        self._displaced: str | None = None
        self._descriptor = Descriptor(os.open(path, os.O_RDONLY), set())

    def check(self) -> None:
        if self._displaced is not None:
            raise Displaced(self._displaced)
        if not _is_at(self.path, self._descriptor):
            self.report(self.path)

    def report(self, path: str) -> NoReturn:
        self._displaced = path
        self._on_displaced(Displaced(path))
        raise Displaced(path)


def _is_at(path: str, descriptor: Descriptor, size: int | None = None) -> bool:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return os.path.samestat(found, os.fstat(descriptor.fileno)) and size in (None, found.st_size)


class DiskSlice:
    """A range of a file, for `sendfile`. `fileno` is valid for as long as this object lives."""

    __slots__ = ("_descriptor", "_size", "fileno", "is_intact", "position")

    def __init__(self, descriptor: Descriptor, position: int, size: int) -> None:
        self._descriptor = descriptor
        self._size = size
        self.fileno = descriptor.fileno
        self.position = position
        self.is_intact: Callable[[bytes], bool] | None = None

    def __len__(self) -> int:
        return self._size

    def read(self) -> bytes:
        return os.pread(self.fileno, self._size, self.position)


class LocalFile:
    __slots__ = (
        "_cache",
        "_check_at",
        "_fresh",
        "_root",
        "closed",
        "descriptor",
        "path",
        "size",
        "used",
    )

    def __init__(
        self, cache: DescriptorCache, root: _Root, watcher: OpenWatcher, path: str
    ) -> None:
        self._fresh = FreshWrites(watcher if path.endswith(LOG) else None)
        self._cache = cache
        self._root = root
        self._check_at = 0.0
        self.path = path
        self.closed = False
        self.used = False
        self.descriptor: Descriptor | None = None
        descriptor = cache.attach(self, os.O_CREAT)
        self.size = os.fstat(descriptor.fileno).st_size

    def append(self, data: Bytes) -> None:
        descriptor = self.descriptor or self._reopen_to_write()
        if (now := monotonic()) >= self._check_at:
            self._check_place(descriptor, self.size)
            self._check_at = now + MAX_UNCHECKED_S
        self.used = True
        size = len(data)
        if size >= MIN_APPEND_BYTES or self._fresh.marks:
            self._fresh.before_append(descriptor.fileno, self.size, size, now)
        try:
            written = os.pwrite(descriptor.fileno, data, self.size)
            while written < size:
                rest = memoryview(data)[written:]
                written += os.pwrite(descriptor.fileno, rest, self.size + written)
        except OSError as error:
            # If even this fails, the torn bytes are overwritten, or stop the node and are cut.
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor.fileno, self.size)
            error.filename = self.path
            raise
        self.size += size

    def read(self, position: int, size: int) -> bytes:
        descriptor = self.descriptor or self._cache.attach(self)
        self.used = True
        return os.pread(descriptor.fileno, size, position)

    def read_cached(self, position: int, size: int) -> bytes | None:
        descriptor = self.descriptor or self._cache.attach(self)
        self.used = True
        return read_if_cached(descriptor.fileno, position, max(min(size, self.size - position), 0))

    def peek(self, position: int, size: int) -> memoryview | None:
        descriptor = self.descriptor or self._cache.attach(self)
        self.used = True
        return peek_if_cached(descriptor.fileno, position, max(min(size, self.size - position), 0))

    def is_fresh(self, start: int, stop: int) -> bool:
        descriptor = self.descriptor
        if descriptor is None or stop - start < MIN_SLICE_BYTES:  # A check of so few costs less.
            return False
        return self._fresh.covers(descriptor.fileno, start, stop, self.size, monotonic())

    def slice(self, position: int, size: int) -> DiskSlice:
        self.used = True
        return DiskSlice(self.descriptor or self._cache.attach(self), position, size)

    def chunk(self, position: int, size: int) -> bytes | DiskSlice:
        descriptor = self.descriptor or self._cache.attach(self)
        self.used = True
        if len(self._cache.open_numbers) >= self._cache.limit:
            return os.pread(descriptor.fileno, size, position)
        if size < MIN_SLICE_BYTES and (data := read_if_cached(descriptor.fileno, position, size)):
            return data
        return DiskSlice(descriptor, position, size)

    def truncate(self, size: int) -> None:
        descriptor = self.descriptor or self._cache.attach(self)
        self._fresh.before_truncate(self.size)
        os.ftruncate(descriptor.fileno, size)
        self.size = size

    def sync(self) -> None:
        try:
            descriptor = self.descriptor or self._reopen_to_write()
        except OSError:
            if self.closed:
                return
            raise
        try:
            _sync_data(descriptor.fileno)
        except OSError as error:
            error.filename = self.path
            raise
        self._check_place(descriptor, None)  # the loop may be changing the size

    def close(self) -> None:
        self._fresh.forget()
        self._cache.detach(self)

    def _reopen_to_write(self) -> Descriptor:
        self._check_at = 0.0
        try:
            return self._cache.attach(self)
        except (FileNotFoundError, NotADirectoryError):
            self._report_if_segment()
            raise

    def _check_place(self, descriptor: Descriptor, size: int | None) -> None:
        """Only its size tells a file from one that took its place while it had no descriptor."""
        self._root.check()
        if not _is_at(self.path, descriptor, size):
            self._report_if_segment()

    def _report_if_segment(self) -> None:
        # The node closes a segment before it moves it. A draft may go with its deleted topic.
        if self.path.endswith(LOG) and not self.closed:
            self._root.report(self.path)


class LocalDisk:
    def __init__(
        self,
        root: Path,
        call_from_thread: Callable[[Callable[[], object]], object],
        max_open_files: int,
        on_displaced: Callable[[Displaced], object] = lambda _: None,
    ) -> None:
        """`on_displaced` may be called on any thread."""
        self._root = os.path.join(os.path.abspath(root), "")
        self._place = _Root(self._root, on_displaced)
        self._reserve = Reserve(self._root + RESERVE_FILE)
        self._call_from_thread = call_from_thread
        self._cache = DescriptorCache(max_open_files)
        self._watcher = OpenWatcher()
        self._threads = DiskThreads()
        self._gentle_threads = DiskThreads(GENTLE_NICENESS)
        self._closed = False

    def keep_up(self, landmark: str) -> None:
        """Check that the directory and that file in it are still there, and refill the reserve."""
        self._place.check()
        try:
            os.stat(self._root + landmark)
        except FileNotFoundError:
            self._place.report(self._root + landmark)
        self._reserve.refill()

    def open(self, path: str) -> LocalFile:
        return self._change_names(
            partial(LocalFile, self._cache, self._place, self._watcher, self._root + path)
        )

    def exists(self, path: str) -> bool:
        return os.access(self._root + path, os.F_OK)

    def names(self, directory: str) -> list[str]:
        return sorted(os.listdir(self._root + directory))

    def make_dir(self, directory: str) -> None:
        self._place.check()
        os.makedirs(self._root + directory, 0o700, exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        self._change_names(partial(os.replace, self._root + source, self._root + target))

    def remove(self, path: str) -> None:
        self._place.check()
        full = self._root + path
        with contextlib.suppress(FileNotFoundError):
            if os.path.isdir(full) and not os.path.islink(full):
                shutil.rmtree(full)
            else:
                os.unlink(full)

    def read_file(self, path: str) -> bytes | None:
        try:
            descriptor = self._cache.open_once(self._root + path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return os.pread(descriptor.fileno, os.fstat(descriptor.fileno).st_size, 0)

    def is_cached(self, path: str) -> bool:
        try:
            descriptor = self._cache.open_once(self._root + path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return True
        return is_cached(descriptor.fileno, 0, os.fstat(descriptor.fileno).st_size)

    def modified_ms(self, path: str) -> int:
        return os.stat(self._root + path).st_mtime_ns // 1_000_000

    def replace_file(self, path: str, data: bytes) -> None:
        draft = path + ".tmp"

        def write() -> None:
            with contextlib.closing(self.open(draft)) as file:
                file.truncate(0)
                file.append(data)
                file.sync()

        self._reserve.spend_on(write)
        self.rename(draft, path)
        self.sync_dir(path.rpartition("/")[0])

    def sync_file(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            descriptor = self._cache.open_once(self._root + path, os.O_RDONLY)
            _sync_data(descriptor.fileno)

    def sync_dir(self, directory: str) -> None:
        descriptor = self._cache.open_once(self._root + directory, os.O_RDONLY)
        os.fsync(descriptor.fileno)

    def space(self) -> tuple[int, int]:
        usage = shutil.disk_usage(self._root)
        return usage.total, usage.free

    def run(self, job: Callable[[], T], *, gently: bool = False) -> Pending[T]:
        pending: Pending[T] = Pending()
        threads = self._gentle_threads if gently else self._threads

        def work() -> None:
            try:
                settle = partial(pending.resolve, job())
            except Exception as error:
                settle = partial(pending.fail, error)
            if not self._closed:
                self._call_from_thread(partial(self._finish, threads, settle))

        if not self._closed:
            threads.submit(work)
        return pending

    def close(self) -> None:
        """Wait for the jobs already started, whose results are dropped, and close every file."""
        self._closed = True
        self._threads.join()
        self._gentle_threads.join()
        self._cache.clear()
        self._watcher.close()

    def _change_names(self, change: Callable[[], T]) -> T:
        """Deletion and retention need new names. Half of the reserve stays for a start."""
        self._place.check()
        return self._reserve.spend_on(change, keep_share=0.5)

    def _finish(self, threads: DiskThreads, settle: Callable[[], None]) -> None:
        threads.unfinished -= 1
        if not self._closed:
            settle()
