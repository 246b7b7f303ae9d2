"""One spelling for each value, whether it comes as PostgreSQL's text, as JSON or from Arrow.

None of this is shared with the connectors, so a value that they convert wrongly shows. Two values
get one spelling only if they are equal, and what can't be read keeps its own.
"""

from __future__ import annotations

import base64
import decimal
import re
import struct
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.connectors.verify.kinds import Family, Kind, of_arrow
from millweir.formats.durations import is_span, iso_text

Spell: TypeAlias = Callable[[Any], object]

JSON = msgspec.json.Decoder(float_hook=decimal.Decimal)
_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_NUMBERS = ("number", "numeric", "float4", "float8")
_MAX_PLAIN_DIGITS = 40
_DAYS_IN_400_YEARS = 146_097
_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FLOAT4 = struct.Struct("f")
_INSTANT = re.compile(
    r"(\d{4,}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d(?:\.\d+)?)(?:Z|\+00(?::00)?)?)?( BC)?"
)
_BOUNDS = re.compile(r"(?:\[-?\d+:-?\d+\])+=")
_ARRAY_TOKEN = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},]+', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_UNREADABLE = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)


class NotText(Exception):
    """A JSON value of another type is in a column of text, where it has no one spelling."""


def speller(source: Kind, sink: Kind, *, is_mixed: bool = False) -> Spell:
    """For both sides' values of a column. With `is_mixed`, texts that are JSON count as that."""

    def part(name: str) -> Spell:
        return speller(source.part(name), sink.part(name), is_mixed=is_mixed)

    family = _family(source, sink)
    if family == "list":
        return _guarded(_list(part("element")))
    if family == "map":
        return _guarded(_map(part("key"), part("value")))
    if family == "struct":
        return _guarded(_struct({name: part(name) for name, _ in source.parts}))
    if is_mixed and family in ("text", "json"):
        return _guarded(_json_without_nulls)
    return _text if family == "text" else _guarded(_SCALARS[family])


def values_of(array: pa.Array) -> list[Any]:
    """Scalars are text or bytes, which hold what Python's own types would not."""
    kind = array.type
    if kind == pa.uuid():
        return [each and str(each) for each in array.to_pylist()]
    if isinstance(kind, pa.BaseExtensionType):
        return values_of(array.storage)
    if pa.types.is_dictionary(kind):
        return values_of(array.dictionary_decode())
    family = of_arrow(kind).family
    if family == "struct":
        names, valid = kind.names, array.is_valid().to_pylist()
        rows = zip(valid, *map(values_of, array.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) if is_valid else None for is_valid, *row in rows]
    if family == "map":
        entry = pa.struct({"key": kind.key_type, "value": kind.item_type})
        return values_of(array.cast(pa.list_(entry)))
    if family == "list":
        elements, lengths = iter(values_of(array.flatten())), pc.list_value_length(array)
        return [None if n is None else list(islice(elements, n)) for n in lengths.to_pylist()]
    if pa.types.is_timestamp(kind):
        array = array.view(pa.timestamp(kind.unit))
    if pa.types.is_timestamp(kind) or pa.types.is_date32(kind):
        return _instants(array)
    if family != "bytes":
        array = iso_text(array) if is_span(kind) else array.cast(pa.large_string())
    values: list[Any] = array.to_pylist()
    return values


def _instants(array: pa.Array) -> list[str | None]:
    """Arrow has a year 0 where PostgreSQL has 1 BC, and no spelling beyond the year 32767."""
    texts = array.cast(pa.string())
    values: list[str | None] = texts.to_pylist()
    far = pc.match_substring_regex(texts, "^([-<]|0000)").fill_null(False)
    a_day = 86_400 * _A_SECOND[array.type.unit] if pa.types.is_timestamp(array.type) else 1
    for at in pc.indices_nonzero(far).to_pylist():
        cycles, rest = divmod(array[at].value, _DAYS_IN_400_YEARS * a_day)
        near = pa.scalar(rest, array.type).cast(pa.string()).as_py()
        year = int(near[:4]) + 400 * cycles
        values[at] = f"{year}{near[4:]}" if year > 0 else f"{1 - year:04}{near[4:]} BC"
    return values


def _family(source: Kind, sink: Kind) -> Family:
    """A sink may hold a value in another type than its source's."""
    ours, theirs = source.family, sink.family
    is_as_it_came = theirs in ("text", "other") or bool(source.sql and source.sql == sink.sql)
    if ours in ("list", "struct", "map") or is_as_it_came:
        return "text" if ours in ("numeric", "json", "other") else ours
    if ours in _NUMBERS and theirs in _NUMBERS and (ours != theirs or ours == "numeric"):
        return "float8" if {ours, theirs} == {"float4", "float8"} else "number"
    return "number" if theirs == "numeric" else theirs


