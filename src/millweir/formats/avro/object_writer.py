"""Writes Python's objects, or what JSON spells, as an Avro value. No value is changed to fit."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any, TypeAlias
from uuid import UUID

from millweir.failure import suggestion
from millweir.formats import spellings
from millweir.formats.avro import wire
from millweir.formats.value_format import BadValue
from millweir.schemas.avro.logical import TIMES, TIMESTAMPS, per_second
from millweir.schemas.avro.tree import AvroType

MAX_FAILED_BRANCHES = 1_000_000

# In a union, the branch of an object's own type is tried first, and then the widest.
_OWN_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("int", "long"),
    float: ("double", "float"),
    str: ("enum", "string"),
    bytes: ("fixed", "bytes"),
    Decimal: ("decimal", "double", "float"),
    UUID: ("uuid",),
    date: ("date",),
    time: TIMES,
    datetime: TIMESTAMPS,
    list: ("array",),
    dict: ("record", "duration", "map"),
}


class _Attempt:
    """One value's count of failed branches, since unions within unions multiply them."""

    failures = 0


Write: TypeAlias = Callable[[Any, int, _Attempt], bytes]
"""Takes the depth too. Raises `BadValue`."""


class ObjectWriter:
    def __init__(self, root: AvroType, *, from_json: bool = False) -> None:
        """With `from_json` a branch's name comes first, as `ObjectReader` writes it for JSON."""
        self._from_json = from_json
        self._records: dict[AvroType, Write] = {}
        self._write = self._writer(root)

    def write(self, value: Any) -> bytes:
        return self._write(value, 0, _Attempt())

    def _writer(self, kind: AvroType) -> Write:
        if kind.kind == "record":
            if kind not in self._records:
                self._records[kind] = self._record(kind)
            return self._records[kind]
        if kind.kind == "union":
            return self._union(kind)
        if kind.children:
            return _blocks(kind, self._writer(kind.children[0]))
        encode = _scalar(kind)

        def scalar(value: Any, depth: int, attempt: _Attempt) -> bytes:
            try:
                return encode(value.value if isinstance(value, enum.Enum) else value)
            except ValueError as error:
                raise _misfit(value, kind, str(error)) from None

        return scalar

    def _record(self, kind: AvroType) -> Write:
        fields: dict[str, tuple[Write, bytes | None]] | None = None

        def record(value: Any, depth: int, attempt: _Attempt) -> bytes:
            nonlocal fields
            if fields is None:  # only now, as a record can hold itself
                fields = {f.name: (self._writer(f.type), wire.absent_bytes(f)) for f in kind.fields}
            if not isinstance(value, Mapping):
                raise _misfit(value, kind)
            depth, parts = wire.deeper(depth), []
            name = ""
            try:
                for name in value:
                    if name not in fields:
                        raise BadValue(f"is not in the schema{suggestion(str(name), fields)}")
                for name, (write, absent) in fields.items():
                    if name in value:
                        parts.append(write(value[name], depth, attempt))
                    elif absent is None:
                        raise BadValue("is missing, and has no default")
                    else:
                        parts.append(absent)
            except BadValue as error:
                error.path.insert(0, str(name))
                raise
            return b"".join(parts)

        return record

    def _union(self, kind: AvroType) -> Write:
        branches = {of: (wire.varint(n), self._writer(of)) for n, of in enumerate(kind.children)}
        members = wire.member_names(kind)
        by_name = {of.label: of for of in members} | {name: of for of, name in members.items()}
        orders = {own: _best_first(kind, names) for own, names in _OWN_TYPES.items()}
        others = _best_first(kind, ())
        named_first = self._from_json and len(members) > 1

        def union(value: Any, depth: int, attempt: _Attempt) -> bytes:
            tries = [(branch, value) for branch in orders.get(type(value), others)]
            if isinstance(value, dict) and len(value) == 1:
                named = [(by_name[name], inner) for name, inner in value.items() if name in by_name]
                tries = named + tries if named_first else tries + named
            errors = []
            for branch, inner in tries:
                index, write = branches[branch]
                try:
                    return index + write(inner, wire.deeper(depth), attempt)
                except BadValue as error:
                    errors.append(error)
                attempt.failures += 1
                if attempt.failures > MAX_FAILED_BRANCHES:
                    raise BadValue("takes too long to match with its unions; name their branches")
            nearest = max(errors, key=lambda error: len(error.path), default=None)
            raise (
                nearest if nearest and (nearest.path or len(members) == 1) else _misfit(value, kind)
            )

        return union


