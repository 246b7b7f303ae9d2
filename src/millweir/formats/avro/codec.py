"""Avro as a `Codec`. Arrow is loaded only when columns are asked for."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from millweir.failure import MillweirError, suggestion
from millweir.formats.avro.object_reader import ObjectReader
from millweir.formats.avro.object_writer import ObjectWriter
from millweir.formats.registry.codec import Encoded
from millweir.formats.value_format import Parser
from millweir.schemas.avro.parser import parse_tree
from millweir.schemas.schema import Linked, Schema

if TYPE_CHECKING:
    import pyarrow as pa


class AvroCodec:
    def __init__(self, linked: Linked) -> None:
        self._linked = linked
        self._root = parse_tree(linked, strict=False).root
        self._readers: WeakKeyDictionary[AvroCodec, ObjectReader] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type[Self], tuple[Linked]]:
        return type(self), (self._linked,)

    @classmethod
    def schema_for(cls, fields: Iterable[pa.Field], name: str) -> Schema:
        from millweir.formats.avro.derive import derive_schema

        return Schema("AVRO", json.dumps(derive_schema(fields, name), separators=(",", ":")))

    @cached_property
    def fields(self) -> list[pa.Field]:
        from millweir.formats.avro.column_types import column_fields

        return column_fields(self._root)

    def parser(
        self, writer: Self, *, skip: int = 0, columns: Iterable[str] | None = None
    ) -> Parser:
        """With `columns`, only those are decoded, and the others are passed over unchecked."""
        from millweir.formats.avro.read_plan import AvroParser

        known = {field.name: field for field in self.fields}
        names = list(known if columns is None else dict.fromkeys(columns))
        for name in names:
            if name not in known:
                raise MillweirError(f"the Avro schema has no field {name}{suggestion(name, known)}")
        return AvroParser(self._root, writer._root, [known[name] for name in names], skip)

    def encode_rows(self, rows: pa.RecordBatch | pa.StructArray, *, prefix: bytes = b"") -> Encoded:
        """Raises `MillweirError` for columns that are missing, unknown or of another shape."""
        from millweir.formats.avro.write_plan import encode

        return encode(self._root, rows, prefix)

    def to_object(self, value: bytes, writer: Self) -> Any:
        if (reader := self._readers.get(writer)) is None:
            reader = self._readers[writer] = ObjectReader(self._root, writer._root)
        return reader.read(value)

    def from_object(self, value: Any) -> bytes:
        return self._writer.write(value)

    @cached_property
    def _writer(self) -> ObjectWriter:
        return ObjectWriter(self._root)
