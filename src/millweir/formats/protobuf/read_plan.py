"""Matches a writer's fields with a reader's by number, and runs the native decoder over values."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.columns import Column, ColumnLayout, decode_values, value_buffers
from millweir.formats.nested import put_together, shape_of, taken_apart
from millweir.formats.protobuf.columns import Member, wire_type
from millweir.formats.protobuf.indexes import Messages
from millweir.formats.protobuf.kinds import FieldType, MessageType, can_read, is_map, kind_of
from millweir.formats.protobuf.to_objects import to_json
from millweir.formats.value_format import BadValue, Parsed
from millweir.native.protobuf_decoder import ProtobufDecoder
from millweir.native.protobuf_steps import Absent, Part, Read, Spelling
from millweir.schemas.protobuf.descriptors import integer_range
from millweir.schemas.schema import InvalidSchema

_ACTIONS = {
    "float": Read.REAL,
    "double": Read.REAL,
    "bool": Read.BOOLEAN,
    "enum": Read.ENUM,
    "string": Read.TEXT,
    "bytes": Read.BYTES,
    "json": Read.CAPTURE,
    "message": Read.MESSAGE,
    "wrapper": Read.MESSAGE,
    "mark": Read.MARK,
    "timestamp": Read.TIMESTAMP,
    "duration": Read.DURATION,
    "time": Read.TIME,
    "date": Read.DATE,
    "decimal": Read.DECIMAL,
}
_ONE_BY_ONE = 8


class ProtobufParser:
    def __init__(
        self, members: Sequence[Member], messages: Messages, written: MessageType, skip: int
    ) -> None:
        """`messages` and `written` are the writer's."""
        self._messages, self._written, self._skip = messages, written, skip
        self._layout = ColumnLayout(pa.struct(each.column for each in members))
        self._plan, self._names = array("q", [0]), bytearray()
        self._paths: dict[int, str] = {}
        self._enums: dict[str, tuple[int, int]] = {}
        self._finishers: dict[int, Callable[[pa.Array], pa.Array]] = {}
        self._has_maps = False
        self._indexes = self._list(messages.indexes_of(written))
        root = self._layout.root
        parts = self._fields(members, written, root.children, "")
        self._root = self._step({Part.ACTION: Read.MESSAGE, Part.INTO: root.id, **parts})

    def parse(self, values: pa.BinaryArray) -> Parsed:
        try:
            rows, problems = self._decode(values)
        except BadValue as error:  # in a part that is JSON text, which does not know its row
            if len(values) == 1:
                return Parsed(pa.nulls(1, self._layout.root.type), {0: str(error)})
            size = 1 if len(values) <= _ONE_BY_ONE else (len(values) + 1) // 2
            pieces = {at: self.parse(values[at : at + size]) for at in range(0, len(values), size)}
            return Parsed(
                pa.concat_arrays([piece.rows for piece in pieces.values()]),
                {at + n: why for at, piece in pieces.items() for n, why in piece.problems.items()},
            )
        return Parsed(_with_unique_keys(rows) if self._has_maps else rows, problems)

    def _decode(self, values: pa.BinaryArray) -> Parsed:
        buffers = value_buffers(values)
        plan = memoryview(self._plan), self._names, self._root, self._indexes
        decoder = ProtobufDecoder(*plan, *buffers, self._skip)

        def explain(problem: str) -> str:
            if decoder.step:
                path = self._paths.get(decoder.step)
                return f"the field {path} {problem}" if path else f"the value {problem}"
            try:
                found, _ = self._messages.split(values[decoder.row].as_py()[self._skip :])
            except BadValue as error:
                return str(error)
            return f"the value is a {found.full_name}, not a {self._written.full_name}"

        return decode_values(self._layout, buffers[1], decoder, explain, self._finishers)

    def _list(self, items: Sequence[int]) -> int:
        self._plan.extend([len(items), *items])
        return len(self._plan) - len(items) - 1

    def _step(self, parts: dict[Part, int]) -> int:
        self._plan.extend(parts.get(part, 0) for part in Part)
        return len(self._plan) - len(Part)

    def _fields(
        self,
        members: Sequence[Member],
        written: MessageType,
        columns: Sequence[Column],
        path: str,
        *,
        named: bool = True,
    ) -> dict[Part, int]:
        """The steps of the fields that the writer has come first, in the order of their numbers."""
        found, others = {}, []
        oneofs: dict[str, int] = {}
        for member, column in zip(members, columns, strict=True):
            theirs = written.fields_by_number.get(member.field.number)
            here = ".".join(filter(None, [path, member.field.name if named else ""]))
            step = self._field(member, theirs or member.field, column, here)
            if theirs is None:
                others.append(step)
                continue
            found[theirs.number] = step
            if theirs.containing_oneof:
                note = oneofs.setdefault(theirs.containing_oneof.name, self._list([]))
                self._plan[step + Part.ONEOF] = note
        numbers = sorted(found)
        steps = [*(found[number] for number in numbers), *others]
        return {Part.FIRST: self._list(steps), Part.SECOND: self._list(numbers)}

    def _field(self, member: Member, written: FieldType, own: Column, path: str) -> int:
        field = member.field
        if not can_read(field, written):
            raise InvalidSchema(
                f"the field {path} (number {field.number}) has a type that can't read the writer's"
            )
        into = own.children[0] if field.is_repeated else own
        self._has_maps |= is_map(field)
        step = self._step(
            {
                Part.ACTION: _ACTIONS.get(member.kind, Read.INTEGER),
                Part.INTO: into.id,
                Part.OWN: own.id,
                Part.ABSENT: _when_absent(field),
                Part.WIRE: wire_type(written),
                Part.ONCE: written.is_repeated and not field.is_repeated,
                **self._arguments(member, written, into, path),
            }
        )
        self._paths[step] = path
        return step

    def _arguments(
        self, member: Member, written: FieldType, into: Column, path: str
    ) -> dict[Part, int]:
        kind = member.type
        match member.kind:
            case "message" | "mark":
                return self._fields(member.members, written.message_type, into.children, path)
            case "wrapper":
                return self._fields(member.members, written.message_type, [into], path, named=False)
            case "json":
                self._finishers[into.id] = partial(_as_json, member.field, written, path)
            case "timestamp" | "duration" | "time":
                return {Part.FIRST: 1 if kind.unit == "ns" else 1000}
            case "decimal":
                bound = self._list([10**kind.precision >> 32 * at & 0xFFFFFFFF for at in range(10)])
                return {Part.FIRST: kind.scale, Part.SECOND: bound, Part.WIDE: kind.byte_width // 8}
            case "enum":
                numbers, offsets = self._enum(member.field)
                return _spelling(written) | {Part.FIRST: numbers, Part.SECOND: offsets}
            case "bool":
                return _spelling(written) | {Part.FIRST: 1}
            case integer if integer not in _ACTIONS:
                least, most = integer_range(integer)
                return _spelling(written) | {Part.FIRST: most.bit_length(), Part.SECOND: least < 0}
        return {}

    def _enum(self, field: FieldType) -> tuple[int, int]:
        enum = field.enum_type
        if enum.full_name not in self._enums:
            names = {value.number: value.name for value in reversed(enum.values)}
            offsets = [len(self._names)]
            for number in sorted(names):
                self._names += names[number].encode()
                offsets.append(len(self._names))
            self._enums[enum.full_name] = self._list(sorted(names)), self._list(offsets)
        return self._enums[enum.full_name]


def _when_absent(field: FieldType) -> int:
    if field.is_repeated:
        return Absent.IS_EMPTY_LIST
    if field.containing_type.GetOptions().map_entry:
        return Absent.IS_EMPTY_MESSAGE if field.message_type else Absent.IS_ZERO
    if field.is_required:
        return Absent.IS_MISFIT
    return Absent.IS_NULL if field.has_presence else Absent.IS_ZERO


def _spelling(written: FieldType) -> dict[Part, int]:
    kind = kind_of(written)
    if kind == "bool":
        return {Part.SPELLING: Spelling.TRUTH, Part.WIDE: 64}
    kind = "int32" if kind == "enum" else kind
    signed = Spelling.SIGNED if integer_range(kind)[0] else Spelling.UNSIGNED
    spelling = Spelling.ZIGZAG if kind.startswith("sint") else signed
    return {Part.SPELLING: spelling, Part.WIDE: int(kind[-2:])}


def _as_json(field: FieldType, written: FieldType, path: str, messages: pa.Array) -> pa.Array:
    try:
        texts = [
            data if data is None else to_json(data, written, field) for data in messages.to_pylist()
        ]
    except BadValue as error:
        error.path.insert(0, path)
        raise
    return pa.array(texts, pa.string())


def _with_unique_keys(values: pa.Array) -> pa.Array:
    """Of a map's entries with one key, the last counts. If there are none, this is `values`."""
    shape = shape_of(values.type)
    if shape == "scalar":
        return values
    before = taken_apart(values)
    parts = list(map(_with_unique_keys, before.values()))
    if any(new is not old for new, old in zip(parts, before.values(), strict=True)):
        values = put_together(values, values.type, parts)
    if shape != "map":
        return values
    owners = pc.list_parent_indices(pa.ListArray.from_arrays(values.offsets, values.values))
    keys = parts[0].dictionary_encode()
    pairs = pc.add(pc.multiply(owners, len(keys.dictionary)), keys.indices)
    if pc.count_distinct(pairs).as_py() == len(pairs):
        return values
    backwards = pairs[::-1]
    is_last = pc.equal(pc.index_in(backwards, backwards), pa.arange(0, len(pairs)))[::-1]
    kept = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(is_last.cast(pa.int64()))])
    offsets = kept.take(pc.subtract(values.offsets, values.offsets[0])).cast(pa.int32())
    keys, items = (part.filter(is_last) for part in parts)
    return pa.MapArray.from_arrays(offsets, keys, items, type=values.type, mask=values.is_null())
