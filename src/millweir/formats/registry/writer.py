"""Writes rows as framed keys or values, in the subject's schema or in one made for the rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from millweir.formats.exact import convert
from millweir.formats.nested import parts_of, shape_of, with_parts
from millweir.formats.registry.codec import Codec, Encoded, codec, codec_class
from millweir.formats.registry.framing import prefix_for
from millweir.formats.registry.versions import lacking, nullable
from millweir.schemas.schema import Registered, Registry, SchemaType


@dataclass
class RegistryWriter:
    """Can be pickled until it is used, and needs the registry no more."""

    schema: Registered

    @classmethod
    def of(
        cls,
        registry: Registry,
        subject: str,
        fields: Sequence[pa.Field],
        language: SchemaType | None = None,
    ) -> RegistryWriter:
        """Follows the subject's latest version if it has all these fields.

        Otherwise it registers a schema for them, in the subject's language or else in Avro. The
        registry refuses one that breaks the subject's readers.
        """
        if registry.versions(subject):
            latest = registry.version(subject)
            language = language or latest.linked.schema.type
            if language == latest.linked.schema.type:
                known = pa.struct(codec(latest.linked).fields)
                if not any(lacking(pa.struct(fields), known)):
                    return cls(latest)
        schema = codec_class(language or "AVRO").schema_for(fields, _type_name(subject))
        return cls(registry.register(subject, schema))

    def encode(self, rows: pa.RecordBatch) -> Encoded:
        """A field that the rows lack gets its default."""
        given = rows.to_struct_array()
        typed, misfits = convert(given, _as_in(given.type, pa.struct(self._codec.fields)))
        values, problems = self._codec.encode_rows(
            pa.RecordBatch.from_struct_array(typed), prefix=prefix_for(self.schema.id)
        )
        return Encoded(values, problems | {at: str(error) for at, error in misfits.items()})

    @cached_property
    def _codec(self) -> Codec:
        return codec(self.schema.linked)


def _as_in(given: pa.DataType, schema: pa.DataType) -> pa.DataType:
    """The schema's types, for the fields that are given."""
    if shape_of(given) != shape_of(schema):
        return nullable(schema)
    own = parts_of(given)
    parts = [
        field.with_type(_as_in(own[name].type, field.type))
        for name, field in parts_of(nullable(schema)).items()
        if name in own
    ]
    return with_parts(schema, parts)


def _type_name(subject: str) -> str:
    """`web-orders-value` gives `WebOrdersValue`."""
    name = "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", subject))
    return name if name[:1].isalpha() else "Row" + name
