"""Checks Arrow's columns against a Protobuf message, and runs the native encoder over them."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError, suggestion
from millweir.formats.columns import MAX_BATCH_BYTES, Buffers
from millweir.formats.exact import convert
from millweir.formats.nested import lengths_of, shape_of, taken_apart
from millweir.formats.protobuf import known_parts
from millweir.formats.protobuf.columns import Member, wire_type
from millweir.formats.protobuf.from_objects import from_json, null_problem
from millweir.formats.protobuf.kinds import FieldType, is_map
from millweir.formats.registry.codec import Encoded
from millweir.formats.spellings import shown
from millweir.formats.value_format import BadValue
from millweir.native.builder import Misfit
from millweir.native.protobuf_encoder import ProtobufEncoder
from millweir.native.protobuf_steps import Cell, Rule, Wire, Write
from millweir.schemas.protobuf.descriptors import integer_range

_MOST_FRAMING = 15
"""A tag, and a number or a length or a group's last tag."""
Misfits = Mapping[int, BadValue]


class _Place(NamedTuple):
    """How a value is framed, and what to say if it is null."""

    path: str
    tag: int
    rule: int
    if_null: str


def encode(members: Sequence[Member], rows: pa.StructArray, prefix: bytes) -> Encoded:
    plan, count = _Plan(), len(rows)
    root = plan.message(
        members, taken_apart(rows), rows.is_valid(), _Place("", 0, Rule.ALWAYS, ""), {}
    )
    room = pa.allocate_buffer(plan.framing + plan.buffers.size + count * len(prefix))
    ends = array("q", [0]) * (count + 1)
    encoder = ProtobufEncoder(
        memoryview(plan.steps),
        root,
        plan.buffers.joined(),
        memoryview(ends),
        memoryview(room).cast("B"),
    )
    problems, fits = {}, bytearray(b"\xff") * (count // 8 + 1)
    while encoder.row < count:
        try:
            encoder.run(prefix)
        except Misfit:
            if rows[encoder.row].is_valid:
                problems[encoder.row] = plan.explain(encoder.step, encoder.index)
            fits[encoder.row >> 3] ^= 1 << (encoder.row & 7)
            encoder.row += 1
    if ends[count] > MAX_BATCH_BYTES:
        raise MillweirError("a batch of rows is over 2 GiB as Protobuf; write smaller batches")
    buffers = [pa.py_buffer(fits), pa.py_buffer(ends), room.slice(0, ends[count])]
    values = pa.Array.from_buffers(pa.large_binary(), count, buffers)
    return Encoded(values.cast(pa.binary()), problems)


class _Plan:
    def __init__(self) -> None:
        self.steps = array("q")
        self.buffers = Buffers()
        self.framing = 0
        self._reasons: dict[int, tuple[_Place, Misfits]] = {}

    def explain(self, step: int, index: int) -> str:
        place, misfits = self._reasons[step]
        cause = misfits.get(index) or BadValue(place.if_null)
        error = BadValue(cause.problem)
        error.path = [each for each in (place.path, *cause.path) if each]
        return str(error)

    def _step(
        self, action: int, place: _Place, valid: pa.Array, misfits: Misfits, *arguments: int
    ) -> int:
        states = -1
        if misfits or valid.false_count:
            cells = bytearray(valid.cast(pa.uint8()).buffers()[1])
            for index in misfits:
                cells[index] = Cell.BAD
            states = self.buffers.add(memoryview(cells))
        step = len(self.steps)
        self.steps.extend([action, place.tag, place.rule, states, *arguments])
        self.framing += len(valid) * _MOST_FRAMING
        self._reasons[step] = place, misfits
        return step

    def message(
        self,
        members: Sequence[Member],
        columns: Mapping[str, pa.Array],
        valid: pa.Array,
        place: _Place,
        misfits: Misfits,
    ) -> int:
        known = {member.field.name: member for member in members}
        prefix = f"{place.path}." if place.path else ""
        for name in columns.keys() - known.keys():
            raise MillweirError(
                f"the Protobuf schema has no field {prefix}{name}{suggestion(name, known)}"
            )
        steps = []
        for member in sorted(members, key=lambda each: each.field.number):
            name = member.field.name
            if name in columns or member.field.is_required:
                values = columns[name] if name in columns else pa.nulls(len(valid))
                steps.append(self._field(member, values, prefix + name))
        misfits = {**_crowded_oneofs(members, columns), **misfits}
        return self._step(Write.MESSAGE, place, valid, misfits, len(steps), *steps)

    def _field(self, member: Member, values: pa.Array, path: str) -> int:
        field = member.field
        tag = field.number << 3 | wire_type(field)
        in_map = field.containing_type.GetOptions().map_entry
        if_null = null_problem(field, item=in_map)
        if not field.is_repeated:
            always = in_map or field.is_required
            rule = (
                Rule.ALWAYS if always else Rule.OMIT_NULL if field.has_presence else Rule.OMIT_ZERO
            )
            return self._value(member, values, _Place(path, tag, rule, if_null))
        values, misfits = _shaped(values, member.column.type)
        parts = taken_apart(values)
        item = _Place(
            path, 0 if field.is_packed else tag, Rule.ALWAYS, null_problem(field, item=True)
        )
        if is_map(field):
            step = self.message(member.members, parts, pa.repeat(True, len(parts["key"])), item, {})
        else:
            step = self._value(member, parts["element"], item)
        own = _Place(path, (tag & ~7 | Wire.SIZED) * field.is_packed, Rule.OMIT_ZERO, if_null)
        offsets = self.buffers.offsets(lengths_of(values))
        return self._step(Write.LIST, own, values.is_valid(), misfits, offsets, step)

    def _value(self, member: Member, values: pa.Array, place: _Place) -> int:
        kind = member.kind
        if kind == "wrapper":
            inner = self._field(member.members[0], values, place.path)
            return self._step(Write.MESSAGE, place, values.is_valid(), {}, 1, inner)
        if kind == "message":
            values, misfits = _shaped(values, member.type)
            columns = taken_apart(values)
            return self.message(member.members, columns, values.is_valid(), place, misfits)
        if kind[-2:] in ("32", "64"):
            return self._integers(kind, values, place)
        if kind == "enum":
            numbers, misfits = _enum_numbers(values, member.field)
            return self._numbers(Write.INTEGER, numbers, place, misfits)
        values, misfits = convert(values, member.type)
        if kind == "mark":
            return self._step(Write.MESSAGE, place, values.fill_null(False), misfits, 0)
        if kind == "bool":
            return self._numbers(Write.INTEGER, values.cast(pa.int64()), place, misfits)
        if kind in ("float", "double"):
            return self._numbers(Write.BITS, values, place, misfits)
        if kind == "json":
            values, misfits = _from_json(values, member.field, misfits)
        if kind in ("string", "bytes", "json"):
            places = self.buffers.byte_strings(values)
            return self._step(Write.BYTES, place, values.is_valid(), misfits, *places)
        return self._known(kind, values, place, misfits)

    def _numbers(self, action: int, values: pa.Array, place: _Place, misfits: Misfits) -> int:
        at, width = self.buffers.values(values), values.type.byte_width
        return self._step(action, place, values.is_valid(), misfits, at, width)

    def _integers(self, kind: str, values: pa.Array, place: _Place) -> int:
        unsigned = "" if integer_range(kind)[0] else "u"
        values, misfits = convert(values, pa.type_for_alias(f"{unsigned}int{kind[-2:]}"))
        if "fixed" in kind:
            return self._numbers(Write.BITS, values, place, misfits)
        action = Write.ZIGZAG if kind.startswith("sint") else Write.INTEGER
        return self._numbers(action, values.cast(pa.int64(), safe=False), place, misfits)

    def _known(self, kind: str, values: pa.Array, place: _Place, misfits: Misfits) -> int:
        parts, beyond = known_parts.numbers(kind, values)

        def part(number: int, wire: int) -> _Place:
            return place._replace(tag=number << 3 | wire, rule=Rule.OMIT_ZERO)

        steps = [
            self._numbers(Write.INTEGER, numbers, part(number, Wire.VARINT), {})
            for number, numbers in parts.items()
        ]
        if kind == "decimal":
            steps.insert(0, self._numbers(Write.UNSCALED, values, part(1, Wire.SIZED), {}))
        misfits = {**_misfits_at(beyond, f"is beyond the range of Protobuf's {kind}"), **misfits}
        return self._step(Write.MESSAGE, place, values.is_valid(), misfits, len(steps), *steps)


def _misfits_at(where: pa.Array, problem: str) -> dict[int, BadValue]:
    return dict.fromkeys(pc.indices_nonzero(where).to_pylist(), BadValue(problem))


def _shaped(values: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Misfits]:
    """As they are if they have the shape, so that each part is checked by itself."""
    return (values, {}) if shape_of(values.type) == shape_of(kind) else convert(values, kind)


def _crowded_oneofs(members: Sequence[Member], columns: Mapping[str, pa.Array]) -> Misfits:
    taken: dict[str, pa.Array] = {}
    misfits: dict[int, BadValue] = {}
    for member in members:
        oneof, values = member.field.containing_oneof, columns.get(member.field.name)
        if oneof and values is not None:
            is_mark = member.kind == "mark" and values.type == pa.bool_()
            is_set = values.fill_null(False) if is_mark else values.is_valid()
            if oneof.name in taken:
                problem = f"has values for two fields of the oneof {oneof.name}"
                misfits |= _misfits_at(pc.and_(taken[oneof.name], is_set), problem)
                is_set = pc.or_(taken[oneof.name], is_set)
            taken[oneof.name] = is_set
    return misfits


def _enum_numbers(values: pa.Array, field: FieldType) -> tuple[pa.Array, Misfits]:
    """Names, or numbers in digits. A proto2 enum takes only its own numbers."""
    enum = field.enum_type
    names, misfits = convert(values, pa.string())
    own = pa.array([each.number for each in enum.values], pa.int64())
    numbers = own.take(pc.index_in(names, pa.array([each.name for each in enum.values])))
    if numbers.null_count == names.null_count:
        return numbers, misfits
    is_digits = pc.match_substring_regex(names, "^(0|-?[1-9][0-9]{0,9})$")
    spelled = pc.if_else(is_digits, names, None).cast(pa.int64())
    least, most = integer_range("int32")
    fits = pc.and_(pc.greater_equal(spelled, least), pc.less_equal(spelled, most))
    fits = pc.is_in(spelled, own) if enum.is_closed else fits
    numbers = pc.coalesce(numbers, pc.if_else(fits, spelled, None))
    for at in pc.indices_nonzero(pc.and_(numbers.is_null(), names.is_valid())).to_pylist():
        misfits[at] = BadValue(f"is {shown(names[at].as_py())}, which {enum.full_name} lacks")
    return numbers, misfits


def _from_json(
    texts: pa.Array, field: FieldType, misfits: dict[int, BadValue]
) -> tuple[pa.Array, dict[int, BadValue]]:
    messages: list[bytes | None] = [None] * len(texts)
    for at, text in enumerate(texts.to_pylist()):
        try:
            messages[at] = None if text is None else from_json(text, field)
        except BadValue as error:
            misfits[at] = error
    return pa.array(messages, pa.large_binary()), misfits
