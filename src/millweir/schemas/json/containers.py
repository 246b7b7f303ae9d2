"""Compatibility of JSON objects and arrays: each property and item, and what must be among them."""

from __future__ import annotations

from collections.abc import Iterable

from millweir.schemas.json.graph import ANYTHING, NOTHING, Node
from millweir.schemas.json.questions import Asking, Problem, Question, Work
from millweir.schemas.json.values import Written, kinds_of

_MAX_PATH_LENGTH = 300
_TEXT = Node({"type": ["string"]})
_NEW_IN_OPEN_OBJECT = (
    "is one that only the reader describes, and the writer allows any value there; to be free to "
    'add properties, give the object "additionalProperties": false from its first version'
)


def compare_object(work: Work, written: Written, reader: Node) -> Asking:
    rules = reader.keywords
    named = [name for each in written.each("properties") for name in each]
    required = {name for each in written.each("required") for name in each}
    work.spend(len(named) + len(required) + len(rules.get("required", ())))
    problems = [
        Problem(f".{name}", "is required by the reader with no default, but the writer may omit it")
        for name in rules.get("required", ())
        if name not in required and not _has_default(work, reader, name)
    ]
    for name in dict.fromkeys([*rules.get("properties", ()), *named]):
        ours = [each for node in written.nodes for each in _property(work, node, name, sure=True)]
        for theirs in _property(work, reader, name, sure=False, alike=written):
            found = yield from _at(f".{name}", ours, theirs)
            problems += [Problem(f".{name}", _NEW_IN_OPEN_OBJECT)] if found and not ours else found
    problems += yield from _compare_unnamed(work, written, reader)
    if "propertyNames" in rules:
        problems += yield from _compare_names(work, written, rules["propertyNames"])
    problems += yield from _compare_dependencies(work, written, reader, required)
    return problems


def _has_default(work: Work, reader: Node, name: str) -> bool:
    described = reader.keywords.get("properties", {}).get(name, ANYTHING)
    return any("default" in node.keywords for node in work.with_parts([described]))


def _property(
    work: Work, node: Node, name: str, *, sure: bool, alike: Written | None = None
) -> list[Node]:
    """The node's schemas for one property. A pattern that can't be run counts as matching unless
    we must be `sure`, or the writer has the same one, in which case the two are compared."""
    rules = node.keywords
    work.spend(2)
    found = [rules["properties"][name]] if name in rules.get("properties", ()) else []
    unsure = []
    for pattern, schema in rules.get("patternProperties", {}).items():
        if matches := work.matches(pattern, name):
            found.append(schema)
        elif matches is None and not (
            alike and any(pattern in each for each in alike.each("patternProperties"))
        ):
            unsure.append(schema)
    if sure and unsure:
        return found
    return (found or _other_properties(work, node, name)) + unsure


def _other_properties(work: Work, node: Node, name: str | None = None) -> list[Node]:
    """The schema, if there is one, for properties that the node neither names nor matches."""
    if "additionalProperties" in node.keywords:
        return [node.keywords["additionalProperties"]]
    if "unevaluatedProperties" not in node.keywords:
        return []
    for rules in (each.keywords for each in _applied(work, node)):
        if "additionalProperties" in rules or "unevaluatedProperties" in rules:
            return []
        patterns = rules.get("patternProperties", ())
        if name is not None and (
            name in rules.get("properties", ()) or any(work.matches(p, name) for p in patterns)
        ):
            return []
    return [node.keywords["unevaluatedProperties"]]


def _applied(work: Work, node: Node) -> list[Node]:
    """All that may apply to the same value as `node`, and so evaluate its properties or items."""
    found, seen = [node], {node}
    for each in found:
        for inner in each.in_place():
            work.spend(1)
            if inner not in seen and inner is not each.keywords.get("not"):
                seen.add(inner)
                found.append(inner)
    return found[1:]


def _compare_unnamed(work: Work, written: Written, reader: Node) -> Asking:
    """Properties that neither side names. Whether two patterns overlap is not known."""
    theirs = reader.keywords.get("patternProperties", {})
    others = _other_properties(work, reader)
    problems = []
    for pattern, schema in [*theirs.items(), *((None, other) for other in others)]:
        step = f".(matching {pattern})" if pattern else ".(any other)"
        failures: list[list[Problem]] = []
        # The values must suit all of the writer's nodes, so it is enough that one vouches for them.
        for node in written.nodes:
            ours = node.keywords.get("patternProperties", {})
            work.spend(1 + len(ours))
            if pattern in ours:
                sources = [[ours[pattern]]]
            else:
                sources = [_other_properties(work, node)]
                sources += [[ours[each]] for each in ours if pattern or each not in theirs]
            found = []
            for source in sources:
                found += yield from _at(step, source, schema)
            failures.append(found)
        nearest = min(failures, key=len)
        problems += nearest
    return problems


