"""Whether every value that a writer's JSON Schema allows is one that a reader's allows.

What can't be shown to hold is a problem, with these exceptions, which are Confluent's: `oneOf`
counts as `anyOf`, a required property with a default may be missing, `format` is not compared,
and two schemas with the `connect.type` of `bytes` agree. Also, a property or item counts as
evaluated if any alternative describes it.

A comparison is a generator. It yields each smaller question and is sent the answer, so that one
loop can remember answers, end cycles and count the work, and no chain of references is too long.
"""

from __future__ import annotations

from typing import Any

from millweir.schemas.json.containers import compare_array, compare_object
from millweir.schemas.json.document import spelled
from millweir.schemas.json.graph import ANYTHING, NOTHING, RULES, Node
from millweir.schemas.json.questions import (
    MAX_STEPS,
    Asking,
    Problem,
    Question,
    TooMuchWork,
    Work,
    parts,
)
from millweir.schemas.json.values import KINDS, Written, kind_of, kinds_of

MAX_PROBLEMS = 20
_STEPS_OF_A_QUESTION = 8


def problems_reading(reader: Node, writer: Node) -> list[str]:
    try:
        problems = _Comparison().answer(Question((writer,), reader))
    except TooMuchWork:
        return [
            f"the schemas take more than {MAX_STEPS:,} steps to compare; use fewer alternatives "
            "and patterns, or set the subject's compatibility to NONE"
        ]
    return [
        f"the field {path.lstrip('.')} {rule}" if path else f"the value {rule}"
        for path, rule in problems
    ]


