"""One table's rows and changes as keys and values in Debezium's envelope."""

from __future__ import annotations

import time
from itertools import accumulate, pairwise

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.connectors.postgres.forms import form_of
from millweir.connectors.postgres.pgoutput import Transaction
from millweir.connectors.postgres.rows import HAS_NEW, HAS_OLD, NEW, OLD, Rows, numbers
from millweir.native.envelopes import Envelopes
from millweir.native.postgres_json import Json
from millweir.schemas.captured import UNAVAILABLE, Table

_encode = msgspec.json.encode


class Envelope:
    """For one revision of a table in one epoch."""

    def __init__(self, table: Table, prefix: str, database: str, epoch: int) -> None:
        self.table = table
        self.epoch = epoch
        self.forms = [form_of(column.type) for column in table.columns]
        self._names = [_encode(column.name) for column in table.columns]
        self._key = [at for at, column in enumerate(table.columns) if column.name in table.key]
        self._source = {
            "connector": "postgresql",
            "name": prefix,
            "db": database,
            "schema": table.schema,
            "table": table.name,
            "epoch": epoch,
            "revision": table.revision[1],
        }

    def records(self, rows: Rows, serial: int) -> tuple[pa.Array, pa.Array, int]:
        """The keys, the values, and the next serial number."""
        native = self._native(rows)
        size, largest = native.measure()
        # Only the pages that are written take memory.
        keys, values, scratch = (pa.allocate_buffer(each) for each in (size, size, largest))
        key_ends, value_ends = numbers([0], 3 * len(rows) + 1), numbers([0], 3 * len(rows) + 1)
        count, serial = native.write(
            _json(keys, scratch), _json(values, scratch), key_ends, value_ends, serial
        )
        return _column(keys, key_ends, count), _column(values, value_ends, count), serial

    def keys(self, rows: Rows) -> list[tuple[bytes, bytes]]:
        """Each change's key before and after it."""
        native = self._native(rows)
        room, scratch = map(pa.allocate_buffer, native.measure())
        json, ends = _json(room, scratch), [0]
        for row, flags in enumerate(rows.flags):
            ends.append(native.write_key(json, row, OLD if flags & HAS_OLD else NEW))
            ends.append(native.write_key(json, row, NEW if flags & HAS_NEW else OLD))
        written = room[: ends[-1]].to_pybytes()
        keys = [written[start:end] for start, end in pairwise(ends)]
        return list(zip(keys[::2], keys[1::2], strict=True))

    def truncation(self, lsn: int, by: Transaction | None) -> bytes:
        """By no transaction, it is the start of a snapshot."""
        source = self._source | {
            "ts_ms": by.time_ms if by else now_ms(),
            "snapshot": "false" if by else "true",
            "txId": by.id if by else None,
            "lsn": lsn,
        }
        value = {"before": None, "after": None, "source": source, "op": "t", "ts_ms": now_ms()}
        return _encode(value)

    def null_key(self) -> bytes:
        """No row has it."""
        return _encode(dict.fromkeys(self.table.key))

    def _native(self, rows: Rows) -> Envelopes:
        words = [
            *self._names,
            b'{"before":',
            b',"after":',
            b',"source":' + _encode(self._source)[:-1] + b',"serial":',
            b',"ts_ms":',
            b',"snapshot":"true","txId":null',
            b',"snapshot":"false","txId":',
            b',"lsn":',
            b'},"op":"',
            b'","ts_ms":%d}' % now_ms(),
            _encode(UNAVAILABLE),
            b',"unavailable":[',
        ]
        ends = numbers([0, *accumulate(map(len, words))])
        changes = rows.data, rows.cells, rows.facts
        return Envelopes(*changes, numbers(self.forms), numbers(self._key), b"".join(words), ends)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _json(room: pa.Buffer, scratch: pa.Buffer) -> Json:
    return Json(memoryview(room).cast("B"), memoryview(scratch).cast("B"))


def _column(data: pa.Buffer, ends: memoryview, count: int) -> pa.Array:
    buffers = [None, pa.py_buffer(ends), data]
    sizes = pc.binary_length(pa.Array.from_buffers(pa.large_binary(), count, buffers))
    buffers[0] = sizes.cast(pa.bool_()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), count, buffers)
