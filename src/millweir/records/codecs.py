"""Kafka's four compression codecs, in the framings that every client reads.

Nothing decompresses to more than `MAX_PLAIN_SIZE`, whatever its headers claim. Large data is
copied in pieces or not at all, so that a thread that works on it leaves the GIL to others.
cramjam is imported on first use, which saves an idle node its memory.
"""

from __future__ import annotations

import mmap
import threading
import zlib
from collections.abc import Callable
from struct import Struct

from millweir.records.batch import HEADER_SIZE, BatchHeader
from millweir.records.chunks import Bytes
from millweir.records.errors import BatchTooLarge, InvalidRecord, OverAllowance, UnsupportedCodec

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
CODEC_NAMES = ("none", "gzip", "snappy", "lz4", "zstd")
MAX_PLAIN_SIZE = 128 << 20
MAX_PLAIN_SIZE_OF_REQUEST = 512 << 20
"""A few kilobytes can hold a batch of the largest size, and a request thousands of those."""

_GZIP_FRAMING = 31
_GZIP_PIECE = 1 << 20
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + b"\x00\x00\x00\x01\x00\x00\x00\x01"
_XERIAL_BLOCK = 32 << 10
_XERIAL_SIZE = Struct(">I")
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
# Independent blocks of 64 KB with no checksums, then the checksum of those two bytes.
_LZ4_HEADER = _LZ4_MAGIC + b"\x60\x40\x82"
_LZ4_BLOCK = 64 << 10
_LZ4_STORED = 1 << 31
_LZ4_SIZE = Struct("<I")
_SCRATCH_KEPT = 2 << 20


def plain_records(data: Bytes, position: int, header: BatchHeader) -> Bytes:
    """The records of the batch at `position`, decompressed."""
    body = memoryview(data)[position + HEADER_SIZE : position + header.size]
    codec = header.codec
    return decompress(codec, body) if codec else body


def decompress(codec: int, body: Bytes, allowance: int = MAX_PLAIN_SIZE) -> Bytes:
    """Raises `OverAllowance` rather than go past an `allowance` that is below the limit."""
    if codec == NONE:
        return body
    if not NONE < codec <= ZSTD:
        raise UnsupportedCodec(f"there is no compression codec {codec}")
    size = allowance = min(allowance, MAX_PLAIN_SIZE)  # a stream may fail at its very end
    try:
        plain = _DECOMPRESSORS[codec](memoryview(body), allowance)
        size = len(plain)
        return plain
    except _library_error(codec) as error:
        raise InvalidRecord(f"the records are not valid {CODEC_NAMES[codec]}: {error}") from None
    finally:
        _scratch.decompressed += size


def _library_error(codec: int) -> type[Exception]:
    if codec == GZIP:
        return zlib.error
    import cramjam

    return cramjam.DecompressionError


def decompressed_so_far() -> int:
    """How many bytes this thread has decompressed."""
    return _scratch.decompressed


def compress(codec: int, plain: Bytes) -> Bytes:
    if codec == NONE:
        return plain
    if codec == GZIP:
        return _compress_gzip(memoryview(plain))
    if codec == SNAPPY:
        return _compress_snappy(memoryview(plain))
    if codec == LZ4:
        return _compress_lz4(memoryview(plain))
    if codec == ZSTD:
        import cramjam

        return bytes(cramjam.zstd.compress(plain, level=3))
    raise UnsupportedCodec(f"there is no compression codec {codec}")


def _compress_gzip(plain: memoryview) -> Bytes:
    if len(plain) <= _GZIP_PIECE:
        return zlib.compress(plain, wbits=_GZIP_FRAMING)
    stream, body = zlib.compressobj(wbits=_GZIP_FRAMING), bytearray()
    for start in range(0, len(plain), _GZIP_PIECE):
        body += stream.compress(plain[start : start + _GZIP_PIECE])
    body += stream.flush()
    return body


def _compress_snappy(plain: memoryview) -> bytearray:
    import cramjam

    body = bytearray(_XERIAL_HEADER)
    for start in range(0, len(plain), _XERIAL_BLOCK):
        block = cramjam.snappy.compress_raw(plain[start : start + _XERIAL_BLOCK])
        body += _XERIAL_SIZE.pack(len(block))
        body += memoryview(block)
    return body


def _compress_lz4(plain: memoryview) -> bytearray:
    import cramjam

    # Framed here because cramjam links its blocks, which Java's reader refuses.
    body = bytearray(_LZ4_HEADER)
    for start in range(0, len(plain), _LZ4_BLOCK):
        piece = plain[start : start + _LZ4_BLOCK]
        block = memoryview(cramjam.lz4.compress_block(piece, store_size=False))
        if len(block) < len(piece):
            body += _LZ4_SIZE.pack(len(block))
            body += block
        else:
            body += _LZ4_SIZE.pack(len(piece) | _LZ4_STORED)
            body += piece
    body += _LZ4_SIZE.pack(0)
    return body


def _too_large(allowance: int) -> Exception:
    if allowance < MAX_PLAIN_SIZE:
        return OverAllowance()
    return BatchTooLarge(f"the batch decompresses to more than {MAX_PLAIN_SIZE >> 20} MiB")


