"""Compiles a message's layout in one version into a function that reads it.

Neighbouring fixed-width fields, and the length that follows them, are read by one `struct` call.
A slice past the end of the data is not checked where it is taken: the position only ever grows,
so the next read or the final check catches it. Every array element and tagged field is paid for
from one allowance, which bounds the time and memory that a message can cost.

In the generated source `b` is the data, `p` the position and `room` what is left of the allowance.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, TypeAlias

from millweir.protocol.errors import MalformedMessage, TooManyElements
from millweir.protocol.fields import Message, Struct
from millweir.protocol.function_source import ArrayFormats, FunctionSource
from millweir.protocol.layout import Field, FieldKind, FieldShape, fields_of

Decoder: TypeAlias = Callable[[memoryview, int, int], tuple[Any, int, int]]
"""Takes data, position and allowance; returns the value, and the position and allowance after it.

Raises `MalformedMessage`, or `struct.error` or `IndexError` where the data ends early.
"""

_MAX_STRING = 0x7FFF


def compile_decoder(message: type[Message], version: int) -> Decoder:
    shape = FieldShape(FieldKind.STRUCT, element=message)
    compiler = _Compiler(version, flexible=version >= message.FLEXIBLE_SINCE)
    return compiler.finish(shape, f"{message.__name__} v{version}")


def read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """An unsigned varint of at most 32 bits, and the position after it."""
    value = shift = 0
    while (byte := data[position]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        position += 1
        if shift > 28:
            raise MalformedMessage("a varint is longer than five bytes")
    return value | byte << shift, position + 1


def read_tags(
    data: memoryview, position: int, room: int, into: object, known: dict[int, tuple[str, Decoder]]
) -> tuple[int, int]:
    """Set the known tagged fields on `into` and skip the rest. Returns position and allowance."""
    count, position = read_varint(data, position)
    room -= count
    if room < 0:
        raise TooManyElements("it has too many tagged fields")
    for _ in range(count):
        tag, position = read_varint(data, position)
        size, position = read_varint(data, position)
        if tag in known:
            name, decode = known[tag]
            value, _, room = decode(data[position : position + size], 0, room)
            setattr(into, name, value)
        position += size
    return position, room


def _refuse_length(name: str, length: int) -> None:
    if length == -1:
        raise MalformedMessage(f"{name} may not be null")
    raise MalformedMessage(f"{name} has the impossible length {length}")


def _refuse_count(name: str, count: int, bytes_left: int) -> None:
    if count > bytes_left:
        raise MalformedMessage(f"{name} has {count} elements in {max(bytes_left, 0)} bytes")
    raise TooManyElements(f"{name}, with {count} elements, takes it over the limit of elements")


class _Compiler:
    def __init__(self, version: int, *, flexible: bool) -> None:
        self._version = version
        self._flexible = flexible
        self._unread: list[tuple[str, str]] = []
        """The variables and formats of fixed-width values that the next `struct` call reads."""
        self._source = FunctionSource(
            "b, p, room",
            {
                "read_varint": read_varint,
                "read_tags": read_tags,
                "refuse_length": _refuse_length,
                "refuse_count": _refuse_count,
            },
        )

    def finish(self, shape: FieldShape, title: str) -> Decoder:
        self._source.line("end = len(b)")
        value = self._value(shape, title)
        self._flush()
        self._source.line("if p > end: raise IndexError")
        self._source.line(f"return {value}, p, room")
        decoder: Decoder = self._source.compile(f"decoder of {title}")
        return decoder

    def _fixed(self, code: str) -> str:
        variable = self._source.variable()
        self._unread.append((variable, code))
        return variable

    def _flush(self) -> None:
        if not self._unread:
            return
        variables, codes = zip(*self._unread, strict=True)
        layout = struct.Struct(">" + "".join(codes))
        if codes == ("B",):
            self._source.line(f"{variables[0]} = b[p]")
        else:
            unpack = self._source.constant(layout.unpack_from)
            self._source.line(f"{', '.join(variables)}, = {unpack}(b, p)")
        self._source.line(f"p += {layout.size}")
        self._unread.clear()

    def _value(self, shape: FieldShape, name: str) -> str:
        """Emit the reading of a value; returns the variable that holds it after a flush."""
        if shape.kind is FieldKind.FIXED:
            return self._fixed(shape.code)
        source, value = self._source, self._source.variable()
        if shape.kind is FieldKind.STRUCT and not shape.nullable:
            self._struct(shape.element, value)
        elif shape.kind is FieldKind.STRUCT:
            marker = self._fixed("b")
            self._flush()
            source.line(f"if {marker} < 0: {value} = None")
            with source.block("else:"):
                self._struct(shape.element, value)
        else:
            length = self._length(shape, name)
            with source.block(f"if {length} >= 0:"):
                self._contents(shape, name, length, value)
            if shape.nullable:
                source.line(f"else: {value} = None")
            else:
                source.line(f"else: refuse_length({name!r}, {length})")
        return value

    def _length(self, shape: FieldShape, name: str) -> str:
        is_string = shape.kind is FieldKind.STRING
        length = self._fixed("B" if self._flexible else "h" if is_string else "i")
        self._flush()
        if self._flexible:
            opening = "if"
            if shape.kind is FieldKind.RECORDS:  # few batches have a length of one byte
                two_bytes = f"{length} += b[p] - 1 << 7; p += 1"
                self._source.line(f"if {length} > 127 and b[p] < 128: {two_bytes}")
                opening = "elif"
            with self._source.block(f"{opening} {length} > 127:"):
                self._source.line(f"{length}, p = read_varint(b, p - 1)")
                if is_string:
                    refusal = f"refuse_length({name!r}, {length} - 1)"
                    self._source.line(f"if {length} > {_MAX_STRING + 1}: {refusal}")
            self._source.line(f"{length} -= 1")
        return length

    def _contents(self, shape: FieldShape, name: str, length: str, value: str) -> None:
        if shape.kind is FieldKind.ARRAY:
            self._array(shape.element, name, length, value)
            return
        view = f"b[p:(p := p + {length})]"
        if shape.kind is FieldKind.STRING:
            # Kafka, too, reads bytes that are not UTF-8 as U+FFFD.
            self._source.line(f"{value} = {view}.tobytes().decode('utf-8', 'replace')")
        elif shape.kind is FieldKind.BYTES:
            self._source.line(f"{value} = {view}.tobytes()")
        else:
            self._source.line(f"{value} = {view}")

    def _array(self, element: FieldShape, name: str, count: str, value: str) -> None:
        source = self._source
        source.line(f"{value} = []")
        with source.block(f"if {count}:"):
            source.line(f"room -= {count}")
            refusal = f"refuse_count({name!r}, {count}, end - p)"
            source.line(f"if room < 0 or {count} > end - p: {refusal}")
            if element.kind is FieldKind.FIXED and len(element.code) == 1:
                formats = source.constant(ArrayFormats(element.code))
                source.line(f"{value} += {formats}[{count}].unpack_from(b, p)")
                source.line(f"p += {count} * {struct.calcsize('>' + element.code)}")
                return
            with source.block(f"while {count}:"):
                source.line(f"{count} -= 1")
                item = self._value(element, name)
                self._flush()
                source.line(f"{value}.append({item})")

    def _struct(self, cls: type[Struct], value: str) -> None:
        source = self._source
        fields = fields_of(cls, self._version)
        while fields and not _is_inline(fields[-1]):
            fields.pop()
        arguments = [
            self._value(field.shape, field.name) if _is_inline(field) else self._default(field)
            for field in fields
        ]
        tag_count = self._fixed("B") if self._flexible else None
        self._flush()
        source.line(f"{value} = {source.constant(cls)}({', '.join(arguments)})")
        if tag_count:
            known = source.constant(self._tag_decoders(cls))
            source.line(f"if {tag_count}: p, room = read_tags(b, p - 1, room, {value}, {known})")

    def _default(self, field: Field) -> str:
        if isinstance(field.default, list):
            return "[]"
        if isinstance(field.default, Struct):
            return f"{self._source.constant(type(field.default))}()"
        return self._source.constant(field.default)

    def _tag_decoders(self, cls: type[Struct]) -> dict[int, tuple[str, Decoder]]:
        return {
            field.tag: (
                field.name,
                _Compiler(self._version, flexible=True).finish(field.shape, field.name),
            )
            for field in fields_of(cls, self._version)
            if field.present and field.tag is not None
        }


def _is_inline(field: Field) -> bool:
    return field.present and field.tag is None
