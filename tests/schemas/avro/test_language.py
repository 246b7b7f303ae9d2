"""Avro schemas in the registry: what is refused, the stored text, and the verdicts' messages."""

import json

import pytest

from millweir.schemas.avro.language import AvroSchema
from millweir.schemas.language import parse
from millweir.schemas.schema import InvalidSchema, Linked, Schema
from tests.support.avro import array, decimal, enum, fixed, linked, logical, record


def problems(reader, writer):
    return parse(linked(reader)).problems_reading(parse(linked(writer)))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a="strng"), 'the field a has the unknown type "strng"; did you mean string?'),
        (
            record(a=record("S", b=("int", "1"))),
            'the field a.b has the default "1", which is no int',
        ),
        (record(a=("int", 2**31)), "the field a has the default 2147483648"),
        (record(a=("int", True)), "the field a has the default true"),
        (record(a=("string", None)), "the field a has the default null"),
        (record(a=("bytes", "€")), "the field a has the default"),
        (record(a=(fixed(2), "abc")), "the field a has the default"),
        (record(a=(enum("A"), "B")), "the field a has the default"),
        (record(a=(record("S", b="int"), {})), "the field a has the default {}"),
        (record(a=(array("int"), [1, None])), "the field a has the default"),
        (record(**{"a-b": "int"}), 'the field name "a-b"; a name has only letters'),
        (record("a..R"), 'has the name ""'),
        (record("int"), "can't give a type the name"),
        (record(a=["int", logical("int", "date")]), "the field a has the union branch int twice"),
        (record(a=["int", ["null"]]), "union directly within a union"),
        (record(a=enum("A"), b=enum("A")), "the field b defines E again"),
        (enum("A", "A"), "the symbol A twice"),
        (enum("A", default="B"), "no symbol of E"),
        (fixed(-1), "the size -1"),
        (fixed("4"), "must be a whole number"),
        ({"type": "array"}, 'lacks "items"'),
        ({"type": "record", "name": "R", "fields": ["a"]}, "as a field"),
        (record() | {"fields": [{"name": "a", "type": "int"}] * 2}, "the field a twice"),
        (decimal(1001, 0), "over 1,000 digits"),
        (7, "a type is a name, an object or a list"),
    ],
)
def test_an_invalid_schema_is_refused_with_the_place_and_the_rule(schema, message):
    with pytest.raises(InvalidSchema) as refusal:
        parse(linked(schema))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ('"\\ud800"', "is not JSON"),
        ("[" * 100_000, "levels deep"),
        ('{"type":"array","items":' * 129 + '"int"' + "}" * 129, "over 128 levels deep"),
        (json.dumps(record(**{f"f{n}": "int" for n in range(50_000)})), "over 50,000 types"),
        (" " * (4 << 20) + '"int"', "over 4,194,304 characters"),
    ],
    ids=range(6),
)
def test_a_text_past_a_limit_is_refused(text, message):
    with pytest.raises(InvalidSchema, match=message):
        parse(Linked(Schema("AVRO", text)))


def test_what_other_registries_let_through_can_be_parsed_and_keeps_its_text():
    schema = record("my-db.R", a=("string", None))
    lenient = AvroSchema(linked(schema), strict=False)
    assert json.loads(lenient.canonical())["fields"] == schema["fields"]
    [problem] = lenient.problems_reading(AvroSchema(linked(record()), strict=False))
    assert "has no default" in problem


def test_the_stored_text_has_the_order_and_spelling_of_javas():
    field = {"z": 1e10, "default": 1, "doc": "é\x1f", "type": {"type": "double"}, "name": "a"}
    money = {"scale": 2, "b": {"y": 1, "x": 2}, "precision": 4} | logical("bytes", "decimal")
    fields = [field, {"name": "b", "type": money}, {"name": "c", "type": ["null", "shop.R"]}]
    schema = parse(
        linked({"aliases": ["x.Z", "Q"], "fields": fields, "name": "shop.R", "type": "record"})
    )
    assert schema.canonical() == (
        '{"type":"record","name":"R","namespace":"shop","fields":['
        '{"name":"a","type":"double","doc":"é\\u001F","default":1,"z":1.0E10},'
        '{"name":"b","type":{"type":"bytes","scale":2,"b":{"y":1,"x":2},"precision":4,'
        '"logicalType":"decimal"}},{"name":"c","type":["null","R"]}],"aliases":["x.Z","Q"]}'
    )
    assert schema.canonical(normalize=True) == (
        '{"type":"record","name":"R","namespace":"shop","fields":['
        '{"name":"a","type":"double","doc":"é\\u001F","default":1.0,"z":1.0E10},'
        '{"name":"b","type":{"type":"bytes","logicalType":"decimal","precision":4,"scale":2,'
        '"b":{"x":2,"y":1}}},{"name":"c","type":["null","R"]}],"aliases":["Q","x.Z"]}'
    )


