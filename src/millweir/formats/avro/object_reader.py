"""Reads an Avro value as Python's objects, with the native decoder's rules and without Arrow."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from millweir.formats.avro import wire
from millweir.formats.spellings import EPOCH, UUID_PATTERN
from millweir.formats.value_format import BadValue
from millweir.schemas.avro import resolution
from millweir.schemas.avro.logical import TIMES, per_second
from millweir.schemas.avro.tree import AvroType, Field

MAX_FIELDS = 1_000_000
"""In one value, beyond one for each of its bytes."""
_EMPTY_ITEMS = 1024


class _Source:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0
        self.items_left = len(data) + _EMPTY_ITEMS
        self.fields_left = len(data) + MAX_FIELDS

    def number(self) -> int:
        data, at = self.data, self.position
        zigzag = shift = 0
        while at < len(data):
            byte = data[at]
            at += 1
            if shift == 63 and byte > 1:
                raise BadValue("has a number of over 64 bits")
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                self.position = at
                return zigzag >> 1 ^ -(zigzag & 1)
            shift += 7
        raise BadValue("is cut short")

    def take(self, size: int | None = None) -> bytes:
        size = self.number() if size is None else size
        if size < 0:
            raise BadValue("has a negative length")
        if size > len(self.data) - self.position:
            raise BadValue("is cut short")
        self.position += size
        return self.data[self.position - size : self.position]

    def text(self) -> str:
        try:
            return self.take().decode()
        except UnicodeDecodeError:
            raise BadValue("is not valid UTF-8") from None

    def block(self) -> int:
        count = self.number()
        self.items_left -= abs(count)
        if self.items_left < 0:
            raise BadValue("has more items than its bytes can hold")
        if count < 0 and not 0 <= self.number() <= len(self.data) - self.position:
            raise BadValue("has a block whose size is not within the value")
        return abs(count)

    def choice(self, count: int, what: str) -> int:
        if 0 <= (index := self.number()) < count:
            return index
        raise BadValue(f"names a {what} lacks")


Read: TypeAlias = Callable[[_Source, int], Any]
"""Takes the depth too."""
_Member: TypeAlias = tuple[str, bool, Read]
"""A field's name, whether it is kept, and its reader."""


class ObjectReader:
    def __init__(self, reader: AvroType, writer: AvroType, *, for_json: bool = False) -> None:
        """With `for_json` nothing is lost in JSON: a union of several types names its branch."""
        self._for_json = for_json
        self._records: dict[tuple[AvroType, AvroType, bool], Read] = {}
        self._read = self._value(reader, writer, True)

    def read(self, data: bytes) -> Any:
        source = _Source(bytes(data))
        value = self._read(source, 0)
        if source.position != len(data):
            raise BadValue("has bytes left over after its last field")
        return value

    def text(self, data: bytes) -> str:
        value = self.read(data)
        return f"{value:f}" if isinstance(value, Decimal) else msgspec.json.encode(value).decode()

    def _value(self, reader: AvroType, writer: AvroType, kept: bool) -> Read:
        members = wire.member_names(reader) if self._for_json and reader.kind == "union" else {}
        reads = []
        matches = resolution.match_branches(reader, writer)
        for match, branch in zip(matches, writer.branches, strict=True):
            if isinstance(match, str):
                reads.append(_refusal(match))
            elif len(members) > 1 and match in members:
                reads.append(_tagged(members[match], self._branch(match, branch, kept)))
            else:
                reads.append(self._branch(match, branch, kept))
        if writer.kind != "union":
            return reads[0]

        def union(source: _Source, depth: int) -> Any:
            return reads[source.choice(len(reads), "branch that its union")](
                source, wire.deeper(depth)
            )

        return union

    def _branch(self, reader: AvroType, writer: AvroType, kept: bool) -> Read:
        if reader.kind == "record":
            if (reader, writer, kept) not in self._records:
                self._records[reader, writer, kept] = self._record(reader, writer, kept)
            return self._records[reader, writer, kept]
        if reader.kind in ("array", "map"):
            item = self._value(reader.children[0], writer.children[0], kept)
            return _blocks(item, reader.kind == "map", kept)
        if not kept:
            return _passing(writer)
        plain = _scalar(reader, writer)
        if reader.logical:
            convert = _logical(reader)
        elif self._for_json and reader.kind in wire.REALS:
            convert = _spelled_real
        else:
            return plain
        return lambda source, depth: convert(plain(source, depth))

    def _record(self, reader: AvroType, writer: AvroType, kept: bool) -> Read:
        members: list[_Member] | None = None
        names = [field.name for field in reader.fields]

        def record(source: _Source, depth: int) -> Any:
            nonlocal members
            if members is None:  # only now, as a record can hold itself
                members = self._members(reader, writer, kept)
            depth = wire.deeper(depth)
            source.fields_left -= len(members)
            if source.fields_left < 0:
                raise BadValue(f"makes the value hold over {MAX_FIELDS:,} fields")
            values = dict.fromkeys(names)
            for name, wanted, read in members:
                try:
                    value = read(source, depth)
                except BadValue as error:
                    error.path.insert(0, name)
                    raise
                if wanted:
                    values[name] = value
            return values

        return record

    def _members(self, reader: AvroType, writer: AvroType, kept: bool) -> list[_Member]:
        matches, members = resolution.match_fields(reader, writer), []
        for written in writer.fields:
            field = matches.get(written, written)
            wanted = kept and written in matches
            members.append((field.name, wanted, self._value(field.type, written.type, wanted)))
        unwritten = resolution.unwritten_fields(reader, matches)
        return members + [(field.name, True, self._default(field)) for field in unwritten]

    def _default(self, field: Field) -> Read:
        if not field.has_default:
            return _refusal(resolution.MISSING_DEFAULT)
        data, read = wire.default_bytes(field), self._value(field.type, field.type, True)

        def default(source: _Source, depth: int) -> Any:
            constant = _Source(data)
            constant.items_left = wire.MAX_DEFAULT_VALUES
            source.fields_left -= len(data)
            return read(constant, depth)

        return default


