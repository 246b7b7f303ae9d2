"""Fetched records as rows: the fields of each value, and the columns that describe its record."""

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.dead_letters import DeadLetterProducer, set_aside
from millweir.client.ranges.offsets import TopicIdPartition
from millweir.failure import MillweirError
from millweir.formats.json.format import JsonFormat
from millweir.records.arrow import HEADERS_TYPE

RECORD_COLUMNS = {
    "_key": pa.string(),
    "_value": pa.string(),
    "_topic": pa.string(),
    "_partition": pa.int32(),
    "_offset": pa.int64(),
    "_timestamp": pa.timestamp("us", "UTC"),
    "_headers": HEADERS_TYPE,
    "_deleted": pa.bool_(),
}
_WAY_OUT = "give a schema that fits it, or name a dead-letter topic (the option deadLetterTopic)"


def column_for(field: pa.Field) -> pa.Field:
    """A field that is named like a record's column is read with a `_` after its name."""
    return field.with_name(field.name + "_") if _is_reserved(field.name) else field


def _is_reserved(name: str) -> bool:
    return name.rstrip("_") in RECORD_COLUMNS


def _field_name(column: str) -> str:
    return column[:-1] if _is_reserved(column) else column


class TypedRows:
    """For one task. A tombstone is a row only if the schema has `_deleted`."""

    def __init__(
        self,
        schema: pa.Schema,
        format: JsonFormat,
        strict: bool,
        dead_letters: DeadLetterProducer | None,
    ) -> None:
        self._schema = schema
        fields = [f.with_name(_field_name(f.name)) for f in schema if f.name not in RECORD_COLUMNS]
        self._parser = format.parser(fields, strict=strict) if fields else None
        self._dead_letters = dead_letters
        for name, kind in RECORD_COLUMNS.items():
            allowed = (kind, pa.binary()) if name in ("_key", "_value") else (kind,)
            if name in schema.names and schema.field(name).type not in allowed:
                raise MillweirError(f"the column {name} has the type {kind}; correct the schema")

    def rows(self, partition: TopicIdPartition, records: pa.RecordBatch) -> pa.RecordBatch:
        if "_deleted" not in self._schema.names and records["value"].null_count:
            records = records.filter(records["value"].is_valid())
        parsed = {}
        if self._parser is not None:
            fields, problems = self._parser.parse(records["value"])
            if problems:
                set_aside(self._dead_letters, partition, records, problems, _WAY_OUT)
                kept = pc.or_(fields.is_valid(), records["value"].is_null())
                records, fields = records.filter(kept), fields.filter(kept)
            parsed = dict(zip(fields.type.names, fields.flatten(), strict=True))
        columns = [
            _record_column(column, partition, records)
            if column.name in RECORD_COLUMNS
            else parsed[_field_name(column.name)]
            for column in self._schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)


def _record_column(
    column: pa.Field, partition: TopicIdPartition, records: pa.RecordBatch
) -> pa.Array:
    match column.name:
        case "_key" | "_value":
            # Unchecked, as Spark's own cast is: bytes that are not UTF-8 stay as they are.
            return records[column.name[1:]].view(column.type)
        case "_topic":
            return pa.repeat(pa.scalar(partition.topic, column.type), records.num_rows)
        case "_partition":
            return pa.repeat(pa.scalar(partition.index, column.type), records.num_rows)
        case "_deleted":
            return records["value"].is_null()
    return records[column.name[1:]]
