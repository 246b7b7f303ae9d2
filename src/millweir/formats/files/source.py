"""A file or a pipe as pieces of bytes, unzipped if it is gzip."""

from __future__ import annotations

import gzip
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import IO, Self, cast

from millweir.formats.files.reading import BadFile
from millweir.formats.files.text import peek

_PIECE = 1 << 20


class Source:
    """`path` None is standard input. `progress` goes from 0 to 1, or is None for a pipe."""

    def __init__(self, path: Path | None) -> None:
        self.progress: float | None = None
        name = path.name.lower().removesuffix(".gz") if path else ""
        self.suffix = Path(name).suffix
        self._path = path
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        raw = self._closing.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer
        self._file: IO[bytes] = raw
        self._zipped = cast(BufferedReader, raw).peek(2).startswith(b"\x1f\x8b")
        status = os.fstat(raw.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) and raw.tell() == 0 else 0
        self.head, self._unread = peek(self._read())
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def pieces(self) -> Iterator[bytes]:
        """The bytes as they come, from the start. A pipe has them once, unless made `whole`."""
        if not self._size:
            return self._unread
        self._file.seek(0)
        return self._read()

    def whole(self) -> IO[bytes]:
        """All of it, in a file that can seek. A pipe is read to its end, into a temporary file."""
        if self._zipped or not self._size:
            copy = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            copy.writelines(self.pieces())
            self._file, self._size, self._zipped = copy, copy.tell(), False
        return self._file

    def _read(self) -> Iterator[bytes]:
        stream = gzip.GzipFile(fileobj=self._file, mode="rb") if self._zipped else self._file
        read = stream.read if self._size else cast(BufferedReader, stream).read1
        try:
            while piece := read(_PIECE):
                if self._size:
                    self.progress = self._file.tell() / self._size
                yield piece
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadFile(f"its gzip stream is damaged: {error}") from None
