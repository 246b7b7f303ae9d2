"""Writes a table's data files, with the field ids and the statistics that readers go by."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import MetricModeTypes, StatisticsCollector, compute_statistics_plan
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType, NestedField, StringType, UUIDType
from pyiceberg.utils.properties import property_as_int
from pyiceberg.utils.truncate import (
    truncate_upper_bound_binary_string,
    truncate_upper_bound_text_string,
)

from millweir.failure import MillweirError
from millweir.tables import data_files
from millweir.tables.iceberg.columns import arrow_schema, fields_of
from millweir.tables.iceberg.partitions import partition_values
from millweir.tables.iceberg.state import State
from millweir.tables.sink import Batch

_FILE_BYTES = 64 * 2**20
_BATCHES_IN_A_DIRECTORY = 1000
_PACKED = {"BOOLEAN": "<?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}


def file_bytes(table: State) -> int:
    wanted = property_as_int(table.metadata.properties, "write.target-file-size-bytes")
    return min(wanted or _FILE_BYTES, data_files.FILE_BYTES)


def place_of(table: State, batch: Batch) -> tuple[str, str]:
    """The directory of a batch's files, and what their names start with.

    So one listing finds all of a batch's files; Iceberg needs no directory for each partition. A
    name goes on with the table's sequence number then: only later snapshots can have added the
    file.
    """
    writer = hashlib.sha256(batch.writer.encode()).hexdigest()[:16]
    start = f"{table.paths.data_path}/{table.tag}"
    if batch.number is None:
        return f"{start}-once", f"{writer}-"
    return f"{start}-{writer}-{batch.number // _BATCHES_IN_A_DIRECTORY}", f"{batch.number:010}-"


def is_ours(table: State, location: str) -> bool:
    """Whether millweir wrote this data file, for this table."""
    return location.rpartition("/")[0].rpartition("/")[2].startswith(f"{table.tag}-")


def written_after(location: str) -> int:
    """The sequence number in the name of one of our files."""
    return int(location.rsplit("-", 2)[1])


def write_data(
    table: State, schema: Schema, rows: Iterable[pa.Table], batch: Batch
) -> list[DataFile]:
    """The rows have the schema's columns, in its order and types."""
    spec, stored = table.metadata.spec(), arrow_schema(schema, for_files=True)
    floats = {f.field_id: f.name for f in schema.fields if str(f.field_type) in ("float", "double")}
    without_nan = set(floats)

    def batches() -> Iterator[pa.RecordBatch]:
        for piece in filter(len, rows):
            for field_id in list(without_nan):
                if pc.any(pc.is_nan(piece[floats[field_id]])).as_py():
                    without_nan.remove(field_id)
            try:
                yield from piece.cast(stored).to_batches()
            except ValueError as error:
                raise MillweirError(
                    f"the table {table} requires a value that a row lacks ({error}); filter such"
                    " rows out, or make the column optional"
                ) from None

    written = _write(table, batches(), batch, partial(partition_values, spec, schema))
    plan = compute_statistics_plan(schema, table.metadata.properties)
    leaves = [plan[field.field_id] for field in _leaves(schema.fields)]
    return [
        _described(table, location, file, _statistics(file.footer, leaves, without_nan))
        for location, file in written
    ]


def write_changes(table: State, rows: Iterable[pa.RecordBatch], batch: Batch) -> list[DataFile]:
    """Upserts and deletes for the driver to merge. They never become part of the table."""
    return [_described(table, *each, {}) for each in _write(table, rows, batch, None)]


def _write(
    table: State, rows: Iterable[pa.RecordBatch], batch: Batch, partition_of: Any
) -> list[tuple[str, data_files.DataFile]]:
    directory, start = place_of(table, batch)
    bucket, key = table.io.locate(directory)
    codec = table.metadata.properties.get("write.parquet.compression-codec", "zstd")
    files = data_files.write_files(
        bucket,
        rows,
        lambda _: f"{key}/{start}{table.sequence}-",
        partition_of,
        file_bytes=file_bytes(table),
        compression=codec.lower().replace("uncompressed", "none"),
        store_decimal_as_integer=True,
        store_schema=False,
    )
    return [(directory + file.key.removeprefix(key), file) for file in files]


