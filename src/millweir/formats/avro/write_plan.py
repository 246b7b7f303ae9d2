"""Writes columns as Avro values: checks them with Arrow, and plans the native encoder's steps."""

from __future__ import annotations

from array import array
from decimal import Decimal
from typing import NoReturn

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError, suggestion
from millweir.formats.avro import wire
from millweir.formats.avro.column_types import scalar_type
from millweir.formats.avro.object_writer import ObjectWriter
from millweir.formats.columns import MAX_BATCH_BYTES, Buffers
from millweir.formats.exact import convert
from millweir.formats.nested import lengths_of, shape_of, taken_apart
from millweir.formats.registry.codec import Encoded
from millweir.formats.spellings import UUID_PATTERN, shown
from millweir.formats.value_format import BadValue
from millweir.native.avro_encoder import AvroEncoder
from millweir.native.avro_steps import State, Write
from millweir.native.builder import Misfit
from millweir.schemas.avro.logical import TIMES
from millweir.schemas.avro.tree import AvroType

_VARINT_BYTES = 10
_SHAPES = {"record": "struct", "array": "list", "map": "map"}
_STRING = AvroType("string")

Path = tuple[str, ...]
Problems = dict[int, BadValue]


def encode(root: AvroType, rows: pa.RecordBatch | pa.StructArray, prefix: bytes) -> Encoded:
    if isinstance(rows, pa.RecordBatch):
        kind = pa.struct(rows.schema)
        rows = pa.Array.from_buffers(kind, len(rows), [None], children=rows.columns)
    plan = _Plan()
    framing = plan.constant(prefix, len(rows))
    first = plan.add(Write.RECORD, 2, framing, plan.value(wire.top_record(root), rows, ()))
    ends, room = array("q", [0]) * (len(rows) + 1), pa.allocate_buffer(plan.most_bytes)
    encoder = AvroEncoder(
        memoryview(plan.code),
        first,
        plan.buffers.joined(),
        memoryview(ends),
        memoryview(room).cast("B"),
    )
    written, problems = bytearray(b"\1") * len(rows), {}
    while encoder.row < len(rows):
        try:
            encoder.run()
        except Misfit as misfit:
            written[encoder.row] = 0
            if rows[encoder.row].is_valid:
                problems[encoder.row] = plan.problem(encoder.step, encoder.index, str(misfit))
            encoder.row += 1
    if ends[-1] > MAX_BATCH_BYTES:
        raise MillweirError("a batch of rows is over 2 GiB as Avro; write smaller batches")
    valid = _bytes_as_array(written).cast(pa.bool_()).buffers()[1] if 0 in written else None
    buffers = [valid, pa.py_buffer(ends), room.slice(0, ends[-1])]
    values = pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)
    return Encoded(values.cast(pa.binary()), problems)


def _bytes_as_array(data: bytearray) -> pa.Array:
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