def _best_first(union: AvroType, own: tuple[str, ...]) -> list[AvroType]:
    def rank(branch: AvroType) -> tuple[int, bool]:
        name = branch.logical or branch.kind
        # Any text might be base64, so bytes come last.
        late = name in ("bytes", "fixed", "null")
        return own.index(name) if name in own else len(own), late

    return sorted(union.children, key=rank)


def _blocks(kind: AvroType, item: Write) -> Write:
    def blocks(value: Any, depth: int, attempt: _Attempt) -> bytes:
        depth, parts = wire.deeper(depth), []
        if kind.kind == "array" and isinstance(value, list | tuple | set | frozenset):
            for each in value:
                parts.append(item(each, depth, attempt))
        elif kind.kind == "map" and isinstance(value, Mapping):
            for key, each in value.items():
                try:
                    parts += (_text(key), item(each, depth, attempt))
                except ValueError:
                    raise BadValue(
                        f"has the key {spellings.shown(key)}, which is no text"
                    ) from None
        else:
            raise _misfit(value, kind)
        return b"".join([wire.varint(len(value)), *parts, b"\0"]) if value else b"\0"

    return blocks


def _misfit(value: Any, kind: AvroType, why: str = "") -> BadValue:
    return BadValue(f"is {spellings.shown(value)}, which does not fit {kind}{why and f': {why}'}")


def _scalar(kind: AvroType) -> Callable[[Any], bytes]:
    """The function raises `ValueError`."""
    match kind.logical or kind.kind:
        case "null":
            return lambda value: _checked(value is None, b"")
        case "boolean":
            return lambda value: _checked(
                isinstance(value, bool), b"\1" if value is True else b"\0"
            )
        case "float" | "double":
            return lambda value: _real(kind, value)
        case "string":
            return _text
        case "enum":
            indexes = {symbol: wire.varint(n) for n, symbol in enumerate(kind.symbols)}
            return lambda value: _symbol(indexes, value)
        case "bytes" | "fixed":
            return lambda value: _bytes(kind, spellings.as_bytes(value))
        case "decimal":
            return lambda value: _decimal(kind, value)
        case "uuid" if kind.kind == "fixed":
            return lambda value: spellings.as_uuid(value).bytes
        case "uuid":
            return _uuid_text
        case "duration":
            return _duration
    limits = wire.integer_range(kind)
    return lambda value: wire.varint(spellings.as_integer(_count(kind.logical, value), *limits))


def _checked(fits: bool, encoded: bytes, why: str = "") -> bytes:
    if not fits:
        raise ValueError(why)
    return encoded


def _count(logical: str | None, value: Any) -> Any:
    """A number is taken as a count of the type's own unit."""
    if logical is None or isinstance(value, int):
        return value
    if logical == "date":
        return spellings.as_days(value)
    if logical in TIMES:
        return spellings.as_time_of_day(value, per_second(logical))
    return spellings.as_timestamp(value, per_second(logical), zoned="local" not in logical)


def _real(kind: AvroType, value: Any) -> bytes:
    real = spellings.as_real(value)
    near = wire.nearest(kind, real)
    if isinstance(value, int) or math.isinf(near):
        _checked(near == real, b"", "it would be rounded")
    return wire.REALS[kind.kind].pack(near)


def _text(value: Any) -> bytes:
    if not isinstance(value, str | UUID):
        raise ValueError
    return wire.sized((value if isinstance(value, str) else str(value)).encode())


def _uuid_text(value: Any) -> bytes:
    spellings.as_uuid(value)
    return _text(value)


def _symbol(indexes: dict[str, bytes], value: Any) -> bytes:
    if isinstance(value, str) and value in indexes:
        return indexes[value]
    raise ValueError(
        f"its symbols are {', '.join(islice(indexes, 10))}{', ...' * (len(indexes) > 10)}"
    )


def _bytes(kind: AvroType, data: bytes) -> bytes:
    if kind.kind == "bytes":
        return wire.sized(data)
    return _checked(len(data) == kind.size, data, f"it must have {kind.size} bytes")


def _decimal(kind: AvroType, value: Any) -> bytes:
    unscaled = spellings.as_unscaled(value, kind.precision, kind.scale)
    size = kind.size or max(unscaled, ~unscaled).bit_length() // 8 + 1
    return _bytes(kind, unscaled.to_bytes(size, signed=True))


def _duration(value: Any) -> bytes:
    if not isinstance(value, Mapping) or value.keys() != set(wire.DURATION_PARTS):
        raise ValueError("it is an object of months, days and milliseconds")
    parts = (spellings.as_integer(value[name], 0, 2**32 - 1) for name in wire.DURATION_PARTS)
    return wire.DURATION.pack(*parts)
