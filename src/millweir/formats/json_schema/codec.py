"""JSON values that have a JSON Schema, as a registry's `Codec`.

What is written is validated. What is read must fit its columns, and is not checked further.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.exact import convert
from millweir.formats.json import values
from millweir.formats.json.parser import JsonParser
from millweir.formats.json.rules import Rule, own_metadata, rules_of
from millweir.formats.json_schema import objects
from millweir.formats.json_schema.columns import root_field
from millweir.formats.json_schema.description import described
from millweir.formats.json_schema.rows import spelled
from millweir.formats.nested import parts_of, shape_of, with_parts
from millweir.formats.registry.codec import Encoded
from millweir.formats.value_format import BadValue, Parsed
from millweir.schemas.json.language import JsonSchema
from millweir.schemas.schema import Linked, Schema

if TYPE_CHECKING:
    import jsonschema_rs

_MAX_MESSAGE = 200


class JsonSchemaCodec:
    def __init__(self, linked: Linked) -> None:
        self._schema = JsonSchema(linked)
        self._root = root_field(self._schema.root)
        self._is_record = pa.types.is_struct(self._root.type)
        self._row = self._root.type if self._is_record else pa.struct([self._root])
        self._readers: dict[JsonSchemaCodec, objects.Convert] = {}

    @classmethod
    def schema_for(cls, fields: Iterable[pa.Field], name: str) -> Schema:
        return Schema("JSON", values.encode(described(list(fields), name)).decode())

    @cached_property
    def fields(self) -> list[pa.Field]:
        return [_without_rules(field) for field in self._row]

    def parser(
        self, writer: Self, *, skip: int = 0, columns: Iterable[str] | None = None
    ) -> _Parser:
        """Fields are matched by name, and one that is absent has our default."""
        root = _as_written(self._root, writer._root)
        written, ours = root.type if self._is_record else pa.struct([root]), pa.struct(self.fields)
        names = ours.names if columns is None else list(columns)
        parser = JsonParser(map(written.field, names), strict=False, whole=not self._is_record)
        return _Parser(parser, pa.struct(map(ours.field, names)), skip)

    def encode_rows(self, rows: pa.RecordBatch, *, prefix: bytes = b"") -> Encoded:
        if self._is_record:
            texts, errors = spelled(rows.to_struct_array(), self._root)
        elif rows.schema.names == ["value"]:
            texts, errors = spelled(rows["value"], self._root)
            texts = texts.fill_null("null")
        else:
            why = "the schema is not a record's, so the rows must have one column, named value"
            return Encoded(pa.nulls(len(rows), pa.binary()), dict.fromkeys(range(len(rows)), why))
        texts = texts.view(pa.binary())
        problems = self._own_parser.parse(texts).problems | self._invalid(texts)
        problems |= {row: str(error) for row, error in errors.items()}
        if problems:
            is_misfit = pc.is_in(pa.arange(0, len(texts)), pa.array(problems, pa.int64()))
            texts = pc.if_else(is_misfit, None, texts)
        framed = pc.binary_join_element_wise(prefix, texts, b"") if prefix else texts
        return Encoded(framed, dict(sorted(problems.items())))

    def to_object(self, value: bytes, writer: Self) -> Any:
        """Members that the schema does not name are kept."""
        if writer not in self._readers:
            self._readers[writer] = objects.reader(_as_written(self._root, writer._root))
        return self._readers[writer](values.decode(bytes(value)))

    def from_object(self, value: Any) -> bytes:
        try:
            text = values.encode(self._writer(value))
        except (TypeError, ValueError, RecursionError) as error:
            raise BadValue(f"can't be written as JSON ({error})") from None
        self._validate(text)
        return text

    @cached_property
    def _writer(self) -> objects.Convert:
        return objects.writer(self._root)

    @cached_property
    def _own_parser(self) -> _Parser:
        return self.parser(self)

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return self._schema.validator()

    def _invalid(self, texts: pa.BinaryArray) -> dict[int, str]:
        lines = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), b"\n")[0]
        with suppress(ValueError, ArithmeticError, RecursionError):
            if lines.is_valid and all(
                map(self._validator.is_valid, values.decode_lines(lines.as_py()))
            ):
                return {}
        problems = {}
        for row, text in enumerate(texts.to_pylist()):
            try:
                self._validate(text or b"null")
            except BadValue as error:
                problems[row] = str(error)
        return problems

    def _validate(self, text: bytes) -> None:
        try:
            found = next(self._validator.iter_errors(values.decode(text)), None)
        except ValueError as error:
            raise BadValue(f"can't be checked against the schema ({error})") from None
        if found is not None:
            message = found.message
            if len(message) > _MAX_MESSAGE:  # it starts with the whole value
                message = f"{message[: _MAX_MESSAGE // 2]}...{message[-_MAX_MESSAGE // 2 :]}"
            misfit = BadValue(f"breaks the schema: {message}")
            misfit.path += map(str, found.instance_path)
            raise misfit


class _Parser:
    def __init__(self, parser: JsonParser, kind: pa.StructType, skip: int) -> None:
        self._parser, self._type, self._skip = parser, kind, skip

    def parse(self, values: pa.BinaryArray) -> Parsed:
        texts = pc.binary_replace_slice(values, 0, self._skip, b"") if self._skip else values
        rows, problems = self._parser.parse(texts)
        rows, misfits = convert(rows, self._type)
        return Parsed(rows, {row: str(error) for row, error in misfits.items()} | problems)


def _as_written(ours: pa.Field, theirs: pa.Field) -> pa.Field:
    """A count has the writer's unit, and a decimal's bytes have the writer's scale."""
    if shape_of(ours.type) != shape_of(theirs.type):
        return ours
    if shape_of(ours.type) == "scalar":
        has_unit = (rules_of(ours) | rules_of(theirs)) & (Rule.COUNT | Rule.UNSCALED)
        return theirs if has_unit and ours.type != theirs.type else ours
    written = parts_of(theirs.type)
    parts = [_as_written(f, written.get(name, f)) for name, f in parts_of(ours.type).items()]
    return ours.with_type(with_parts(ours.type, parts))


def _without_rules(field: pa.Field) -> pa.Field:
    kind = with_parts(field.type, list(map(_without_rules, parts_of(field.type).values())))
    return pa.field(field.name, kind, field.nullable, own_metadata(field) or None)
