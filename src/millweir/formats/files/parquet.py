"""A Parquet file's rows as JSON objects."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from millweir.formats.files import json_text
from millweir.formats.files.dates import OrderEvidence, to_millis
from millweir.formats.files.reading import BadFile, DateOrder, FileOptions, Rows, require_columns
from millweir.formats.files.source import Source

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 16_384


def read_parquet(source: Source, options: FileOptions) -> Iterator[Rows]:
    try:
        file = pq.ParquetFile(source.whole(), buffer_size=1 << 20, pre_buffer=False)
        require_columns(options.fields, file.schema_arrow.names)
        order = options.date_order or _date_order(file, options.timestamp_field)
        done = 0
        for batch in file.iter_batches(_chunk_rows(file), use_threads=False):
            source.progress = (done + len(batch)) / file.metadata.num_rows
            yield _rows(batch, done, options, order)
            done += len(batch)
    except pa.ArrowException as error:
        raise BadFile(f"it cannot be read as Parquet: {error}") from None


def _chunk_rows(file: pq.ParquetFile) -> int:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    return int(min(_CHUNK_ROWS, _CHUNK_BYTES // max(widest, 1) + 1))


def _place(rows_before: int, index: int) -> str:
    return f"row {rows_before + index + 1}"


def _date_order(file: pq.ParquetFile, field: str | None) -> DateOrder | None:
    if field is None or pa.types.is_temporal(file.schema_arrow.field(field).type):
        return None
    evidence, done = OrderEvidence(), 0
    for batch in file.iter_batches(_CHUNK_ROWS, columns=[field]):
        evidence.add(json_text.as_text(batch.column(0)), partial(_place, done))
        done += len(batch)
    return evidence.verdict(field, set())


def _rows(batch: pa.RecordBatch, done: int, options: FileOptions, order: DateOrder | None) -> Rows:
    place = partial(_place, done)
    keys = timestamps = None
    if options.key_field is not None:
        column = batch.column(options.key_field)
        if column.type not in (pa.binary(), pa.large_binary()):
            column = json_text.as_text(column)
        keys = column.cast(pa.binary()).to_pylist()
    if (field := options.timestamp_field) is not None:
        timestamps = to_millis(batch.column(field), order, field, place)
    values = json_text.objects(batch.schema.names, list(map(json_text.as_json, batch.columns)))
    return Rows(values, place, keys, timestamps)