def _refusal(reason: str) -> Read:
    def refuse(source: _Source, depth: int) -> Any:
        raise BadValue(reason)

    return refuse


def _tagged(name: str, read: Read) -> Read:
    return lambda source, depth: {name: read(source, depth)}


def _blocks(item: Read, keyed: bool, kept: bool) -> Read:
    key = _Source.text if kept else _Source.take

    def blocks(source: _Source, depth: int) -> Any:
        depth, items = wire.deeper(depth), []
        while count := source.block():
            for _ in range(count):
                items.append((key(source), item(source, depth)) if keyed else item(source, depth))
        return dict(items) if keyed else items

    return blocks


def _passing(writer: AvroType) -> Read:
    if writer.kind in ("int", "long", "enum"):
        return lambda source, _: source.number()
    size = wire.fixed_size(writer)
    return lambda source, _: source.take(size)


def _scalar(reader: AvroType, writer: AvroType) -> Read:
    least, greatest = wire.integer_range(reader, writer)
    symbols = resolution.match_symbols(reader, writer)
    size = wire.fixed_size(writer)

    def integer(source: _Source, _: int) -> int:
        if least <= (number := source.number()) <= greatest:
            return number
        raise BadValue("is out of its type's range")

    def boolean(source: _Source, _: int) -> bool:
        if (byte := source.take(1)[0]) > 1:
            raise BadValue("is a boolean that is neither 0 nor 1")
        return byte == 1

    def enum(source: _Source, _: int) -> str:
        index = source.choice(len(symbols), "symbol that its enum")
        if (symbol := symbols[index]) is None:
            raise BadValue(resolution.missing_symbols([writer.symbols[index]]))
        return symbol

    if writer.kind in wire.REALS:
        unpack = wire.REALS[writer.kind].unpack
        return lambda source, _: unpack(source.take(size))[0]
    reads: dict[str, Read] = {"int": integer, "long": integer, "boolean": boolean, "enum": enum}
    reads["null"] = lambda source, _: None
    reads["string"] = lambda source, _: source.text()
    reads["bytes"] = reads["fixed"] = lambda source, _: source.take(size)
    return reads.get(reader.kind, lambda source, _: wire.nearest(reader, integer(source, 0)))


def _spelled_real(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _logical(kind: AvroType) -> Callable[[Any], Any]:
    match kind.logical, kind.kind:
        case "decimal", _:
            bound = 10**kind.precision
            return lambda data: _decimal(data, bound, kind.scale)
        case "uuid", "fixed":
            return lambda data: UUID(bytes=data)
        case "uuid", _:
            return lambda text: UUID(text) if re.fullmatch(UUID_PATTERN, text) else text
        case "duration", _:
            return lambda data: dict(
                zip(wire.DURATION_PARTS, wire.DURATION.unpack(data), strict=True)
            )
    return lambda count: _time(str(kind.logical), count)


def _decimal(data: bytes, bound: int, scale: int) -> Decimal:
    if not data:
        raise BadValue("is a decimal of no bytes")
    unscaled = int.from_bytes(data, signed=True)
    if abs(unscaled) >= bound:
        raise BadValue("has more digits than its decimal's precision")
    return Decimal(f"{unscaled}E-{scale}")


def _time(logical: str, count: int) -> Any:
    """Nanoseconds are ISO 8601 text, and a year that Python lacks stays a number."""
    with suppress(OverflowError):
        if logical == "date":
            return (EPOCH + timedelta(count)).date()
        micros, nanos = divmod(count * 10**9 // per_second(logical), 1000)
        moment = EPOCH + timedelta(microseconds=micros)
        zoned = logical.startswith("timestamp")
        if logical.endswith("nanos"):
            return f"{moment.isoformat(timespec='microseconds')}{nanos:03}{'Z' * zoned}"
        if logical in TIMES:
            return moment.time()
        return moment.replace(tzinfo=UTC) if zoned else moment
    return count