def _described(
    table: State, location: str, file: data_files.DataFile, statistics: dict[str, Any]
) -> DataFile:
    described = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(*file.partition),
        record_count=file.rows,
        file_size_in_bytes=file.size,
        **statistics,
    )
    described.spec_id = table.metadata.default_spec_id
    return described


def _leaves(fields: Sequence[NestedField]) -> Iterator[NestedField]:
    """In the order of a Parquet file's columns."""
    for field in fields:
        yield from _leaves(parts) if (parts := fields_of(field.field_type)) else [field]


def _statistics(
    footer: pq.FileMetaData, leaves: list[StatisticsCollector], without_nan: set[int]
) -> dict[str, Any]:
    """A file's metrics, from its footer's raw values: Python cannot hold every date and time."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    sizes, values, nulls = {}, {}, {}
    lower: dict[int, bytes] = {}
    upper: dict[int, bytes] = {}
    for number, leaf in enumerate(leaves):
        chunks = [group.column(number) for group in groups]
        sizes[leaf.field_id] = sum(chunk.total_compressed_size for chunk in chunks)
        known = [chunk.statistics for chunk in chunks]
        is_repeated = footer.schema.column(number).max_repetition_level
        if leaf.mode.type == MetricModeTypes.NONE or is_repeated:
            continue
        values[leaf.field_id] = footer.num_rows
        if not all(each is not None and each.has_null_count for each in known):
            continue
        nulls[leaf.field_id] = sum(each.null_count for each in known)
        filled = [each for each in known if each.num_values]
        # Readers take a float's bounds to hold for all its values, unless NaN is counted.
        may_be_nan = chunks[0].physical_type in ("FLOAT", "DOUBLE")
        if leaf.mode.type == MetricModeTypes.COUNTS or (
            may_be_nan and leaf.field_id not in without_nan
        ):
            continue
        if filled and all(each.has_min_max for each in filled):
            for bounds, end in zip((lower, upper), _bounds(leaf, filled), strict=True):
                bounds |= {} if end is None else {leaf.field_id: end}
    firsts = [group.column(0) for group in groups]
    return {
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "nan_value_counts": dict.fromkeys(without_nan & values.keys(), 0),
        "lower_bounds": lower,
        "upper_bounds": upper,
        "split_offsets": [each.dictionary_page_offset or each.data_page_offset for each in firsts],
    }


def _bounds(leaf: StatisticsCollector, chunks: list[pq.Statistics]) -> Sequence[bytes | None]:
    """As the specification serialises single values."""
    ends = [end for each in chunks for end in (each.min_raw, each.max_raw)]
    if isinstance(leaf.iceberg_type, DecimalType):
        ends = [int.from_bytes(e, signed=True) if isinstance(e, bytes) else e for e in ends]
        return _unscaled(min(ends)), _unscaled(max(ends))
    least, greatest, length = min(ends), max(ends), leaf.mode.length
    if packing := _PACKED.get(chunks[0].physical_type):
        return struct.pack(packing, least), struct.pack(packing, greatest)
    if isinstance(leaf.iceberg_type, UUIDType) and least != greatest:
        # Java compares each half as a signed number, so these must hold in that order too.
        halves = int.from_bytes(least[:8]) - 1, int.from_bytes(greatest[:8]) + 1
        is_one_sign = halves[0] >> 63 == halves[1] >> 63
        return [(half << 64).to_bytes(16) if is_one_sign else None for half in halves]
    if not isinstance(leaf.iceberg_type, StringType):
        return least[:length], truncate_upper_bound_binary_string(greatest, length)
    try:
        above = truncate_upper_bound_text_string(greatest.decode(), length)
        return least.decode()[:length].encode(), None if above is None else above.encode()
    except UnicodeError:  # the letter after U+D7FF is none
        return None, None


def _unscaled(value: int) -> bytes:
    return value.to_bytes(max(value, ~value).bit_length() // 8 + 1, signed=True)
