"""Which JSON Schema can read which, with the `jsonschema` package as the judge."""

from random import Random

import jsonschema
import pytest

from tests.schemas.json.test_language import DRAFT_2020, parsed

TEXT, WHOLE, NUMBER, NULL = ({"type": kind} for kind in ("string", "integer", "number", "null"))


def problems(writer, reader):
    return parsed(reader).problems_reading(parsed(writer))


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(required=(), **properties):
    return record(required, **properties) | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("narrow", "wide", "why_not_back"),
    [
        (WHOLE, NUMBER, "the value may be a number with a fraction, but the reader's type is int"),
        (closed(a=TEXT), closed(a=TEXT, b=TEXT), "the field b may be written, but the reader does"),
        (record(a=TEXT, b=TEXT), record(a=TEXT), "the field b is one that only the reader descr"),
        (closed("a", a=TEXT), closed(a=TEXT), "the field a is required by the reader with no def"),
        (
            record(lines={"items": record(sku=TEXT | {"maxLength": 8})}),
            record(lines={"items": record(sku=TEXT | {"maxLength": 9})}),
            "the field lines[].sku has the maxLength 8 for the reader, and 9 for the writer",
        ),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, 'may be "b", which the reader\'s enum lacks'),
        ({"enum": ["ab", "ac"]}, TEXT | {"pattern": "^a"}, "is limited to the enum"),
        (TEXT | {"pattern": "^a"}, TEXT, 'has the pattern "^a" for the reader, and none for'),
        ({"multipleOf": 0.3}, {"multipleOf": 0.1}, "has the multipleOf 0.3 for the reader"),
        ({"exclusiveMinimum": 0}, {"minimum": 0}, "has the exclusiveMinimum 0 for the reader"),
        (TEXT, {"oneOf": [NULL, TEXT]}, "may be null, but the reader's type is string"),
        ({"oneOf": [NULL, TEXT]}, {"type": ["null", "string", "array"]}, "reader's oneOf lacks"),
        ({"allOf": [record("a"), record("b")]}, record("b"), "the field a is required"),
        ({"not": NUMBER}, {"not": WHOLE}, "the reader's `not` refuses"),
        ({"uniqueItems": True}, {}, "has the uniqueItems true for the reader"),
        ({"items": [TEXT], "additionalItems": False}, {"items": TEXT}, "the field [] may be writ"),
        ({"dependencies": {"a": ["b"]}}, {}, "the field b must come with a for the reader"),
        ({"if": record("a"), "then": record("b")}, {"if": record("a")}, "the field b is required"),
        (
            closed(x_a=WHOLE),
            closed() | {"patternProperties": {"^x_": NUMBER}},
            "the field x_a may be a number with a fraction",
        ),
        (
            record(a=TEXT) | {"unevaluatedProperties": False},
            {"allOf": [record(a=TEXT), record(b=TEXT)], "unevaluatedProperties": False},
            "the field b may be written",
        ),
        (
            closed(next={"$ref": "#"}, n=WHOLE),
            closed(next={"$ref": "#"}, n=NUMBER),
            "the field n may be a number with a fraction",
        ),
    ],
)
def test_the_wider_schema_reads_the_narrower_and_a_refusal_says_why(narrow, wide, why_not_back):
    assert problems(narrow, wide) == []
    assert why_not_back in "\n".join(problems(wide, narrow))


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        (closed(), closed("a", a=TEXT | {"default": ""})),
        (TEXT | {"format": "date"}, TEXT | {"format": "email"}),
        ({"oneOf": [WHOLE]}, {"oneOf": [WHOLE, NUMBER]}),
        (TEXT | {"connect.type": "bytes"}, NUMBER | {"connect.type": "bytes"}),
    ],
)
def test_confluent_s_exceptions_hold(writer, reader):
    assert problems(writer, reader) == []


