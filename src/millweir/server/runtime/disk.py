"""The `Disk` port on a real file system: the data directory, and the jobs that wait for it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from millweir.server.pending import Pending
from millweir.server.runtime.descriptors import DescriptorCache
from millweir.server.runtime.disk_threads import DiskThreads
from millweir.server.runtime.fresh_writes import OpenWatcher
from millweir.server.runtime.local_file import DataRoot, Displaced, LocalFile, sync_data
from millweir.server.runtime.page_cache import is_cached
from millweir.server.runtime.reserve import Reserve

T = TypeVar("T")

GENTLE_NICENESS = 12
"""Lets a request take the core at once. Not the lowest, since such a thread may hold the GIL."""

RESERVE_FILE = ".reserve"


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
        self._place = DataRoot(self._root, on_displaced)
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
                import shutil  # It would add 5 ms to every start.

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
            sync_data(descriptor.fileno)

    def sync_dir(self, directory: str) -> None:
        descriptor = self._cache.open_once(self._root + directory, os.O_RDONLY)
        os.fsync(descriptor.fileno)

    def space(self) -> tuple[int, int]:
        usage = os.statvfs(self._root)
        return usage.f_blocks * usage.f_frsize, usage.f_bavail * usage.f_frsize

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
