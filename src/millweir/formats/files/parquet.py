"""A Parquet file's rows as JSON objects."""

import re
from collections.abc import Iterator
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from millweir.formats.files.cells import Timestamps
from millweir.formats.files.dates import rewrite
from millweir.formats.files.json_text import join, objects, quoted, unique_names
from millweir.formats.files.reading import BadFile, FileOptions, Rows, require_fields
from millweir.formats.files.source import Source

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_NOT_FINITE = {"^(-?)inf$": r'"\1Infinity"'}


def read_parquet(source: Source, options: FileOptions) -> Iterator[Rows]:
    opened = partial(pq.ParquetFile, source.make_rereadable(unpacked=True), buffer_size=1 << 20)
    try:
        # INT96 needs two readings: microseconds reach any year, and nanoseconds have every digit.
        file, fine = (opened(pre_buffer=False, coerce_int96_timestamp_unit=u) for u in ("us", "ns"))
        names, times = unique_names(file.schema_arrow.names), Timestamps(options)
        require_fields(options.fields, names)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        widest = max((each.total_byte_size // (each.num_rows or 1) for each in groups), default=0)
        size = min(16_384, (4 << 20) // (widest or 1) + 1)
        timed = [f.name for f in file.schema_arrow if re.search("timestamp|date", str(f.type))]
        checked = list({*timed, *filter(None, [options.timestamp_field])})
        for number, batch in enumerate(file.iter_batches(size, columns=checked) if checked else ()):
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                text = _as_text(column, column)
                if name == options.timestamp_field:
                    times.add(text, partial(_place, number * size))
        times.settle(())
        batches, twins = (each.iter_batches(size, use_threads=False) for each in (file, fine))
        done = 0
        for batch in batches:
            twin = batch if file.schema_arrow == fine.schema_arrow else next(twins)
            pairs = dict(zip(names, zip(batch.columns, twin.columns, strict=True), strict=True))
            values = objects({name: _as_json(*pair) for name, pair in pairs.items()})
            keys = timestamps = None
            if options.key_field is not None:
                key, fine_key = pairs[options.key_field]
                key = (
                    key if key.type in (pa.binary(), pa.large_binary()) else _as_text(key, fine_key)
                )
                keys = key.cast(pa.binary()).to_pylist()
            if options.timestamp_field is not None:
                timestamps = times.convert(_as_text(*pairs[options.timestamp_field])).to_pylist()
            place, done = partial(_place, done), done + len(batch)
            source.progress = done / file.metadata.num_rows
            yield Rows(values.cast(pa.binary()).to_pylist(), place, keys, timestamps)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BadFile(f"it cannot be read as Parquet: {error}") from None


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
        pairs = join(
            quoted(_as_text(keys, keys)), ":", _as_json(items, fine_items).fill_null("null")
        )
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