def test_what_passed_on_an_assumption_that_failed_is_compared_again():
    def schema(kind, top):
        a = closed(b={"$ref": "#/$defs/b"}, n=kind)
        return top | {"$defs": {"a": a, "b": closed(a={"$ref": "#/$defs/a"})}}

    a, b = {"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}
    writer = schema(NUMBER, closed(first=a, second=b))
    reader = schema(WHOLE, closed(first={"anyOf": [a, {}]}, second=b))
    assert [each.split()[2] for each in problems(writer, reader)] == ["second.a.n"]


def web(size, leaf):
    """Definitions that all refer to each other's neighbours, by two ways each."""

    def to(at):
        return {"$ref": f"#/$defs/{at % size}"}

    each = {
        str(at): {"oneOf": [closed(x=to(at + 1), y=to(at + 2), v=leaf), closed(z=to(at + 1))]}
        for at in range(size)
    }
    return to(0) | {"$defs": each}


def test_large_and_tangled_schemas_get_their_true_verdict():
    assert problems(web(500, WHOLE), web(500, NUMBER)) == []
    assert problems(web(20, NUMBER), web(20, WHOLE))
    assert parsed(web(500, WHOLE)).validator().is_valid({"z": {"v": 1}})
    choices = {"allOf": [{"oneOf": [record([f"a{n}"]), record([f"b{n}"])]} for n in range(40)]}
    assert problems(choices, choices) == []
    events = [closed(["type"], type={"const": str(n)}) for n in range(200)]
    assert problems({"oneOf": events[1:]}, {"oneOf": events}) == []
    (lost,) = problems({"oneOf": events}, {"oneOf": events[1:]})
    assert lost == 'the field type may be "0", which the reader\'s enum lacks'


def test_a_pattern_that_backtracks_does_not_hang_the_check():
    for pattern in ("^(a+)+$", "^(?=(a+)+$)(a+)+\\1$"):
        assert problems({"const": "a" * 5000 + "!"}, {"pattern": pattern})
        writer = closed(**{"a" * 5000 + "!": TEXT})
        assert problems(writer, closed() | {"patternProperties": {pattern: TEXT}})


def test_a_comparison_with_too_many_steps_is_refused():
    writer, reader = ({"anyOf": [record([f"{side}{n}"]) for n in range(3000)]} for side in "ab")
    (problem,) = problems(writer, reader)
    assert "steps to compare" in problem


SCALARS = [None, True, 0, 1, 2, 1.5, -1, "", "a", "ab", "b"]


def some_value(random, depth=2):
    match random.randrange(4) if depth else 0:
        case 0 | 1:
            return random.choice(SCALARS)
        case 2:
            return [some_value(random, depth - 1) for _ in range(random.randrange(3))]
    names = random.sample(["a", "ab", "b"], random.randrange(4))
    return {name: some_value(random, depth - 1) for name in names}


def some_schema(random, depth=2):
    def inner():
        return some_schema(random, depth - 1) if random.random() < 0.85 else random.random() < 0.5

    def names():
        return random.sample(["a", "ab", "b"], random.randint(1, 2))

    makers = {
        "type": lambda: random.sample(
            ["null", "integer", "number", "string", "array", "object"], 2
        ),
        "enum": lambda: [some_value(random, 1) for _ in range(2)],
        "pattern": lambda: random.choice(["^a", "b$"]),
        "required": names,
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {"a": names()},
    }
    limits = "minimum maximum exclusiveMinimum multipleOf minLength maxItems minProperties"
    makers |= dict.fromkeys(limits.split(), lambda: random.randint(1, 2))
    if depth:
        one = "not if then else items contains additionalProperties propertyNames"
        makers |= dict.fromkeys([*one.split(), "unevaluatedProperties"], inner)
        makers |= dict.fromkeys(["anyOf", "allOf", "prefixItems"], lambda: [inner(), inner()])
        for keyword in ("properties", "patternProperties", "dependentSchemas"):
            makers[keyword] = lambda: {name: inner() for name in names()}
    return {name: makers[name]() for name in random.sample(list(makers), random.randint(1, 4))}


def test_a_schema_reads_itself_and_no_pass_is_refuted_by_a_value(count=600):
    random, passes = Random(15), 0
    values = [some_value(random) for _ in range(120)]
    for _ in range(count):
        writer = some_schema(random) | {"$schema": DRAFT_2020}
        assert problems(writer, {"allOf": [writer]}) == [], writer
        reader = {name: writer[name] for name in writer if random.random() < 0.7}
        reader |= some_schema(random) if random.random() < 0.5 else {}
        if not problems(writer, reader):
            passes += 1
            writes, reads = (jsonschema.Draft202012Validator(x).is_valid for x in (writer, reader))
            assert [each for each in values if writes(each) and not reads(each)] == [], reader
    assert passes > count / 4


def test_a_large_constant_deep_in_lists_does_not_hang_the_check():
    value = list(range(8000))
    for _ in range(90):
        value = [value]
    assert problems({"const": value}, {"items": {"$ref": "#"}, "maxItems": 8000}) == []
