"""Writes rows as framed keys or values, in the subject's schema or in one made for the rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.nested import parts_of, shape_of
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.codec import Codec, Encoded, codec, codec_class
from millweir.formats.registry.framing import prefix_for
from millweir.formats.registry.versions import lacking, merged
from millweir.schemas import language as languages
from millweir.schemas.schema import Linked, Registry, Schema, SchemaType


@dataclass
class RegistryWriter:
    """Can be pickled until it is used, and needs the registry no more."""

    linked: Linked
    id: int | None
    """None writes the bare data."""

    @classmethod
    def of_plain_json(cls, fields: Sequence[pa.Field]) -> RegistryWriter:
        return cls(Linked(codec_class("JSON").schema_for(fields, "Row")), None)

    @classmethod
    def of(
        cls,
        registry: Registry,
        subject: str,
        fields: Sequence[pa.Field],
        language: SchemaType | None = None,
    ) -> RegistryWriter:
        """Follows the subject's newest version that has all these fields.

        Otherwise it registers a schema for them, in the subject's language or else in Avro. The
        registry refuses one that breaks the subject's readers. A JSON Schema that allows members
        which it does not name is then followed as it is.
        """
        wanted, latest, newest = pa.struct(fields), None, None
        for version in Catalog(registry, "value", []).versions_of(subject):
            language = language or version.linked.schema.type
            if language == version.linked.schema.type:
                known = pa.struct(codec(version.linked).fields)
                if not any(lacking(wanted, known)):
                    return cls(version.linked, version.id)
                if newest is None:
                    latest, newest = known, version
        try:
            version = registry.register(subject, _derived(subject, language, wanted, latest))
        except MillweirError as error:
            if newest is not None and _allows_members(newest.linked, wanted):
                return cls(newest.linked, newest.id)
            if latest is not None:
                new = ", ".join(lacking(wanted, latest))
                error.args = (
                    f"the schema {subject} lacks {new}, and can't be given that: {error}",
                )
            raise
        return cls(version.linked, version.id)

    def encode(self, rows: pa.RecordBatch) -> Encoded:
        """A field that the rows lack gets its default."""
        return self._codec.encode_rows(rows, prefix=prefix_for(self.id) if self.id else b"")

    @cached_property
    def _codec(self) -> Codec:
        return codec(self.linked)


def _allows_members(linked: Linked, wanted: pa.StructType) -> bool:
    if linked.schema.type != "JSON" or [each.name for each in codec(linked).fields] == ["value"]:
        return False
    json_schema: Any = languages.parse(linked, strict=False)
    errors = json_schema.validator().iter_errors(_outline(wanted))
    closing = {"additionalProperties", "unevaluatedProperties"}
    return not any(closing.intersection(error.schema_path[-1:]) for error in errors)


def _outline(kind: pa.DataType) -> object:
    """A JSON value that has every member of the type."""
    parts = {name: _outline(field.type) for name, field in parts_of(kind).items()}
    return {"struct": parts, "list": list(parts.values())}.get(shape_of(kind))


def _derived(
    subject: str, language: SchemaType | None, wanted: pa.StructType, latest: pa.StructType | None
) -> Schema:
    """Protobuf's fields are numbered by position, and a number must never get another meaning."""
    schema_for = partial(codec_class(language or "AVRO").schema_for, name=_type_name(subject))
    if language != "PROTOBUF" or latest is None:
        return schema_for(wanted)
    schema = schema_for(merged(latest, wanted, related=False))
    if not _numbers(latest) <= _numbers(pa.struct(codec(Linked(schema)).fields)):
        raise MillweirError(
            "its fields have numbers of their own; register the next version yourself"
        )
    return schema


def _numbers(kind: pa.DataType) -> set[tuple[object, ...]]:
    found: set[tuple[object, ...]] = set()
    for name, field in parts_of(kind).items():
        found.add((name, (field.metadata or {}).get(b"number")))
        found |= {(name, *inner) for inner in _numbers(field.type)}
    return found


def _type_name(subject: str) -> str:
    """`web-orders-value` gives `WebOrdersValue`."""
    name = "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", subject))
    return name if name[:1].isalpha() else "Row" + name
