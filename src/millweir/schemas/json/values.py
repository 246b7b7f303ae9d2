"""The values that some schemas allow together, and the limits that another schema puts on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from millweir.schemas.json.document import spelled
from millweir.schemas.json.graph import NOTHING, Node

KINDS = {
    "null": "null",
    "boolean": "a boolean",
    "integer": "an integer",
    "number": "a number with a fraction",
    "string": "a string",
    "array": "an array",
    "object": "an object",
}
"""Each value is of one kind. The type `number` allows two of them."""
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
_KIND_OF_CLASS = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}


def kinds_of(nodes: Iterable[Node]) -> list[str]:
    """Those that every node's `type` allows."""
    kinds = list(KINDS)
    for node in nodes:
        if (named := node.keywords.get("type")) is not None:
            kinds = [k for k in kinds if k in named or (k == "integer" and "number" in named)]
    return kinds


def kind_of(value: Any) -> str:
    return _KIND_OF_CLASS.get(type(value)) or ("integer" if value == int(value) else "number")


def only(value: Any, identity: Callable[[Any], int], inner: Callable[[Any], Node]) -> Node:
    """A schema that says all that there is to say of one value, given such for its parts."""
    kind = kind_of(value)
    keywords: dict[str, Any] = {"type": [kind], "enum": [value]}
    if kind in _SIZES:
        keywords |= {f"min{_SIZES[kind]}": len(value), f"max{_SIZES[kind]}": len(value)}
    if kind == "array":
        unique = len(set(map(identity, value))) == len(value)
        keywords |= {
            "prefixItems": list(map(inner, value)),
            "items": NOTHING,
            "uniqueItems": unique,
        }
    elif kind == "object":
        keywords["properties"] = {name: inner(each) for name, each in value.items()}
        keywords |= {"required": list(value), "additionalProperties": NOTHING}
    elif kind in ("integer", "number"):
        keywords |= {"minimum": value, "maximum": value, "multipleOf": abs(value)}
    return Node(keywords)


class Written(NamedTuple):
    """The values of one kind that a writer may write: those that all of `nodes` allow."""

    nodes: tuple[Node, ...]
    kind: str
    settled: int

    def each(self, keyword: str) -> list[Any]:
        return [node.keywords[keyword] for node in self.nodes if keyword in node.keywords]

    def broken_limits(self, reader: Node) -> Iterator[str]:
        """The reader's limits on size and range that these values may break."""
        if self.kind in _SIZES:
            yield from self.broken_counts(reader, _SIZES[self.kind])
        elif self.kind in ("integer", "number"):
            yield from self._broken_range(reader, "minimum", "exclusiveMinimum", 1)
            yield from self._broken_range(reader, "maximum", "exclusiveMaximum", -1)
            steps = self.each("multipleOf") + [1] * (self.kind == "integer")
            step = reader.keywords.get("multipleOf")
            if step and all(Fraction(each) % Fraction(step) for each in steps):
                yield self.stricter(reader, "multipleOf")

    def broken_counts(self, reader: Node, of: str) -> Iterator[str]:
        least, most = self.each(f"min{of}"), self.each(f"max{of}")
        if of == "Properties":
            least += map(len, self.each("required"))
            most += [
                len(rules.get("properties", ()))
                for rules in (node.keywords for node in self.nodes)
                if rules.get("additionalProperties") is NOTHING and "patternProperties" not in rules
            ]
        elif of == "Items":
            closed = (node for node in self.nodes if node.keywords.get("items") is NOTHING)
            most += [len(node.keywords.get("prefixItems", ())) for node in closed]
        elif of == "Contains":
            least = least or [1]
        if max(least, default=0) < reader.keywords.get(f"min{of}", of == "Contains"):
            yield self.stricter(reader, f"min{of}")
        if min(most, default=math.inf) > reader.keywords.get(f"max{of}", math.inf):
            yield self.stricter(reader, f"max{of}")

    def _broken_range(
        self, reader: Node, inclusive: str, exclusive: str, sign: int
    ) -> Iterator[str]:
        def bound(keyword: str, number: int | Decimal) -> tuple[Fraction, bool]:
            """As a lower bound, so that the greater is the stricter."""
            low = sign * Fraction(number)
            if self.kind == "integer":
                return Fraction(low // 1 + 1 if keyword == exclusive else math.ceil(low)), False
            return low, keyword == exclusive

        ours = [bound(name, each) for name in (inclusive, exclusive) for each in self.each(name)]
        for name in (inclusive, exclusive):
            if name in reader.keywords and (
                not ours or max(ours) < bound(name, reader.keywords[name])
            ):
                yield self.stricter(reader, name)

    def stricter(self, reader: Node, keyword: str) -> str:
        ours = spelled(self.each(keyword)[0]) if self.each(keyword) else "none"
        theirs = spelled(reader.keywords.get(keyword, 1))
        return f"has the {keyword} {theirs} for the reader, and {ours} for the writer"
