"""Which Protobuf schema can read which."""

import pytest

from millweir.schemas.language import parse
from tests.support.protobuf import PROTO3, linked


def problems(writer, reader, syntax=PROTO3):
    old, new = (parse(linked(f"{syntax} message A {{ {body} }}")) for body in (writer, reader))
    return new.problems_reading(old)


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("int32 a = 1; string b = 2;", "uint64 renamed = 1; double c = 3;"),
        ("E a = 1; enum E { X = 0; Y = 1; }", "int32 a = 1;"),
        ("string a = 1;", "repeated bytes a = 1;"),
        ("int32 a = 1;", "optional int32 a = 1;"),
        ("int32 a = 1;", "repeated int32 a = 1;"),
        ("int32 a = 1;", "oneof o { int32 a = 1; int32 b = 2; }"),
        ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1; oneof p { int32 b = 2; }"),
        ("oneof o { int32 a = 1; int32 b = 2; }", ""),
        ("optional int32 a = 1; optional int32 b = 2;", "optional int32 a = 1;"),
        ("map<int32, A> a = 1; map<bool, A> b = 2;", "map<int64, A> renamed = 1;"),
        ("message B {} message C {}", "message C {} message D {} message B {}"),
    ],
)
def test_a_change_that_keeps_the_meaning_of_the_bytes_passes(writer, reader):
    assert problems(writer, reader) == []


@pytest.mark.parametrize(
    ("writer", "reader", "rule"),
    [
        ("int32 a = 1;", "sint32 a = 1;", "A.a (number 1) has the type int32 for the writer"),
        ("float a = 1;", "double a = 1;", "can't be read as the reader's double"),
        ("A a = 1;", "bytes a = 1;", "has the type A for the writer"),
        ("A a = 1; message B {}", "B a = 1; message B {}", "the reader's A.B"),
        ("map<int32, A> a = 1;", "map<string, A> a = 1;", "the reader's map<string, A>"),
        ("map<int32, A> a = 1;", "repeated A a = 1;", "has the type map<int32, A>"),
        ("repeated int32 a = 1;", "int32 a = 1;", "repeated for the writer and single for"),
        ("optional int32 a = 1;", "repeated int32 a = 1;", "a number must keep its label"),
        ("message B {}", "", "the message A.B may be written, but the reader lacks it"),
        ("message B { bool b = 3; }", "message B { A b = 3; }", "the field A.B.b (number 3)"),
        ("oneof o { A a = 1; A b = 2; }", "oneof o { A a = 1; }", "is in the writer's oneof o"),
        ("A a = 1; A b = 2;", "oneof o { A a = 1; A b = 2; }", "a and b of A may be written tog"),
    ],
)
def test_a_refusal_names_the_field_and_the_rule(writer, reader, rule):
    (problem,) = problems(writer, reader)
    assert rule in problem


def test_a_required_field_can_neither_come_nor_go():
    assert "is required by the reader" in problems("", "required bool a = 1;", "")[0]
    assert "is required by the writer" in problems("required bool a = 1;", "", "")[0]


def test_the_package_and_the_imported_messages_count():
    def order(package, kind):
        text = f'{PROTO3} package {package}; import "m"; message A {{ .Money total = 1; }}'
        return parse(linked(text, {"m": f"{PROTO3} message Money {{ {kind} cents = 1; }}"}))

    package, field = order("b", "string").problems_reading(order("a", "int64"))
    assert package.startswith("the package is a for the writer and b for the reader")
    assert field.startswith("the field Money.cents (number 1) has the type int64")
