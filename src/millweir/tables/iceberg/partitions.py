"""Partition specs: reading `day(ts)` or `bucket(16, id)`, and the partition that each row is in."""

import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform, UnknownTransform, parse_transform
from pyiceberg.types import NestedField, StructType

from millweir.failure import MillweirError, suggestion
from millweir.tables.data_files import Partition
from millweir.tables.iceberg.state import State
from millweir.tables.spec import OtherPartitions

_OF_TIME = re.compile(r"(?i)(?P<name>year|month|day|hour)s?\s*\(\s*(?P<column>.+?)\s*\)")
_WITH_SIZE = re.compile(
    r"(?i)(?P<name>bucket|truncate)\s*\(\s*(?P<size>[1-9][0-9]{0,8})\s*,\s*(?P<column>.+?)\s*\)"
)


def partition_spec(entries: Sequence[str], schema: Schema) -> PartitionSpec:
    columns = {field.name: field for field in schema.fields}
    fields: list[PartitionField] = []
    for entry in entries:
        column, kind, transform = entry, "", "identity"
        if entry not in columns and (call := _OF_TIME.fullmatch(entry)):
            column, kind = call["column"].strip("`"), call["name"].lower()
            transform = kind
        elif entry not in columns and (call := _WITH_SIZE.fullmatch(entry)):
            column, kind = call["column"].strip("`"), call["name"].lower()
            transform = f"{kind}[{call['size']}]"
        if column not in columns:
            raise MillweirError(
                f"partitionBy takes columns, year(), month(), day() or hour() of one, bucket(N,"
                f" COLUMN) or truncate(N, COLUMN), and there is no column {column}"
                f"{suggestion(column, columns)}"
            )
        source, function = columns[column], parse_transform(transform)
        if not function.can_transform(source.field_type):
            raise MillweirError(
                f"a table cannot be partitioned by {entry}, since {column} is of the type"
                f" {source.field_type}; cast it, or choose another"
            )
        for other in fields:
            is_time = function.dedup_name == other.transform.dedup_name == "time"
            if other.source_id == source.field_id and (is_time or other.transform == function):
                raise MillweirError(f"partitionBy has {column} twice; leave out {entry}")
        name = f"{column}_{kind}" if kind else column
        while kind and name in (*columns, *(each.name for each in fields)):
            name += "_"
        field_id = PARTITION_FIELD_ID_START + len(fields)
        fields.append(PartitionField(source.field_id, field_id, function, name))
    return PartitionSpec(*fields)


def require_partitions(table: State, schema: Schema, entries: Sequence[str]) -> None:
    """Refuses a `partitionBy` other than the table's. An empty one fits any table."""
    theirs = _spelled(table.metadata.spec(), schema)
    if entries and _spelled(partition_spec(entries, schema), schema) != theirs:
        raise OtherPartitions(table, theirs, entries)


def _spelled(spec: PartitionSpec, schema: Schema) -> list[str]:
    spelled = []
    for field in spec.fields:
        column = schema.find_column_name(field.source_id)
        name, _, size = str(field.transform).rstrip("]").partition("[")
        if name != "void":
            call = f"{name}({size}, {column})" if size else f"{name}({column})"
            spelled.append(str(column) if name == "identity" else call)
    return spelled


def partition_values(spec: PartitionSpec, schema: Schema, rows: pa.Table) -> pa.Table:
    """A row for each row, with the values as a manifest has them: times are numbers."""
    columns = []
    for field in spec.fields:
        if isinstance(field.transform, UnknownTransform):
            raise MillweirError(f"millweir does not know how to partition by {field.name}")
        if not (path := _path(schema.fields, field.source_id)):  # void, of a dropped column
            columns.append(pa.nulls(len(rows), pa.int32()))
            continue
        values = rows[path[0].name].combine_chunks()
        for part in path[1:]:
            values = pc.struct_field(values, [part.name])
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if not isinstance(field.transform, IdentityTransform):
            values = field.transform.pyarrow_transform(path[-1].field_type)(values)
        if pa.types.is_temporal(values.type):
            values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        columns.append(values)
    return pa.table(columns, [str(field.field_id) for field in spec.fields])


def _path(fields: Sequence[NestedField], field_id: int) -> list[NestedField]:
    for field in fields:
        if field.field_id == field_id:
            return [field]
        kind = field.field_type
        if isinstance(kind, StructType) and (rest := _path(kind.fields, field_id)):
            return [field, *rest]
    return []


def partition_of(file: DataFile) -> Partition:
    return comparable([file.partition[position] for position in range(len(file.partition))])


def comparable(values: Sequence[Any]) -> Partition:
    """A partition's values in a form that compares equal: UUIDs as bytes, and NaN as text."""
    return tuple(v.bytes if isinstance(v, UUID) else v if v == v else "NaN" for v in values)
