"""With a `valueFormat`, a row's columns become the fields of a record's value, and of its key.

The columns that the source adds to describe a record are no fields. Of those, `_key`, `_headers`
and `_deleted` are written, so that what was read can be written again as it is.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.choice import VALUE_FORMATS
from millweir.formats.exact import convert
from millweir.formats.registry.framing import HEADERS, Part, subject_for
from millweir.formats.registry.writer import RegistryWriter
from millweir.pipelines.options import Options, registry_in
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS, field_name
from millweir.schemas.schema import SchemaType

_LANGUAGES: dict[str, SchemaType] = {"avro": "AVRO", "protobuf": "PROTOBUF", "json": "JSON"}
_SUBJECT_OPTIONS: dict[Part, str] = {"key": "keySubject", "value": "valueSubject"}


@dataclass(frozen=True)
class TypedValues:
    fields: list[str]
    key: list[str]
    """The columns that it is made of."""
    writers: dict[Part, RegistryWriter]

    @classmethod
    def of(cls, options: Options, rows: pa.Schema) -> "TypedValues | None":
        """Finds or registers the schemas, after it has checked all the options."""
        formats: dict[Part, str] = {
            part: options.choice(f"{part}Format", "bytes", *VALUE_FORMATS) for part in HEADERS
        }
        has_typed_key = formats["key"] != "bytes"
        if formats["value"] == "bytes":
            if has_typed_key:
                raise MillweirError("the option keyFormat needs the option valueFormat")
            return None
        if (topic := options.text("topic")) is None:
            raise MillweirError("a valueFormat is for one topic; name it with the option topic")
        fields = [name for name in rows.names if name not in RECORD_COLUMNS]
        key = list(options.names("key")) or ["_key"] * ("_key" in rows.names)
        _check_columns(rows, fields, key, has_typed_key)
        registry = registry_in(options)
        language = _LANGUAGES.get(options.choice("schemaType", "auto", *_LANGUAGES))
        subjects = {
            part: options.text(option) or subject_for(topic, part)
            for part, option in _SUBJECT_OPTIONS.items()
        }
        options.refuse_unknown()
        typed, empty = cls(fields, key, {}), pa.RecordBatch.from_pylist([], rows)
        for part in ("key", "value") if has_typed_key else ("value",):
            columns = list(typed._fields_of(part, empty).schema)
            typed.writers[part] = (
                RegistryWriter.of(registry, subjects[part], columns, language)
                if formats[part] == "registry"
                else RegistryWriter.of_plain_json(columns)
            )
        return typed

    def records(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        names = rows.schema.names
        deleted = rows["_deleted"].fill_null(False) if "_deleted" in names else None
        records = {"value": self._encoded("value", rows, deleted)}
        if "key" in self.writers:
            records["key"] = self._encoded("key", rows, self._has_no_key(rows))
        elif self.key:
            records["key"] = _as_bytes(rows[self.key[0]])
        if "_headers" in names:
            records["headers"] = _without_schema_ids(rows["_headers"], list(self.writers))
        return records

    def _fields_of(self, part: Part, rows: pa.RecordBatch) -> pa.RecordBatch:
        if part == "key" and self.key == ["_key"]:
            key = rows["_key"]
            if pa.types.is_struct(key.type):
                return pa.record_batch(key.flatten(), key.type.names)
            return pa.record_batch({"value": key})
        names = self.key if part == "key" else self.fields
        return rows.select(names).rename_columns(list(map(field_name, names)))

    def _has_no_key(self, rows: pa.RecordBatch) -> pa.BooleanArray | None:
        return rows["_key"].is_null() if self.key == ["_key"] else None

    def _encoded(self, part: Part, rows: pa.RecordBatch, nulls: pa.BooleanArray | None) -> pa.Array:
        fields, writer = self._fields_of(part, rows), self.writers[part]
        kept = pc.invert(nulls) if nulls is not None and nulls.true_count else None
        values, problems = writer.encode(fields if kept is None else fields.filter(kept))
        if problems:
            what = f"the schema {writer.id}" if writer.id else "JSON"
            raise MillweirError(
                f"a row's {part} does not fit {what}: {problems[min(problems)]}; cast the column,"
                " or leave such rows out"
            )
        if kept is None:
            return values
        return pc.replace_with_mask(pa.nulls(len(kept), values.type), kept, values)


def _check_columns(rows: pa.Schema, fields: list[str], key: list[str], has_typed_key: bool) -> None:
    if not fields:
        raise MillweirError("the rows have no column for a record's value")
    for name in key:
        if name not in rows.names:
            raise MillweirError(f"the rows have no column {name}, only {', '.join(rows.names)}")
    if has_typed_key and not key:
        raise MillweirError("a keyFormat needs a column _key, or the option key")
    if not has_typed_key and (len(key) > 1 or any(rows.field(k).type.num_fields for k in key)):
        raise MillweirError("a key of several fields needs the option keyFormat")
    for name in ("_headers", "_deleted"):
        if name in rows.names and rows.field(name).type != RECORD_COLUMNS[name]:
            raise MillweirError(f"the column {name} must have the type {RECORD_COLUMNS[name]}")


def _as_bytes(key: pa.Array) -> pa.Array:
    if key.type in (pa.string(), pa.binary()):
        return key
    text, problems = convert(key, pa.string())
    if problems:
        raise MillweirError(f"a row's key can't be written as text: {problems[min(problems)]}")
    return text


def _without_schema_ids(headers: pa.ListArray, parts: list[Part]) -> pa.ListArray:
    """Those that came with a record would name another schema than the one written here."""
    every = pc.list_flatten(headers)
    kept = pc.invert(pc.is_in(every.flatten()[0], pa.array([HEADERS[part] for part in parts])))
    zero = pa.array([0], pa.int32())
    ends = pc.cumulative_sum(pc.list_value_length(headers).fill_null(0))
    kept_before = pa.concat_arrays([zero, pc.cumulative_sum(kept.cast(pa.int32()))])
    offsets = kept_before.take(pa.concat_arrays([zero, ends]))
    return pa.ListArray.from_arrays(offsets, every.filter(kept))