def test_a_reference_stays_a_name_until_it_is_resolved():
    address = record("geo.Address", city="string")
    schema = parse(linked(record(home="geo.Address", work="geo.Address"), address))
    assert json.loads(schema.canonical()) == record(home="geo.Address", work="geo.Address")
    assert schema.formatted("unknown") == schema.canonical()
    inlined = record(home=address, work="geo.Address")
    assert schema.formatted("resolved") == parse(linked(inlined)).canonical()
    other = parse(linked(record(home="geo.Address"), record("geo.Address", city="int")))
    assert other.problems_reading(schema)[0].startswith("the field home.city is written as string")


def test_references_may_define_a_type_twice_only_in_the_same_way():
    first, same, other = (record(name, e=enum(symbol)) for name, symbol in ("AX", "BX", "BY"))
    assert parse(linked(["A", "B"], first, same)).canonical() == '["A","B"]'
    with pytest.raises(InvalidSchema, match="in the reference B, the field e defines E, which"):
        parse(linked(["A", "B"], first, other))


MILLIS, MICROS = (logical("long", f"timestamp-{unit}") for unit in ("millis", "micros"))


@pytest.mark.parametrize(
    ("reader", "writer", "rule"),
    [
        ("int", "long", "TYPE_MISMATCH"),
        ("string", ["null", "string"], "TYPE_MISMATCH"),
        (["null", "int"], "string", "MISSING_UNION_BRANCH"),
        (enum("A"), enum("A", "B"), "MISSING_ENUM_SYMBOLS"),
        (fixed(2), fixed(3), "FIXED_SIZE_MISMATCH"),
        (record("New"), record("Old"), "NAME_MISMATCH"),
        (decimal(9, 3), decimal(9, 2), "LOGICAL_TYPE_MISMATCH"),
        (decimal(8, 2), decimal(9, 2), "LOGICAL_TYPE_MISMATCH"),
        (decimal(9, 0), "bytes", "LOGICAL_TYPE_MISMATCH"),
        (MICROS, MILLIS, "LOGICAL_TYPE_MISMATCH"),
        (["double", MICROS], MILLIS, "LOGICAL_TYPE_MISMATCH"),
        (MILLIS, logical("long", "local-timestamp-millis"), "LOGICAL_TYPE_MISMATCH"),
        (MILLIS, logical("int", "date"), "LOGICAL_TYPE_MISMATCH"),
    ],
)
def test_an_incompatible_change_names_the_field_and_the_rule(reader, writer, rule):
    old, new = (record(lines=array(record("Line", x=kind))) for kind in (writer, reader))
    [problem] = problems(new, old)
    assert problem.startswith("the field lines.x ")
    assert problem.endswith(f"({rule})")


@pytest.mark.parametrize(
    ("reader", "writer"),
    [
        (decimal(12, 2), decimal(9, 2)),
        (MILLIS, "long"),
        (enum("A", default="A"), enum("A", "B")),
        (record("New") | {"aliases": ["Old"]}, record("Old")),
        (record("a.R"), record("b.R")),
        (record(next=["null", "R"], n=("int", 0)), record(next=["null", "R"])),
    ],
)
def test_a_change_that_keeps_every_value_is_compatible(reader, writer):
    assert problems(reader, writer) == []


def test_a_long_chain_of_types_that_doubles_at_each_link_is_compared_quickly():
    def chain(leaf):
        links = {f"f{n}": record(f"T{n}", a=f"T{n - 1}", b=f"T{n - 1}") for n in range(1, 3000)}
        return record(f0=record("T0", x=leaf), **links)

    assert problems(chain("long"), chain("int")) == []
    assert len(problems(chain("int"), chain("long"))) == 1