class _Plan:
    def __init__(self) -> None:
        self.code = array("q")
        self.buffers = Buffers()
        self.most_bytes = 0
        self._places: dict[int, tuple[Path, Problems]] = {}

    def problem(self, step: int, index: int, reason: str) -> str:
        path, problems = self._places[step]
        error = problems.get(index) or BadValue(reason)
        error.path[:0] = path
        return str(error)

    def add(self, action: Write, *arguments: int) -> int:
        self.code.extend((action, -1, *arguments))
        return len(self.code) - len(arguments) - 2

    def constant(self, data: bytes, count: int) -> int:
        self.most_bytes += count * len(data)
        return self.add(Write.CONSTANT, self.buffers.add(data), len(data))

    def value(self, kind: AvroType, column: pa.Array, path: Path) -> int:
        self.most_bytes += len(column) * (_VARINT_BYTES + 1)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        problems: Problems = {}
        takes_nulls = kind.kind in ("union", "null")
        if takes_nulls:
            step = self._union(kind, column, path, problems)
        elif column.null_count == len(column):
            step = self.constant(b"", 0)
        else:
            step = self._branch(kind, column, path, problems)
        self._places[step] = path, problems
        absent = column.null_count and not takes_nulls
        if absent or problems:
            valid = column.is_valid() if absent else pa.repeat(True, len(column))
            states = bytearray(valid.cast(pa.uint8()).buffers()[1])
            for index in problems:
                states[index] = State.BAD
            self.code[step + 1] = self.buffers.add(memoryview(states))
        return step

    def _branch(self, kind: AvroType, column: pa.Array, path: Path, problems: Problems) -> int:
        shape = shape_of(column.type)
        is_text = column.type in (pa.string(), pa.large_string())
        if kind.precision > 76 or (kind.kind == "record" and is_text):
            return self._through_objects(kind, _converted(column, pa.string(), problems), problems)
        if kind.logical == "duration":
            return self._duration(column, path, problems)
        if shape != _SHAPES.get(kind.kind, "scalar"):
            _refuse(path, f"has the type {column.type}, and the schema has {kind}")
        if shape == "scalar":
            return self._scalar(kind, column, problems)
        if shape == "struct":
            return self._record(kind, column, path)
        *keys, items = taken_apart(column).values()
        item = self.value(kind.children[0], items, path)
        if keys:
            item = self.add(Write.RECORD, 2, self.value(_STRING, keys[0], path), item)
        return self.add(Write.BLOCKS, self.buffers.offsets(lengths_of(column)), item)

    def _record(self, kind: AvroType, column: pa.StructArray, path: Path) -> int:
        given, steps = taken_apart(column), []
        _check_names(column.type.names, [field.name for field in kind.fields], path)
        for field in kind.fields:
            if field.name in given:
                steps.append(self.value(field.type, given[field.name], (*path, field.name)))
            elif (absent := wire.absent_bytes(field)) is not None:
                steps.append(self.constant(absent, len(column)))
            else:
                _refuse((*path, field.name), "is missing, and the schema has no default for it")
        return self.add(Write.RECORD, len(steps), *steps)

    def _union(self, kind: AvroType, column: pa.Array, path: Path, problems: Problems) -> int:
        members = wire.member_names(kind)
        given: dict[AvroType, pa.Array] = {}
        if column.null_count == len(column) or not members:
            _converted(column, pa.null(), problems)
        elif len(members) == 1:
            given = dict.fromkeys(members, column)
        else:
            given = _by_branch(kind, members, column, path)
        if kind.kind == "null":
            return self.constant(b"", 0)
        indexes = {branch: index for index, branch in enumerate(kind.children)}
        null = next((index for branch, index in indexes.items() if branch.kind == "null"), -1)
        pairs = [(indexes[of], self.value(of, values, path)) for of, values in given.items()]
        return self.add(Write.UNION, null, len(pairs), *(each for pair in pairs for each in pair))

    def _scalar(self, kind: AvroType, column: pa.Array, problems: Problems) -> int:
        target = scalar_type(kind)
        if kind.kind in ("int", "long"):
            return self.add(Write.INTEGER, self.buffers.values(_counts(kind, column, problems)))
        if kind.kind == "fixed" and kind.logical != "decimal":
            target = pa.uuid() if kind.logical else pa.binary(kind.size)
        column = _converted(column, target, problems)
        if kind.kind == "enum":
            indexes = pc.index_in(column, pa.array(kind.symbols, pa.string()))
            _note(column, indexes.is_null(), f"is no symbol of {kind.name}", problems)
            return self.add(Write.INTEGER, self.buffers.values(indexes.cast(pa.int64())))
        if kind.logical == "decimal":
            self.most_bytes += len(column) * max(target.byte_width, kind.size)
            place = self.buffers.values(column)
            return self.add(Write.DECIMAL, place, target.byte_width, kind.size or -1)
        if kind.kind not in ("string", "bytes"):
            return self._bits(column.cast(pa.uint8()) if kind.kind == "boolean" else column)
        if kind.logical == "uuid":
            spelled = pc.match_substring_regex(column, f"^{UUID_PATTERN}$")
            _note(column, pc.invert(spelled), "is no UUID", problems)
        return self._byte_strings(Write.BYTES, column)

    def _bits(self, column: pa.Array) -> int:
        self.most_bytes += len(column) * column.type.byte_width
        return self.add(Write.BITS, self.buffers.values(column), column.type.byte_width)

    def _byte_strings(self, action: Write, column: pa.Array) -> int:
        before = self.buffers.size
        step = self.add(action, *self.buffers.byte_strings(column))
        self.most_bytes += self.buffers.size - before
        return step

    def _duration(self, column: pa.Array, path: Path, problems: Problems) -> int:
        if not pa.types.is_struct(column.type) or {*column.type.names} != {*wire.DURATION_PARTS}:
            _refuse(path, f"has the type {column.type}, not months, days and milliseconds")
        given, steps = taken_apart(column), []
        for name in wire.DURATION_PARTS:
            _note(column, given[name].is_null(), f"has no {name}", problems)
            steps.append(self._bits(_converted(given[name], pa.uint32(), problems)))
        return self.add(Write.RECORD, len(steps), *steps)

    def _through_objects(self, kind: AvroType, texts: pa.Array, problems: Problems) -> int:
        """What no column's type can hold comes as text, and takes the slow way."""
        writer, encoded = ObjectWriter(kind, from_json=True), []
        for index, text in enumerate(texts.to_pylist()):
            encoded.append(b"")
            try:
                if text is not None:
                    encoded[-1] = writer.write(_from_json(text) if kind.kind == "record" else text)
            except BadValue as error:
                problems[index] = error
        return self._byte_strings(Write.FIXED, pa.array(encoded, pa.large_binary()))


