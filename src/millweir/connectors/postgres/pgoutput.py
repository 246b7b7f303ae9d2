"""Decodes the messages of PostgreSQL's `pgoutput` plug-in, protocol version 1."""

from __future__ import annotations

import struct
from enum import Enum
from typing import NamedTuple, TypeAlias

EPOCH_MS = 946_684_800_000
"""PostgreSQL counts time from 2000."""


class Unchanged(Enum):
    VALUE = "a large value that the update did not touch, and that the log therefore lacks"


Row: TypeAlias = list[bytes | Unchanged | None]


class Begin(NamedTuple):
    commit_lsn: int
    time_ms: int
    transaction_id: int


class Commit(NamedTuple):
    end_lsn: int


class Relation(NamedTuple):
    oid: int
    columns: list[tuple[str, int]]
    """Their names and types."""
    key: tuple[str, ...] | None
    """None with `REPLICA IDENTITY FULL`, which marks every column as part of the key."""


class RowEvent(NamedTuple):
    oid: int
    old: Row | None
    """For a delete, and for an update that the table's replica identity records it for."""
    new: Row | None


class Truncate(NamedTuple):
    oids: tuple[int, ...]


def decode(data: bytes) -> Begin | Commit | Relation | RowEvent | Truncate | None:
    """None for the messages that say nothing of rows: origins and types."""
    match data[:1]:
        case b"B":
            commit_lsn, time_us, transaction_id = struct.unpack_from(">QqI", data, 1)
            return Begin(commit_lsn, EPOCH_MS + time_us // 1000, transaction_id)
        case b"C":
            return Commit(struct.unpack_from(">Q", data, 10)[0])
        case b"R":
            return _relation(data)
        case b"I" | b"U" | b"D":
            return _change(data)
        case b"T":
            count = int.from_bytes(data[1:5])
            return Truncate(struct.unpack_from(f">{count}I", data, 6))
    return None


def _relation(data: bytes) -> Relation:
    position = data.index(0, data.index(0, 5) + 1) + 2  # past its schema, name and identity
    is_full = data[position - 1] == ord("f")
    count = int.from_bytes(data[position : position + 2])
    position += 2
    columns, key = [], []
    for _ in range(count):
        end = data.index(0, position + 1)
        name = data[position + 1 : end].decode()
        columns.append((name, int.from_bytes(data[end + 1 : end + 5])))
        if data[position] & 1:
            key.append(name)
        position = end + 9
    return Relation(int.from_bytes(data[1:5]), columns, None if is_full else tuple(key))


def _change(data: bytes) -> RowEvent:
    old = new = None
    position = 5
    if data[position] in b"KO":
        old, position = _row(data, position + 1)
    if position < len(data):
        new, position = _row(data, position + 1)
    return RowEvent(int.from_bytes(data[1:5]), old, new)


def _row(data: bytes, position: int) -> tuple[Row, int]:
    row: Row = []
    count = int.from_bytes(data[position : position + 2])
    position += 2
    for _ in range(count):
        kind = data[position : position + 1]
        position += 1
        if kind == b"t":
            end = position + 4 + int.from_bytes(data[position : position + 4])
            row.append(data[position + 4 : end])
            position = end
        else:
            row.append(Unchanged.VALUE if kind == b"u" else None)
    return row, position
