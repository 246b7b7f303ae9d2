"""JSON Schema documents: drafts, references, limits and the stored text."""

import json
import os
import select
import socket

import pytest

from millweir.schemas.json.language import JsonSchema
from millweir.schemas.language import parse
from millweir.schemas.schema import InvalidSchema, Linked, Schema

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"


def parsed(schema, imports=()):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    named = tuple((name, Schema("JSON", json.dumps(each))) for name, each in dict(imports).items())
    return JsonSchema(Linked(Schema("JSON", text), named))


def test_the_stored_text_keeps_order_and_digits_unless_normalized():
    schema = parse(Linked(Schema("JSON", '{ "title": "é",\n "minimum": 0.10000000000000000001 }')))
    assert schema.canonical() == '{"title":"é","minimum":0.10000000000000000001}'
    assert schema.canonical(normalize=True) == '{"minimum":0.10000000000000000001,"title":"é"}'
    assert schema.formatted("serialized") == schema.canonical()


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (True, 1, ...),
        ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True, "required": []}, 2, 1),
        ({"$schema": "http://example.test/mine", "type": ["null", "null"]}, None, 1),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", "b"]),
        ({"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"a": 1, "b": 1}, {"c": 1}),
        ({"$ref": "#/$defs/n", "maximum": 1, "$defs": {"n": {"type": "number"}}}, 2, "a"),
        ({"$schema": DRAFT_2020, "$ref": "#/$defs/n", "maximum": 1, "$defs": {"n": {}}}, 1, 2),
        ({"items": {"$ref": "#n"}, "$defs": {"x": {"$anchor": "n", "const": 1}}}, [1], [True]),
        ({"items": {"$ref": "#/any/a~1b%20c"}, "any": {"a/b c": {"enum": [1]}}}, [1], [2]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[1]]),
        ({"pattern": "^(?!x)\\p{L}+$", "format": "date"}, "é", "x"),
        ({"properties": {"$ref": {"const": {"$ref": "x"}}}}, {"$ref": {"$ref": "x"}}, {"$ref": 1}),
    ],
)
def test_each_draft_s_spelling_is_understood(schema, good, bad):
    validator = parsed(schema).validator()
    assert validator.is_valid(good)
    assert bad is ... or not validator.is_valid(bad)


@pytest.mark.parametrize("root_id", [{}, {"$id": "https://shop.test/a/order"}, {"$id": "urn:x:y"}])
@pytest.mark.parametrize("name", ["money.json", "./types/money.json", "https://shop.test/money"])
def test_a_reference_is_found_by_its_name(root_id, name):
    imports = {
        "code": {"definitions": {"code": {"maxLength": 3}}},
        name: {"properties": {"currency": {"$ref": "code#/definitions/code"}}},
    }
    validator = parsed({**root_id, "properties": {"total": {"$ref": name}}}, imports).validator()
    assert validator.is_valid({"total": {"currency": "EUR"}})
    assert not validator.is_valid({"total": {"currency": "EURO"}})


def test_a_change_in_a_reference_is_a_change_in_the_schema():
    root = {"properties": {"total": {"$ref": "money"}}}
    old, new = (parsed(root, {"money": {"type": kind}}) for kind in ("string", "number"))
    assert new.problems_reading(old) == [
        "the field total may be a string, but the reader's type is number"
    ]


def test_nothing_is_fetched_from_a_server_or_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")  # whoever opened it would hang
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.json"
        for address in (url, pipe.as_uri(), str(pipe)):
            for schema in (
                {"$ref": address},
                {"$dynamicRef": f"{address}#a"},
                {"$id": address, "items": {"$ref": "b.json"}},
            ):
                with pytest.raises(InvalidSchema, match="not among the schema's references"):
                    parsed(schema)
            unused = parsed({"$schema": address, "$id": address, "$defs": {"a": {"$ref": url}}})
            assert unused.validator().is_valid(1)
            assert unused.problems_reading(unused) == []
        assert select.select([server], [], [], 0)[0] == []


def chain(length):
    links = {str(at): {"$ref": f"#/$defs/{at + 1}"} for at in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {}}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{", "not JSON"),
        ('"\\ud800"', "not JSON"),
        ("[]", "# must be a schema"),
        ({"properties": {"a": {"type": "text"}}}, "#/properties/a/type must be one or more of"),
        ({"properties": {"a": []}}, "#/properties/a must be a schema"),
        ({"required": True}, "#/required must be an array of names, but is true"),
        ({"pattern": "("}, "#/pattern must be a regular expression"),
        ({"multipleOf": 0}, "above 0"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        ({"$ref": "#/title", "title": "a"}, "must be a schema"),
        ({"$ref": "http://[/"}, "is no URI"),
        ({"anyOf": [{"$ref": "#"}], "oneOf": [{}]}, "refers to itself"),
        ({"anyOf": [{}], "oneOf": [{"$ref": "#"}]}, "refers to itself"),
        (chain(200), "more than 100 references"),
        ('{"minimum": 1e999999999}', "more than 400 digits"),
        pytest.param('{"not":' * 101 + "{}" + "}" * 101, "more than 100 deep", id="deep"),
        pytest.param("[" * 200_000, "more than 100 deep", id="very deep"),
        ({"anyOf": [{}] * 20_001}, "more than 20,000 subschemas"),
    ],
)
def test_a_bad_schema_is_refused_with_the_place_and_the_rule(schema, message):
    with pytest.raises(InvalidSchema, match=message):
        parsed(schema)
