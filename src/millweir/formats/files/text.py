"""Bytes in a person's encoding, as blocks of UTF-8.

A block is passed on as soon as it arrives, so a slow pipe is never kept waiting for more.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from millweir.formats.files.reading import BadFile

MAX_RECORD_BYTES = 64 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")


class Block(NamedTuple):
    line: int
    """The number of its first line, from 1."""
    text: bytes


def peek(pieces: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to tell a file's kind, and all the pieces again."""
    rest = iter(pieces)
    head = b""
    while len(head) < 8 and not head.endswith(b"\n") and (piece := next(rest, b"")):
        head += piece
    return head, chain([head], rest)


def narrow(pieces: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    """Without a byte order mark, and in UTF-8 if the encoding is given or is a wide one."""
    head, pieces = peek(pieces)
    if encoding := encoding or _wide_encoding(head):
        pieces = _transcode(pieces, encoding)
    for first in filter(None, pieces):
        yield first.removeprefix(codecs.BOM_UTF8)
        break
    yield from pieces


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:64:2], head[1:64:2]
    if len(odd) >= 2 and all(even) and odd.count(0) > len(odd) // 2:
        return "utf-16-le"
    if len(odd) >= 2 and all(odd) and even.count(0) > len(even) // 2:
        return "utf-16-be"
    return None


def _transcode(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        "".encode(encoding)
    except LookupError:
        raise BadFile(f"there is no text encoding {encoding!r}") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for piece in pieces:
            text = decoder.decode(piece)
            line += text.count("\n")
            yield text.encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise BadFile(f"line {line} is not valid {encoding}: {error.reason}") from None
    except UnicodeError as error:
        raise BadFile(f"it is not valid {encoding}: {error}") from None


def with_plain_line_ends(pieces: Iterable[bytes], *, lone_returns: bool) -> Iterator[bytes]:
    """CRLF as LF, and with `lone_returns` a CR too."""
    held = b""
    for piece in pieces:
        text = held + piece
        if b"\r" in text:
            text, held = (text[:-1], b"\r") if text.endswith(b"\r") else (text, b"")
            text = text.replace(b"\r\n", b"\n")
            text = text.replace(b"\r", b"\n") if lone_returns else text
        yield text


def blocks(pieces: Iterable[bytes], *, cut_after: bytes = b"\n") -> Iterator[Block]:
    """Blocks that end with one of the bytes `cut_after`, but for the last."""
    line, held = 1, bytearray()
    for piece in pieces:
        end = max(map(piece.rfind, cut_after)) + 1
        if end:
            text = bytes(held) + piece[:end]
            yield Block(line, text)
            line += text.count(b"\n")
            held.clear()
        held += piece[end:]
        if len(held) > MAX_RECORD_BYTES:
            raise BadFile(f"line {line} is longer than {MAX_RECORD_BYTES >> 20} MiB")
    if held:
        yield Block(line, bytes(held))


def as_utf8(source: Iterable[Block]) -> Iterator[Block]:
    """The first line that goes beyond ASCII tells UTF-8 from Windows-1252."""
    encoding = None
    for block in source:
        if block.text.isascii():
            yield block
            continue
        encoding = encoding or ("UTF-8" if _starts_as_utf8(block.text) else "Windows-1252")
        try:
            text = block.text.decode(encoding)
        except UnicodeDecodeError as error:
            line = block.line + block.text.count(b"\n", 0, error.start)
            raise _mixed(line, encoding) from None
        if encoding == "UTF-8":
            yield block
        else:
            _refuse_utf8_lines(block)
            yield Block(block.line, text.encode())


def _starts_as_utf8(text: bytes) -> bool:
    found = _BEYOND_ASCII.search(text)
    return _is_utf8(text[found.start() if found else 0 :].partition(b"\n")[0])


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _refuse_utf8_lines(block: Block) -> None:
    if not block.text.decode(errors="ignore").isascii():
        for line, text in enumerate(block.text.split(b"\n"), block.line):
            if not text.isascii() and _is_utf8(text):
                raise _mixed(line, "Windows-1252")


def _mixed(line: int, encoding: str) -> BadFile:
    return BadFile(
        f"line {line} is not {encoding}, which the file began as; "
        "save it in one encoding, or name that with --encoding"
    )
