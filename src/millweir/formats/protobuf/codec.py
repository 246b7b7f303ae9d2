"""One message of a Protobuf schema, as a `Codec`. Arrow loads only when columns are asked for."""

from __future__ import annotations

import base64
import copy
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

from google.protobuf.message import Message

from millweir.failure import MillweirError, suggestion
from millweir.formats.protobuf.from_objects import fill
from millweir.formats.protobuf.indexes import Messages
from millweir.formats.protobuf.kinds import MessageType
from millweir.formats.protobuf.to_objects import inside, new_message, parse_into, to_dict
from millweir.formats.value_format import BadValue, Parser
from millweir.schemas.protobuf.built_in import BUILT_IN
from millweir.schemas.protobuf.language import ProtobufSchema
from millweir.schemas.schema import Linked, Reference, Schema

if TYPE_CHECKING:
    import pyarrow as pa

    from millweir.formats.protobuf.columns import Member
    from millweir.formats.registry.codec import Encoded

Generated = TypeVar("Generated", bound=Message)
_LATEST = -1


@lru_cache(maxsize=100)
def _parsed(linked: Linked) -> tuple[ProtobufSchema, Messages]:
    """The codecs of a file's messages share it."""
    schema = ProtobufSchema(linked)
    return schema, Messages(schema)


class ProtobufCodec:
    def __init__(self, linked: Linked, message: str | None = None) -> None:
        """For the file's first message, unless one is named."""
        self._schema, self._messages = _parsed(linked)
        self._message = self._messages.named(message)
        self._wanted: pa.DataType | None = None

    @classmethod
    def schema_for(cls, fields: Iterable[pa.Field], name: str) -> Schema:
        from millweir.formats.protobuf.derive import schema_for

        return schema_for(fields, name)

    @staticmethod
    def linked_for(generated: type[Message]) -> Linked:
        """The schema of a generated class. An import's subject is its name, as in Confluent's
        clients, and its version is yet to be found."""
        imports: dict[str, Schema] = {}

        def schema_of(file: Any) -> Schema:
            needed = [each for each in file.dependencies if each.name not in BUILT_IN]
            for each in needed:
                imports[each.name] = imports.get(each.name) or schema_of(each)
            references = tuple(Reference(each.name, each.name, _LATEST) for each in needed)
            return Schema("PROTOBUF", base64.b64encode(file.serialized_pb).decode(), references)

        return Linked(schema_of(generated.DESCRIPTOR.file), tuple(imports.items()))

    def toward(self, wanted: pa.DataType) -> Self:
        """With the struct's own choice where there is one: a time in nanoseconds, a decimal's
        digits, or such a message as a struct of its fields."""
        other = copy.copy(self)
        other._wanted = wanted
        vars(other).pop("_members", None)
        return other

    @cached_property
    def _members(self) -> tuple[Member, ...]:
        from millweir.formats.protobuf.columns import members_of

        return members_of(self._schema, self._message, self._wanted)

    @property
    def fields(self) -> list[pa.Field]:
        return [member.column for member in self._members]

    def message_of(self, value: bytes) -> str:
        return str(self._messages.split(value)[0].full_name)

    def parser(
        self, writer: Self, *, skip: int = 0, columns: Iterable[str] | None = None
    ) -> Parser:
        """A value of any message but the writer's namesake of ours does not fit.

        With `columns`, only those are decoded, and the others are passed over unchecked.
        """
        from millweir.formats.protobuf.read_plan import ProtobufParser

        written = writer._namesake(self._message) or writer._message
        known = {member.field.name: member for member in self._members}
        names = list(known if columns is None else dict.fromkeys(columns))
        for name in (each for each in names if each not in known):
            raise MillweirError(f"the Protobuf schema has no field {name}{suggestion(name, known)}")
        return ProtobufParser([known[name] for name in names], writer._messages, written, skip)

    def encode_rows(self, rows: pa.RecordBatch | pa.StructArray, *, prefix: bytes = b"") -> Encoded:
        import pyarrow as pa

        from millweir.formats.protobuf.write_plan import encode

        if isinstance(rows, pa.RecordBatch):
            kind = pa.struct(rows.schema)
            rows = pa.Array.from_buffers(kind, len(rows), [None], children=rows.columns)
        members = self.toward(rows.type)._members
        return encode(members, rows, prefix + self._messages.prefix(self._message))

    def to_object(self, value: bytes, writer: Self) -> Any:
        """Of whichever message the value is."""
        written, data = writer._messages.split(value)
        reader = self._namesake(written) or (self._message if written is writer._message else None)
        if reader is None:
            raise BadValue(f"is a {written.full_name}, which the reader's schema lacks")
        return to_dict(parse_into(new_message(written), data), reader)

    def to_message(self, value: bytes, generated: type[Generated]) -> Generated:
        written, data = self._messages.split(value)
        if written.full_name != generated.DESCRIPTOR.full_name:
            raise BadValue(f"is a {written.full_name}, not a {generated.DESCRIPTOR.full_name}")
        message: Generated = _whole(parse_into(generated(), data))
        return message

    def from_object(self, value: Any) -> bytes:
        """Also takes an object of a generated class, for any message of the file."""
        if isinstance(value, Message):
            if (kind := self._namesake(value.DESCRIPTOR)) is None:
                raise BadValue(f"is a {value.DESCRIPTOR.full_name}, which the schema lacks")
            return self._messages.prefix(kind) + _whole(value).SerializeToString()  # type: ignore[no-any-return]
        message = new_message(self._message)
        fill(message, value)
        data: bytes = message.SerializeToString(deterministic=True)
        return self._messages.prefix(self._message) + data

    def _namesake(self, message: MessageType) -> MessageType | None:
        name = message.full_name
        return self._messages.named(name) if name in self._messages else None


def _whole(message: Any) -> Any:
    if not message.IsInitialized():
        with inside(message.FindInitializationErrors()[0]):
            raise BadValue("is required, but missing")
    return message