def _guarded(spell: Spell) -> Spell:
    def guarded(value: Any) -> object:
        try:
            return None if value is None else spell(value)
        except _UNREADABLE:
            return ["unreadable", repr(value)]

    return guarded


def _text(value: Any) -> object:
    if value is not None and not isinstance(value, str):
        raise NotText
    return value


def _number(value: Any) -> str:
    text = str(value)
    if text.isdigit():
        return text
    number = _EXACT.plus(_EXACT.create_decimal(text)).normalize(_EXACT)
    return format(number, "f" if abs(number.adjusted()) < _MAX_PLAIN_DIGITS else "e")


def _float8(value: Any) -> str:
    number = float(value)
    is_rounded = isinstance(value, int) and value != number
    return str(value) if is_rounded else repr(number)


def _float4(value: Any) -> str:
    return f"{_FLOAT4.unpack(_FLOAT4.pack(float(value)))[0]:.9g}"


def _bool(value: Any) -> bool:
    return {"t": True, "true": True, "f": False, "false": False}[str(value).lower()]


def _bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if value.startswith("\\x"):
        return bytes.fromhex(value[2:])
    return base64.b64decode(value, validate=True)


def _time(value: str) -> str:
    return value.rstrip("0").rstrip(".") if "." in value else value


def _instant(value: str) -> str:
    if found := _INSTANT.fullmatch(value):
        time = _time(found[2] or "00:00:00")
        return found[1] + ("" if time == "00:00:00" else f" {time}") + (found[3] or "")
    if value.endswith("infinity"):
        return value
    moment = datetime.fromisoformat(value)
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    fraction = re.search(r"\.\d+|$", value)  # which may be finer than Python's
    assert fraction is not None
    return _instant(moment.replace(tzinfo=None, microsecond=0).isoformat() + fraction[0])


def _json(value: Any, *, keeps_nulls: bool = True) -> object:
    def spelled(each: Any) -> object:
        if isinstance(each, dict):
            kept = (name for name in sorted(each) if keeps_nulls or each[name] is not None)
            return {name: spelled(each[name]) for name in kept}
        if isinstance(each, list):
            return list(map(spelled, each))
        is_number = isinstance(each, int | decimal.Decimal) and not isinstance(each, bool)
        return _number(each).encode() if is_number else each

    try:
        parsed = JSON.decode(value) if isinstance(value, str) else value
    except msgspec.DecodeError:
        return value
    return b"null" if parsed is None else spelled(parsed)


def _json_without_nulls(value: Any) -> object:
    """An object that was a struct at first has null for each field that it lacked."""
    return _json(value, keeps_nulls=False)


def _list(element: Spell) -> Spell:
    def deep(values: list[Any]) -> list[object]:
        return [deep(each) if isinstance(each, list) else element(each) for each in values]

    def spell(value: Any) -> object:
        if not isinstance(value, str):
            return deep(value)
        if bounds := _BOUNDS.match(value):
            return {bounds[0]: deep(_array_literal(value[bounds.end() :]))}
        return deep(JSON.decode(value) if value.startswith("[") else _array_literal(value))

    return spell


def _array_literal(text: str) -> list[Any]:
    open_lists: list[list[Any]] = [[]]
    for token in _ARRAY_TOKEN.findall(text):
        if token == "{":
            open_lists.append([])
        elif token == "}":
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif token.startswith('"'):
            open_lists[-1].append(_ESCAPE.sub(r"\1", token[1:-1]))
        else:
            open_lists[-1].append(None if token == "NULL" else token)
    [[whole]] = open_lists
    if not isinstance(whole, list):
        raise ValueError(text)
    return whole


def _struct(fields: dict[str, Spell]) -> Spell:
    def spell(value: Any) -> object:
        given = JSON.decode(value) if isinstance(value, str) else value
        names = sorted(name for name, each in given.items() if each is not None)
        return {name: fields.get(name, repr)(given[name]) for name in names}

    return spell


def _map(key: Spell, item: Spell) -> Spell:
    def spell(value: Any) -> object:
        given = JSON.decode(value) if isinstance(value, str) else value
        pairs = given.items() if isinstance(given, dict) else (each.values() for each in given)
        return sorted(([key(name), item(each)] for name, each in pairs), key=repr)

    return spell


_SCALARS: dict[Family, Spell] = {
    "number": _number,
    "float4": _float4,
    "float8": _float8,
    "bool": _bool,
    "bytes": _bytes,
    "instant": _instant,
    "time": _time,
    "json": _json,
}
