"""A directory of Parquet files that another program wrote, with or without Hive's partitions."""

import re
from contextlib import suppress
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from millweir.buckets.bucket import Bucket, Listed
from millweir.failure import MillweirError
from millweir.tables.columns import followed, no_rows, stored_as
from millweir.tables.data_files import StoredFile, in_parallel
from millweir.tables.parquet.layout import Layout, is_hidden, partition_texts

_SPARKS_LOG = re.compile(r"_spark_metadata/\d+(\.compact)?")


def plain_files(bucket: Bucket) -> list[Listed]:
    """The directory's data files, as Spark and pyarrow choose them: whatever their suffix."""
    listed = list(bucket.list())
    if any(each.key.startswith("_delta_log/") for each in listed):
        raise MillweirError(f"{bucket} is a Delta table; read it as delta:DIR")
    files = [each for each in listed if each.size and not is_hidden(each.key)]
    if log := [each for each in listed if _SPARKS_LOG.fullmatch(each.key)]:
        # Spark's own streaming sink leaves the files of failed batches among the others.
        texts = in_parallel(lambda each: bytes(bucket.read(each.key, 0, each.size)), log)
        entries = (msgspec.json.decode(line) for text in texts for line in text.splitlines()[1:])
        committed = {unquote(entry["path"]).rpartition("/")[2] for entry in entries}
        return [each for each in files if each.key.rpartition("/")[2] in committed]
    return files


def plain_layout(bucket: Bucket, files: list[Listed]) -> Layout:
    texts = [partition_texts(file.key) for file in files]
    names = texts[0] if texts else ()
    fields = (pa.field(name, _type_of([each.get(name) for each in texts])) for name in names)
    return Layout(str(bucket), tuple(fields))


def plain_columns(bucket: Bucket, files: list[Listed], layout: Layout) -> pa.Schema:
    """The columns of all the files, each with the widest of its types."""
    stored = [StoredFile(bucket, file.key, file.size) for file in files]
    columns = pa.schema([])
    for file, more in zip(stored, in_parallel(_columns, stored), strict=True):
        sources = {name: name for name in columns.names}
        columns = followed(columns, sources, layout.stored(more), (), file).schema
    return pa.schema([*columns, *layout.fields])


def with_instants(rows: pa.Table, file: pq.ParquetFile) -> pa.Table:
    """Spark's INT96 times are instants, though the file does not say so."""
    for name in {each.path for each in file.schema if each.physical_type == "INT96"}:
        if name in rows.column_names:
            instants = rows[name].cast(pa.timestamp("us", "UTC"))
            rows = rows.set_column(rows.column_names.index(name), name, instants)
    return rows


def _columns(file: StoredFile) -> pa.Schema:
    with file.opened() as opened:
        columns = stored_as(opened.schema_arrow, lambda kind: kind)
        return with_instants(pa.table(no_rows(columns)), opened).schema


def _type_of(texts: list[str | None]) -> pa.DataType:
    """A partition column's type: one that gives the same texts back, so `007` stays a text."""
    column = pa.array(texts, pa.string())
    for kind in (pa.int32(), pa.int64(), pa.date32()) if column.null_count < len(column) else ():
        with suppress(pa.ArrowInvalid):
            if column.cast(kind).cast(pa.string()) == column:
                return kind
    return pa.string()
