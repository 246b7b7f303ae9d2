"""One JSON Schema document: its JSON, its draft, and what each keyword may hold.

Keywords count whichever draft brought them in, since many schemas name none. Like Confluent's
registry, this takes slips that leave the meaning clear, such as a name that is required twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from millweir.schemas.schema import InvalidSchema

MAX_DEPTH = 100
"""Of JSON objects and arrays. A nested field takes two."""
MAX_DIGITS = 400
"""More than any double has. Exact arithmetic on 1e999999999 would not end."""
MAX_PATTERN_LENGTH = 10_000

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
DEFAULT_DRAFT = 7
"""Confluent's, for a missing or unknown `$schema`."""
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
_MAX_SHOWN = 80
_TOO_DEEP = f"the schema is nested more than {MAX_DEPTH} deep; move inner parts to definitions"
_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_REGEX = jsonschema_rs.Draft7Validator({"format": "regex"}, validate_formats=True, offline=True)


class Document(NamedTuple):
    contents: Any
    draft: int


def read_document(text: str, default_draft: int = DEFAULT_DRAFT) -> Document:
    try:
        contents = _DECODER.decode(text)
    except RecursionError:
        raise InvalidSchema(_TOO_DEEP) from None
    except (ValueError, InvalidOperation) as error:
        raise InvalidSchema(f"the schema is not JSON: {error}") from None
    _check_limits(contents, 1)
    named = str(contents.get("$schema")) if isinstance(contents, dict) else ""
    return Document(
        contents, next((_DRAFTS[each] for each in _DRAFTS if each in named), default_draft)
    )


def _check_limits(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise InvalidSchema(_TOO_DEEP)
        for each in value.values() if isinstance(value, dict) else value:
            _check_limits(each, depth + 1)
    elif _is_number(value):
        number = Decimal(value).as_tuple()
        if max(len(number.digits), abs(int(number.exponent))) > MAX_DIGITS:
            raise InvalidSchema(f"a number has more than {MAX_DIGITS} digits, written in full")


def check_keywords(schema: Any, place: str) -> None:
    """Checks one schema, but not the subschemas in it."""
    if not isinstance(schema, dict):
        raise InvalidSchema(f"{place} must be a schema: an object, true or false")
    for name, value in schema.items():
        if name in KEYWORDS and not KEYWORDS[name][1](value):
            raise InvalidSchema(
                f"{place}/{name} must be {KEYWORDS[name][0]}, but is {spelled(value)}"
            )


def spelled(value: Any) -> str:
    """A value in a message."""
    text = ""
    for piece in _pieces(value):
        if len(text := text + piece) > _MAX_SHOWN:
            return f"{text[:_MAX_SHOWN]}..."
    return text


def _pieces(value: Any) -> Iterator[str]:
    """Its JSON bit by bit, so that showing the start of a large value takes no time."""
    if isinstance(value, dict | list):
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        yield opening
        for at, each in enumerate(value):
            yield ", " * bool(at)
            yield from _pieces(each)
            if isinstance(value, dict):
                yield ": "
                yield from _pieces(value[each])
        yield closing
    elif isinstance(value, Decimal):
        yield str(value)
    else:
        yield msgspec.json.encode(value[:_MAX_SHOWN] if isinstance(value, str) else value).decode()


def _is_number(value: Any) -> bool:
    return type(value) in (int, Decimal)


def _is_types(value: Any) -> bool:
    return value in TYPES or (_is_names(value) and bool(value) and set(value) <= set(TYPES))


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _is_pattern(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= MAX_PATTERN_LENGTH and _REGEX.is_valid(value)


def _is_map(value: Any, of: Callable[[Any], bool] = lambda _: True) -> bool:
    return isinstance(value, dict) and all(map(of, value.values()))


_PATTERN = f"regular expression of at most {MAX_PATTERN_LENGTH:,} characters"
_SHAPES: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("type", f"one or more of {', '.join(TYPES)}", _is_types),
    ("$ref $dynamicRef $recursiveRef format", "a string", lambda it: isinstance(it, str)),
    ("pattern", f"a {_PATTERN}", _is_pattern),
    ("enum prefixItems", "an array", lambda it: isinstance(it, list)),
    ("allOf anyOf oneOf", "an array of schemas", lambda it: isinstance(it, list) and bool(it)),
    ("required", "an array of names", _is_names),
    ("uniqueItems", "true or false", lambda it: isinstance(it, bool)),
    ("minimum maximum", "a number", _is_number),
    ("exclusiveMinimum exclusiveMaximum", "a number", lambda it: isinstance(it, int | Decimal)),
    ("multipleOf", "a number above 0", lambda it: _is_number(it) and it > 0),
    (
        "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
        "a whole number from 0 up",
        lambda it: _is_number(it) and 0 <= it == int(it) < 2**63,
    ),
    ("properties dependentSchemas definitions $defs", "an object of schemas", _is_map),
    (
        "patternProperties",
        f"an object in which each key is a {_PATTERN}",
        lambda it: _is_map(it) and all(map(_is_pattern, it)),
    ),
    ("dependentRequired", "an object of arrays of names", lambda it: _is_map(it, _is_names)),
    (
        "dependencies",
        "an object of schemas, or of arrays of names",
        lambda it: _is_map(it, lambda each: _is_names(each) or not isinstance(each, list)),
    ),
]
KEYWORDS = {name: (shape, test) for names, shape, test in _SHAPES for name in names.split()}
