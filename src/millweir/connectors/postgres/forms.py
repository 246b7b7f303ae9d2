"""How a type's values are written in JSON. `native/postgres_json.py` writes them.

The forms are Debezium's with `decimal.handling.mode=string` and `time.precision.mode=isostring`.
"""

from __future__ import annotations

import base64

from millweir.schemas.captured import Type

TEXT, INTEGER, FLOAT, BOOLEAN, BYTES, TIMESTAMP = range(6)
ARRAY = 8
_FORMS = {
    "bool": BOOLEAN,
    "int2": INTEGER,
    "int4": INTEGER,
    "int8": INTEGER,
    "oid": INTEGER,
    "float4": FLOAT,
    "float8": FLOAT,
    "bytea": BYTES,
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMP,
}


def form_of(kind: Type) -> int:
    element = kind.plain.of if kind.plain.kind == "array" else None
    if element is None:
        return _FORMS.get(kind.builtin or "", TEXT)
    if element.builtin in ("box", "_box"):  # such an array has another delimiter
        return TEXT
    return ARRAY + _FORMS.get(element.builtin or "", TEXT)


def json_types(form: int) -> list[str]:
    if form >= ARRAY:
        return ["array", "string"]
    named = {INTEGER: ["integer"], FLOAT: ["number", "string"], BOOLEAN: ["boolean"]}
    return named.get(form, ["string"])


def as_text(value: object, form: int) -> str:
    """A text that PostgreSQL reads as this JSON value, and that is written as it again."""
    if isinstance(value, list):
        return "{" + ",".join(_element(each, form) for each in value) + "}"
    if isinstance(value, bool):
        return "t" if value else "f"
    return "\\x" + base64.b64decode(str(value)).hex() if form == BYTES else str(value)


def _element(value: object, form: int) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return as_text(value, form)
    return '"' + as_text(value, form - ARRAY).replace("\\", "\\\\").replace('"', '\\"') + '"'
