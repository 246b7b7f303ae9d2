"""Casts between Arrow types that never change a value: it arrives as it is, or does not fit.

Arrow's own safe cast is not enough. It rounds floats, and cuts a timestamp down to its date.
"""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from millweir.formats.nested import parts_of, put_together, shape_of, taken_apart
from millweir.formats.spellings import MAX_SHOWN, UUID_PATTERN
from millweir.formats.value_format import BadValue

INTERVAL_PARTS = pa.struct({"months": pa.int32(), "days": pa.int32(), "nanoseconds": pa.int64()})
_UUID = f"^{UUID_PATTERN}$"
_UUID_GROUPS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
_UNITS = ("s", "ms", "us", "ns")
_ANY_INTEGER = pa.decimal128(20, 0)
_ONE_BY_ONE = 8


def convert(array: pa.Array, kind: pa.DataType) -> tuple[pa.Array, dict[int, BadValue]]:
    """The values as another type, with null and a reason by position where one does not fit.

    A struct's fields are matched by name. One that the values lack is null, and one that the type
    lacks is left out.
    """
    try:
        return _converted(array, kind), {}
    except BadValue as error:
        if len(array) == 1:
            return pa.nulls(1, kind), {0: error}
    size = 1 if len(array) <= _ONE_BY_ONE else -(-len(array) // 2)
    pieces = []
    problems: dict[int, BadValue] = {}
    for start in range(0, len(array), size):
        piece, found = convert(array.slice(start, size), kind)
        pieces.append(piece)
        problems |= {start + position: error for position, error in found.items()}
    return pa.concat_arrays(pieces), problems


def wider(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """For two scalar types of one family, the type for the values of both."""
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    pair = one, other
    if all(map(types.is_floating, pair)) or (
        all(map(_is_number, pair)) and any(map(types.is_floating, pair))
    ):
        return None if any(map(types.is_decimal, pair)) else pa.float64()
    if all(map(types.is_integer, pair)) and pa.uint64() not in pair:
        bits = [each.bit_width * (1 + types.is_unsigned_integer(each)) for each in pair]
        return pa.type_for_alias(f"int{max(bits)}")
    if all(map(_is_number, pair)):
        decimals = [each if types.is_decimal(each) else _ANY_INTEGER for each in pair]
        scale = max(each.scale for each in decimals)
        digits = scale + max(each.precision - each.scale for each in decimals)
        decimal = pa.decimal128 if digits <= 38 else pa.decimal256
        return decimal(digits, scale) if digits <= 76 else None
    for is_family in (types.is_timestamp, types.is_time, types.is_duration):
        if all(map(is_family, pair)) and len({bool(getattr(t, "tz", None)) for t in pair}) == 1:
            return max(pair, key=lambda each: _UNITS.index(each.unit))
    if all(_is_bytes(each) or _is_text(each) for each in pair):
        return pa.binary() if any(map(_is_bytes, pair)) else pa.string()
    return None


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    array = _unwrapped(array, kind)
    shape = shape_of(kind)
    if shape == shape_of(array.type):
        with suppress(ValueError, pa.ArrowNotImplementedError):
            return _scalars(array, kind) if shape == "scalar" else _nested(array, kind)
    name = str(kind).removeprefix("extension<arrow.").partition("<")[0].rstrip(">")
    raise BadValue(f"is {_shown(array.drop_null()[:1])}, which does not fit the type {name}")


def _nested(array: pa.Array, kind: pa.DataType) -> pa.Array:
    given, parts = taken_apart(array), []
    for name, field in parts_of(kind).items():
        try:
            part = given[name] if name in given else pa.nulls(len(array))
            parts.append(_converted(part, field.type))
        except BadValue as error:
            if types.is_struct(kind):
                error.path.insert(0, name)
            raise
    return put_together(array, kind, parts)


def _unwrapped(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """In a plain type that says the same."""
    kind = array.type
    if types.is_dictionary(kind):
        return _unwrapped(array.dictionary_decode(), wanted)
    if kind == pa.uuid() and _is_text(wanted):
        return _uuid_text(array.storage)
    if isinstance(kind, pa.BaseExtensionType):
        return array.storage
    if types.is_interval(kind):
        whole, parts, start = array.view(pa.binary(16)), [], 0
        for field in INTERVAL_PARTS:
            end = start + field.type.byte_width
            parts.append(pc.binary_slice(whole, start, end).view(field.type))
            start = end
        return put_together(array, INTERVAL_PARTS, parts)
    return array


def _scalars(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises `ValueError` if any value would change."""
    own = array.type
    if own == kind:
        return array
    if kind == pa.uuid() and _is_text(own):
        return pa.ExtensionArray.from_storage(kind, _uuid_bytes(array))
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _scalars(array, kind.storage_type))
    if types.is_dictionary(kind):
        return _scalars(array, kind.value_type).dictionary_encode().cast(kind)
    if _is_text(kind):
        return _text(array).cast(kind)
    if _is_number(own) and _is_number(kind):
        return _numbers(array, kind)
    if _is_text(own) and types.is_time(kind):
        dated = pc.binary_join_element_wise("1970-01-01", array.cast(pa.string()), "T")
        return dated.cast(pa.timestamp("ns")).cast(kind)
    if types.is_timestamp(own) and types.is_date(kind):
        return _checked(array, array.cast(kind), lambda dates: dates.cast(own))
    if any(is_from(own) and is_to(kind) for is_from, is_to in _SAFE_CASTS):
        return array.cast(kind)
    raise ValueError


def _numbers(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A float stands for its shortest spelling, so 0.1 is 0.1 in every type."""
    own = array.type
    if types.is_integer(own) and types.is_decimal(kind):
        return array.cast(_ANY_INTEGER).cast(kind)
    if types.is_floating(own) and types.is_decimal(kind):
        return array.cast(pa.string()).cast(kind)
    if types.is_decimal(own) and types.is_floating(kind):
        floats = array.cast(pa.string()).cast(kind)
        return _checked(array, floats, lambda floats: _numbers(floats, own))
    if types.is_floating(own) and types.is_floating(kind) and kind.bit_width < own.bit_width:
        narrow = array.cast(kind)
        same = pc.or_(pc.equal(narrow.cast(own), array), pc.is_nan(array))
        spelled = narrow.cast(pa.string()).cast(own)
        _checked(array.filter(pc.invert(same)), spelled, lambda s: s.filter(pc.invert(same)))
        return narrow
    return array.cast(kind)


def _checked(array: pa.Array, result: pa.Array, back: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not back(result).equals(array):
        raise ValueError
    return result


def _text(array: pa.Array) -> pa.Array:
    text = array.cast(pa.string())
    if types.is_timestamp(array.type):
        text = pc.replace_substring(text, " ", "T")
    if types.is_timestamp(array.type) or types.is_date(array.type) or types.is_time(array.type):
        # Arrow spells a time that is out of its range as nonsense.
        return _checked(array, text, lambda text: _scalars(text, array.type))
    return text


def _uuid_text(array: pa.FixedSizeBinaryArray) -> pa.Array:
    data = memoryview(array.buffers()[1])[array.offset * 16 : (array.offset + len(array)) * 16]
    buffers = [array.is_valid().buffers()[1], pa.py_buffer(data.hex().encode())]
    digits = pa.Array.from_buffers(pa.binary(32), len(array), buffers).cast(pa.binary())
    groups = (pc.binary_slice(digits, start, end) for start, end in _UUID_GROUPS)
    return pc.binary_join_element_wise(*groups, b"-").view(pa.string())


def _uuid_bytes(array: pa.Array) -> pa.Array:
    if not pc.all(pc.match_substring_regex(array, _UUID)).as_py():
        raise ValueError
    digits = pc.replace_substring(array.cast(pa.string()).fill_null("0" * 32), "-", "")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(digits)], digits), "")[0].as_py()
    buffers = [array.is_valid().buffers()[1], pa.py_buffer(bytes.fromhex(joined))]
    return pa.Array.from_buffers(pa.binary(16), len(array), buffers)


def _shown(one: pa.Array) -> str:
    try:
        value = one.cast(pa.string())[0].as_py() if types.is_temporal(one.type) else one[0].as_py()
    except (ValueError, OverflowError):  # beyond what Python's own types hold
        return f"a {one.type}"
    text = f'"{value}"' if _is_text(one.type) else str(value)
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind)


_SAFE_CASTS: tuple[tuple[Callable[[pa.DataType], bool], Callable[[pa.DataType], bool]], ...] = (
    (_is_bytes, _is_bytes),
    (_is_text, _is_bytes),
    (_is_text, types.is_decimal),
    (_is_text, types.is_date),
    (_is_text, types.is_timestamp),
    (types.is_date, types.is_date),
    (types.is_date, types.is_timestamp),
    (types.is_timestamp, types.is_timestamp),
    (types.is_time, types.is_time),
    (types.is_duration, types.is_duration),
    (types.is_duration, types.is_int64),
    (types.is_int64, types.is_duration),
)
