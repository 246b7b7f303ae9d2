"""Protobuf schemas in both spellings, with Google's compiler as the judge."""

import base64
import os
import re
from importlib import import_module

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from millweir.schemas.language import parse
from millweir.schemas.protobuf.built_in import BUILT_IN
from millweir.schemas.protobuf.options import with_extensions
from millweir.schemas.schema import InvalidSchema
from tests.schemas.protobuf.examples import ALL
from tests.support.protobuf import PROTO3, compiled, in_base64, linked


def parsed(text, imports=()):
    return parse(linked(text, imports))


def plain(descriptor, pool):
    """As dicts and lists, with options by their values, and without what `protoc` adds."""
    if hasattr(descriptor, "ListFields"):
        if descriptor.DESCRIPTOR.name.endswith("Options"):
            return with_extensions(descriptor, pool)
        fields = (each for each in descriptor.ListFields() if each[0].name != "json_name")
        return {
            field.name: [plain(x, pool) for x in value] if field.is_repeated else plain(value, pool)
            for field, value in fields
        }
    return "default" if descriptor == "own.proto" else descriptor


@pytest.mark.parametrize("text", ALL.values(), ids=ALL)
def test_text_and_descriptor_are_one_schema_and_protoc_agrees(text):
    schema = parsed(text)
    expected = plain(compiled(text)[-1], schema.pool)
    served = FileDescriptorProto.FromString(base64.b64decode(schema.formatted("serialized")))
    assert plain(served, schema.pool) == expected
    assert plain(compiled(schema.canonical())[-1], schema.pool) == expected
    for other in (
        in_base64(compiled(text)[-1]),
        schema.formatted("serialized"),
        schema.canonical(),
    ):
        assert parsed(other).canonical() == schema.canonical() == schema.formatted("other")
    assert ('json_name = "ID"' in schema.canonical()) == ("json_name" in text)


def test_an_option_is_the_same_whether_or_not_its_generated_code_is_loaded():
    import_module("confluent_kafka.schema_registry.confluent.meta_pb2")
    serialized = in_base64(compiled(ALL["proto3"])[-1])
    assert '{ params: { key: "precision" value: "9" } params:' in parsed(serialized).canonical()


def test_normalizing_sorts_all_but_the_messages():
    one = parsed(PROTO3 + "message B { int32 b = 2; int32 a = 1; } message A {}")
    other = parsed(PROTO3 + "message B { int32 a = 1; int32 b = 2; } message A {}")
    assert one.canonical() != other.canonical()
    assert one.canonical(normalize=True) == (
        'syntax = "proto3";\n\nmessage B {\n  int32 a = 1;\n  int32 b = 2;\n}\n\nmessage A {\n}\n'
    )


def test_a_nested_message_keeps_its_position_for_clients_that_count_in_the_text():
    text = PROTO3 + "message A { map<int32, A> x = 1; message B {} map<bool, B> y = 2; }"
    stored = parsed(text).canonical()
    assert re.findall(r"message (\w+)", stored) == ["A", "XEntry", "B"]
    assert "map<bool, .A.B> y = 2;" in stored
    assert parsed(stored).file.message_type[0] == parsed(text).file.message_type[0]


def test_references_are_imported_in_either_spelling_and_only_public_ones_pass_on():
    money = PROTO3 + "package m; message Money { int64 cents = 1; }"
    order = PROTO3 + 'import "../mid"; message Order { m.Money total = 1; }'
    imports = {"m.proto": in_base64(compiled(money)[-1]), "../mid": 'import public "m.proto";'}
    assert ".m.Money total" in parsed(order, imports).canonical()
    with pytest.raises(InvalidSchema, match=r"m\.Money, which is not defined or imported"):
        parsed(order, imports | {"../mid": 'import "m.proto";'})
    with pytest.raises(InvalidSchema, match=r"in the reference m\.proto, line 1: expected a name"):
        parsed(order, imports | {"m.proto": "message {"})


def test_every_built_in_import_loads_and_confluent_s_options_need_none():
    parsed("".join(f'import "{name}";' for name in sorted(BUILT_IN)))
    text = PROTO3 + 'message A { int32 a = 1 [(confluent.field_meta).tags = "PII"]; }'
    assert 'import "confluent/meta.proto";' in parsed(text).canonical()


def test_an_import_never_opens_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe.proto")  # whoever opened it would hang
    for name in ("pipe.proto", f"{tmp_path}/pipe.proto", "google/type/../../pipe.proto"):
        for text in (f'import "{name}";', in_base64(FileDescriptorProto(dependency=[name]))):
            with pytest.raises(InvalidSchema, match="is not built in, nor among the schema's ref"):
                parsed(text)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("int32 b = 2 }", "expected ';', but found '}'"),
        ("strin b = 2;", "A.b needs the type strin, which is not defined or imported"),
        ("Aa b = 2; message Aaa {}", "did you mean Aaa?"),
        ("int32 b = 1;", "A.b has the number 1, which a has already"),
        ("int32 a = 2;", "A.a is defined twice"),
        ("int32 b = 0;", "0 is not between 1 and 536870911"),
        ("int32 b = 19000;", "which is reserved"),
        ("reserved 2 to 9, 3; int32 b = 5;", "A.b has the number 5, which is reserved"),
        ('reserved "b"; int32 b = 5;', "A.b has a name that is reserved"),
        ("required int32 b = 2;", "can't be required in proto3"),
        ("int32 b = 2 [default = 1];", "can't have a default in proto3"),
        ("map<float, A> b = 2;", "needs a key that is an integer, a bool or a string"),
        ("oneof o { repeated int32 b = 2; }", "a field of a oneof can't be repeated"),
        ("oneof o {}", "A.o has no field"),
        ("enum E { ONE = 1; }", "A.ONE must be 0"),
        ("enum E { X = 0; Y = 0; }", "A.Y has the number 0, which X has already"),
        ("string b = 2 [packed = true];", "can't be packed"),
        ("option (mine) = 1;", "the option (mine) is not defined or imported"),
        ("option deprecated = 7;", "the option deprecated can't be set"),
        ("option unheard_of = 7;", 'no field named "unheard_of"'),
        ('reserved "\\q";', "an escape that Protobuf lacks"),
        ("/* and so on", "/* is never closed"),
        ("message B { " * 32, "nested more than 32 deep"),
        ("option (a) = " + "{ a " * 33, "nested more than 32 deep"),
    ],
)
def test_a_mistake_is_named_with_its_line(body, cause):
    with pytest.raises(InvalidSchema, match=f"^line 4: .*{re.escape(cause)}"):
        parsed(f"{PROTO3}\n/* two\nlines */ message A {{ int32 a = 1;\n{body}\n}}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "the schema is empty"),
        ("abcd", "base64, but not of a file descriptor"),
        ('{"type": "record"}', "line 1: expected message, enum"),
        ("message A { int32 a = 1; }", 'is `syntax = "proto3";` missing'),
        (in_base64(FileDescriptorProto(message_type=[{"name": "A {} message B"}])), "name"),
    ],
)
def test_what_is_no_schema_is_refused(text, cause):
    with pytest.raises(InvalidSchema, match=cause):
        parsed(text)
