"""A JSON Schema and its references as one graph, in draft 2020-12's spelling.

A `$ref` is looked up among the documents that were given, and nowhere else.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from millweir.schemas.json.document import KEYWORDS, MAX_DEPTH, Document, check_keywords
from millweir.schemas.schema import InvalidSchema, MissingReference

MAX_SUBSCHEMAS = 20_000
MAX_URI_LENGTH = 2000

_ONE = {"not", "if", "then", "else", "items", "additionalItems", "unevaluatedItems", "contains"}
_ONE |= {"additionalProperties", "unevaluatedProperties", "propertyNames"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_DEFINITIONS = {"definitions", "$defs"}
_REFS = ("$ref", "$dynamicRef", "$recursiveRef")
RULES = KEYWORDS.keys() | _ONE
"""The keywords that can refuse a value, unlike `title`."""
_NOWHERE = "https://schema.invalid/"
"""The base of a document with no `$id`, so that relative names can be joined."""


class Node:
    """A schema. Among its keywords, subschemas and the target of `$ref` are nodes too."""

    __slots__ = ("keywords", "place")

    def __init__(self, keywords: dict[str, Any], place: str = "") -> None:
        self.keywords = keywords
        self.place = place

    def in_place(self) -> Iterator[Node]:
        """The subschemas that apply to the same value as this one."""
        for name in ("$ref", "not", "if", "then", "else"):
            if name in self.keywords:
                yield self.keywords[name]
        for name in ("allOf", "anyOf", "oneOf"):
            yield from self.keywords.get(name, ())
        yield from self.keywords.get("dependentSchemas", {}).values()


ANYTHING = Node({})
NOTHING = Node({"type": []})


class _Located(NamedTuple):
    contents: Any
    draft: int
    base: str
    place: str


def link(root: Document, imports: dict[str, Document]) -> Node:
    return _Linker(root, imports).root


def flattened(root: Node) -> dict[str, Any]:
    """The rules as one document of draft 2020-12, which refers to nothing outside itself."""
    names: dict[Node, str] = {}
    nodes: list[Node] = []

    def refer(node: Node, _: str = "") -> Any:
        if node in (ANYTHING, NOTHING):
            return node is ANYTHING
        if node not in names:
            names[node] = str(len(names))
            nodes.append(node)
        return {"$ref": f"#/$defs/{names[node]}"}

    top, definitions = refer(root), {}
    for node in nodes:  # which grows meanwhile
        rules = {name: value for name, value in node.keywords.items() if name in RULES}
        rules = map_subschemas(rules, refer)
        if "$ref" in rules:
            rules["allOf"] = [*rules.get("allOf", ()), refer(rules.pop("$ref"))]
        definitions[names[node]] = {
            name: value for name, value in rules.items() if value != [] or name == "enum"
        }
    return {"allOf": [top], "$defs": definitions}


def map_subschemas(keywords: dict[str, Any], convert: Callable[[Any, str], Any]) -> dict[str, Any]:
    """A copy in which each subschema is `convert(subschema, its pointer)`. Omits definitions."""
    mapped = {name: value for name, value in keywords.items() if name not in _DEFINITIONS}
    for name, value in mapped.items():
        if name in _LISTS and isinstance(value, list):
            mapped[name] = [convert(each, f"/{name}/{at}") for at, each in enumerate(value)]
        elif name in _ONE:
            mapped[name] = convert(value, f"/{name}")
        elif name in _MAPS:
            mapped[name] = {
                key: each
                if name == "dependencies" and isinstance(each, list)
                else convert(each, f"/{name}/{key}")
                for key, each in value.items()
            }
    return mapped


class _Linker:
    def __init__(self, root: Document, imports: dict[str, Document]) -> None:
        self._by_uri: dict[str, _Located] = {}
        self._by_identity: dict[int, _Located] = {}
        self._nodes: dict[int, Node] = {}
        self._unfilled: list[_Located] = []
        self._imports = {
            posixpath.normpath(name): self._add(document, _join(_NOWHERE, name), name)
            for name, document in imports.items()
        }
        self.root = self._node(self._add(root, _NOWHERE, "").contents)
        while self._unfilled:
            self._fill(self._unfilled.pop())
        _check_chains(self._nodes.values())

    def _add(self, document: Document, uri: str, name: str) -> _Located:
        located = _Located(document.contents, document.draft, uri, f"{name}#")
        found = self._by_uri[uri] = self._index(located)
        return found

    def _index(self, located: _Located) -> _Located:
        """Notes where the schema and its subschemas are, and what they call themselves."""
        schema, draft, base, place = located
        if isinstance(schema, bool):
            return located
        if id(schema) in self._by_identity:
            return self._by_identity[id(schema)]
        if len(self._by_identity) >= MAX_SUBSCHEMAS:
            raise InvalidSchema(f"the schema has more than {MAX_SUBSCHEMAS:,} subschemas")
        check_keywords(schema, place)
        anchors = [schema[name] for name in ("$anchor", "$dynamicAnchor") if name in schema]
        address, _, anchor = str(schema.get("id" if draft == 4 else "$id", "")).partition("#")
        if address:
            located = located._replace(base=_join(base, address))
            self._by_uri[located.base] = located
        for each in filter(None, [anchor, *anchors]):
            self._by_uri[f"{located.base}#{each}"] = located
        self._by_identity[id(schema)] = located

        def index(subschema: Any, pointer: str) -> None:
            self._index(located._replace(contents=subschema, place=(place + pointer[:300])[-300:]))

        map_subschemas(schema, index)
        for name in _DEFINITIONS & schema.keys():
            for key, each in schema[name].items():
                index(each, f"/{name}/{key}")
        return located

    def _node(self, schema: Any) -> Node:
        if isinstance(schema, bool):
            return ANYTHING if schema else NOTHING
        if id(schema) not in self._nodes:
            located = self._by_identity[id(schema)]
            self._nodes[id(schema)] = Node({}, located.place)
            self._unfilled.append(located)
        return self._nodes[id(schema)]

    def _fill(self, located: _Located) -> None:
        schema = located.contents
        if "$ref" in schema and located.draft <= 7:  # which ignore what is beside a $ref
            schema = {name: schema[name] for name in schema if name in ("$ref", "default")}
        keywords = map_subschemas(schema, lambda subschema, _: self._node(subschema))
        for name in _REFS:
            if name in keywords:
                target = self._node(self._find(str(keywords.pop(name)), located))
                if keywords.setdefault("$ref", target) is not target:
                    keywords["allOf"] = [*keywords.get("allOf", ()), target]
        self._nodes[id(located.contents)].keywords = _respelled(keywords)

    def _find(self, ref: str, source: _Located) -> Any:
        address, _, fragment = ref.partition("#")
        found = self._by_uri.get(_join(source.base, address))
        if found is None and address:
            found = self._imports.get(posixpath.normpath(address))
        if found is None:
            raise MissingReference(
                f"the $ref {ref[:200]!r} at {source.place} is not among the schema's references, "
                "and is never fetched; register that schema, and name it as a reference",
                address,
            )
        fragment = unquote(fragment)
        try:
            if fragment and not fragment.startswith("/"):
                return self._by_uri[f"{found.base}#{fragment}"].contents
            target = found.contents
            for step in fragment.split("/")[1:]:
                found = self._by_identity.get(id(target), found)
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise InvalidSchema(
                f"the $ref {ref[:200]!r} at {source.place} points to nothing"
            ) from None
        if not isinstance(target, bool) and id(target) not in self._by_identity:
            self._index(found._replace(contents=target, place=ref[:200]))
        return target


def _check_chains(nodes: Collection[Node]) -> None:
    """A validator follows these without moving on in the value, and would overflow its stack."""
    made = [inner for node in nodes for inner in node.in_place() if not inner.place]
    steps = {node: list(node.in_place()) for node in [*nodes, *made]}
    depths: dict[Node, int] = {}
    try:
        for node in TopologicalSorter(steps).static_order():
            depths[node] = 1 + max((depths[inner] for inner in node.in_place()), default=0)
            if depths[node] > MAX_DEPTH:
                raise InvalidSchema(f"{node.place} leads through more than {MAX_DEPTH} references")
    except CycleError as error:
        place = next(node.place for node in error.args[1] if node.place)
        raise InvalidSchema(
            f"{place} refers to itself with no property or item in between, "
            "so no value could be checked against it"
        ) from None


def _join(base: str, address: str) -> str:
    try:
        joined = address if urlsplit(address).scheme else urljoin(base, address)
    except ValueError as error:
        raise InvalidSchema(f"{address[:200]!r} is no URI: {error}") from None
    if len(joined) > MAX_URI_LENGTH:
        raise InvalidSchema(f"an $id or $ref is longer than {MAX_URI_LENGTH} characters")
    return joined


def _respelled(keywords: dict[str, Any]) -> dict[str, Any]:
    if isinstance(keywords.get("type"), str):
        keywords["type"] = [keywords["type"]]
    if "const" in keywords:
        only = [keywords.pop("const")]
        if keywords.setdefault("enum", only) is not only:
            keywords["allOf"] = [*keywords.get("allOf", ()), Node({"enum": only})]
    if "anyOf" in keywords and "oneOf" in keywords:  # so that each is compared by itself
        keywords["allOf"] = [*keywords.get("allOf", ()), Node({"oneOf": keywords.pop("oneOf")})]
    if "if" not in keywords:
        keywords = {name: keywords[name] for name in keywords if name not in ("then", "else")}
    rest = keywords.pop("additionalItems", None)
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
        if rest is not None:
            keywords["items"] = rest
    for name, needs in keywords.pop("dependencies", {}).items():
        kind = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        keywords[kind] = keywords.get(kind, {}) | {name: needs}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        flag = isinstance(keywords.get(exclusive), bool)  # as in draft 4
        if flag and keywords.pop(exclusive) and bound in keywords:
            keywords[exclusive] = keywords.pop(bound)
    for name in {"type", "required"} & keywords.keys():
        keywords[name] = list(dict.fromkeys(keywords[name]))
    return keywords