def _max_blocks(body: memoryview, allowance: int) -> int:
    """Each block costs a turn of a Python loop. Writers fill one with a kilobyte at the least."""
    return len(body) // 256 + 8 if allowance < MAX_PLAIN_SIZE else MAX_PLAIN_SIZE >> 10


def _decompress_gzip(body: memoryview, allowance: int) -> Bytes:
    stream = zlib.decompressobj(_GZIP_FRAMING)
    plain: bytes | bytearray = b""
    for start in range(0, len(body), _GZIP_PIECE):
        piece: Bytes = body[start : start + _GZIP_PIECE]
        while piece and not stream.eof:
            if plain and type(plain) is bytes:
                plain = bytearray(plain)
            plain += stream.decompress(piece, min(allowance + 1, _SCRATCH_KEPT))
            if len(plain) > allowance:
                raise _too_large(allowance)
            piece = stream.unconsumed_tail
        if stream.eof:
            if not stream.unused_data and start + _GZIP_PIECE >= len(body):
                return plain
            break
    raise InvalidRecord("the records are not exactly one gzip stream")


def _decompress_snappy(body: memoryview, allowance: int) -> Bytes:
    import cramjam

    is_framed = body[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC
    blocks = _xerial_blocks(body, allowance) if is_framed else [body]
    sizes = [cramjam.snappy.decompress_raw_len(block) for block in blocks]
    if (total := sum(sizes)) > allowance:
        raise _too_large(allowance)
    plain = bytearray(total) if total <= _SCRATCH_KEPT else memoryview(_mapping(total))
    rest = memoryview(plain)
    for block, size in zip(blocks, sizes, strict=True):
        cramjam.snappy.decompress_raw_into(block, rest[:size])
        rest = rest[size:]
    return plain


def _xerial_blocks(body: memoryview, allowance: int) -> list[memoryview]:
    blocks: list[memoryview] = []
    position = len(_XERIAL_HEADER)
    max_blocks = _max_blocks(body, allowance)
    while position + _XERIAL_SIZE.size <= len(body) and len(blocks) < max_blocks:
        start = position + _XERIAL_SIZE.size
        position = start + _XERIAL_SIZE.unpack_from(body, position)[0]
        blocks.append(body[start:position])
    if position != len(body):
        if len(blocks) == max_blocks and allowance < MAX_PLAIN_SIZE:
            raise OverAllowance
        raise InvalidRecord("the snappy blocks do not end where the batch does")
    return blocks


def _decompress_lz4(body: memoryview, allowance: int) -> Bytes:
    import cramjam

    # cramjam takes a cut frame and linked blocks. Either would stop a Java consumer for good.
    if len(body) < len(_LZ4_HEADER) or body[:4] != _LZ4_MAGIC or not body[4] & 0x20:
        raise InvalidRecord("the records are not an lz4 frame of independent blocks")
    flags = body[4]
    block_checksum = 4 if flags & 0x10 else 0
    position = len(_LZ4_HEADER) + (8 if flags & 0x08 else 0)
    size, blocks_left = -1, _max_blocks(body, allowance)
    while size and position + _LZ4_SIZE.size <= len(body):
        if (blocks_left := blocks_left - 1) < 0 and allowance < MAX_PLAIN_SIZE:
            raise OverAllowance
        size = _LZ4_SIZE.unpack_from(body, position)[0] & ~_LZ4_STORED
        position += _LZ4_SIZE.size + (size + block_checksum if size else 0)
    if size or position + (4 if flags & 0x04 else 0) != len(body):
        raise InvalidRecord("the lz4 frame does not end where the batch does")
    return _scratch.fill(cramjam.lz4.decompress_into, body, allowance)


def _decompress_zstd(body: memoryview, allowance: int) -> Bytes:
    import cramjam

    return _scratch.fill(cramjam.zstd.decompress_into, body, allowance)


def _mapping(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


class _Scratch(threading.local):
    """Room for a stream of unknown size. Only the pages that get written take memory."""

    _room: mmap.mmap | None = None
    decompressed = 0

    def fill(
        self,
        decompress_into: Callable[[memoryview, memoryview], int],
        body: memoryview,
        allowance: int,
    ) -> Bytes:
        import cramjam

        room = self._room or _mapping(MAX_PLAIN_SIZE)
        self._room = room if allowance <= _SCRATCH_KEPT else None
        try:
            size = decompress_into(body, memoryview(room)[:allowance])
        except cramjam.DecompressionError as error:
            if "whole buffer" in str(error):
                raise _too_large(allowance) from None
            raise
        if size > _SCRATCH_KEPT:
            return memoryview(room)[:size]
        self._room = room
        return room[:size]


_scratch = _Scratch()
_DECOMPRESSORS: dict[int, Callable[[memoryview, int], Bytes]] = {
    GZIP: _decompress_gzip,
    SNAPPY: _decompress_snappy,
    LZ4: _decompress_lz4,
    ZSTD: _decompress_zstd,
}
