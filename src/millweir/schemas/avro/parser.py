"""Avro schemas from their JSON text. A name is looked up only in the texts that are given."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import msgspec

from millweir.failure import suggestion
from millweir.schemas.avro.defaults import DefaultCheck
from millweir.schemas.avro.logical import annotate
from millweir.schemas.avro.text import schema_text
from millweir.schemas.avro.tree import NAMED, NO_DEFAULT, PRIMITIVES, AvroType, Field, place
from millweir.schemas.schema import InvalidSchema, Linked, MissingReference

MAX_CHARACTERS = 4 << 20
"""With the references, as is the count of types."""
MAX_TYPES = 50_000
MAX_JSON_DEPTH = 128
MAX_PRECISION = 1000

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
NAME_RULE = "a name has only letters, digits and _, and does not start with a digit"
_TYPE_KEYS = {"type", "name", "namespace", "doc", "aliases", "size"}
_TYPE_KEYS |= {"fields", "items", "values", "symbols"}
_FIELD_KEYS = {"type", "name", "doc", "aliases", "default", "order"}
_JSON_NAMES = {str: "a string", list: "a list", int: "a whole number"}

Path = tuple[str, ...]


class Tree(NamedTuple):
    root: AvroType
    imported: frozenset[str]
    """The names that its references define, and it does not."""


def parse_tree(linked: Linked, *, strict: bool) -> Tree:
    """Without `strict`, any name will do, and a default that does not fit counts as none.

    Other registries hold such schemas, and their records can be read all the same.
    """
    texts = [*linked.imports, ("", linked.schema)]
    if sum(len(schema.text) for _, schema in texts) > MAX_CHARACTERS:
        raise InvalidSchema(
            f"the schema and its references have over {MAX_CHARACTERS:,} characters"
        )
    parser = _Parser(strict)
    for name, schema in linked.imports:
        if schema.type != "AVRO":
            raise InvalidSchema(f"the reference {name} is a {schema.type} schema, not an Avro one")
        try:
            parser.parse(schema.text)
        except InvalidSchema as error:
            raise InvalidSchema(f"in the reference {name}, {error}") from None
    root = parser.parse(linked.schema.text)
    return Tree(root, frozenset(parser.named.keys() - parser.defined))


class _Parser:
    def __init__(self, strict: bool) -> None:
        self.named: dict[str, AvroType] = {}
        self.defined: set[str] = set()
        """By the text that was parsed last."""
        self._strict = strict
        self._types = 0
        self._defaults: list[tuple[Field, Path]] = []

    def parse(self, text: str) -> AvroType:
        self.defined, self._defaults = set(), []
        root = self._type(_load(text), "", ())
        check = DefaultCheck()  # only now, since a default can be of a record that holds it
        for field, path in self._defaults:
            if not check.fits(field.type, field.default):
                if self._strict:
                    _refuse(
                        path, f"has the default {_shown(field.default)}, which is no {field.type}"
                    )
                field.has_default = False
        return root

    def _type(self, node: Any, namespace: str, path: Path) -> AvroType:
        self._types += 1
        if self._types > MAX_TYPES:
            _refuse((), f"has over {MAX_TYPES:,} types and fields")
        if isinstance(node, str):
            return AvroType(node) if node in PRIMITIVES else self._find(node, namespace, path)
        if isinstance(node, list):
            return self._union(node, namespace, path)
        if not isinstance(node, dict):
            _refuse(path, f"has the type {_shown(node)}; a type is a name, an object or a list")
        name = _required(node, "type", str, path)
        if name not in (*PRIMITIVES, *NAMED, "error", "array", "map"):
            return self._find(name, namespace, path)
        kind = AvroType("record" if name == "error" else name, is_error=name == "error")
        kind.properties = {key: value for key, value in node.items() if key not in _TYPE_KEYS}
        if name in ("array", "map"):
            inner = _required(node, "items" if name == "array" else "values", object, path)
            kind.children = (self._type(inner, namespace, path),)
        elif kind.kind in NAMED:
            self._define(kind, node, namespace, path)
        annotate(kind)
        if kind.precision > MAX_PRECISION:
            _refuse(path, f"is a decimal of over {MAX_PRECISION:,} digits")
        return kind

    def _find(self, name: str, namespace: str, path: Path) -> AvroType:
        found = self.named.get(_full_name(name, namespace)) or self.named.get(name)
        if found is None:
            hint = suggestion(name, [*PRIMITIVES, *self.named][:1000])
            hint = hint or "; define it before its first use, or add a reference to it"
            message = f"{place(path)} has the unknown type {_shown(name)}{hint}"
            raise MissingReference(message, _full_name(name, namespace))
        return found

    def _union(self, nodes: list[Any], namespace: str, path: Path) -> AvroType:
        branches = tuple(self._type(node, namespace, path) for node in nodes)
        if any(branch.kind == "union" for branch in branches):
            _refuse(path, "has a union directly within a union; list the branches in one")
        _once_each((branch.label for branch in branches), "union branch", path)
        return AvroType("union", children=branches)

    def _define(self, kind: AvroType, node: dict[str, Any], namespace: str, path: Path) -> None:
        if node.get("namespace") is not None:
            namespace = _required(node, "namespace", str, path)
        kind.name = _full_name(_required(node, "name", str, path), namespace)
        self._check_names(kind.name.split("."), "name", path)
        if kind.name in PRIMITIVES or not kind.name.rpartition(".")[2]:
            _refuse(path, f"can't give a type the name {_shown(kind.name)}; choose another")
        if kind.name in self.defined:
            _refuse(path, f"defines {kind.name} again; after the first time, give only its name")
        kind.doc = _doc(node)
        kind.aliases = tuple(_full_name(alias, kind.namespace) for alias in _aliases(node, path))
        earlier = self.named.get(kind.name)
        self.defined.add(kind.name)
        self.named[kind.name] = kind
        if kind.kind == "record":
            fields = _required(node, "fields", list, path)
            kind.fields = tuple(self._field(field, kind.namespace, path) for field in fields)
            _once_each((field.name for field in kind.fields), "field", path)
        elif kind.kind == "enum":
            self._symbols(kind, node, path)
        else:
            kind.size = _required(node, "size", int, path)
            if not 0 <= kind.size < 1 << 31:
                _refuse(path, f"has the size {_shown(kind.size)}; a size is from 0 to 2 GiB")
        if earlier is not None and self._own_text(earlier) != self._own_text(kind):
            _refuse(path, f"defines {kind.name}, which a reference defines in another way")

    def _own_text(self, kind: AvroType) -> str:
        return schema_text(kind, self.named, define_root=True)

    def _symbols(self, kind: AvroType, node: dict[str, Any], path: Path) -> None:
        kind.symbols = _strings(node, "symbols", path)
        self._check_names(kind.symbols, "symbol", path)
        _once_each(kind.symbols, "symbol", path)
        default = kind.properties.pop("default", None)
        if default in kind.symbols:
            kind.default_symbol = default
        elif default is not None and self._strict:
            _refuse(path, f"has the default {_shown(default)}, which is no symbol of {kind.name}")

    def _field(self, node: Any, namespace: str, path: Path) -> Field:
        if not isinstance(node, dict):
            _refuse(path, f"has {_shown(node)} as a field; give an object with a name and a type")
        name = _required(node, "name", str, path)
        self._check_names([name], "field name", path)
        path = (*path, name)
        order = node.get("order", "ascending")
        if str(order).lower() not in ("ascending", "descending", "ignore"):
            _refuse(path, f"has the order {_shown(order)}; use ascending, descending or ignore")
        field = Field(
            name,
            self._type(_required(node, "type", object, path), namespace, path),
            node.get("default", NO_DEFAULT),
            _aliases(node, path),
            _doc(node),
            order.lower(),
            {key: value for key, value in node.items() if key not in _FIELD_KEYS},
            has_default="default" in node,
        )
        if field.has_default:
            self._defaults.append((field, path))
        return field

    def _check_names(self, names: Iterable[str], what: str, path: Path) -> None:
        for name in names:
            if self._strict and not NAME.fullmatch(name):
                _refuse(path, f"has the {what} {_shown(name)}; {NAME_RULE}")


def _load(text: str) -> Any:
    too_deep = f"is nested over {MAX_JSON_DEPTH} levels deep"
    try:
        document = msgspec.json.decode(text)
    except RecursionError:
        _refuse((), too_deep)
    except (msgspec.DecodeError, ValueError) as error:
        _refuse((), f"is not JSON ({error})")
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            inner
            for node in level
            if isinstance(node, dict | list)
            for inner in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return document
    _refuse((), too_deep)


def _full_name(name: str, namespace: str) -> str:
    return name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"


def _required(node: dict[str, Any], key: str, expected: type, path: Path) -> Any:
    if key not in node:
        _refuse(path, f'lacks "{key}" in {_shown(node)}')
    if expected is not object and type(node[key]) is not expected:
        _refuse(path, f'has {_shown(node[key])} as "{key}", which must be {_JSON_NAMES[expected]}')
    return node[key]


def _strings(node: dict[str, Any], key: str, path: Path) -> tuple[str, ...]:
    values = _required(node, key, list, path)
    if not all(isinstance(value, str) for value in values):
        _refuse(path, f'has {_shown(values)} as "{key}", which must be a list of strings')
    return tuple(values)


def _aliases(node: dict[str, Any], path: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_strings(node, "aliases", path))) if "aliases" in node else ()


def _doc(node: dict[str, Any]) -> str | None:
    return doc if isinstance(doc := node.get("doc"), str) else None


def _once_each(names: Iterable[str], what: str, path: Path) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            _refuse(path, f"has the {what} {name} twice")


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _refuse(path: Path, problem: str) -> NoReturn:
    raise InvalidSchema(f"{place(path)} {problem}")
