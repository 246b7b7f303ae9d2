"""File descriptors: any number of open files share a limited number of them.

A file that has lost its descriptor reopens on use. A descriptor closes when its last reference
goes, so a slice or a background job that holds one is never left with a number that the kernel has
given to another file.
"""

from __future__ import annotations

import errno
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol


class Descriptor:
    __slots__ = ("_open_numbers", "fileno")

    def __init__(self, fileno: int, open_numbers: set[int]) -> None:
        self.fileno = fileno
        self._open_numbers = open_numbers
        open_numbers.add(fileno)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        self._open_numbers.discard(self.fileno)
        close(self.fileno)


class OpenFile(Protocol):
    """An open file, as the cache sees it."""

    path: str
    closed: bool
    used: bool
    descriptor: Descriptor | None


class DescriptorCache:
    """Takes descriptors from files not used lately, by second chance: a use only sets a flag."""

    def __init__(self, capacity: int) -> None:
        self.open_numbers: set[int] = set()
        # Slices may pin a few descriptors beyond the cache's own, within the same total.
        self.limit = max(capacity, 2)
        self._capacity = self.limit - max(self.limit // 4, 1)
        self._holders: OrderedDict[OpenFile, None] = OrderedDict()
        self._lock = threading.Lock()

    def attach(self, file: OpenFile, flags: int = 0) -> Descriptor:
        with self._lock:
            if file.closed:
                raise OSError(errno.EBADF, "the file was closed", file.path)
            if file.descriptor is not None:
                return file.descriptor
            while len(self._holders) >= self._capacity:
                self._evict()
            fileno = self._open(file.path, os.O_RDWR | flags)
            descriptor = file.descriptor = Descriptor(fileno, self.open_numbers)
            self._holders[file] = None
            return descriptor

    def open_once(self, path: str, flags: int) -> Descriptor:
        with self._lock:
            return Descriptor(self._open(path, flags), self.open_numbers)

    def detach(self, file: OpenFile) -> None:
        with self._lock:
            file.closed = True
            file.descriptor = None
            self._holders.pop(file, None)

    def clear(self) -> None:
        for file in list(self._holders):
            self.detach(file)

    def _open(self, path: str, flags: int) -> int:
        while True:
            try:
                return os.open(path, flags, 0o600)
            except OSError as error:
                # The process or the system has run out of descriptors; ours can be spared.
                if error.errno not in (errno.EMFILE, errno.ENFILE) or not self._holders:
                    raise
                self._evict()

    def _evict(self) -> None:
        while True:
            file, _ = self._holders.popitem(last=False)
            if not file.used:
                file.descriptor = None
                return
            file.used = False
            self._holders[file] = None
