"""A file or a pipe as blocks of text, each passed on as soon as it arrives."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import webencodings

from millweir.formats.files.reading import BadFile

MAX_RECORD_BYTES = 64 << 20
MAX_SPOOL_BYTES = 1 << 30
_PIECE = 1 << 20
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


class Source:
    """`progress` goes from 0 to 1, and is None for a pipe, which can be read only once."""

    def __init__(self, file: IO[bytes], name: str = "") -> None:
        self.suffix = os.path.splitext(re.sub(r"\.(gz|bz2|xz)$", "", name.lower()))[1]
        self.ends_mid_line, self.record_ends = False, "\r\n"
        self._open(file)

    def _open(self, file: Any) -> None:
        self._file, self._size = file, 0
        if file.seekable() and file.tell() == 0:
            self._size, _ = file.seek(0, os.SEEK_END), file.seek(0)
        self.progress = 0.0 if self._size else None
        unpackers = (each for magic, each in _UNPACKERS.items() if re.match(magic, file.peek(10)))
        self._stream = next(unpackers, lambda plain: plain)(file)
        with _unpacking():
            self.head = self._stream.peek(_PIECE)

    def make_rereadable(self, *, unpacked: bool = False) -> Any:
        """Copies a pipe to a temporary file, and with `unpacked` a compressed file too."""
        if not self._size or (unpacked and self._stream is not self._file):
            copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this source
            for piece in self._pieces():
                if copy.tell() + len(piece) > MAX_SPOOL_BYTES:
                    limit = f"{MAX_SPOOL_BYTES >> 30} GiB, the limit of a temporary copy"
                    raise BadFile(f"it is over {limit}; save it unpacked, and name that file")
                copy.write(piece)
            copy.seek(0)
            self._open(copy)
        return self._file

    def _pieces(self) -> Iterator[bytes]:
        with _unpacking():
            if self._size:
                self._stream.seek(0)
            while piece := (self._stream.read if self._size else self._stream.read1)(_PIECE):
                self.progress = self._file.tell() / self._size if self._size else None
                yield piece

    def blocks(self, encoding: str | None, ends: str, errors: str = "strict") -> Iterator[str]:
        """The text from its start, cut only after one of the characters `ends`, and not in CRLF."""
        line, held = 1, ""
        try:
            for text in webencodings.iter_decode(self._pieces(), codec(encoding), errors)[0]:
                line += text.count("\n")
                if end := max(map(text.removesuffix("\r").rfind, ends)) + 1:
                    yield held + text[:end]
                    held = ""
                held += text[end:]
                if len(held) > MAX_RECORD_BYTES:
                    raise BadFile(f"line {line} is longer than {MAX_RECORD_BYTES >> 20} MiB")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise BadFile(
                f"line {line} is not valid {getattr(error, 'encoding', encoding)}; name the file's "
                "encoding, such as --encoding windows-1252 for Excel's CSV in Western languages"
            ) from None
        self.ends_mid_line = held[-1:] not in self.record_ends
        yield from filter(None, [held])


def codec(name: str | None) -> webencodings.Encoding:
    """By Python's names, which cover more than the web's, such as cp850."""
    return webencodings.Encoding(name or "utf-8", codecs.lookup(name or "utf-8"))


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):
            raise
        raise BadFile(f"its compressed data is damaged: {error}") from None
