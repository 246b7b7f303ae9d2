"""A file that reserves disk space for the small writes that freeing a full disk takes.

It shrinks a step at a time, and only for a write that has just failed, so producers and other
programs get next to none of it. Several processes may share one.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

MAX_RESERVE_BYTES = 4 << 20
_SHARE_OF_A_SMALL_DISK = 32
_FIRST_STEP = 32 << 10


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    def __init__(self, path: str, is_full: Callable[[Exception], bool] = is_out_of_space) -> None:
        self._path = path
        self._is_full = is_full

    def refill(self) -> None:
        """Grow back to full size, but take at most half of the free space."""
        with suppress(OSError), open(self._path, "ab", opener=_open_privately) as file:
            found = os.fstat(file.fileno())
            held = min(found.st_size, found.st_blocks * 512)  # a copy of it may be sparse
            disk = os.statvfs(self._path)
            size = min(self._full_size(), held + disk.f_bavail * disk.f_frsize // 2)
            if size - held < _FIRST_STEP:
                return
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(bytes(max(size - found.st_size, 0)))

    def spend_on(self, write: Callable[[], T], *, keep_share: float = 0) -> T:
        """Run `write`, and again with more room for as long as it finds the disk full."""
        step = _FIRST_STEP
        while True:
            try:
                return write()
            except Exception as error:
                if not (self._is_full(error) and self._give_up(step, keep_share)):
                    raise
            step *= 2

    def _full_size(self) -> int:
        disk = os.statvfs(self._path)  # Not by `shutil`, whose import slows a node's start.
        return min(MAX_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // _SHARE_OF_A_SMALL_DISK)

    def _give_up(self, step: int, keep_share: float) -> bool:
        with suppress(OSError):
            keep = int(self._full_size() * keep_share)
            if (size := os.lstat(self._path).st_size) > keep and not os.path.islink(self._path):
                os.truncate(self._path, max(size - step, keep))
                return True
        return False


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
