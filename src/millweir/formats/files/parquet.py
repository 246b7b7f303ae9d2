"""A Parquet file's rows as JSON objects."""

import re
from collections.abc import Iterator
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from millweir.formats.files.dates import rewrite
from millweir.formats.files.json_text import as_bytes, join, objects, quoted, unique_names
from millweir.formats.files.reading import BadFile, FileOptions, Place, Rows, require_fields
from millweir.formats.files.source import Source

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_BINARY, _TIMED = (pa.binary(), pa.large_binary()), "timestamp|date"
_NOT_FINITE = {"^(-?)inf$": r'"\1Infinity"'}


def read_parquet(source: Source, options: FileOptions, is_check: bool) -> Iterator[Rows]:
    try:
        for fields, place in _chunks(source, options, is_check):
            values = objects({name: _as_json(*pair) for name, pair in fields.items()})
            keys = times = None
            if key := fields.get(options.key_field or ""):
                keys = as_bytes(key[0] if key[0].type in _BINARY else _as_text(*key))
            if time := fields.get(options.timestamp_field or ""):
                times = _as_text(*time)
            yield Rows(as_bytes(values), place, keys, time_cells=times)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BadFile(f"it cannot be read as Parquet: {error}") from None


def _chunks(
    source: Source, options: FileOptions, only_times: bool
) -> Iterator[tuple[dict[str, tuple[pa.Array, pa.Array]], Place]]:
    """Each column twice, since INT96 reaches any year in microseconds, and has nanoseconds."""
    opened = partial(
        pq.ParquetFile, source.make_rereadable(), buffer_size=1 << 20, pre_buffer=False
    )
    file, fine = (opened(coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
    schema, done = file.schema_arrow, 0
    require_fields(options.fields, schema.names)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    widest = max((each.total_byte_size // (each.num_rows or 1) for each in groups), default=0)
    size = min(16_384, (4 << 20) // (widest or 1) + 1)
    timed = [f.name for f in schema if f.name in options.fields or re.search(_TIMED, str(f.type))]
    columns = list(dict.fromkeys(timed)) if only_times else None
    batches, twins = (
        f.iter_batches(size, columns=columns, use_threads=False) for f in (file, fine)
    )
    for batch in batches if columns != [] else ():
        twin = batch if schema == fine.schema_arrow else next(twins)
        pairs = zip(batch.columns, twin.columns, strict=True)
        source.progress = (done + len(batch)) / file.metadata.num_rows
        yield dict(zip(unique_names(batch.schema.names), pairs, strict=True)), partial(_place, done)
        done += len(batch)


def _place(rows_before: int, index: int) -> str:
    return f"row {rows_before + index + 1}"


def _as_json(column: pa.Array, fine: pa.Array) -> pa.Array:
    """`fine` is the same column, with INT96 read as nanoseconds."""
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _as_json(column.dictionary_decode(), fine.dictionary_decode())
    if types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), None, rewrite(column.cast(pa.string()), _NOT_FINITE))
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind):
        return column.cast(pa.string())
    if _is_text(kind):
        return quoted(_as_text(column, fine))
    if types.is_struct(kind):
        children = map(_as_json, column.flatten(), fine.flatten())
        text = objects(dict(zip(unique_names(kind.names), children, strict=True)))
    elif types.is_map(kind):
        (keys, items), (_, fine_items) = column.values.flatten(), fine.values.flatten()
        items = _as_json(items, fine_items).fill_null("null")
        pairs = join(quoted(_as_text(keys, keys)), ":", items)
        text = join("{", pc.binary_join(pa.ListArray.from_arrays(column.offsets, pairs), ","), "}")
    elif types.is_nested(kind):
        items = _as_json(column.flatten(), fine.flatten()).fill_null("null")
        ends = pc.cumulative_sum(pc.list_value_length(column).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        text = join("[", pc.binary_join(pa.ListArray.from_arrays(offsets, items), ","), "]")
    else:
        text = pa.array(map(_ENCODER.encode, column.to_pylist()), pa.string())
    return pc.if_else(column.is_valid(), text, None)


def _as_text(column: pa.Array, fine: pa.Array) -> pa.Array:
    """As in JSON, but with no quotes or escapes around a string."""
    if pa.types.is_dictionary(kind := column.type):
        return _as_text(column.dictionary_decode(), fine.dictionary_decode())
    if not _is_text(kind):
        return pc.ascii_trim(_as_json(column, fine), '"')
    is_timestamp = pa.types.is_timestamp(kind)
    text = (column.cast(pa.timestamp(kind.unit)) if is_timestamp else column).cast(pa.string())
    if not pa.types.is_temporal(kind):
        return text
    if pc.starts_with(text, "<").true_count:
        raise BadFile("it has a date beyond the year 32767; save that column as text")
    if fine.type != kind:  # Both sides overflow alike.
        nanos = pc.subtract(fine.cast(pa.int64()), pc.multiply(column.cast(pa.int64()), 1000))
        text = join(text, pc.ascii_lpad(nanos.cast(pa.string()), 3, "0"))
    if getattr(kind, "unit", "s") != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return join(pc.replace_substring(text, " ", "T"), "Z" if is_timestamp and kind.tz else "")


def _is_text(kind: pa.DataType) -> bool:
    return re.fullmatch(r"(large_)?string(_view)?|(date|time).*", str(kind)) is not None
