"""Fetched bytes to Arrow columns, and Arrow columns to batches, with no Python for each record."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.native.columns import Column, ColumnWriter, Decoder, Encoder
from millweir.records.batch import (
    HEADER_SIZE,
    MAGIC,
    TRANSACTIONAL,
    BatchHeader,
    assemble,
)
from millweir.records.chunks import Bytes
from millweir.records.codecs import MAX_PLAIN_SIZE, compress, plain_records
from millweir.records.errors import InvalidRecord
from millweir.records.lost import is_stand_in
from millweir.records.read import visible_batches

HEADERS_TYPE = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))
_SEQUENCES = 1 << 31


def to_arrow(
    data: Bytes,
    *,
    from_offset: int,
    to_offset: int,
    aborted: Iterable[tuple[int, int]] | None = None,
    include_headers: bool = False,
    on_lost: Callable[[range], object] | None = None,
) -> tuple[pa.RecordBatch, int]:
    """The records of a Fetch reply from `from_offset` up to `to_offset`, and where to fetch next.

    Markers, the `aborted` transactions (producer id, first offset) and a cut last batch are left
    out. The next offset moves past what was left out, and never past `to_offset`. `on_lost`
    hears of the offsets in that range that damage took.
    """
    data = memoryview(data).cast("B")
    kept: list[tuple[BatchHeader, Bytes]] = []
    next_offset, plain_size = from_offset, 0
    for position, header, visible in visible_batches(data, aborted or ()):
        if header.base_offset >= to_offset:
            next_offset = max(next_offset, to_offset)
            break
        if visible and header.last_offset >= from_offset:
            kept.append((header, plain_records(data, position, header)))
            plain_size += len(kept[-1][1])
        elif on_lost and is_stand_in(header) and header.last_offset >= from_offset:
            end = min(header.last_offset + 1, to_offset)
            on_lost(range(max(header.base_offset, from_offset), end))
        next_offset = max(next_offset, min(header.last_offset + 1, to_offset))
        if plain_size > MAX_PLAIN_SIZE:
            break
    decoder = Decoder(*_spans(kept), from_offset, to_offset)
    return _decode(decoder, include_headers), next_offset


def _spans(batches: list[tuple[BatchHeader, Bytes]]) -> tuple[Bytes, memoryview]:
    spans = array("q")
    start = 0
    for header, plain in batches:
        fixed = header.has_append_time
        time = header.max_timestamp if fixed else header.base_timestamp
        spans.extend((start, start + len(plain), header.count, header.base_offset, time, fixed))
        start += len(plain)
    if len(batches) == 1:
        return batches[0][1], memoryview(spans)
    return b"".join([plain for _, plain in batches]), memoryview(spans)


class _BinaryColumn:
    """The buffers of a column, for the native core to fill."""

    def __init__(self, rows: int, size: int) -> None:
        valid, offsets, data = (
            bytearray((rows + 7) // 8),
            _zeros(rows + 1),
            pa.allocate_buffer(size),
        )
        self.writer = ColumnWriter(valid, offsets, memoryview(data).cast("B"))
        self._rows = rows
        self._buffers = [pa.py_buffer(valid), pa.py_buffer(offsets), data]

    def finish(self) -> pa.Array:
        return pa.Array.from_buffers(pa.large_binary(), self._rows, self._buffers).cast(pa.binary())


def _zeros(count: int) -> memoryview:
    return memoryview(array("q", [0]) * count)


def _wrap(kind: pa.DataType, values: Bytes) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _decode(decoder: Decoder, include_headers: bool) -> pa.RecordBatch:
    rows, key_bytes, value_bytes, header_count, header_bytes = decoder.measure()
    keys, values = _BinaryColumn(rows, key_bytes), _BinaryColumn(rows, value_bytes)
    offsets, micros, time_types = _zeros(rows), _zeros(rows), bytearray(rows)
    decoder.fill(keys.writer, values.writer, offsets, micros, time_types)
    columns = {
        "key": keys.finish(),
        "value": values.finish(),
        "offset": _wrap(pa.int64(), offsets),
        "timestamp": _wrap(pa.timestamp("us", "UTC"), micros),
        "timestampType": _wrap(pa.uint8(), time_types).cast(pa.int32()),
    }
    if include_headers:
        ends = _zeros(rows + 1)
        names = _BinaryColumn(header_count, header_bytes)
        contents = _BinaryColumn(header_count, header_bytes)
        if header_count:
            decoder.fill_headers(ends, names.writer, contents.writer)
        pairs = pa.StructArray.from_arrays(
            [_as_text(names.finish()), contents.finish()], ["key", "value"]
        )
        columns["headers"] = pa.ListArray.from_arrays(
            _wrap(pa.int64(), ends).cast(pa.int32()), pairs
        )
    return pa.RecordBatch.from_pydict(columns)


def _as_text(names: pa.Array) -> pa.Array:
    try:
        return names.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([name.decode(errors="replace") for name in names.to_pylist()], pa.string())


class PartitionBatch(NamedTuple):
    partition: int
    batch: bytearray
    count: int  # type: ignore[assignment]  # It hides tuple.count, as in BatchHeader


def from_arrow(
    table: pa.RecordBatch | pa.Table,
    *,
    partition_count: int,
    timestamp: int,
    codec: int = 0,
    max_batch_bytes: int = 1_000_000,
    producer_id: int = -1,
    producer_epoch: int = -1,
    sequences: Mapping[int, int] | None = None,
    transactional: bool = False,
    first_keyless_partition: int = 0,
) -> list[PartitionBatch]:
    """Batches of a table's rows, which keep their order within a partition.

    The columns are `value`, and maybe `key`, `headers`, `partition` and `timestamp`. A row with
    no partition goes where Java's producer puts its key. Rows with no key either fill a batch for
    one partition after another. `timestamp` is for rows that have none, and `sequences` has each
    partition's next sequence number (0 if missing) when there is a `producer_id`.
    `max_batch_bytes` is before compression; a larger row gets a batch of its own.
    """
    if table.num_rows == 0:
        return []
    times = _numbers(_millis(_column(table, "timestamp", pa.int64())).fill_null(timestamp))
    encoder = Encoder(
        _readable(_column(table, "key", pa.binary())),
        _readable(_whole(table.column("value"))),
        times,
        _header_columns(_column(table, "headers", HEADERS_TYPE)),
    )
    partitions = _given_partitions(_column(table, "partition", pa.int64()), partition_count)
    encoder.choose_partitions(partitions, partition_count, first_keyless_partition, max_batch_bytes)
    attributes = codec | (TRANSACTIONAL if transactional else 0)
    batches = []
    for partition, rows in _rows_by_partition(_wrap(pa.int64(), partitions)):
        sequence = (sequences or {}).get(partition, 0)
        while rows:
            count, size, latest = encoder.fit(rows, max_batch_bytes - HEADER_SIZE)
            plain = bytearray(size)
            encoder.write(rows[:count], plain)
            producer = (producer_id, producer_epoch, sequence if producer_id >= 0 else -1)
            header = BatchHeader(
                0, 0, -1, MAGIC, 0, attributes, count - 1, times[rows[0]], latest, *producer, count
            )
            batch = assemble(header, compress(codec, plain))
            batches.append(PartitionBatch(partition, batch, count))
            rows, sequence = rows[count:], (sequence + count) % _SEQUENCES
    return batches


def _whole(column: Any) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _column(table: pa.RecordBatch | pa.Table, name: str, kind: pa.DataType) -> pa.Array:
    """The column, or nulls of this kind if the table has none."""
    if name in table.schema.names and table.column(name).type != pa.null():
        return _whole(table.column(name))
    return pa.nulls(table.num_rows, kind)


def _millis(times: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(times.type):
        times = times.cast(pa.timestamp("ms", times.type.tz), safe=False)
    return times.cast(pa.int64())


def _numbers(column: pa.Array) -> memoryview:
    """A column of 64-bit integers with no nulls, uncopied."""
    if len(column) == 0:
        return _zeros(0)
    start = column.offset * 8
    return memoryview(column.buffers()[1])[start : start + len(column) * 8].cast("q")


def _readable(column: pa.Array) -> Column:
    column = column.cast(pa.large_binary())
    _, offsets, data = column.buffers()
    starts = pa.Array.from_buffers(pa.int64(), len(column), [None, offsets], offset=column.offset)
    sizes = pc.binary_length(column).fill_null(-1)
    return Column(_numbers(sizes), _numbers(starts), memoryview(data or b"").cast("B"))


def _header_columns(column: pa.Array) -> tuple[memoryview, Column, Column]:
    counts = pc.list_value_length(column).cast(pa.int64()).fill_null(0)
    ends = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(counts)])
    names, values = pc.list_flatten(column).flatten()
    return _numbers(ends), _readable(names), _readable(values)


def _given_partitions(column: pa.Array, count: int) -> memoryview:
    """A writable copy, with -1 for null."""
    for bound in pc.min_max(column).as_py().values():
        if bound is not None and not 0 <= bound < count:
            raise InvalidRecord(f"a row names partition {bound}, and the topic has {count}")
    return memoryview(bytearray(_numbers(column.cast(pa.int64()).fill_null(-1)))).cast("q")


def _rows_by_partition(partitions: pa.Array) -> Iterator[tuple[int, memoryview]]:
    order = _numbers(pc.sort_indices(partitions))
    start = 0
    for partition, count in sorted(
        (tally["values"], tally["counts"]) for tally in pc.value_counts(partitions).to_pylist()
    ):
        yield partition, order[start : start + count]
        start += count