def _compare_names(work: Work, written: Written, theirs: Node) -> Asking:
    ours = [_TEXT, *written.each("propertyNames")]
    for node in written.nodes:
        rules = node.keywords
        if _other_properties(work, node) == [NOTHING] and not rules.get("patternProperties"):
            names = [name for each in written.each("properties") for name in each]
            work.spend(len(names))
            ours.append(Node({"enum": names}))
    return (yield from _at(".(a property's name)", ours, theirs))


def _compare_dependencies(work: Work, written: Written, reader: Node, required: set[str]) -> Asking:
    def may_appear(name: str) -> bool:
        return not any(NOTHING in _property(work, node, name, sure=True) for node in written.nodes)

    problems = []
    for name, needs in reader.keywords.get("dependentRequired", {}).items():
        ours = {need for each in written.each("dependentRequired") for need in each.get(name, ())}
        work.spend(1 + len(ours) + len(needs))
        problems += [
            Problem(f".{need}", f"must come with {name} for the reader, but not for the writer")
            for need in (needs if may_appear(name) else ())
            if need not in ours and need not in required
        ]
    for name, schema in reader.keywords.get("dependentSchemas", {}).items():
        also = [each[name] for each in written.each("dependentSchemas") if name in each]
        nodes = work.with_parts([*written.nodes, *also])
        if may_appear(name) and "object" in kinds_of(nodes):
            found = yield Question(nodes, schema, "object", written.settled)
            problems += [Problem(path, f"{rule} (where {name} is present)") for path, rule in found]
    return problems


def compare_array(work: Work, written: Written, reader: Node) -> Asking:
    rules = reader.keywords
    longest = min(written.each("maxItems"), default=2**63)
    listed = max(map(len, [rules.get("prefixItems", ()), *written.each("prefixItems")]))
    problems = []
    for at in range(min(listed + 1, int(longest))):
        ours = [each for node in written.nodes for each in _item(work, node, at)]
        if NOTHING in ours:
            break
        for theirs in _item(work, reader, at):
            problems += yield from _at(f"[{at}]" if at < listed else "[]", ours, theirs)
    if rules.get("uniqueItems") and not any(written.each("uniqueItems")) and longest > 1:
        problems.append(Problem("", written.stricter(reader, "uniqueItems")))
    if "contains" in rules:
        problems += yield from _compare_contains(written, reader)
    return problems


def _item(work: Work, node: Node, at: int) -> list[Node]:
    rules = node.keywords
    work.spend(2)
    if at < len(rules.get("prefixItems", ())):
        return [rules["prefixItems"][at]]
    if "items" in rules:
        return [rules["items"]]
    if "unevaluatedItems" not in rules or any(
        at < len(inner.get("prefixItems", ())) or "items" in inner or "unevaluatedItems" in inner
        for inner in (each.keywords for each in _applied(work, node))
    ):
        return []
    return [rules["unevaluatedItems"]]


def _compare_contains(written: Written, reader: Node) -> Asking:
    theirs = reader.keywords["contains"]
    if reader.keywords.get("minContains") == 0 and "maxContains" not in reader.keywords:
        return []
    problems = [Problem("", "may lack the items that the reader's `contains` asks for")]
    for node in written.nodes:
        ours = node.keywords.get("contains")
        if ours is None or (yield Question((ours,), theirs)):
            continue
        if "maxContains" in reader.keywords and (yield Question((theirs,), ours)):
            continue
        broken = written._replace(nodes=(node,)).broken_counts(reader, "Contains")
        if not (problems := [Problem("", rule) for rule in broken]):
            break
    return problems


def _at(step: str, ours: Iterable[Node], theirs: Node) -> Asking:
    problems = yield Question(tuple(ours) or (ANYTHING,), theirs)
    return [
        Problem((step[:_MAX_PATH_LENGTH] + path)[:_MAX_PATH_LENGTH], rule)
        for path, rule in problems
    ]
