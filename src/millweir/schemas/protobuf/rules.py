"""Rules of the Protobuf language that Google's library does not check, or names no place for."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from millweir.schemas.protobuf.descriptors import (
    SCALAR_NAMES,
    Enum,
    Field,
    File,
    Message,
    joined,
    messages_in,
)

_PROTOBUF_S_OWN_NUMBERS = (19_000, 19_999)


def broken_rules(file: File) -> Iterator[tuple[str, str]]:
    """The full name of what breaks a rule, and the rest of a sentence about it."""
    for enum in file.enum_type:
        yield from _in_enum(enum, file.package, file.syntax)
    for name, message in messages_in(file, file.package):
        yield from _in_message(message, name)
        for enum in message.enum_type:
            yield from _in_enum(enum, name, file.syntax)


def _in_message(message: Message, name: str) -> Iterator[tuple[str, str]]:
    ranges: list[Any] = [*message.reserved_range, *message.extension_range]
    reserved = [(each.start, each.end - 1) for each in ranges] + [_PROTOBUF_S_OWN_NUMBERS]
    yield from _clashes(message.field, name, reserved, set(message.reserved_name), aliases=False)
    used = {field.oneof_index for field in message.field if field.HasField("oneof_index")}
    for at, oneof in enumerate(message.oneof_decl):
        if at not in used:
            yield f"{name}.{oneof.name}", "has no field"
    for field in message.field:
        if field.options.packed and (
            field.label != Field.LABEL_REPEATED
            or field.type in (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE)
        ):
            yield f"{name}.{field.name}", "can't be packed, since it is no list of numbers"
    if message.options.map_entry:
        parts = [(field.name, field.number, field.label) for field in message.field]
        if parts != [("key", 1, Field.LABEL_OPTIONAL), ("value", 2, Field.LABEL_OPTIONAL)]:
            yield name, "is a map's entry, so its fields must be key = 1 and value = 2"
        elif SCALAR_NAMES.get(message.field[0].type) in (None, "float", "double", "bytes"):
            yield name, "needs a key that is an integer, a bool or a string"


def _in_enum(enum: Enum, scope: str, syntax: str) -> Iterator[tuple[str, str]]:
    if not enum.value:
        yield joined(scope, enum.name), "has no value"
    elif syntax == "proto3" and enum.value[0].number:
        yield joined(scope, enum.value[0].name), "must be 0, as the first value of a proto3 enum"
    reserved = [(each.start, each.end) for each in enum.reserved_range]
    aliases = enum.options.allow_alias
    yield from _clashes(enum.value, scope, reserved, set(enum.reserved_name), aliases=aliases)


def _clashes(
    members: Iterable[Any],
    scope: str,
    reserved: list[tuple[int, int]],
    reserved_names: set[str],
    *,
    aliases: bool,
) -> Iterator[tuple[str, str]]:
    starts = sorted(start for start, _ in reserved)
    reaches = list(accumulate((last for _, last in sorted(reserved)), max))
    owners: dict[int, str] = {}
    for member in members:
        name, number = joined(scope, member.name), member.number
        if owners.setdefault(number, member.name) != member.name and not aliases:
            yield name, f"has the number {number}, which {owners[number]} has already"
        if (at := bisect_right(starts, number)) and number <= reaches[at - 1]:
            yield name, f"has the number {number}, which is reserved"
        if member.name in reserved_names:
            yield name, "has a name that is reserved"
