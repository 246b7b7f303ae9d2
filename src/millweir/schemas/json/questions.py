"""What the parts of a comparison of JSON Schemas ask each other, and the work that it may take."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import re2

from millweir.schemas.json.graph import RULES, Node, map_subschemas
from millweir.schemas.json.values import Written, kind_of, only

MAX_STEPS = 2_000_000
_STEPS_OF_A_PATTERN = 1000
_STEPS_OF_A_VALUE = 5


class Problem(NamedTuple):
    path: str
    rule: str


class Question(NamedTuple):
    """Does the reader take every value of this kind that all the writer's nodes allow?"""

    writer: tuple[Node, ...]
    reader: Node
    kind: str | None = None
    """With a kind, what the nodes take in by `$ref` and `allOf` is among `writer` already."""
    settled: int = 0
    """So many of the first nodes have had their `enum` and their alternatives gone through."""


Asking: TypeAlias = Generator[Question, list[Problem], list[Problem]]


class TooMuchWork(Exception):
    pass


def parts(node: Node) -> list[Node]:
    """The schemas that a value must also follow."""
    rules = node.keywords
    return [*([rules["$ref"]] if "$ref" in rules else ()), *rules.get("allOf", ())]


class Work:
    """Counts the steps of one comparison, and keeps what is dear to work out twice."""

    def __init__(self) -> None:
        self._steps = 0
        self._enums: dict[Node, dict[int, Any]] = {}
        self._identities: dict[Hashable, int] = {}
        self._containers: dict[int, tuple[int, Any]] = {}
        self._values: dict[int, Node] = {}
        self._patterns: dict[str, Any] = {}
        self._outlines: dict[Node, tuple[int, list[Node]]] = {}
        self._alike: dict[tuple[Node, Node], bool] = {}

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooMuchWork

    def with_parts(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        """The nodes in their order, and then all that they take in by `$ref` and `allOf`."""
        found = dict.fromkeys(nodes)
        waiting = list(found)
        for node in waiting:
            more = parts(node)
            self.spend(3 + len(more))
            waiting += (part for part in dict.fromkeys(more) if part not in found)
            found.update(dict.fromkeys(more))
        return tuple(found)

    def alike(self, ours: Node, theirs: Node) -> bool:
        """Whether the two have the very same rules, all the way down. Most of a schema has."""
        self.spend(1)
        first = ours, theirs
        came_from: dict[tuple[Node, Node], Any] = {first: None}
        waiting = [first]
        for pair in waiting:
            if known := self._alike.get(pair):
                continue
            (outline, inner), (other_outline, other_inner) = map(self._outline, pair)
            if known is False or outline != other_outline:
                while pair:
                    self._alike[pair], pair = False, came_from[pair]
                return False
            self.spend(1 + len(inner))
            for each in zip(inner, other_inner, strict=True):
                if each not in came_from:
                    came_from[each] = pair
                    waiting.append(each)
        self._alike.update(dict.fromkeys(waiting, True))
        return True

    def _outline(self, node: Node) -> tuple[int, list[Node]]:
        """A number for the node's own rules, and its subschemas in their order."""
        if node not in self._outlines:
            inner: list[Node] = []

            def set_aside(subschema: Node, pointer: str) -> int:
                inner.append(subschema)
                return len(inner)

            rules = {name: node.keywords[name] for name in sorted(RULES & node.keywords.keys())}
            if "$ref" in rules:
                rules["$ref"] = set_aside(rules["$ref"], "")
            self._outlines[node] = self.identity(map_subschemas(rules, set_aside)), inner
        return self._outlines[node]

    def identity(self, value: Any) -> int:
        """Equal for values that JSON calls equal: 1 and 1.0, but not 1 and true."""
        if id(value) in self._containers:
            return self._containers[id(value)][0]
        self.spend(1)
        key: Hashable
        if isinstance(value, dict):
            key = frozenset((name, self.identity(each)) for name, each in value.items())
        elif isinstance(value, list):
            key = tuple(map(self.identity, value))
        else:
            # As text, since numbers can be chosen so that their hashes are all the same.
            kind = kind_of(value)
            key = kind, str(Fraction(value)) if kind in ("integer", "number") else value
        number = self._identities.setdefault(key, len(self._identities))
        if isinstance(value, dict | list):
            self._containers[id(value)] = number, value  # which keeps its id from being reused
        return number

    def enum(self, node: Node) -> dict[int, Any]:
        if node not in self._enums:
            self._enums[node] = {self.identity(value): value for value in node.keywords["enum"]}
        return self._enums[node]

    def values(self, written: Written) -> Iterable[Node]:
        """A schema for each value that all of the writer's enums list."""
        first, *others = (self.enum(node) for node in written.nodes if "enum" in node.keywords)
        for key, value in first.items():
            self.spend(1 + len(others))
            if kind_of(value) == written.kind and all(key in other for other in others):
                yield self._only(value)

    def _only(self, value: Any) -> Node:
        if (key := self.identity(value)) not in self._values:
            self.spend(_STEPS_OF_A_VALUE)
            self._values[key] = only(value, self.identity, self._only)
        return self._values[key]

    def matches(self, pattern: str, text: str) -> bool | None:
        """None for a pattern that can't be run in linear time, such as one that looks ahead."""
        if pattern not in self._patterns:
            self.spend(_STEPS_OF_A_PATTERN + 5 * len(pattern))
            options = re2.Options()
            options.log_errors, options.max_mem = False, 1 << 18
            try:
                self._patterns[pattern] = re2.compile(pattern, options)
            except re2.error:
                self._patterns[pattern] = None
        program = self._patterns[pattern]
        if program is None:
            self.spend(1)
            return None
        self.spend(5 + len(text) * program.programsize // 100)
        return program.search(text) is not None
