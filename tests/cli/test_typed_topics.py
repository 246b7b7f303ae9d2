"""`produce --schema` and `consume --decode`, judged by Confluent's serializers."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from millweir.formats.durations import iso_text
from tests.support.typed import ITEM_PROTO, ITEMS, LANGUAGES, RICH, RICH_SCHEMA, avro, item_schema

SUFFIXES = {"avro": "avsc", "protobuf": "proto", "json": "json"}
RICH_JSON = (
    '{"id":"12345678-9abc-def0-1234-56789abcdef0","total":1234567890123456789012345678.90,'
    '"placed":"9999-12-30T23:59:59.999999Z","state":"PAID","photo":"/wA=","weight":"Infinity",'
    '"tags":{"n":9223372036854775807},"note":null}\n'
)
SALE = avro(
    ("code", "string"),
    ("n", "long"),
    ("price", {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}),
    ("day", {"type": "int", "logicalType": "date"}),
    ("at", {"type": "long", "logicalType": "timestamp-millis"}),
    ("paid", "boolean", {"default": False}),
    ("tags", ["null", {"type": "array", "items": "string"}]),
)


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("language", LANGUAGES)
def test_rows_go_both_ways_through_someone_elses_registry(own_cli, foreign, file, language):
    topic, url = foreign.create(), ("--schema-registry-url", foreign.url)
    schema = item_schema(language)
    text = f'syntax = "proto3"; package shop; {ITEM_PROTO}' if language == "protobuf" else schema
    rows = file("rows.csv", "id,item\n" + "".join(f"{i['id']},{i['item']}\n" for i in ITEMS))
    own_cli.text("produce", topic, rows, "--schema", file(f"s.{SUFFIXES[language]}", text), *url)
    assert foreign.read_typed(topic, language) == ITEMS
    foreign.send_typed(topic, schema, ITEMS, in_headers=True)
    printed = own_cli.text("consume", topic, "--decode", "--to", "end", *url)
    assert list(map(json.loads, printed.splitlines())) == ITEMS * 2


def test_decoded_json_is_exact_and_can_be_produced_again(own_cli, typed, file):
    topic = typed.create()
    typed.send_typed(topic, RICH_SCHEMA, [RICH])
    printed = own_cli.text("consume", topic, "--decode", "--to", "end")
    assert printed == RICH_JSON
    own_cli.text("produce", topic, file("rows.jsonl", printed), "--schema", "latest")
    first, second = typed.read(topic)
    assert first.value() == second.value()


def test_cells_are_converted_by_the_schema_and_one_misfit_sends_nothing(own_cli, typed, file):
    topic, schema = typed.create(), file("sale.avsc", SALE)
    table = (
        "code;n;price;day;at;paid;tags\n"
        '12-11-10;007;1.339,50;31.01.2030;2030-01-31 12:00;TRUE;"[""a""]"\n'
        ";9223372036854775807;2;01.02.2030;2030-02-01 00:00;;\n"
    )
    bad = file("bad.csv", table + "x;1;0,125;01.02.2030;2030-02-01 00:00;;\n")
    told = own_cli.error("produce", topic, bad, "--schema", schema)
    assert "line 4 does not fit the schema: the field price" in told
    assert "0 records were written" in told
    assert f"{topic}-value" not in typed.registry.get_subjects()
    own_cli.text("produce", topic, file("good.csv", table), "--schema", schema)
    first, second = (tuple(row.values()) for row in typed.read_typed(topic, "avro"))
    noon, midnight = datetime(2030, 1, 31, 12, tzinfo=UTC), datetime(2030, 2, 1, tzinfo=UTC)
    assert first == ("12-11-10", 7, Decimal("1339.50"), noon.date(), noon, True, ["a"])
    assert second == ("", 2**63 - 1, Decimal(2), midnight.date(), midnight, False, None)


@pytest.mark.parametrize(
    ("name", "schema", "row", "told"),
    [
        ("s.avsc", item_schema("avro"), '{"id": 1, "item": null}', "the field item"),
        ("s.avsc", item_schema("avro"), '{"id": 1, "item": "", "more": 1}', "more"),
        ("s.avsc", item_schema("avro"), '{"ID": 1, "item": ""}', "did you mean id?"),
        ("s.avsc", '{"type": "nothing"}', "{}", "s.avsc: "),
        ("s.txt", "", "{}", "end it in .avsc, .proto, .json"),
    ],
)
def test_a_bad_row_or_schema_is_named(own_cli, typed, file, name, schema, row, told):
    arguments = typed.create(), file("rows.jsonl", row), "--schema", file(name, schema)
    assert told in own_cli.error("produce", *arguments)


def test_whole_records_have_their_schemas_ids_and_an_unknown_one_stops(own_cli, typed):
    topic = typed.create()
    typed.send_typed(topic, item_schema("avro"), ITEMS[:1], key=('"string"', lambda _: "k"))
    typed.send(topic, [b"plain", b"\0\x7f\0\0\0"], key=(7).to_bytes(8))
    status, out, err = own_cli.run("consume", topic, "--decode", "--to", "end", "-o", "json")
    framed, plain = map(json.loads, out.splitlines())
    id = typed.registry.get_latest_version(f"{topic}-value").schema_id
    assert (framed["key"], framed["value"], framed["value_schema"]) == ("k", ITEMS[0], id)
    assert (plain["value"], plain["key_schema"], plain["value_schema"]) == ("plain", None, None)
    assert status == 1
    assert f"at offset 2 of {topic}-0, the value names the schema 2130706432" in err


def load(cli, typed, file, kind, cells, *flags):
    """What arrives for one column of cells, beside a column that proves a decimal comma."""
    topic, schema = typed.create(), file("s.avsc", avro(("x", kind), ("price", "double")))
    table = file("t.csv", "x;price\n" + "".join(f"{cell};2,5\n" for cell in cells))
    status, _, err = cli.run("produce", topic, table, "--schema", schema, *flags)
    return err if status else [row["x"] for row in typed.read_typed(topic, "avro")]


DATE = {"type": "int", "logicalType": "date"}
TIME = {"type": "int", "logicalType": "time-millis"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("long", {"1.000": 1000, "007": 7, "+2.000": 2000, "-00": 0, str(2**62): 2**62}),
        (["null", "double"], {"1.000": 1e3, "00,5": 0.5, "NA": None, "Infinity": float("inf")}),
        (DATE, {"31.01.2030 00:00": date(2030, 1, 31), "01.02.2030": date(2030, 2, 1)}),
        (TIME, {"9:30": time(9, 30), "12:05:01 am": time(0, 5, 1), "1:00 PM": time(13)}),
    ],
)
def test_no_cell_changes_how_another_is_read(own_cli, typed, file, kind, expected):
    assert load(own_cli, typed, file, kind, expected) == list(expected.values())


@pytest.mark.parametrize(
    ("kind", "cells", "told"),
    [
        (DATE, ["31/01/2030", "oops"], "line 3 does not fit the schema: the field x"),
        (DATE, ["31/01/2030", "31/01/2030 09:00"], "line 3 does not fit"),
        (DATE, ["31/01/2030", "01/31/2030"], "another order of day and month"),
        (TIME, ["13:00 PM"], "line 2 does not fit"),
        ("double", ["1.234,5", "#DIV/0!"], "line 3 does not fit the schema: the field x is '#DIV"),
        ("double", ["1,5", "2,5", "1.5"], "'1.5' on line 4 has another decimal mark"),
        ("long", ["1", "1,23457E+11"], "the field x is 1.23457E+11, which a spreadsheet has cut"),
        ("long", ["1", ""], "line 3 does not fit the schema: the field x is empty"),
    ],
)
def test_the_cell_at_fault_is_the_one_named(own_cli, typed, file, kind, cells, told):
    err = load(own_cli, typed, file, kind, cells)
    assert told in err
    assert "stays text" not in err


def test_a_typed_topic_takes_plain_values_only_when_asked_to(own_cli, typed, file):
    topic, rows = typed.create(), file("rows.jsonl", json.dumps(ITEMS[0]))
    typed.send_typed(topic, item_schema("avro"), ITEMS[:1])
    assert "pass --schema latest" in own_cli.error("produce", topic, rows)
    whole = own_cli.text("consume", topic, "--to", "end", "-o", "json")
    decoded = own_cli.text("consume", topic, "--to", "end", "-o", "json", "--decode")
    told = own_cli.error("produce", topic, file("decoded.jsonl", decoded), "--schema", "latest")
    assert "leave out --decode" in told
    own_cli.text("produce", topic, file("whole.jsonl", whole))
    own_cli.text("produce", topic, rows, "--schema", "none")
    first, copy, plain = (record.value() for record in typed.read(topic))
    assert (copy, json.loads(plain)) == (first, ITEMS[0])


@pytest.mark.parametrize(
    ("schema", "key"),
    [
        ('"long"', 7),
        ('"string"', "007"),
        (avro(("id", "long"), ("item", "string")), {"id": 7, "item": "tea"}),
    ],
)
def test_a_key_has_the_bytes_that_the_topics_producers_give_it(own_cli, typed, file, schema, key):
    topic, rows = typed.create(), file("rows.csv", "id,item\n007,tea\n")
    typed.send_typed(topic, item_schema("avro"), ITEMS[:1], key=(schema, lambda _: key))
    own_cli.text("produce", topic, rows, "--schema", "latest", "--key-field", "id")
    theirs, ours = typed.read(topic)
    assert ours.key() == theirs.key()


def test_checking_a_topics_name_points_to_its_values_subject(own_cli, typed, file):
    topic, schema = typed.create(), item_schema("avro")
    typed.send_typed(topic, schema, ITEMS[:1], key=('"string"', lambda _: "k"))
    told = own_cli.text("schema", "check", topic, file("s.avsc", schema))
    assert f"did you mean {topic}-value?" in told


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("rows.csv", "id,item\n17850.0,tea\n17850,tea\n-3.00,tea\n"),
        ("rows.jsonl", "\n".join(f'{{"id":{n},"item":""}}' for n in ("17850.0", 17850, "-3e0"))),
    ],
)
def test_a_whole_number_is_one_key_however_it_is_spelled(own_cli, typed, file, name, rows):
    topic, schema = typed.create(), file("s.avsc", item_schema("avro"))
    own_cli.text("produce", topic, file(name, rows), "--schema", schema, "--key-field", "id")
    assert [each.key() for each in typed.read(topic)] == [b"17850", b"17850", b"-3"]


def test_a_json_schemas_value_is_printed_as_it_was_sent(own_cli, typed):
    topic, id = typed.create(), "ABCDEF78-9ABC-DEF0-1234-56789ABCDEF0"
    properties = {"id": {"type": "string", "format": "uuid"}, "n": {"type": "number"}}
    schema = json.dumps({"title": "Order", "type": "object", "properties": properties})
    typed.send_typed(topic, schema, [{"id": id, "n": 1}])
    typed.send(topic, [typed.read(topic)[0].value()[:5] + b'{\n  "n": 1.50E3,\n  "s": "a b"\n}'])
    printed = own_cli.text("consume", topic, "--decode", "--to", "end")
    assert printed == f'{{"id":"{id}","n":1}}\n{{"n":1.50E3,"s":"a b"}}\n'


def test_a_duration_is_spelled_as_in_a_table_and_read_back(own_cli, typed, file):
    text = """syntax = "proto3"; import "google/protobuf/duration.proto";
        message Run { google.protobuf.Duration took = 1; }"""
    micros = iso_text(pa.array([-1_500_000, -1, 0, 90_000 * 10**6], pa.duration("us")))
    nanos = iso_text(pa.array([-1, 10**9 + 1], pa.duration("ns")))
    rows = "".join(f'{{"took":"{each}"}}\n' for each in (*micros, *nanos))
    topic = typed.create()
    own_cli.text("produce", topic, file("rows.jsonl", rows), "--schema", file("s.proto", text))
    assert own_cli.text("consume", topic, "--decode", "--to", "end") == rows


def test_framed_values_get_one_hint_at_decode_and_numbers_none(own_cli, typed):
    topic, numbers = typed.create(2), typed.create()
    typed.send_typed(topic, item_schema("json"), ITEMS[:1])
    typed.send(topic, [typed.read(topic)[0].value()], partition=1)
    typed.send(numbers, [(2**24).to_bytes(8)])
    assert own_cli.run("consume", topic, "--to", "end")[2].count("--decode") == 1
    assert own_cli.run("consume", numbers, "--to", "end")[2] == ""
