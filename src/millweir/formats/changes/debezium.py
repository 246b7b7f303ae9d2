"""Debezium's own changes, read by their schema: Kafka Connect's in JSON, or one in a registry."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes import semantic
from millweir.formats.changes.semantic import ConnectSchema, Converted
from millweir.formats.changes.shape import Shape, is_fixed, united
from millweir.formats.changes.source_type import with_source_type
from millweir.formats.changes.version import Image, Images, without
from millweir.formats.exact import convert
from millweir.formats.json.format import JSON
from millweir.formats.json.rules import Rule, with_rule
from millweir.formats.registry.framing import prefix_size
from millweir.formats.registry.parser import Written
from millweir.formats.registry.versions import nullable
from millweir.formats.value_format import BadValue, Parsed

_MAX_PRECISION = 76
_PHYSICAL = {
    "boolean": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "bytes": pa.binary(),
}


class Debezium:
    def __init__(
        self,
        kind: pa.StructType,
        schemas: list[ConnectSchema],
        read: Callable[[pa.BinaryArray, Image], Parsed],
        *,
        as_text: bool,
    ) -> None:
        """`read` gives rows of this `kind`, as they are sent. `schemas` say what that means."""
        self.names: list[str] = kind.names
        self._kind = kind
        self._schemas = {name: ConnectSchema() for name in kind.names}
        self._schemas |= {each.field: each for each in schemas}
        self._read = read
        self._as_text = as_text

    @classmethod
    def of_connect(cls, text: bytes, *, is_key: bool, as_text: bool) -> Debezium:
        try:
            row = msgspec.json.decode(text, type=ConnectSchema)
            if not is_key:
                [row] = (each for each in row.fields if each.field == "after")
            kind = pa.struct(_physical(each, each.field) for each in row.fields)
        except (ValueError, KeyError, RecursionError) as error:
            raise BadValue(f"has a schema that is not a change's ({error})") from None
        parser = JSON.parser(kind, strict=False)
        return cls(kind, row.fields, lambda texts, _: parser.parse(texts), as_text=as_text)

    @classmethod
    def of_registry(cls, written: Written, *, is_key: bool, as_text: bool) -> Debezium:
        codec, schema = written.writer.codec, written.writer.linked.schema
        parser = codec.parser(codec, skip=prefix_size(written.id))
        kind = pa.struct(codec.fields)
        row = _from_avro(json.loads(schema.text), {}) if schema.type == "AVRO" else ConnectSchema()
        if not is_key:
            if "after" not in kind.names or not pa.types.is_struct(kind := kind["after"].type):
                raise BadValue("is not in Debezium's envelope, since its schema has no row after")
            row = next((each for each in row.fields if each.field == "after"), row)

        def read(values: pa.BinaryArray, image: Image) -> Parsed:
            rows, problems = parser.parse(values)
            return Parsed(rows if is_key else pc.struct_field(rows, [image]), problems)

        return cls(kind, row.fields, read, as_text=as_text)

    def shape_after(self, known: Shape, rows: pa.BinaryArray) -> Shape:
        fields = []
        for sent in self._kind:
            schema = self._schemas[sent.name]
            values, _ = semantic.meant(pa.nulls(0, sent.type), schema, as_text=self._as_text)
            field = pa.field(sent.name, nullable(values.type))
            own = semantic.postgres_type(schema, field.type) if self._as_text else None
            fields.append(with_source_type(field, own) if own else field)
        return Shape(united(known.columns, fields), known.key, known.table)

    def parse(self, texts: pa.BinaryArray, image: Image, shape: Shape) -> Images:
        rows, problems = self._read(texts, image)
        sent = dict(zip(rows.type.names, rows.flatten(), strict=True))
        columns, withheld = [], {}
        for field in shape.columns:
            if (values := sent.get(field.name)) is None:
                columns.append(pa.nulls(len(rows), field.type))
                continue
            if (is_withheld := semantic.withheld(values)) is not None and is_withheld.true_count:
                withheld[field.name] = is_withheld
                values = values.take(pc.if_else(is_withheld, None, pa.arange(0, len(values))))
            column, misfits = self._column(values, field)
            columns.append(column)
            for at, misfit in misfits.items():
                problems.setdefault(at, f"the field {field.name} {misfit.problem}")
        whole = pa.StructArray.from_arrays(columns, fields=shape.columns, mask=rows.is_null())
        return Images(without(whole, problems) if problems else whole, problems, withheld)

    def _column(self, sent: pa.Array, field: pa.Field) -> Converted:
        """A declared type may be that of the values as they are sent, such as a count."""
        if sent.type == pa.binary() and field.type == pa.string() and is_fixed(field):
            texts = [each and base64.b64encode(each) for each in sent.to_pylist()]
            return pa.array(texts, pa.string()), {}
        values, problems = semantic.meant(sent, self._schemas[field.name], as_text=self._as_text)
        column, misfits = convert(values, field.type)
        problems |= misfits
        if problems and is_fixed(field):
            as_sent, misfits = convert(sent, field.type)
            problems = {at: problem for at, problem in problems.items() if at in misfits}
            column = pc.coalesce(column, as_sent)
        return column, problems


def _physical(schema: ConnectSchema, name: str) -> pa.Field:
    if schema.meaning == "Decimal":
        precision = int(schema.parameters.get("connect.decimal.precision", 38))
        scale = int(schema.parameters["scale"])
        digits = min(max(precision, scale), _MAX_PRECISION)
        kind = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
        return with_rule(pa.field(name, kind), Rule.UNSCALED)
    if schema.type == "struct":
        return pa.field(name, pa.struct(_physical(each, each.field) for each in schema.fields))
    if schema.items is not None:
        return pa.field(name, pa.list_(_physical(schema.items, "item")))
    if schema.keys is not None and schema.values is not None:
        return pa.field(name, pa.map_(pa.string(), _physical(schema.values, "value")))
    return pa.field(name, _PHYSICAL[schema.type])


def _from_avro(schema: Any, named: dict[str, ConnectSchema]) -> ConnectSchema:
    """Connect's converters keep a type's name and parameters as properties of the Avro type."""
    if isinstance(schema, list):
        return [ConnectSchema(), *(_from_avro(s, named) for s in schema if s != "null")][-1]
    if isinstance(schema, str):
        return named.get(schema.rpartition(".")[2], ConnectSchema())
    found = ConnectSchema(
        name=schema.get("connect.name", ""), parameters=schema.get("connect.parameters", {})
    )
    if "items" in schema:
        found.items = _from_avro(schema["items"], named)
    found.fields = [
        msgspec.structs.replace(_from_avro(each["type"], named), field=each["name"])
        for each in schema.get("fields", ())
    ]
    if "name" in schema:
        named[schema["name"].rpartition(".")[2]] = found
    return found
