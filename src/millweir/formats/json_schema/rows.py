"""Arrow's columns as JSON texts, a column at a time, spelled as a schema's fields say."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from millweir.formats.exact import convert
from millweir.formats.json.rules import Rule, default_of, rules_of
from millweir.formats.json.tape import EVERY_KIND, Tape, Texts, room, zeros
from millweir.formats.json.values import encode
from millweir.formats.nested import parts_of, put_together, shape_of, taken_apart
from millweir.formats.value_format import BadValue
from millweir.native import json_base64

_NOT_FINITE = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class Spelled(NamedTuple):
    texts: pa.StringArray
    """Null where the value is, or does not fit."""
    problems: dict[int, BadValue]


def spelled(array: pa.Array, field: pa.Field | None) -> Spelled:
    """Without a field of their shape, values are spelled by their own type, for a validator."""
    rules = Rule(0) if field is None else rules_of(field)
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if Rule.JSON_TEXT in rules and array.type in (pa.string(), pa.large_string()):
        tape = Tape(array)
        texts = tape.texts(tape.roots, EVERY_KIND, quoted=True).array(pa.large_string())
        problems = {row: BadValue(why) for row, why in tape.syntax_errors().items()}
        return Spelled(texts.cast(pa.string()), problems)
    shape = shape_of(array.type)
    if field is None or Rule.JSON_TEXT in rules or shape_of(field.type) != shape:
        field, rules = None, Rule(0)
    if shape != "scalar":
        parts = {} if field is None else parts_of(field.type)
        return (_objects if shape == "struct" else _collections)(array, parts)
    array, problems = (array, {}) if field is None else convert(array, field.type)
    texts, more = _scalars(array, rules)
    return Spelled(texts, more | problems)


def _objects(array: pa.StructArray, fields: dict[str, pa.Field]) -> Spelled:
    given = taken_apart(array)
    members = [pa.repeat(pa.scalar(""), len(array))]
    problems: dict[int, BadValue] = {}
    for name in fields | given:
        field = fields.get(name)
        default = None if field is None else default_of(field)
        label = b"," + encode(name) + b":"
        if name not in given:
            members += [(label + default).decode()] if default else []
            continue
        texts, found = spelled(given[name], field)
        for row, error in found.items():
            error.path.insert(0, name)
            problems.setdefault(row, error)
        # Left out, a null would be read as the default.
        if field is None or default or Rule.NEVER_NULL not in rules_of(field):
            texts = texts.fill_null("null")
        members.append(_joined(label.decode(), texts).fill_null(""))
    inside = pc.utf8_ltrim(_joined(*members), ",")
    return Spelled(pc.if_else(array.is_valid(), _joined("{", inside, "}"), None), problems)


def _collections(array: pa.Array, fields: dict[str, pa.Field]) -> Spelled:
    parts = {name: spelled(part, fields.get(name)) for name, part in taken_apart(array).items()}
    *keys, items = (each.texts for each in parts.values())
    items = items.fill_null("null")
    for names in keys:
        names = pc.if_else(pc.starts_with(names, '"'), names, _quoted(names))
        items = _joined(names, ":", items)
    if keys:
        lists = put_together(
            array, pa.map_(pa.int64(), pa.string()), [pa.arange(0, len(items)), items]
        )
        lists = pa.ListArray.from_arrays(lists.offsets, items)
    else:
        lists = put_together(array, pa.list_(pa.string()), [items])
    rows = pc.list_parent_indices(lists)
    problems = {
        rows[at].as_py(): why for part in parts.values() for at, why in part.problems.items()
    }
    opener, closer = "{}" if keys else "[]"
    texts = _joined(opener, pc.binary_join(lists, ","), closer)
    return Spelled(pc.if_else(array.is_valid(), texts, None), problems)


def _scalars(array: pa.Array, rules: Rule) -> Spelled:
    kind = array.type
    if types.is_duration(kind) or Rule.COUNT in rules:
        array = array.cast(pa.date32()) if types.is_date(kind) else array
        return Spelled(array.view(f"int{array.type.bit_width}").cast(pa.string()), {})
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return Spelled(_joined('"', _base64(array), '"'), {})
    if types.is_timestamp(kind) and kind.tz:
        array = array.view(pa.timestamp(kind.unit, "UTC"))
    texts, problems = convert(array, pa.string())
    if types.is_floating(kind):
        return Spelled(_floats(texts, rules), problems)
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return Spelled(_quoted(texts) if Rule.QUOTED in rules else texts, problems)
    return Spelled(_quoted(_joined(texts, "Z") if Rule.UTC in rules else texts), problems)


def _floats(texts: pa.StringArray, rules: Rule) -> pa.StringArray:
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    numbers = pc.if_else(is_whole, _joined(texts, ".0"), texts)
    words = pa.array(_NOT_FINITE.values()).take(pc.index_in(texts, pa.array(_NOT_FINITE)))
    return pc.coalesce(words, _quoted(numbers) if Rule.QUOTED in rules else numbers)


def _quoted(texts: pa.StringArray) -> pa.StringArray:
    data = bytes(texts.buffers()[2] or b"")
    for byte in (ord("\\"), ord('"'), *range(32)):
        if byte in data:
            texts = pc.replace_substring(texts, chr(byte), encode(chr(byte))[1:-1])
    return _joined('"', texts, '"')


def _base64(array: pa.Array) -> pa.StringArray:
    offsets, data, status = Texts.of(array)
    size = (offsets[-1] - offsets[0]) * 4 // 3 + 4 * len(array)
    encoded = Texts(zeros(len(array) + 1), room(size), status)
    json_base64.encode(offsets, data, encoded.offsets, encoded.data)
    return pc.if_else(array.is_valid(), encoded.array(pa.large_string()).cast(pa.string()), None)


def _joined(*parts: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")
