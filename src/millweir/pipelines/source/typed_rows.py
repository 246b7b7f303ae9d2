"""Fetched records as rows: the fields of each value, and the columns that describe its record."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.dead_letters import DeadLetterProducer, set_aside
from millweir.client.ranges.offsets import TopicIdPartition
from millweir.failure import MillweirError
from millweir.formats.json.rules import Rule, rules_of, with_rules_in
from millweir.formats.registry.framing import HEADERS, Part, framed, schema_id
from millweir.formats.value_format import Parser, ValueFormat
from millweir.pipelines.source.settings import ValueSettings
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


def field_name(column: str) -> str:
    return column[:-1] if _is_reserved(column) else column


def framing_of(record: Mapping[str, Any]) -> str | None:
    """Completes "the value ...", if it seems to name a schema."""
    headers = [(header["key"], header["value"]) for header in record["headers"] or ()]
    data = framed(record["value"] or b"", headers, "value")
    if data is None:
        return None
    how = "its first bytes" if data == record["value"] else f"the header {HEADERS['value']}"
    return f"is framed for a schema registry: by {how} it names the schema {schema_id(data)}"


class TypedRows:
    """For one task. A tombstone is a row only if the schema has `_deleted`."""

    def __init__(
        self,
        schema: pa.Schema,
        settings: ValueSettings,
        topics: Sequence[str],
        dead_letters: DeadLetterProducer | None,
    ) -> None:
        self._schema = schema
        self._is_json = settings.format == "json"
        self._dead_letters = dead_letters
        self._parsers: dict[Part, tuple[ValueFormat, Parser]] = {}
        ruled = with_rules_in(list(schema), settings.json_rules) if settings.json_rules else schema
        self._unread = {each.name for each in ruled if Rule.UNREAD in rules_of(each)}
        columns = [each for each in ruled if each.name not in RECORD_COLUMNS]
        if not self._is_json:  # one column stays, so that a value is still seen to be one
            used = [each.name for each in columns if each.name not in self._unread]
            columns = [schema.field(name) for name in used or [c.name for c in columns[:1]]]
        fields = [each.with_name(field_name(each.name)) for each in columns]
        if fields:
            format = settings.format_of("value", topics)
            self._parsers["value"] = format, format.parser(fields, strict=settings.strict)
        if settings.has_typed_key and "_key" in set(schema.names) - self._unread:
            format, key = settings.format_of("key", topics), schema.field("_key")
            if pa.types.is_struct(key.type):
                parser = format.parser(key.type, strict=settings.strict)
            else:  # strictly, or a key that is a record would be read as null
                parser = format.parser([key.with_name("value")], strict=True)
            self._parsers["key"] = format, parser
        for name, kind in RECORD_COLUMNS.items():
            allowed = (kind, pa.binary()) if name in ("_key", "_value") else (kind,)
            is_free = name == "_key" and settings.has_typed_key
            if name in schema.names and schema.field(name).type not in allowed and not is_free:
                raise MillweirError(f"the column {name} has the type {kind}; correct the schema")

    def rows(self, partition: TopicIdPartition, records: pa.RecordBatch) -> pa.RecordBatch:
        if "_deleted" not in self._schema.names and records["value"].null_count:
            records = records.filter(records["value"].is_valid())
        parsed, problems = self._parse(records)
        self._set_aside(partition, records, problems)
        for name in self._unread:
            parsed[name] = pa.nulls(len(records), self._schema.field(name).type)
        columns = [
            parsed[column.name]
            if column.name in parsed
            else _record_column(column, partition, records)
            for column in self._schema
        ]
        rows = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        if not problems:
            return rows
        is_misfit = pc.is_in(pa.arange(0, rows.num_rows), pa.array(problems, pa.int64()))
        return rows.filter(pc.invert(is_misfit))

    def _parse(self, records: pa.RecordBatch) -> tuple[dict[str, pa.Array], dict[int, str]]:
        columns: dict[str, pa.Array] = {}
        problems: dict[int, str] = {}
        for part, (format, parser) in self._parsers.items():
            rows, found = parser.parse(format.values(records))
            if part == "value":
                columns |= zip((column_for(f).name for f in rows.type), rows.flatten(), strict=True)
                problems |= found
            else:
                is_record = pa.types.is_struct(self._schema.field("_key").type)
                columns["_key"] = rows if is_record else rows.flatten()[0]
                problems = {at: f"in the key, {why}" for at, why in found.items()} | problems
        return columns, dict(sorted(problems.items()))

    def _set_aside(
        self, partition: TopicIdPartition, records: pa.RecordBatch, problems: dict[int, str]
    ) -> None:
        way_out = _WAY_OUT
        if self._is_json and problems:
            misfits = records.take(list(problems)).to_pylist()
            for number, (at, record) in enumerate(zip(list(problems), misfits, strict=True)):
                if framing := framing_of(record):
                    problems[at] = f"the value {framing}, and is not JSON"
                    way_out = way_out if number else "set the option valueFormat to registry"
        set_aside(self._dead_letters, partition, records, problems, way_out)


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
