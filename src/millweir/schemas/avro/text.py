"""An Avro schema as Confluent's registry spells it, which is how Avro's Java library prints it.

A schema's GUID is a hash of this text, so the order of keys and the spelling of numbers matter.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container
from decimal import Decimal
from typing import Any

from millweir.schemas.avro.tree import NAMED, NO_DEFAULT, PRIMITIVES, AvroType, Field
from millweir.schemas.schema import InvalidSchema

_KEYWORDS = (*PRIMITIVES, *NAMED, "array", "map", "union")
_ESCAPE = re.compile(r"\\(u00..|.)")


def schema_text(
    root: AvroType,
    known: Container[str] = (),
    *,
    normalize: bool = False,
    define_root: bool = False,
) -> str:
    """The `known` types appear only by name. To normalize is to sort properties and aliases."""
    printer = _Printer(known, normalize)
    try:
        return _dump(printer.definition(root, "") if define_root else printer.type(root, ""))
    except RecursionError:
        raise InvalidSchema("the schema is nested too deeply to be written as one text") from None


class _Printer:
    def __init__(self, known: Container[str], normalize: bool) -> None:
        self._known = known
        self._printed: set[str] = set()
        self._normalize = normalize

    def type(self, kind: AvroType, namespace: str) -> Any:
        if kind.kind == "union":
            return [self.type(branch, namespace) for branch in kind.children]
        if kind.name in self._known or kind.name in self._printed:
            return _relative(kind.name, namespace)
        if kind.name:
            return self.definition(kind, namespace)
        node: dict[str, Any] = {"type": kind.kind}
        for inner in kind.children:
            node["items" if kind.kind == "array" else "values"] = self.type(inner, namespace)
        node |= self._type_properties(kind)
        return node if len(node) > 1 else kind.kind

    def definition(self, kind: AvroType, namespace: str) -> dict[str, Any]:
        self._printed.add(kind.name)
        node: dict[str, Any] = {"type": kind.kind, "name": kind.short_name}
        if kind.is_error and not self._normalize:
            node["type"] = "error"
        if kind.namespace != namespace:
            node["namespace"] = kind.namespace
        if kind.doc or (kind.doc is not None and not self._normalize):
            node["doc"] = kind.doc
        if kind.kind == "record":
            node["fields"] = [self._field(field, kind.namespace) for field in kind.fields]
        elif kind.kind == "fixed":
            node["size"] = kind.size
        else:
            node["symbols"] = list(kind.symbols)
            if kind.default_symbol is not None:
                node["default"] = kind.default_symbol
        node |= self._type_properties(kind)
        if kind.aliases:
            # Java leaves out the dot, which moves the alias into the type's namespace.
            node["aliases"] = [
                _relative(alias, kind.namespace)
                if "." in alias or not kind.namespace
                else f".{alias}"
                for alias in self._aliases(kind.aliases)
            ]
        return node

    def _field(self, field: Field, namespace: str) -> dict[str, Any]:
        node = {"name": field.name, "type": self.type(field.type, namespace)}
        if field.doc is not None:
            node["doc"] = field.doc
        if field.default is not NO_DEFAULT:
            node["default"] = self._value(field.default)
            real = field.has_default and field.type.branches[0].kind in ("float", "double")
            if self._normalize and real and type(field.default) is int:
                node["default"] = float(field.default)
        if field.order != "ascending":
            node["order"] = field.order
        if field.aliases:
            node["aliases"] = self._aliases(field.aliases)
        return {**node, **self._value(field.properties)}

    def _type_properties(self, kind: AvroType) -> dict[str, Any]:
        first = ["logicalType"] if kind.logical and self._normalize else []
        if first:
            first += ["precision"] * bool(kind.precision) + ["scale"] * bool(kind.scale)
        return {**dict.fromkeys(first), **self._value(kind.properties)}

    def _aliases(self, aliases: tuple[str, ...]) -> list[str]:
        return sorted(aliases) if self._normalize else list(aliases)

    def _value(self, value: Any) -> Any:
        return json.loads(json.dumps(value, sort_keys=True)) if self._normalize else value


def _relative(name: str, namespace: str) -> str:
    space, _, short = name.rpartition(".")
    return short if space == namespace and short not in _KEYWORDS else name


def _dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_dump(key)}:{_dump(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_dump(item) for item in value]) + "]"
    if isinstance(value, float) and value and not 1e-3 <= abs(value) < 1e7:
        digits, _, exponent = f"{Decimal(repr(value)).normalize():E}".partition("E")
        return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}"
    return _ESCAPE.sub(_upper_hex, json.dumps(value, ensure_ascii=False))


def _upper_hex(escape: re.Match[str]) -> str:
    return escape[0][:2] + escape[0][2:].upper()
