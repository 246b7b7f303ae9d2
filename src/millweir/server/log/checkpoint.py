"""The recovery checkpoint: a file that spares recovery from reading what is already synced.

A checkpoint is written only after the bytes that it describes were synced, and is durably replaced
before any of them is overwritten. Losing it costs time, never data.
"""

from __future__ import annotations

from struct import Struct

import msgspec

from millweir.records.checksum import crc32c
from millweir.server.log import files
from millweir.server.log.contents import Contents
from millweir.server.log.segment import Summary
from millweir.server.ports import Disk

VERSION = 1
_HEAD = Struct(">Ih")
"""The CRC of all that follows it, and the version. Then comes MessagePack."""


class Checkpoint(msgspec.Struct):
    segments: list[Summary] = []
    epochs: list[tuple[int, int]] = []
    ended_transactions: list[tuple[int, int]] = []
    arrivals: list[tuple[int, int]] = []
    """When each segment's first and last batch arrived. Empty if the writer did not note that."""

    @property
    def end(self) -> int:
        return self.segments[-1].end if self.segments else 0


def encode(contents: Contents) -> bytes:
    segments = [segment.summary() for segment in contents.segments]
    arrivals = [(segment.opened_ms, segment.appended_ms) for segment in contents.segments]
    epochs = contents.epochs.entries()
    return _framed(Checkpoint(segments, epochs, contents.producers.ended, arrivals))


def encode_epochs(contents: Contents) -> bytes:
    """One that vouches for no segment."""
    return _framed(Checkpoint(epochs=contents.epochs.entries()))


def _framed(checkpoint: Checkpoint) -> bytes:
    body = msgspec.msgpack.encode(checkpoint)
    return _HEAD.pack(crc32c(VERSION.to_bytes(2) + body), VERSION) + body


def read(disk: Disk, directory: str) -> Checkpoint:
    """An empty checkpoint if the file is missing or damaged."""
    name = f"{directory}/{files.CHECKPOINT}"
    data = disk.read_file(name) or b""
    if len(data) <= _HEAD.size:
        return Checkpoint()
    crc, version = _HEAD.unpack_from(data)
    if crc32c(data[4:]) != crc:
        return Checkpoint()
    if version > VERSION:
        raise files.too_new(name, version)
    return msgspec.msgpack.decode(data[_HEAD.size :], type=Checkpoint)
