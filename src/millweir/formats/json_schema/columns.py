"""The columns that a JSON Schema describes, with the rules by which each is spelled.

Where no Arrow type holds all that a schema allows, as with a union of a string and a number, or a
schema inside itself, the column is a string of JSON.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import pyarrow as pa

from millweir.formats.json.rules import Rule, rules_of, with_default, with_rule
from millweir.formats.json.values import encode
from millweir.schemas.json.graph import ANYTHING, NOTHING, Node
from millweir.schemas.json.values import kind_of, kinds_of
from millweir.schemas.schema import InvalidSchema

TYPE, METADATA = "millweir.type", "millweir.metadata"
"""Our annotations: an Arrow type as Arrow prints it, and a field's metadata."""
MAX_STEPS = 80_000
"""A field takes four or more, by its unions and references."""
MAX_DEPTH = 60
_MAX_BRANCHES = 256
_MAX_DIGITS = 38

_Branch: TypeAlias = list[Node]
"""One way for a value to be valid: all these schemas allow it."""

_INSTANT = pa.timestamp("us", "UTC")
_STRING_FORMATS = {
    "date": pa.date32(),
    "date-time": _INSTANT,
    "time": pa.time64("us"),
    "uuid": pa.uuid(),
    "byte": pa.binary(),
}
_NUMBER_FORMATS = {
    **{name: pa.type_for_alias(name) for name in ("int8", "int16", "int32", "int64")},
    **dict.fromkeys(("float", "float32"), pa.float32()),
    **dict.fromkeys(("double", "float64"), pa.float64()),
}
"""By `connect.type`, or by `format` as OpenAPI has it."""
_COUNTS = {
    "org.apache.kafka.connect.data.Date": pa.date32(),
    "org.apache.kafka.connect.data.Time": pa.time32("ms"),
    "org.apache.kafka.connect.data.Timestamp": pa.timestamp("ms", "UTC"),
}
_COUNTS |= {
    "io.debezium.time.Date": pa.date32(),
    "io.debezium.time.Time": pa.time32("ms"),
    "io.debezium.time.MicroTime": pa.time64("us"),
    "io.debezium.time.NanoTime": pa.time64("ns"),
    "io.debezium.time.Timestamp": pa.timestamp("ms"),
    "io.debezium.time.MicroTimestamp": pa.timestamp("us"),
    "io.debezium.time.NanoTimestamp": pa.timestamp("ns"),
}
_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"


def root_field(root: Node) -> pa.Field:
    """Named `value`. Its type is a struct if the schema is a record's."""
    return _Mapper().field("value", [[root]], required=True, inside=())


