"""Reads Avro values as columns: resolves the two schemas into a plan for the native decoder."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from millweir.failure import MillweirError
from millweir.formats.avro.object_reader import ObjectReader
from millweir.formats.avro.wire import (
    as_field,
    default_bytes,
    fixed_size,
    integer_range,
    member_names,
)
from millweir.formats.columns import Column, ColumnLayout, decode_values, value_buffers
from millweir.formats.value_format import BadValue, Parsed
from millweir.native.avro_decoder import AvroDecoder
from millweir.native.avro_steps import Read
from millweir.schemas.avro import resolution
from millweir.schemas.avro.tree import AvroType, Field

MAX_PLAN_SIZE = 2_000_000
_CAPTURED = struct.Struct("<II")
_SIZED = -1
_STRING = AvroType("string")

Path = tuple[str, ...]


class AvroParser:
    def __init__(
        self, reader: AvroType, writer: AvroType, fields: list[pa.Field], skip: int
    ) -> None:
        """`fields` are some or all of the reader's columns, in any order."""
        self._layout = ColumnLayout(pa.struct(fields))
        self._plan = _Plan(reader, writer, self._layout.root)
        self._skip = skip

    def parse(self, values: pa.BinaryArray) -> Parsed:
        plan = self._plan
        late: dict[int, str] = {}
        present, starts, data = value_buffers(values)
        decoder = AvroDecoder(
            plan.code, plan.constants, plan.root, present, starts, data, self._skip
        )
        finishers = dict.fromkeys(plan.text_columns, partial(self._as_text, late))
        rows, problems = decode_values(
            self._layout, starts, decoder, lambda why: plan.problem(decoder.step, why), finishers
        )
        if late:
            rows = rows.take(
                pa.array([None if n in late else n for n in range(len(rows))], "int64")
            )
        return Parsed(rows, dict(sorted((problems | late).items())))

    def _as_text(self, problems: dict[int, str], captured: pa.BinaryArray) -> pa.Array:
        """What no column's type can hold takes the slow way, through objects."""
        texts: list[str | None] = []
        for value in captured.to_pylist():
            texts.append(None)
            if value is not None:
                row, step = _CAPTURED.unpack_from(value)
                try:
                    texts[-1] = self._plan.spellers[step](value[_CAPTURED.size :])
                except BadValue as error:
                    error.path[:0] = self._plan.paths[step]
                    problems.setdefault(row, str(error))
        return pa.array(texts, pa.string())


