"""The narrowest columns that hold JSON objects with no value changed.

Where values disagree, or no other type holds them all, the column is a string. What was seen of a
column is kept in its field's metadata, so that inference can go on later and widen it.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.formats.json import scalars
from millweir.formats.json.rules import Rule, rules_of, with_rule
from millweir.formats.json.tape import (
    ARRAYS,
    BOOLEANS,
    NUMBERS,
    OBJECTS,
    STRINGS,
    Status,
    Tape,
    Texts,
    Tokens,
    tapes,
    values_of,
)
from millweir.native.json_numbers import NumberReader

_SEEN = b"millweir.json.seen"
_VERSION = 1
_KINDS = {"boolean": BOOLEANS, "number": NUMBERS, "string": STRINGS}
_KINDS |= {"array": ARRAYS, "object": OBJECTS}
_TIMES = {"date": pa.date32(), "instant": pa.timestamp("us", "UTC"), "local": pa.timestamp("us")}
MAX_COLUMNS = 10_000
_MAX_DIGITS = 38
_MAX_DEPTH = 16
_MAX_NESTED_FIELDS = 200
"""An object with more is keyed by data, such as ids, and stays JSON text."""


class _Seen(msgspec.Struct, omit_defaults=True):
    """Of the values at one place in the objects."""

    kinds: set[str] = set()
    ruled_out: set[str] = set()
    """What some value is not: integer, long, double, decimal, struct, or one of `_TIMES`."""
    digits: int = 0
    """The most before a number's point."""
    scale: int = 0
    """The most that are needed after it."""
    spelled_scale: int = 0
    items: _Seen | None = None
    fields: dict[str, _Seen] = {}


class _Stored(msgspec.Struct):
    version: int
    seen: msgspec.Raw


class JsonInference:
    def __init__(self, known: Iterable[pa.Field] = ()) -> None:
        """`known` are columns that hold values already. One is widened only if none changes."""
        self._known = {field.name: field for field in known}
        self._seen = _Seen(fields={name: _seen_in(each) for name, each in self._known.items()})

    @property
    def fields(self) -> list[pa.Field]:
        return [self._field(name, seen) for name, seen in self._seen.fields.items()]

    def add(self, values: pa.BinaryArray) -> None:
        """What is not a JSON object says nothing of the columns, and is passed over."""
        for tape in tapes(values):
            _survey_objects(tape, tape.roots, self._seen, 0)

    def _field(self, name: str, seen: _Seen) -> pa.Field:
        if (known := self._known.get(name)) is None:
            field = pa.field(name, _type_of(seen))
        else:
            seen = msgspec.json.decode(msgspec.json.encode(seen), type=_Seen)
            field = known.with_type(_widened(known.type, _seen_in(known), seen))
            if Rule.INFERRED not in rules_of(known):  # it has taken such times so far
                field = with_rule(field, Rule.ANY_ZONE)
        text = msgspec.json.encode({"version": _VERSION, "seen": seen}, order="deterministic")
        return with_rule(field.with_metadata((field.metadata or {}) | {_SEEN: text}), Rule.INFERRED)


def _survey(tape: Tape, tokens: Tokens, seen: _Seen, depth: int) -> None:
    found = tape.kinds(tokens)
    kinds = {name for name, marks in _KINDS.items() if any(mark in found for mark in marks)}
    seen.kinds |= kinds
    if "number" in kinds:
        _survey_numbers(tape.texts(tokens, NUMBERS), seen)
        if ord("N") in found:
            seen.ruled_out |= {"long", "integer", "decimal"}
    if "string" in kinds and _TIMES.keys() - seen.ruled_out:
        _survey_strings(tape.texts(tokens, STRINGS), seen)
    if "array" in kinds and depth <= _MAX_DEPTH:
        seen.items = seen.items or _Seen()
        _survey(tape, tape.children(tokens, ARRAYS).tokens, seen.items, depth + 1)
    if "object" in kinds and depth <= _MAX_DEPTH:
        _survey_objects(tape, tokens, seen, depth)


def _survey_numbers(texts: Texts, seen: _Seen) -> None:
    digits, scale, spelled_scale, are_whole = NumberReader(*texts).survey()
    seen.digits, seen.scale = max(seen.digits, digits), max(seen.scale, scale)
    seen.spelled_scale = max(seen.spelled_scale, spelled_scale)
    if not are_whole:
        seen.ruled_out |= {"long", "integer"}
    elif digits > 18 and not _fit(texts, scalars.integers(texts.copy())):
        seen.ruled_out.add("long")
    may_change = digits + scale > 15 and "double" not in seen.ruled_out
    if may_change and not _fit(texts, scalars.floats(texts.copy(), pa.float64(), exact=True)):
        seen.ruled_out.add("double")


