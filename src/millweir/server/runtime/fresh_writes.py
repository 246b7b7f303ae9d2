"""Which bytes of a segment file are still just what the node appended, and so need no check.

They are fresh while all of this holds:

- They were appended less than `MAX_AGE_S` ago.
- Nobody else had the file open then, or has opened it since, and its size is what the node made it.
- Their pages are in memory, and the process has read nothing from any disk since. With nobody else
  to read the file, no page can then have been evicted and brought back.

Only Linux tells all that, and only of a file system on a block device. Elsewhere nothing is fresh.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from struct import Struct
from typing import NamedTuple

from millweir.server.runtime.page_cache import is_cached

MAX_AGE_S = 60.0
MIN_APPEND_BYTES = 8 << 10
"""A smaller append makes nothing fresh by itself, so a log of such appends pays nothing."""
MAX_WATCHES = 1024
"""The kernel limits them for each user, so most are left to other programs."""

_MARK_INTERVAL_S = 0.25
_IN_OPEN_ONCE = 0x20 | 0x80000000  # IN_OPEN | IN_ONESHOT
_EVENT = Struct("i12x")
"""The number of its watch, or -1 if events were lost. One about a watched file has no name."""


class OpenWatcher:
    """Tells, through inotify, whether a file has been opened. Safe on any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events = -1
        self._libc: ctypes.PyDLL | None = None
        self._unopened: dict[int, None] = {}  # watches, the oldest first

    def watch(self, fileno: int) -> int | None:
        """Start a watch, unless the file is open elsewhere or the kernel can't tell."""
        # A network or stacked file system has no device of its own, and can change from below.
        if sys.platform != "linux" or not os.major(os.fstat(fileno).st_dev):
            return None
        with self._lock:
            if self._libc is None:
                self._libc = ctypes.PyDLL(None)
            if self._events < 0 and os.path.exists("/proc/self/io"):  # else reads are not counted
                self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._events < 0:
                return None
            self._take_events()
            path, mask = b"/proc/self/fd/%d" % fileno, ctypes.c_uint32(_IN_OPEN_ONCE)
            watch: int = self._libc.inotify_add_watch(self._events, path, mask)
            if watch < 0:
                return None
            self._unopened[watch] = None
            if len(self._unopened) > MAX_WATCHES:
                self._remove(next(iter(self._unopened)))
            if _is_only_open_here(fileno):  # Asked second, so that no open falls between the two.
                return watch
            self._remove(watch)
            return None

    def is_unopened(self, watch: int) -> bool:
        with self._lock:
            if watch in self._unopened:
                self._take_events()
            return watch in self._unopened

    def unwatch(self, watch: int) -> None:
        with self._lock:
            self._remove(watch)

    def close(self) -> None:
        with self._lock:
            if self._events >= 0:
                os.close(self._events)
            self._events = -1
            self._unopened.clear()

    def _remove(self, watch: int) -> None:
        if self._libc is not None and watch in self._unopened:
            del self._unopened[watch]
            self._libc.inotify_rm_watch(self._events, watch)

    def _take_events(self) -> None:
        with suppress(BlockingIOError):
            while True:
                for (watch,) in _EVENT.iter_unpack(os.read(self._events, 4096)):
                    for ended in [watch] if watch >= 0 else list(self._unopened):
                        self._remove(ended)


def _is_only_open_here(fileno: int) -> bool:
    """The kernel grants a write lease only then. It is given back at once."""
    if sys.platform != "linux":
        return False
    try:
        # An open in between would send SIGIO, which kills. This signal is ignored.
        fcntl.fcntl(fileno, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fileno, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(fileno, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _blocks_read() -> int:
    """By all of this process's threads, with what the kernel read ahead for them."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


class _Mark(NamedTuple):
    """How things stood before the bytes from `position` on were appended."""

    position: int
    time: float
    blocks_read: int


class FreshWrites:
    """Of one file. Without a watcher, nothing in it is ever fresh."""

    __slots__ = ("_floor", "_next_mark_at", "_watch", "_watcher", "marks")

    def __init__(self, watcher: OpenWatcher | None) -> None:
        self._watcher = watcher
        self._watch: int | None = None
        self._next_mark_at = 0.0
        self._floor = 0
        self.marks: list[_Mark] = []
        """The oldest first. While there are any, `before_append` must hear of every append."""

    def before_append(self, fileno: int, file_size: int, size: int, now: float) -> None:
        # A file can be cut short without being opened, and this append would fill it with zeros.
        if self.marks and os.lseek(fileno, 0, os.SEEK_END) != file_size:
            self.forget()
        if now < self._next_mark_at or self._watcher is None:
            return
        self._drop_stale_marks(now)
        if size >= MIN_APPEND_BYTES and file_size >= self._floor:
            self._next_mark_at = now + _MARK_INTERVAL_S
            if self._watch is None:
                self._watch = self._watcher.watch(fileno)
            if self._watch is not None:
                self.marks.append(_Mark(file_size, now, _blocks_read()))
        else:
            self._next_mark_at = now + _MARK_INTERVAL_S if self.marks else 0.0

    def before_truncate(self, file_size: int) -> None:
        """A reader may still hold a range of the old bytes, which new ones must not pass for."""
        self._floor = max(self._floor, file_size)
        self.forget()

    def covers(self, fileno: int, start: int, stop: int, file_size: int, now: float) -> bool:
        marks = self.marks
        if not marks or not marks[0].position <= start < stop <= file_size:
            return False
        if os.lseek(fileno, 0, os.SEEK_END) != file_size:
            self.forget()
        if not marks or not is_cached(fileno, start, stop - start):
            return False
        self._drop_stale_marks(now)  # Last, since a job may be reading the pages back meanwhile.
        return bool(marks) and marks[0].position <= start

    def forget(self) -> None:
        self.marks.clear()
        if self._watcher is not None and self._watch is not None:
            self._watcher.unwatch(self._watch)
        self._watch = None

    def _drop_stale_marks(self, now: float) -> None:
        if self._watcher is None or self._watch is None:
            return
        if not self._watcher.is_unopened(self._watch):
            return self.forget()
        marks, blocks_read = self.marks, _blocks_read()
        while marks and (marks[0].time + MAX_AGE_S <= now or marks[0].blocks_read != blocks_read):
            del marks[0]
