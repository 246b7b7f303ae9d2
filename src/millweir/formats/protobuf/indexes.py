"""Message indexes: the numbers before a Protobuf value that say which of the file's messages it is.

They are a count, and the message's position at each level of nesting, all as zigzag varints.
"""

from __future__ import annotations

from collections.abc import Iterator

from millweir.failure import suggestion
from millweir.formats.protobuf.kinds import MessageType
from millweir.formats.value_format import BadValue
from millweir.schemas.protobuf.descriptors import File, Message, joined
from millweir.schemas.protobuf.language import ProtobufSchema
from millweir.schemas.protobuf.tokens import MAX_DEPTH
from millweir.schemas.schema import InvalidSchema


class Messages:
    def __init__(self, schema: ProtobufSchema) -> None:
        self._pool = schema.pool
        self._names = dict(_numbered(schema.file, schema.file.package, ()))
        self._indexes = {name: indexes for indexes, name in self._names.items()}

    def named(self, name: str | None) -> MessageType:
        """By its full name, or by the end of it if only one has that. None is the first."""
        if not self._names:
            raise InvalidSchema("the Protobuf schema has no message")
        name = self._names[0,] if name is None else name
        if name not in self._indexes:
            found = [each for each in self._indexes if each.endswith(f".{name}")]
            if len(found) != 1:
                hint = suggestion(name, self._indexes)
                raise InvalidSchema(f"the Protobuf schema has no message {name}{hint}")
            name = found[0]
        return self._pool.FindMessageTypeByName(name)

    def __contains__(self, name: str) -> bool:
        return name in self._indexes

    def indexes_of(self, message: MessageType) -> tuple[int, ...]:
        return self._indexes[message.full_name]

    def prefix(self, message: MessageType) -> bytes:
        indexes = self.indexes_of(message)
        written = bytearray()
        for number in [0] if indexes == (0,) else [2 * each for each in (len(indexes), *indexes)]:
            while number >= 0x80:
                written.append(number & 0x7F | 0x80)
                number >>= 7
            written.append(number)
        return bytes(written)

    def split(self, value: bytes) -> tuple[MessageType, bytes]:
        numbers: list[int] = []
        number = shift = 0
        for at, byte in enumerate(value[: 10 * MAX_DEPTH]):
            number, shift = number | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                numbers.append(~(number >> 1) if number & 1 else number >> 1)
                number = shift = 0
                if len(numbers) > numbers[0]:
                    name = self._names.get(tuple(numbers[1:]) if numbers[0] else (0,))
                    if name is None:
                        break
                    return self._pool.FindMessageTypeByName(name), value[at + 1 :]
        raise BadValue("does not begin with the indexes of a message of its schema")


def _numbered(
    parent: File | Message, scope: str, outer: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], str]]:
    for at, each in enumerate(
        parent.message_type if isinstance(parent, File) else parent.nested_type
    ):
        if not each.options.map_entry:
            yield (*outer, at), joined(scope, each.name)
            yield from _numbered(each, joined(scope, each.name), (*outer, at))
