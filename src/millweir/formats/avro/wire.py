"""What Avro's readers and writers, of objects and of columns, have in common."""

from __future__ import annotations

import struct
from array import array
from typing import Any

from millweir.formats.value_format import BadValue
from millweir.schemas.avro.defaults import DefaultCheck
from millweir.schemas.avro.logical import TIMES, per_second
from millweir.schemas.avro.tree import INTEGER_BOUNDS, AvroType, Field
from millweir.schemas.schema import InvalidSchema

MAX_DEPTH = 300
"""Of records, arrays, maps and unions in a value. The native decoder has the same limit."""
MAX_DEFAULT_VALUES = 100_000
DURATION_PARTS = ("months", "days", "milliseconds")
DURATION = struct.Struct("<3I")
REALS = {"float": struct.Struct("<f"), "double": struct.Struct("<d")}


def top_record(root: AvroType) -> AvroType:
    """The record whose fields are the columns."""
    return root if root.kind == "record" else as_field(root)


def as_field(kind: AvroType) -> AvroType:
    """A record that is encoded just as its one field is."""
    return AvroType("record", fields=(Field("value", kind),))


def member_names(union: AvroType) -> dict[AvroType, str]:
    """A name for each branch but null. It stays the same when other branches come and go."""
    names: dict[str, AvroType] = {}
    for branch in union.children:
        if branch.kind != "null":
            name = (
                branch.label.replace(".", "_") if branch.short_name in names else branch.short_name
            )
            while name in names:
                name += "_"
            names[name] = branch
    return {branch: name for name, branch in names.items()}


def integer_range(*kinds: AvroType) -> tuple[int, int]:
    """The least and the greatest number that is valid in all of these types."""
    least, end = -INTEGER_BOUNDS["long"], INTEGER_BOUNDS["long"]
    for kind in kinds:
        if kind.logical in TIMES:
            least, end = 0, min(end, 86_400 * per_second(kind.logical))
        elif kind.kind == "int":
            least, end = max(least, -INTEGER_BOUNDS["int"]), min(end, INTEGER_BOUNDS["int"])
    return least, end - 1


def deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise BadValue(f"is nested over {MAX_DEPTH} levels deep")
    return depth + 1


def fixed_size(kind: AvroType) -> int | None:
    """The bytes of a scalar, unless they vary."""
    return {"null": 0, "boolean": 1, "float": 4, "double": 8, "fixed": kind.size}.get(kind.kind)


def varint(number: int) -> bytes:
    zigzag = number << 1 ^ number >> 63
    encoded = bytearray()
    while zigzag >= 0x80:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    encoded.append(zigzag)
    return bytes(encoded)


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


def absent_bytes(field: Field) -> bytes | None:
    """What is written for a field that is not given: its default, or else null if it can be."""
    if field.has_default:
        return default_bytes(field)
    nullable = any(branch.kind == "null" for branch in field.type.branches)
    return default_bytes(Field(field.name, field.type, None)) if nullable else None


def default_bytes(field: Field) -> bytes:
    """The field's default in the binary encoding, so that it is read like any other value."""
    check = DefaultCheck()
    parts: list[bytes] = []
    waiting: list[tuple[AvroType, Any] | bytes] = [(field.type, field.default)]
    for _ in range(MAX_DEFAULT_VALUES):  # a record's default takes in those of its fields
        if not waiting:
            return b"".join(parts)
        if isinstance(last := waiting.pop(), bytes):
            parts.append(last)
        elif check.fits(*last):
            waiting += reversed(_default_parts(*last, check))
        else:
            raise InvalidSchema(f"the default of the field {field.name} does not fit its type")
    raise InvalidSchema(f"the default of the field {field.name} is too large, or holds itself")


def _default_parts(
    kind: AvroType, value: Any, check: DefaultCheck
) -> list[tuple[AvroType, Any] | bytes]:
    match kind.kind:
        case "union":
            index = [check.fits(branch, value) for branch in kind.children].index(True)
            return [varint(index), (kind.children[index], value)]
        case "record":
            return [(field.type, value.get(field.name, field.default)) for field in kind.fields]
        case "array" | "map" if not value:
            return [b"\0"]
        case "array":
            return [varint(len(value)), *((kind.children[0], item) for item in value), b"\0"]
        case "map":
            entries = (
                (sized(key.encode()), (kind.children[0], item)) for key, item in value.items()
            )
            return [varint(len(value)), *(part for entry in entries for part in entry), b"\0"]
        case "boolean":
            return [bytes([value])]
        case "int" | "long":
            return [varint(value)]
        case "float" | "double":
            return [REALS[kind.kind].pack(nearest(kind, float(value)))]
        case "string":
            return [sized(value.encode())]
        case "bytes":
            return [sized(value.encode("latin-1"))]
        case "fixed":
            return [value.encode("latin-1")]
        case "enum":
            return [varint(kind.symbols.index(value))]
    return []


def nearest(kind: AvroType, number: float) -> float:
    """The float or double that is nearest to a number."""
    return array("f", [number])[0] if kind.kind == "float" else float(number)