class _Comparison:
    def __init__(self) -> None:
        self._work = Work()

    def answer(self, first: Question) -> list[Problem]:
        """A question that meets itself is assumed to pass. If it fails, what passed meanwhile
        may have rested on that, and is forgotten."""
        answers: dict[Question, list[Problem]] = {}
        passed: list[Question] = []
        assumed: set[Question] = set()
        unanswered = {first: 0}
        stack = [(first, self._compare(first))]
        reply: Any = None
        while stack:
            question, asking = stack[-1]
            try:
                asked = asking.send(reply)
            except StopIteration as stop:
                stack.pop()
                reply = answers[question] = list(dict.fromkeys(stop.value))[:MAX_PROBLEMS]
                since = unanswered.pop(question)
                if not reply:
                    passed.append(question)
                elif question in assumed:
                    while len(passed) > since:
                        del answers[passed.pop()]
                continue
            self._work.spend(len(asked.writer))
            if asked in unanswered:
                assumed.add(asked)
                reply = []
            elif (reply := answers.get(asked)) is None:
                self._work.spend(_STEPS_OF_A_QUESTION)
                unanswered[asked] = len(passed)
                stack.append((asked, self._compare(asked)))
            else:
                self._work.spend(len(reply))
        return answers[first]

    def _compare(self, question: Question) -> Asking:
        writer, reader, kind, settled = question
        if kind is not None:
            return (yield from self._compare_kind(Written(writer, kind, settled), reader))
        nodes = self._work.with_parts(writer)
        if RULES.isdisjoint(reader.keywords) or (_is_bytes(reader) and any(map(_is_bytes, nodes))):
            return []
        problems = []
        for kind in kinds_of(nodes):
            problems += yield Question(nodes, reader, kind)
            if problems and nodes == (ANYTHING,):
                break
        return problems

    def _compare_kind(self, written: Written, reader: Node) -> Asking:
        """The writer's values one by one, if it lists them. Otherwise as a whole, and failing
        that, by each of its lists of alternatives alone: their combinations are too many."""
        nodes, kind, settled = written
        if any(self._work.alike(node, reader) for node in nodes):
            return []
        if any("enum" in node.keywords for node in nodes[settled:]):
            if "enum" in reader.keywords and not (yield from self._compare_rules(written, reader)):
                return []
            problems = []
            for value in self._work.values(written):
                problems += yield Question((*nodes, value), reader, kind, len(nodes) + 1)
            # The rules may still hold, if they refuse the very values that failed.
            if problems and not (yield from self._compare_rules(written, reader)):
                return []
        else:
            problems = yield from self._compare_rules(written, reader)
        for node in nodes[settled:] if problems else ():
            for branches in filter(None, map(node.keywords.get, ("anyOf", "oneOf"))):
                problems = []
                for branch in branches:
                    chosen = self._work.with_parts([*nodes, branch])
                    if kind in kinds_of(chosen):
                        problems += yield Question(chosen, reader, kind, len(nodes))
                if not problems:
                    return []
        return problems

    def _compare_rules(self, written: Written, reader: Node) -> Asking:
        rules, kind = reader.keywords, written.kind
        if reader is NOTHING:
            return [Problem("", "may be written, but the reader does not allow it")]
        if kind not in kinds_of([reader]):
            takes = " or ".join(rules["type"])
            return [Problem("", f"may be {_kinds(written)}, but the reader's type is {takes}")]
        self._work.spend(2 * len(written.nodes))
        broken = list(written.broken_limits(reader))
        if "enum" in rules:
            broken += self._unlisted(written, reader)
        if kind == "string" and not self._follows_pattern(written, rules.get("pattern")):
            broken.append(written.stricter(reader, "pattern"))
        problems = [Problem("", rule) for rule in broken]
        if kind == "array":
            problems += yield from compare_array(self._work, written, reader)
        elif kind == "object":
            problems += yield from compare_object(self._work, written, reader)
        for part in parts(reader):
            problems += yield _about(written, part)
        for keyword in ("anyOf", "oneOf"):
            if keyword in rules:
                problems += yield from self._compare_alternatives(written, reader, keyword)
        if "not" in rules:
            problems += yield from self._compare_not(written, rules["not"])
        if "if" in rules:
            problems += yield from self._compare_conditions(written, reader)
        return problems

    def _unlisted(self, written: Written, reader: Node) -> list[str]:
        listed = self._work.enum(reader)
        if written.each("enum"):
            enums = [self._work.enum(node) for node in written.nodes if "enum" in node.keywords]
            values = min(enums, key=len)
        elif written.kind in ("null", "boolean"):
            all_of_kind = [None] if written.kind == "null" else [False, True]
            values = {self._work.identity(value): value for value in all_of_kind}
        else:
            return [f"is limited to the enum {spelled(reader.keywords['enum'])} by the reader"]
        self._work.spend(len(values))
        lacking = [
            value
            for key, value in values.items()
            if key not in listed and kind_of(value) == written.kind
        ]
        return [
            f"may be {spelled(each)}, which the reader's enum lacks"
            for each in lacking[:MAX_PROBLEMS]
        ]

    def _follows_pattern(self, written: Written, pattern: str | None) -> bool:
        if pattern is None or pattern in written.each("pattern"):
            return True
        texts = [str(values[0]) for values in written.each("enum") if len(values) == 1]
        return any(self._work.matches(pattern, text) for text in texts)

    def _compare_alternatives(self, written: Written, reader: Node, keyword: str) -> Asking:
        """One of them must take all the values. If none does, the nearest says why."""
        branches = reader.keywords[keyword]
        if any(self._work.alike(node, branch) for branch in branches for node in written.nodes):
            return []
        unsettled = written.nodes[written.settled :]
        if sum("anyOf" in node.keywords or "oneOf" in node.keywords for node in unsettled) == 1:
            # The caller goes through that list next, so each branch need not.
            written = written._replace(settled=len(written.nodes))
        failures = []
        for branch in branches:
            if written.kind in kinds_of(self._work.with_parts([branch])):
                problems = yield _about(written, branch)
                if not problems:
                    return []
                failures.append(problems)
        lacking = Problem("", f"may be {_kinds(written)}, which the reader's {keyword} lacks")
        return min(failures, key=len, default=[lacking])

    def _compare_not(self, written: Written, refused: Node) -> Asking:
        if written.kind not in kinds_of(self._work.with_parts([refused])):
            return []
        for ours in written.each("not"):
            if not (yield Question((refused,), ours)):
                return []
        if "enum" in refused.keywords and any(
            self._work.enum(node).keys().isdisjoint(self._work.enum(refused))
            for node in written.nodes
            if len(node.keywords.get("enum", ())) == 1
        ):
            return []
        return [Problem("", "may be something that the reader's `not` refuses")]

    def _compare_conditions(self, written: Written, reader: Node) -> Asking:
        """Under the same `if`, each outcome meets its like. Otherwise a value may meet either."""
        condition, same = reader.keywords["if"], ANYTHING
        for node in written.nodes:
            ours = node.keywords.get("if")
            if (
                ours is not None
                and not (yield Question((ours,), condition))
                and not (yield Question((condition,), ours))
            ):
                same = node
                break
        problems = []
        for outcome, known in (("then", [condition]), ("else", [])):
            if outcome in reader.keywords:
                ours = same.keywords.get(outcome, ANYTHING)
                nodes = self._work.with_parts([*written.nodes, *known, ours])
                if written.kind in kinds_of(nodes):
                    problems += yield _about(
                        written._replace(nodes=nodes), reader.keywords[outcome]
                    )
        return problems


def _about(written: Written, reader: Node) -> Question:
    return Question(written.nodes, reader, written.kind, written.settled)


def _kinds(written: Written) -> str:
    kinds = kinds_of(written.nodes)
    if len(kinds) == len(KINDS):
        return "of any type"
    return KINDS[written.kind]


def _is_bytes(node: Node) -> bool:
    return bool(node.keywords.get("connect.type") == "bytes")
