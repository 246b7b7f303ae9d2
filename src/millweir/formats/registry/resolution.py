"""Reads the values of one schema as the columns that are wanted, which may be another version's.

A value is decoded by the schema that wrote it, so nothing is changed on the way. A column that this
schema lacks comes from the newest version of the subject that can read the value and has the
column, which gives its default. Then all is converted to the wanted types, exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.exact import convert
from millweir.formats.json.format import JSON
from millweir.formats.nested import parts_of, shape_of, with_parts
from millweir.formats.registry.catalog import Catalog, Version, can_read
from millweir.formats.registry.framing import SchemaId, prefix_size
from millweir.formats.registry.groups import without_prefix
from millweir.formats.registry.nanoseconds import before_text
from millweir.formats.registry.versions import filled, filled_type, lacking, renamed
from millweir.formats.value_format import Parsed, Parser


class Resolution:
    def __init__(
        self, catalog: Catalog, id: SchemaId, writer: Version, wanted: pa.StructType
    ) -> None:
        self._wanted, self._writer, self._skip = wanted, writer, prefix_size(id)
        self._readings: list[tuple[Callable[[pa.BinaryArray], Parsed], pa.StructType]] = []
        self._have = pa.struct([])
        self._all_members: Parser | None = None
        own = pa.struct(self._codec(writer).fields)
        versions = catalog.versions_beside(id, writer) if self._lacks(own) else []
        self._kinds = [pa.struct(each.codec.fields) for each in versions]
        self.unread = list(lacking(renamed(own, wanted, self._kinds), wanted))
        """The schema's fields that have no column."""
        self._read_by(writer, self._fields_of(writer))
        if self._adds(kind := renamed(own, wanted, self._kinds, again=True)):
            self._read_by(writer, kind)
        for reader in versions:
            kind = self._fields_of(reader)
            if self._adds(kind) and can_read(reader.linked, writer.linked):
                self._read_by(reader, kind)
        if writer.may_have_other_members:
            self._read_other_members()

    def parse(self, values: pa.BinaryArray) -> Parsed:
        rows = None
        problems: dict[int, str] = {}
        for parse, kind in self._readings:
            reading, found = parse(values)
            reading = reading if reading.type == kind else reading.view(kind)
            rows = reading if rows is None else filled(rows, reading, self._wanted)
            problems = found | problems
        rows, misfits = convert(rows, self._wanted)
        problems = {at: str(error) for at, error in misfits.items()} | problems
        return Parsed(without(rows, problems) if len(self._readings) > 1 else rows, problems)

    def unread_members(self, values: pa.BinaryArray) -> dict[int, str]:
        """The JSON objects that have more than both their schema and the columns."""
        if self._all_members is None:
            return {}
        return self._parse_json(self._all_members, values).problems

    def _read_by(self, reader: Version, kind: pa.StructType) -> None:
        """Decodes only the columns that no earlier reading gives in full."""
        codec = self._codec(reader)
        chosen = {
            own.name: field
            for own, field in zip(codec.fields, kind, strict=True)
            if field.name in self._wanted.names
            and (not self._readings or self._adds(pa.struct([field])))
        }
        parser = codec.parser(self._writer.codec, skip=self._skip, columns=chosen)
        self._add(parser.parse, pa.struct(chosen.values()))

    def _read_other_members(self) -> None:
        if rest := [field for field in self._wanted if self._adds(pa.struct([field]))]:
            kind = pa.struct(map(self._where_lacking, rest))
            self._add(partial(self._parse_json, JSON.parser(kind, strict=False)), kind)
        self._all_members = JSON.parser(_as_text(self._have), strict=True)

    def _where_lacking(self, field: pa.Field) -> pa.Field:
        """As text where the schema has it, since only the schema knows how that is spelled."""
        own = parts_of(self._have).get(field.name)
        if own is None:
            return field
        return field.with_type(filled_type(_as_text(own.type), field.type, field.type))

    def _add(self, parse: Callable[[pa.BinaryArray], Parsed], kind: pa.StructType) -> None:
        self._have = filled_type(self._have, kind, self._wanted) if self._readings else kind
        self._readings.append((parse, kind))

    def _parse_json(self, parser: Parser, values: pa.BinaryArray) -> Parsed:
        return parser.parse(without_prefix(values, self._skip))

    def _codec(self, version: Version) -> Any:
        """Protobuf leaves it to the reader how many digits a time or a decimal has."""
        codec: Any = version.codec
        if version.linked.schema.type != "PROTOBUF":
            return codec
        return codec.toward(before_text(self._wanted, pa.struct(codec.fields)))

    def _fields_of(self, version: Version) -> pa.StructType:
        return renamed(pa.struct(self._codec(version).fields), self._wanted, self._kinds)

    def _adds(self, kind: pa.StructType) -> bool:
        return self._lacks(self._have) != self._lacks(filled_type(self._have, kind, self._wanted))

    def _lacks(self, kind: pa.DataType) -> set[str]:
        return set(lacking(self._wanted, kind, shapes=True))


def without(rows: pa.StructArray, problems: dict[int, str]) -> pa.StructArray:
    """With null at these positions."""
    if not problems:
        return rows
    positions = pa.arange(0, len(rows))
    is_misfit = pc.is_in(positions, pa.array(problems, pa.int64()))
    return rows.take(pc.if_else(is_misfit, None, positions))


def _as_text(kind: pa.DataType) -> pa.DataType:
    """The same members, of which each plain one takes any JSON."""
    if shape_of(kind) == "scalar":
        return pa.string()
    parts = [
        pa.field(field.name, _as_text(field.type), not (pa.types.is_map(kind) and name == "key"))
        for name, field in parts_of(kind).items()
    ]
    return with_parts(kind, parts)
