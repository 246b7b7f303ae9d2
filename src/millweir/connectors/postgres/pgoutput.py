"""The messages of PostgreSQL's `pgoutput` plug-in, protocol version 1, but for the rows in them.

Each function takes a message as the stream has it, after 25 bytes of XLogData.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

EPOCH_MS = 946_684_800_000
"""PostgreSQL counts time from 2000."""
KEEPALIVE = ord("k")
KIND_AT = 25
BEGIN, COMMIT, RELATION, TRUNCATE = b"BCRT"
ROW_KINDS = frozenset(b"IUD")


class Transaction(NamedTuple):
    commit_lsn: int
    time_us: int
    id: int

    @property
    def time_ms(self) -> int:
        return EPOCH_MS + self.time_us // 1000


class Relation(NamedTuple):
    oid: int
    columns: list[tuple[str, int, int]]
    """Their names, types and types' modifiers."""
    key: tuple[str, ...] | None
    """None with `REPLICA IDENTITY FULL`, which marks every column as part of the key."""


_LSN = struct.Struct(">xQ")
_BEGIN = struct.Struct(">26xQqI")
_COMMIT = struct.Struct(">35xQ")
table_of = struct.Struct(">26xI").unpack_from
"""The oid in an Insert, Update or Delete, in a tuple."""


def lsn_of(message: memoryview) -> int:
    """A keep-alive's says that every transaction that committed before it has been sent."""
    return int(_LSN.unpack_from(message)[0])


def asks_for_reply(keepalive: memoryview) -> bool:
    return bool(keepalive[17])


def begin(message: memoryview) -> Transaction:
    return Transaction._make(_BEGIN.unpack_from(message))


def commit_end(message: memoryview) -> int:
    return int(_COMMIT.unpack_from(message)[0])


def past_commit(messages: list[memoryview]) -> int:
    """How many there are up to the first transaction's end, or in all."""
    for count, message in enumerate(messages, 1):
        if message[0] != KEEPALIVE and message[KIND_AT] == COMMIT:
            return count
    return len(messages)


def truncated(message: memoryview) -> tuple[int, ...]:
    return struct.unpack_from(f">{int.from_bytes(message[26:30])}I", message, 31)


def relation(message: memoryview) -> Relation:
    data = bytes(message[KIND_AT:])
    position = data.index(0, data.index(0, 5) + 1) + 2  # past its schema, name and identity
    is_full = data[position - 1] == ord("f")
    count = int.from_bytes(data[position : position + 2])
    position += 2
    columns, key = [], []
    for _ in range(count):
        end = data.index(0, position + 1)
        name = data[position + 1 : end].decode()
        type_oid, modifier = struct.unpack_from(">Ii", data, end + 1)
        columns.append((name, type_oid, modifier))
        if data[position] & 1:
            key.append(name)
        position = end + 9
    return Relation(int.from_bytes(data[1:5]), columns, None if is_full else tuple(key))
