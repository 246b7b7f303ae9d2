"""One schema's values, without the bytes that name the schema: to Arrow or objects, and back.

Protobuf's message indexes are part of the value here, since they choose within one schema.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from millweir.formats.value_format import Parser
from millweir.schemas.schema import Linked, Schema, SchemaType

if TYPE_CHECKING:
    import pyarrow as pa

CODECS: dict[SchemaType, str] = {
    "AVRO": "millweir.formats.avro.codec:AvroCodec",
    "PROTOBUF": "millweir.formats.protobuf.codec:ProtobufCodec",
    "JSON": "millweir.formats.json_schema.codec:JsonSchemaCodec",
}


class Encoded(NamedTuple):
    values: pa.BinaryArray
    """Null where the row was null, or did not fit."""
    problems: dict[int, str]
    """Why, by position, for each row that did not fit."""


class Codec(Protocol):
    def __init__(self, linked: Linked) -> None: ...

    @classmethod
    def schema_for(cls, fields: Iterable[pa.Field], name: str) -> Schema:
        """A schema that holds these columns exactly."""

    @property
    def fields(self) -> list[pa.Field]:
        """The columns. A schema that is not a record has one, named `value`."""

    def parser(
        self, writer: Self, *, skip: int = 0, columns: Iterable[str] | None = None
    ) -> Parser:
        """Reads what `writer` wrote as our `fields`, by the language's rules of resolution.

        The first `skip` bytes of each value are passed over. With `columns`, only those are read,
        in that order.
        """

    def encode_rows(self, rows: pa.RecordBatch, *, prefix: bytes = b"") -> Encoded:
        """Columns are matched by name, and converted only where no value changes."""

    def to_object(self, value: bytes, writer: Self) -> Any:
        """Dicts, lists, `Decimal`, `datetime`, `UUID` and the like. Raises `BadValue`."""

    def from_object(self, value: Any) -> bytes:
        """Also takes what JSON can spell, such as a time in ISO 8601. Raises `BadValue`."""


def codec_class(language: SchemaType) -> type[Codec]:
    found: type[Codec] = resolve_name(CODECS[language])
    return found


def codec(linked: Linked, message: str | None = None) -> Codec:
    """Of a Protobuf file's messages it is for the first, unless one is named."""
    make: Callable[..., Codec] = codec_class(linked.schema.type)
    return make(linked) if message is None else make(linked, message=message)