class _Plan:
    def __init__(self, reader: AvroType, writer: AvroType, root: Column) -> None:
        self.constants = bytearray()
        self.paths: dict[int, Path] = {}
        self.spellers: dict[int, Callable[[bytes], str]] = {}
        self.text_columns: set[int] = set()
        self._code = array("q")
        self._reasons: dict[int, str] = {}
        self._skips: dict[AvroType, int] = {}
        self._unplanned: list[tuple[int, AvroType]] = []
        """Places in the code that wait for the step that passes over a type."""
        if reader.kind != "record":
            reader, writer = as_field(reader), as_field(writer)
        self.root = self._value(reader, writer, root, ())
        while self._unplanned:
            place, kind = self._unplanned.pop()
            self._code[place] = self._skip(kind)
        self.code = memoryview(self._code)

    def problem(self, step: int, reason: str) -> str:
        error = BadValue(reason or self._reasons[step])
        error.path = list(self.paths[step])
        return str(error)

    def _add(self, action: Read, column: Column, path: Path, *arguments: int) -> int:
        step = self._emit(action, column.id, *arguments)
        self.paths[step] = path
        return step

    def _emit(self, *numbers: int) -> int:
        if len(self._code) > MAX_PLAN_SIZE:
            raise MillweirError("the Avro schemas are too large to read as columns; read objects")
        self._code.extend((*numbers, 0))  # every step has at least one argument
        return len(self._code) - len(numbers) - 1

    def _constant(self, data: bytes) -> tuple[int, int]:
        self.constants += data
        return len(self.constants) - len(data), len(data)

    def _refuse(self, column: Column, path: Path, reason: str) -> int:
        step = self._add(Read.REFUSE, column, path)
        self._reasons[step] = reason
        return step

    def _value(self, reader: AvroType, writer: AvroType, column: Column, path: Path) -> int:
        members = member_names(reader) if reader.kind == "union" else {}
        steps = []
        matches = resolution.match_branches(reader, writer)
        for match, branch in zip(matches, writer.branches, strict=True):
            if isinstance(match, str):
                steps.append(self._refuse(column, path, match))
            elif len(members) > 1 and match in members:
                member = column.children[column.type.get_field_index(members[match])]
                step = self._branch(match, branch, member, path)
                steps.append(self._add(Read.MEMBER, column, path, step))
            else:
                steps.append(self._branch(match, branch, column, path))
        if writer.kind == "union":
            return self._add(Read.UNION, column, path, len(steps), *steps)
        return steps[0]

    def _branch(self, reader: AvroType, writer: AvroType, column: Column, path: Path) -> int:
        """Of two types that match, and are no unions."""
        if column.type == pa.string() and (reader.kind == "record" or reader.logical == "decimal"):
            step = self._passing(Read.CAPTURE, writer, column, path)
            self.spellers[step] = ObjectReader(reader, writer, for_json=True).text
            self.text_columns.add(column.id)
            return step
        match reader.kind:
            case "record":
                return self._record(reader, writer, column, path)
            case "array":
                item = self._value(reader.children[0], writer.children[0], column.children[0], path)
                return self._add(Read.BLOCKS, column, path, item)
            case "map":
                [entries] = column.children
                key = self._branch(_STRING, _STRING, entries.children[0], path)
                item = self._value(
                    reader.children[0], writer.children[0], entries.children[1], path
                )
                entry = self._add(Read.RECORD, entries, path, 2, key, item)
                return self._add(Read.BLOCKS, column, path, entry)
            case "enum":
                return self._enum(reader, writer, column, path)
        if reader.logical == "duration":
            parts = [self._add(Read.BITS, part, path, 4) for part in column.children]
            return self._add(Read.RECORD, column, path, len(parts), *parts)
        action, *arguments = self._scalar(reader, writer, column)
        return self._add(Read(action), column, path, *arguments)

    def _scalar(self, reader: AvroType, writer: AvroType, column: Column) -> tuple[int, ...]:
        size = writer.size if writer.kind == "fixed" else _SIZED
        if reader.logical == "decimal":
            bound = 10**reader.precision
            bounds = (each.to_bytes(column.width, signed=True) for each in (bound, -bound))
            start, _ = self._constant(b"".join(bounds))
            return Read.DECIMAL, size, column.width, (bound - 1).bit_length() // 8, start
        match reader.kind, writer.kind:
            case "null", _:
                return (Read.NOTHING,)
            case "boolean", _:
                return (Read.BOOLEAN,)
            case "int" | "long", _:
                return Read.INTEGER, *integer_range(reader, writer)
            case _, "int" | "long":
                return Read.INTEGER_AS_REAL, *integer_range(writer)
            case "double", "float":
                return (Read.FLOAT_AS_DOUBLE,)
            case "float" | "double", _:
                return Read.BITS, column.width
            case "string", _:
                return (Read.TEXT,)
        return (Read.UUID,) if reader.logical == "uuid" else (Read.BYTES, size)

    def _enum(self, reader: AvroType, writer: AvroType, column: Column, path: Path) -> int:
        symbols = resolution.match_symbols(reader, writer)
        places: list[int] = []
        for symbol in symbols:
            places += (0, -1) if symbol is None else self._constant(symbol.encode())
        step = self._add(Read.ENUM, column, path, len(symbols), *places)
        lost = [
            name for name, symbol in zip(writer.symbols, symbols, strict=True) if symbol is None
        ]
        self._reasons[step] = resolution.missing_symbols(lost)
        return step

    def _record(self, reader: AvroType, writer: AvroType, column: Column, path: Path) -> int:
        wanted = dict(zip(column.type.names, column.children, strict=True))
        matches, steps = resolution.match_fields(reader, writer), []
        for written in writer.fields:
            field = matches.get(written)
            if field and field.name in wanted:
                inner = wanted[field.name], (*path, field.name)
                steps.append(self._value(field.type, written.type, *inner))
            else:
                steps.append(self._passing(Read.SKIP, written.type, column, (*path, written.name)))
        for field in resolution.unwritten_fields(reader, matches):
            if field.name in wanted:
                steps.append(self._default(field, wanted[field.name], (*path, field.name)))
        return self._add(Read.RECORD, column, path, len(steps), *steps)

    def _default(self, field: Field, column: Column, path: Path) -> int:
        if not field.has_default:
            return self._refuse(column, path, resolution.MISSING_DEFAULT)
        step = self._value(field.type, field.type, column, path)
        return self._add(Read.DEFAULT, column, path, step, *self._constant(default_bytes(field)))

    def _passing(self, action: Read, writer: AvroType, column: Column, path: Path) -> int:
        step = self._add(action, column, path, 0)
        self._unplanned.append((step + 2, writer))
        return step

    def _skip(self, kind: AvroType) -> int:
        """A type has one such step. Its inner steps are filled in later, as it can hold itself."""
        if kind not in self._skips:
            inside = [field.type for field in kind.fields] or list(kind.children)
            if kind.kind == "map":
                entry = (Field("key", _STRING), Field("value", inside[0]))
                inside = [AvroType("record", fields=entry)]
            action, *arguments = _skipping(kind, len(inside))
            step = self._skips[kind] = self._emit(action, -1, *arguments, *[0] * len(inside))
            self._unplanned += enumerate(inside, step + 2 + len(arguments))
        return self._skips[kind]


def _skipping(kind: AvroType, count: int) -> tuple[int, ...]:
    match kind.kind:
        case "record":
            return Read.RECORD, count
        case "union":
            return Read.UNION, count
        case "array" | "map":
            return (Read.BLOCKS,)
        case "int" | "long" | "enum":
            return (Read.SKIP_NUMBER,)
    return Read.SKIP_BYTES, _SIZED if (size := fixed_size(kind)) is None else size
