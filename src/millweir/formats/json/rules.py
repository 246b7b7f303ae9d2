"""How a column is read and written, beyond its type. The rules travel in its field's metadata.

A field without any has a type that the user declared.
"""

import enum
from collections.abc import Iterable
from typing import TypeAlias

import msgspec
import pyarrow as pa

from millweir.formats.nested import parts_of, with_parts

_RULES = b"millweir.json"
_DEFAULT = b"millweir.json.default"


class Rule(enum.Flag):
    INFERRED = enum.auto()
    """The type is a guess, so nothing is converted or rounded to fit it."""
    ANY_ZONE = enum.auto()
    """Though the type is inferred, a date or a time without a zone is taken to be in UTC."""
    EXACT_TIME = enum.auto()
    """A time with digits finer than the type's unit does not fit."""
    CLOSED = enum.auto()
    """An object with any other field does not fit."""
    OPEN = enum.auto()
    """Lifts `CLOSED` from this struct, though not from those inside it."""
    UNREAD = enum.auto()
    """The column is null, and its values count as those of a field that has none."""
    COUNT = enum.auto()
    """A number is a count of the type's unit, as Kafka Connect writes dates and times."""
    UNSCALED = enum.auto()
    """A string is a decimal's digits as bytes in base64, as Kafka Connect writes them."""
    JSON_TEXT = enum.auto()
    """The column holds JSON, so a string keeps its quotes."""
    UTC = enum.auto()
    """A time of day is written with its zone."""
    QUOTED = enum.auto()
    """A number is written as a string."""
    NEVER_NULL = enum.auto()
    """The field may be absent but not null, so a null is written by leaving it out."""


INHERITED = Rule.INFERRED | Rule.ANY_ZONE | Rule.EXACT_TIME | Rule.CLOSED
"""These hold for all that is inside a field."""
RuleAt: TypeAlias = tuple[tuple[str, ...], Rule]
"""With a field's path, by the names of `nested.parts_of`. An empty path is every column's."""


def rules_of(field: pa.Field) -> Rule:
    rules = Rule(0)
    for name in (field.metadata or {}).get(_RULES, b"").split():
        rules |= Rule[name.decode()]
    return rules


def with_rule(field: pa.Field, rule: Rule) -> pa.Field:
    names = " ".join(str(each.name) for each in rules_of(field) | rule)
    return field.with_metadata((field.metadata or {}) | {_RULES: names}) if names else field


def rules_as_text(rules: Iterable[RuleAt]) -> str:
    """For where metadata does not reach, such as through Spark."""
    return msgspec.json.encode(
        [(path, [each.name for each in rule]) for path, rule in rules]
    ).decode()


def with_rules_in(fields: list[pa.Field], text: str) -> list[pa.Field]:
    """Of `rules_as_text`."""
    rules: dict[tuple[str, ...], Rule] = {}
    for path, names in msgspec.json.decode(text, type=list[tuple[tuple[str, ...], list[str]]]):
        for name in names:
            rules[path] = rules.get(path, Rule(0)) | Rule[name]

    def ruled(field: pa.Field, path: tuple[str, ...]) -> pa.Field:
        parts = [ruled(each, (*path, name)) for name, each in parts_of(field.type).items()]
        return with_rule(field.with_type(with_parts(field.type, parts)), rules.get(path, Rule(0)))

    return [with_rule(ruled(each, (each.name,)), rules.get((), Rule(0))) for each in fields]


def default_of(field: pa.Field) -> bytes | None:
    """The JSON that stands for the field where an object lacks it."""
    return (field.metadata or {}).get(_DEFAULT)


def with_default(field: pa.Field, text: bytes) -> pa.Field:
    return field.with_metadata((field.metadata or {}) | {_DEFAULT: text})


def own_metadata(field: pa.Field) -> dict[bytes, bytes]:
    """Without what says how to read JSON."""
    return {key: text for key, text in (field.metadata or {}).items() if not key.startswith(_RULES)}