class _Mapper:
    def __init__(self) -> None:
        self._steps = 0

    def field(
        self, name: str, schemas: list[_Branch], *, required: bool, inside: tuple[set[Node], ...]
    ) -> pa.Field:
        """`inside` has the schemas of each array or object around it."""
        branches = [each for nodes in schemas for each in self._branches(nodes) if _kinds(each)]
        takes_null = not branches or any("null" in _kinds(each) for each in branches)
        valued = [each for each in branches if _kinds(each) - {"null"}]
        field = self._typed(valued, inside).with_name(name)
        field = field.with_nullable(takes_null or not required)
        if not takes_null:
            field = with_rule(field, Rule.NEVER_NULL)
        if isinstance(own := _first(branches, METADATA), dict):
            texts = {key.encode(): str(text).encode() for key, text in own.items()}
            kept = {
                key: text for key, text in texts.items() if not key.startswith(b"millweir.json")
            }
            field = field.with_metadata(kept | (field.metadata or {}))
        return field

    def _branches(self, nodes: list[Node]) -> list[_Branch]:
        """With references followed, and unions multiplied out."""
        done: list[_Branch] = []
        todo: list[tuple[_Branch, list[list[Node]]]] = [([], [[each] for each in reversed(nodes)])]
        while todo:
            branch, choices = todo.pop()
            self._steps += 1 + (len(branch) + len(choices)) // 20
            if self._steps > MAX_STEPS:
                raise InvalidSchema("the schema has too many fields and unions to be a table's")
            if len(done) > _MAX_BRANCHES:
                return [[ANYTHING]]
            if not choices:
                done.append(branch)
            for node in reversed(choices[-1]) if choices else ():
                more = [] if node in branch else list(_choices(node))
                todo.append(([*branch, node], choices[:-1] + more[::-1]))
        return done

    def _typed(self, branches: list[_Branch], inside: tuple[set[Node], ...]) -> pa.Field:
        kinds = {kind for each in branches for kind in _kinds(each)} - {"null"}
        if kinds in ({"object"}, {"array"}):
            nodes = {node for each in branches for node in each if _has_parts(node)}
            if len(inside) >= MAX_DEPTH or nodes in inside:
                return _JSON_TEXT
            nested = self._object if kinds == {"object"} else self._array
            kind = nested(branches, (*inside, nodes))
            return _JSON_TEXT if kind is None else pa.field("", kind)
        if not kinds:
            return pa.field("", pa.null())
        first, *others = [_scalar(each, kinds) for each in branches]
        if all(each.type == first.type and rules_of(each) == rules_of(first) for each in others):
            return first
        return _scalar([], kinds)

    def _array(self, branches: list[_Branch], inside: tuple[set[Node], ...]) -> pa.DataType | None:
        if _first(branches, "prefixItems"):
            return None
        items = [list(_all(each, "items")) for each in branches]
        return pa.list_(self.field("item", items, required=True, inside=inside))

    def _object(self, branches: list[_Branch], inside: tuple[set[Node], ...]) -> pa.DataType | None:
        others = [_other_values(each) for each in branches]
        is_record = [_is_record(each) for each in branches]
        if not any(is_record) and all(others):
            key = _annotated(_first(branches, "propertyNames") or ANYTHING) or pa.string()
            values = [[node] for each in others for node in each]
            item = self.field("value", values, required=True, inside=inside)
            return pa.map_(pa.field("key", key, nullable=False), item)
        # A struct would leave out what the schema says of other names, but a row has to be one.
        if not all(is_record) or (any(others) and len(inside) > 1):
            return None
        named: list[dict[str, list[Node]]] = [{} for _ in branches]
        for branch, found in zip(branches, named, strict=True):
            for properties in _all(branch, "properties"):
                for name, node in properties.items():
                    found.setdefault(name, []).append(node)
        needs = [{name for names in _all(each, "required") for name in names} for each in branches]
        fields: list[tuple[int, pa.Field]] = []
        for name in dict.fromkeys(name for found in named for name in found):
            schemas = [found[name] for found in named if name in found]
            index = _first(schemas, "connect.index")
            required = all(name in each for each in needs)
            field = self.field(name, schemas, required=required, inside=inside)
            # In a union, one record's default would show in the rows of the others.
            if len(branches) == 1:
                default = _first(self._branches(schemas[0]), "default")
                field = field if default is None else with_default(field, encode(default))
            fields.append((index if type(index) is int else len(fields), field))
        return pa.struct(field for _, field in sorted(fields, key=lambda each: each[0]))


_JSON_TEXT = with_rule(pa.field("", pa.string()), Rule.JSON_TEXT)


def _choices(node: Node) -> Iterator[list[Node]]:
    """A value must be valid by one schema of each list."""
    for each in (*_all([node], "$ref"), *node.keywords.get("allOf", ())):
        yield [each]
    yield from (*_all([node], "anyOf"), *_all([node], "oneOf"))


def _all(branch: _Branch, keyword: str) -> Iterator[Any]:
    return (node.keywords[keyword] for node in branch if keyword in node.keywords)


def _first(branches: list[_Branch], keyword: str) -> Any:
    return next((found for each in branches for found in _all(each, keyword)), None)


def _kinds(branch: _Branch) -> set[str]:
    kinds = set(kinds_of(branch))
    for values in _all(branch, "enum"):
        kinds &= set(map(kind_of, values))
    if _first([branch], "type") is None and _first([branch], "properties"):
        kinds &= {"null", "object"}  # as its author meant it
    return kinds


