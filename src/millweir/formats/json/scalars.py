"""What a JSON value becomes in a column of each scalar type, and which values do not fit."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from millweir.failure import MillweirError
from millweir.formats.exact import convert
from millweir.formats.json.rules import Rule
from millweir.formats.json.tape import (
    BOOLEANS,
    EVERY_KIND,
    NUMBERS,
    STRINGS,
    Status,
    Tape,
    Texts,
    Tokens,
    as_array,
    having,
    misfits,
    numbers_of,
    room,
    validity,
    zeros,
)
from millweir.native import json_base64
from millweir.native.json_numbers import NumberReader
from millweir.native.json_times import TimeReader

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_SECONDS = range(-62_135_596_800, 253_402_300_800)
"""The years 1 to 9999."""
_LEAST_MILLIS = 10**11
"""March 1973, which as seconds is the year 5138."""
_BOOLEAN_STATUS = bytes(
    Status.FITS if kind in BOOLEANS else Status.NULL if kind == ord("n") else Status.MISFIT
    for kind in range(256)
)


class Column(NamedTuple):
    array: pa.Array
    status: bytearray


_Read: TypeAlias = Callable[[Tape, Tokens, pa.DataType, Rule], Column]


def scalar_column(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    if types.is_duration(kind) and Rule.COUNT in rules:
        return _counts(tape, tokens, kind, rules)
    for is_kind, read in _READERS:
        if is_kind(kind):
            return read(tape, tokens, kind, rules)
    raise MillweirError(f"JSON can't be read as {kind}; read it as a string, and cast that")


def _nulls(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    return Column(pa.nulls(len(tokens)), tape.texts(tokens, b"").status)


def _booleans(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    kinds = tape.kinds(tokens)
    status = kinds.translate(_BOOLEAN_STATUS)
    return _column(kind, having(kinds, ord("t")).buffers()[1], status)


def _strings(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    texts = tape.texts(tokens, EVERY_KIND, quoted=Rule.JSON_TEXT in rules)
    return Column(texts.array(pa.large_string()).cast(kind), texts.status)


def _numbers(tape: Tape, tokens: Tokens, rules: Rule) -> Texts:
    return tape.texts(tokens, NUMBERS if Rule.INFERRED in rules else NUMBERS + STRINGS)


def _integers(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    if kind == pa.uint64():
        wide = _spelled_decimals(_numbers(tape, tokens, rules), pa.decimal128(20, 0))
        return _converted(wide, kind)
    highest = 2 ** (kind.bit_width - types.is_signed_integer(kind))
    allowed = range(-highest if types.is_signed_integer(kind) else 0, highest)
    array, status = integers(_numbers(tape, tokens, rules), allowed)
    return Column(array.cast(kind), status)


def integers(texts: Texts, allowed: range = range(-(2**63), 2**63)) -> Column:
    out = zeros(len(texts.status))
    NumberReader(*texts).integers(allowed.start, allowed.stop - 1, out)
    return _column(pa.int64(), out, texts.status)


def _decimals(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    if kind.byte_width < 16:
        wide = _decimals(tape, tokens, pa.decimal128(kind.precision, kind.scale), rules)
        return Column(wide.array.cast(kind), wide.status)
    if Rule.UNSCALED not in rules:
        return _spelled_decimals(_numbers(tape, tokens, rules), kind)
    texts, out = _decoded(tape, tokens), bytearray(len(tokens) * kind.byte_width)
    json_base64.widen(*texts, kind.byte_width, out)
    # Arrow checks no precision here, but the digits can be checked as if they had been spelled.
    family = pa.decimal128 if kind.byte_width == 16 else pa.decimal256
    digits = _column(family(kind.precision, 0), out, texts.status).array.cast(pa.string())
    _spelled_decimals(Texts.of(digits)._replace(status=texts.status), family(kind.precision, 0))
    spelled = _spelled_decimals(tape.texts(tokens, NUMBERS), kind)
    return _either(tape, tokens, spelled, _column(kind, out, texts.status))


def _spelled_decimals(texts: Texts, kind: pa.DataType) -> Column:
    width = kind.byte_width // 8
    out = zeros(len(texts.status) * width).cast("B").cast("Q")
    NumberReader(*texts).decimals(kind.precision, kind.scale, width, out)
    return _column(kind, out, texts.status)


def _floats(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    return floats(_numbers(tape, tokens, rules), kind, exact=Rule.INFERRED in rules)


def floats(texts: Texts, kind: pa.DataType, *, exact: bool) -> Column:
    """With `exact`, each must print as the number that was sent. Else only an integer must."""
    reader, doubtful = NumberReader(*texts), bytearray(len(texts.status))
    reader.check_floats(53 if kind == pa.float64() else 24, exact, doubtful)
    spelled = texts.array(pa.large_string())
    array = spelled.cast(kind)
    if 1 not in doubtful:
        return Column(array, texts.status)
    rows = pc.indices_nonzero(as_array(doubtful))
    printed = Texts.of(array.take(rows).cast(pa.string()))
    reader.confirm_floats(numbers_of(rows), NumberReader(*printed), exact)
    for row in () if exact else misfits(texts.status):
        # Such as 2 ** 60, which is held exactly, but prints with fewer digits.
        if doubtful[row] and f"{array[row].as_py():.0f}" == spelled[row].as_py():
            texts.status[row] = Status.FITS
    return _column(kind, array.buffers()[1], texts.status)


def _dates(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    array, status = dates(tape.texts(tokens, STRINGS))
    spelled = Column(array.cast(kind), status)
    if Rule.COUNT not in rules:
        return spelled
    return _either(tape, tokens, _counts(tape, tokens, kind, rules), spelled)


def dates(texts: Texts) -> Column:
    out = zeros(len(texts.status))
    TimeReader(*texts, False).dates(out)
    array, status = _column(pa.timestamp("s"), out, texts.status)
    return Column(array.cast(pa.date32()), status)


def _times(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    texts, out = tape.texts(tokens, STRINGS), zeros(len(tokens))
    TimeReader(*texts, False).times(PER_SECOND[kind.unit], Rule.EXACT_TIME not in rules, out)
    spelled = _from_counts(_column(pa.int64(), out, texts.status), kind)
    if Rule.COUNT not in rules:
        return spelled
    return _either(tape, tokens, _counts(tape, tokens, kind, rules), spelled)


def _timestamps(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    spelled = timestamps(tape.texts(tokens, STRINGS), kind, rules)
    if Rule.INFERRED in rules or ord("0") not in tape.kinds(tokens):
        return spelled
    read = _counts if Rule.COUNT in rules else _milliseconds
    return _either(tape, tokens, read(tape, tokens, kind, rules), spelled)


def timestamps(texts: Texts, kind: pa.TimestampType, rules: Rule) -> Column:
    out = zeros(len(texts.status))
    lenient = Rule.INFERRED not in rules or Rule.ANY_ZONE in rules
    cuts = not rules & (Rule.INFERRED | Rule.EXACT_TIME)
    TimeReader(*texts, lenient).timestamps(bool(kind.tz), PER_SECOND[kind.unit], cuts, out)
    return _column(kind, out, texts.status)


def _milliseconds(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    array, status = _counts(tape, tokens, pa.timestamp("ms", kind.tz), rules)
    size = pc.abs(array.view(pa.int64()))
    unclear = pc.and_(pc.less(size, _LEAST_MILLIS), pc.not_equal(size, 0))
    for row in pc.indices_nonzero(unclear).to_pylist():
        status[row] = Status.UNCLEAR_UNIT
    return _converted(_column(array.type, array.buffers()[1], status), kind)


def _counts(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    first, end = -(2**63), 2**63
    if types.is_date(kind):
        days = integers(
            tape.texts(tokens, NUMBERS), range(_SECONDS[0] // _DAY, _SECONDS.stop // _DAY)
        )
        return _converted(_from_counts(days, pa.date32()), kind)
    if not types.is_duration(kind):
        seconds = range(_DAY) if types.is_time(kind) else _SECONDS
        first = max(first, seconds.start * PER_SECOND[kind.unit])
        end = min(end, seconds.stop * PER_SECOND[kind.unit])
    return _from_counts(integers(tape.texts(tokens, NUMBERS), range(first, end)), kind)


def _from_counts(counts: Column, kind: pa.DataType) -> Column:
    return Column(counts.array.cast(f"int{kind.bit_width}").view(kind), counts.status)


def _bytes(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    texts = _decoded(tape, tokens)
    return _converted(Column(texts.array(pa.large_binary()), texts.status), kind)


def _decoded(tape: Tape, tokens: Tokens) -> Texts:
    texts = tape.texts(tokens, STRINGS)
    decoded = Texts(zeros(len(tokens) + 1), room(len(texts.data)), texts.status)
    json_base64.decode(*texts, decoded.offsets, decoded.data)
    return decoded


def _uuids(tape: Tape, tokens: Tokens, kind: pa.DataType, rules: Rule) -> Column:
    texts = tape.texts(tokens, STRINGS)
    return _converted(Column(texts.array(pa.large_string()), texts.status), kind)


def _column(kind: pa.DataType, values: object, status: bytearray) -> Column:
    buffers = [validity(status), pa.py_buffer(values)]
    return Column(pa.Array.from_buffers(kind, len(status), buffers), status)


def _converted(column: Column, kind: pa.DataType) -> Column:
    array, problems = convert(column.array, kind)
    for row in problems:
        column.status[row] = Status.MISFIT
    return Column(array, column.status)


def _either(tape: Tape, tokens: Tokens, of_numbers: Column, of_others: Column) -> Column:
    is_number = having(tape.kinds(tokens), ord("0"))
    status = pc.if_else(is_number, as_array(of_numbers.status), as_array(of_others.status))
    array = pc.if_else(is_number, of_numbers.array, of_others.array)
    return Column(array, bytearray(status.buffers()[1] or b"")[: len(tokens)])


_READERS: tuple[tuple[Callable[[pa.DataType], bool], _Read], ...] = (
    (lambda kind: kind in (pa.string(), pa.large_string()), _strings),
    (types.is_integer, _integers),
    (lambda kind: kind in (pa.float64(), pa.float32()), _floats),
    (types.is_timestamp, _timestamps),
    (types.is_boolean, _booleans),
    (types.is_decimal, _decimals),
    (types.is_date, _dates),
    (types.is_time, _times),
    (lambda kind: kind in (pa.binary(), pa.large_binary()), _bytes),
    (types.is_fixed_size_binary, _bytes),
    (lambda kind: kind == pa.uuid(), _uuids),
    (types.is_null, _nulls),
)