def _survey_strings(texts: Texts, seen: _Seen) -> None:
    for name in _TIMES.keys() - seen.ruled_out:
        if name == "date":
            column = scalars.dates(texts.copy())
        else:
            column = scalars.timestamps(texts.copy(), _TIMES[name], Rule.INFERRED)
        if not _fit(texts, column) or Status.HALF_A_CHARACTER in texts.status:
            seen.ruled_out.add(name)


def _fit(texts: Texts, column: scalars.Column) -> bool:
    return column.status == texts.status


def _survey_objects(tape: Tape, tokens: Tokens, seen: _Seen, depth: int) -> None:
    members = tape.children(tokens, OBJECTS).tokens
    names = tape.texts(members, STRINGS).array(pa.large_string())
    members, numbered = members.filter(names.is_valid()), names.drop_null().dictionary_encode()
    by_name = values_of(members).take(pc.array_sort_indices(numbered.indices))
    counts = numbered.indices.value_counts().field("counts")  # both by first appearance
    start = 0
    for name, count in zip(numbered.dictionary.to_pylist(), counts.to_pylist(), strict=True):
        if name in seen.fields or len(seen.fields) < (_MAX_NESTED_FIELDS if depth else MAX_COLUMNS):
            field = seen.fields.setdefault(name, _Seen())
            _survey(tape, by_name.slice(start, count), field, depth + 1)
        else:
            seen.ruled_out.add("struct")
        start += count


def _type_of(seen: _Seen) -> pa.DataType:
    match [*seen.kinds]:
        case ["boolean"]:
            return pa.bool_()
        case ["number"]:
            return _number_type(seen) or pa.string()
        case ["string"]:
            return next(
                (_TIMES[each] for each in _TIMES if each not in seen.ruled_out), pa.string()
            )
        case ["array"] if seen.items is not None:
            return pa.list_(_type_of(seen.items))
        case ["object"] if seen.fields and "struct" not in seen.ruled_out:
            return pa.struct([(name, _type_of(each)) for name, each in seen.fields.items()])
    return pa.string()


def _number_type(seen: _Seen) -> pa.DataType | None:
    if "long" not in seen.ruled_out:
        return pa.int64()
    if "double" not in seen.ruled_out and "integer" in seen.ruled_out:
        return pa.float64()
    if "decimal" not in seen.ruled_out and seen.digits + seen.scale <= _MAX_DIGITS:
        return pa.decimal128(_MAX_DIGITS, min(seen.spelled_scale, _MAX_DIGITS - seen.digits))
    return None if "double" in seen.ruled_out else pa.float64()


def _widened(kind: pa.DataType, before: _Seen, seen: _Seen) -> pa.DataType:
    """A value that no wider type could hold as well is left to be a misfit, and is forgotten."""
    if not before.kinds:
        return _type_of(seen)
    if pa.types.is_struct(kind):
        own = {f.name: _widened(f.type, before.fields[f.name], seen.fields[f.name]) for f in kind}
        return pa.struct(own | {n: _type_of(s) for n, s in seen.fields.items() if n not in own})
    if pa.types.is_list(kind) and before.items is not None and seen.items is not None:
        return pa.list_(_widened(kind.value_type, before.items, seen.items))
    if kind == pa.int64() or pa.types.is_decimal(kind):
        if pa.types.is_decimal(kind):
            seen.ruled_out |= {"long", "double"}
        if (wider := _number_type(seen)) is not None:
            return wider
        held = _all_of(kind)
        for name in held.__struct_fields__:
            setattr(seen, name, getattr(held, name))
    return kind


def _seen_in(field: pa.Field) -> _Seen:
    if (text := (field.metadata or {}).get(_SEEN)) is None:
        return _all_of(field.type)
    stored = msgspec.json.decode(text, type=_Stored)
    if stored.version > _VERSION:
        raise MillweirError(f"a newer millweir inferred the column {field.name}; upgrade this one")
    return msgspec.json.decode(stored.seen, type=_Seen)


def _all_of(kind: pa.DataType) -> _Seen:
    """As if every value of the type had been seen."""
    if pa.types.is_struct(kind):
        return _Seen({"object"}, fields={field.name: _all_of(field.type) for field in kind})
    if pa.types.is_list(kind):
        return _Seen({"array"}, items=_all_of(kind.value_type))
    if kind == pa.int64():
        return _Seen({"number"}, {"double"}, digits=19)
    if pa.types.is_decimal(kind):
        digits = kind.precision - kind.scale
        return _Seen({"number"}, {"long", "double"}, digits, kind.scale, kind.scale)
    return _Seen({"string"}, set(_TIMES))