def _has_parts(node: Node) -> bool:
    return bool(node.keywords.keys() & {"properties", "items", "additionalProperties"})


def _is_record(branch: _Branch) -> bool:
    is_closed = NOTHING in _all(branch, "additionalProperties") and not _other_values(branch)
    return is_closed or any(_all(branch, "properties"))


def _other_values(branch: _Branch) -> list[Node]:
    """What the schema says of members that it does not name. Empty if it says nothing."""
    rest = [each for each in _all(branch, "additionalProperties") if each.keywords]
    patterns = [each for found in _all(branch, "patternProperties") for each in found.values()]
    return patterns + [each for each in rest if each is not NOTHING]


def _scalar(branch: _Branch, kinds: set[str]) -> pa.Field:
    """`kinds` are those of all the branches. Without a branch, it goes by them alone."""
    said = {name: value for node in reversed(branch) for name, value in node.keywords.items()}
    title, format = str(said.get("title")), str(said.get("connect.type", said.get("format")))
    rules = Rule.EXACT_TIME
    if (kind := _annotated(Node(said, branch[0].place if branch else ""))) is not None:
        is_number = pa.types.is_decimal(kind) or pa.types.is_integer(kind)
        if kinds == {"string"} and (is_number or pa.types.is_floating(kind)):
            rules |= Rule.QUOTED
        elif kinds <= {"integer", "number"} and pa.types.is_temporal(kind):
            rules |= Rule.COUNT
    elif title == _CONNECT_DECIMAL and (kind := _connect_decimal(said)) is not None:
        rules |= Rule.UNSCALED
    elif kinds == {"boolean"}:
        kind = pa.bool_()
    elif kinds == {"string"}:
        is_base64 = format == "bytes" or said.get("contentEncoding") == "base64"
        kind = pa.binary() if is_base64 else _STRING_FORMATS.get(format, pa.string())
        rules |= Rule.UTC if format == "time" else Rule(0)
    elif not kinds <= {"integer", "number"}:
        return _JSON_TEXT
    elif title in _COUNTS:
        kind, rules = _COUNTS[title], rules | Rule.COUNT
    elif format in _NUMBER_FORMATS:
        kind = _NUMBER_FORMATS[format]
    elif kinds == {"integer"}:
        bounds = [said.get(name, 0) for name in ("minimum", "maximum")]
        is_long = all(-(2**63) <= each <= 2**63 for each in bounds)
        kind = pa.int64() if is_long else pa.decimal128(_MAX_DIGITS, 0)
    else:  # that a double holds it is our guess, and not the schema's word
        kind, rules = pa.float64(), Rule.INFERRED
    return with_rule(pa.field("", kind), rules)


def _connect_decimal(said: dict[str, Any]) -> pa.DataType | None:
    try:
        parameters = said["connect.parameters"]
        scale = int(parameters["scale"])
        digits = int(parameters.get("connect.decimal.precision", max(_MAX_DIGITS, scale)))
        return (pa.decimal128 if digits <= _MAX_DIGITS else pa.decimal256)(min(digits, 76), scale)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def _annotated(node: Node) -> pa.DataType | None:
    if (name := node.keywords.get(TYPE)) is None:
        return None
    try:
        if found := re.fullmatch(r"decimal(32|64|128|256|)\((\d+), ?(-?\d+)\)", name):
            return getattr(pa, f"decimal{found[1] or 128}")(int(found[2]), int(found[3]))
        if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)]", name):
            return pa.timestamp(found[1], found[2])
        if found := re.fullmatch(r"fixed_size_binary\[(\d{1,4})]", name):
            return pa.binary(int(found[1]))
        return pa.uuid() if name == str(pa.uuid()) else pa.type_for_alias(name)
    except (TypeError, ValueError, OverflowError):
        raise InvalidSchema(
            f"the {TYPE} {str(name)[:60]!r} at {node.place} is no Arrow type; write it as in "
            '"int16", "decimal128(10, 2)" or "timestamp[us, tz=UTC]"'
        ) from None
