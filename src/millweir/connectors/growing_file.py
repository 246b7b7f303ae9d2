"""A file that someone may still be writing: who has it open, and what its first bytes hold."""

from __future__ import annotations

import glob
import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from millweir.formats.files.formats import read_rows
from millweir.formats.files.reading import BadFile, FileOptions, Say
from millweir.formats.files.source import Source


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


def stamp_of(path: Path) -> Stamp | None:
    """None unless it is a regular file."""
    with suppress(OSError):
        if stat.S_ISREG((status := path.stat()).st_mode):
            return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return None


def open_for_writing() -> set[str]:
    """The files being written by the processes that Linux lets this one see."""
    paths = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths


class _Record(NamedTuple):
    number: int
    place: str
    value: bytes | None


class GrowingFile:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self.path = path
        self._options = options

    def sha256(self, size: int) -> str:
        with io.BufferedReader(_Start(self.path, size)) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def start(self, size: int) -> Iterator[Source]:
        """The file as it was when it had this size."""
        with io.BufferedReader(_Start(self.path, size), 1 << 16) as file:
            yield Source(file, self.path.name)

    def records_to_skip(self, sent_size: int, size: int, say: Say) -> int:
        """How many of the records in `size` bytes were sent, and whole, with the first bytes."""
        with self.start(sent_size) as before:
            last = self._record(before, None)
        if last is None:
            return 0
        with self.start(size) as now:
            same = self._record(now, last.number)
        if same is None or same.place != last.place:
            raise BadFile("what was added changes how its first lines read; give it a new name")
        if before.ends_mid_line and same.value != last.value:
            say(f"{last.place} was sent before its writer had finished it, and is sent again whole")
            return last.number - 1
        return last.number

    def _record(self, source: Source, number: int | None) -> _Record | None:
        """The record of that number, or the last. As text, since more rows can change a type."""
        found, count = None, 0
        for rows in read_rows(source, self._options, lambda _: None, kinds={}):
            index = min(len(rows.values), number - count) if number else len(rows.values)
            found = _Record(count := count + index, rows.place(index - 1), rows.values[index - 1])
            if count == number:
                break
        return found


class _Start(io.FileIO):
    """A file that ends after `size` bytes, whatever is added to it."""

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path)
        self._size = size

    def readall(self) -> bytes:
        left = max(self._size - self.tell(), 0)
        return super().readall()[:left]

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: max(self._size - self.tell(), 0)])

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return super().seek(self._size + offset)
        return super().seek(offset, whence)
