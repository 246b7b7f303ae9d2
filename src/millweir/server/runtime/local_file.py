"""The `File` port on a real file system.

A descriptor outlives its file's name. So the data directory and the segments being written are
checked to be still in place, and once one is not, nothing more is written.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import NoReturn

from millweir.records.chunks import Bytes
from millweir.server.log.files import LOG
from millweir.server.runtime.descriptors import Descriptor, DescriptorCache
from millweir.server.runtime.fresh_writes import MIN_APPEND_BYTES, FreshWrites, OpenWatcher
from millweir.server.runtime.page_cache import peek_if_cached, read_if_cached

MIN_SLICE_BYTES = 32 * 1024
"""Below this, copying the bytes costs less than a `sendfile` of their own."""

MAX_UNCHECKED_S = 0.1
"""For how long appends trust that their segment is in place. A sync always checks."""

if sys.platform == "darwin":
    import fcntl

    def sync_data(fileno: int) -> None:
        # A plain fsync on macOS leaves the data in the drive's cache.
        fcntl.fcntl(fileno, fcntl.F_FULLFSYNC)

else:
    sync_data = os.fdatasync


class Displaced(OSError):
    """Something that the node writes to was removed or replaced under it."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ESTALE, "it was removed or replaced while in use", path)


class DataRoot:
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
        self, cache: DescriptorCache, root: DataRoot, watcher: OpenWatcher, path: str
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
            sync_data(descriptor.fileno)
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