def _from_json(text: str) -> object:
    try:
        return msgspec.json.Decoder(float_hook=Decimal).decode(text)
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise BadValue(f"is not JSON ({error})") from None


def _by_branch(
    union: AvroType, members: dict[AvroType, str], column: pa.Array, path: Path
) -> dict[AvroType, pa.Array]:
    """From a struct of the union's members, or else from a column that has one branch's type."""
    shape = shape_of(column.type)
    names = set(column.type.names) if shape == "struct" else None
    if names and names <= set(members.values()):
        given = taken_apart(column)
        return {branch: given[name] for branch, name in members.items() if name in given}
    alike = [branch for branch in members if _SHAPES.get(branch.kind, "scalar") == shape]
    if shape == "scalar":
        same = [of for of in alike if scalar_type(of) == column.type]
        alike = [of for of in same if not (of.name or of.logical)] or same
    elif names is not None:
        alike = [of for of in alike if names <= {field.name for field in of.fields}]
    if len(alike) != 1:
        way = f"give a struct of {', '.join(members.values())}"
        _refuse(path, f"has the type {column.type}, which is no one branch of {union}; {way}")
    return {alike[0]: column}


def _counts(kind: AvroType, column: pa.Array, problems: Problems) -> pa.Array:
    """A number in a time's column is taken as a count of the type's own unit."""
    plain = pa.int32() if kind.kind == "int" else pa.int64()
    target = plain if pa.types.is_integer(column.type) else scalar_type(kind)
    counts = _converted(column, target, problems).view(plain).cast(pa.int64())
    if kind.logical in TIMES:
        least, greatest = wire.integer_range(kind)
        outside = pc.or_(pc.less(counts, least), pc.greater(counts, greatest))
        _note(counts, outside, "is no time of day", problems)
    return counts


def _converted(column: pa.Array, kind: pa.DataType, problems: Problems) -> pa.Array:
    converted, found = convert(column, kind)
    problems |= found
    return converted


def _note(column: pa.Array, wrong: pa.Array, why: str, problems: Problems) -> None:
    for index in pc.indices_nonzero(pc.and_(wrong, column.is_valid())).to_pylist():
        problems[index] = BadValue(f"is {shown(column[index].as_py())}, which {why}")


def _check_names(given: list[str], known: list[str], path: Path) -> None:
    left = set(known)
    for name in given:
        if name not in left:
            problem = (
                f"is not in the schema{suggestion(name, known) or '; drop it, or add it there'}"
            )
            _refuse((*path, name), "is given twice" if name in known else problem)
        left.remove(name)


def _refuse(path: Path, problem: str) -> NoReturn:
    raise MillweirError(f"the column {'.'.join(path)} {problem}")
