"""What Confluent's serializers write reads as one table, and they can read what we write."""

import json
import pickle
import re
import struct
from decimal import Decimal

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import record_subject_name_strategy
from confluent_kafka.serialization import MessageField

from millweir.client.brokers import Brokers
from millweir.client.registry import RegistryRefused, RegistryUnavailable, registry_of
from millweir.failure import MillweirError
from millweir.formats.choice import detect_format, value_format
from millweir.formats.registry.writer import RegistryWriter
from millweir.records.arrow import HEADERS_TYPE
from millweir.testing.reserved_port import ReservedPort
from tests.support.typed import ITEMS, LANGUAGES, RICH, RICH_SCHEMA, avro, item_schema, protobuf

BY_RECORD = {"subject.name.strategy": record_subject_name_strategy}


class Topic:
    """Records as they would be fetched. Only their schemas reach the broker."""

    def __init__(self, typed, registry):
        self.name, self.typed, self.registry, self.rows = typed.prefix, typed, registry, []

    def add(self, schema, value, in_headers=False, **conf):
        headers = [("trace", b"t")] if in_headers else None
        self.add_bytes(
            self.typed.serialize(self.name, schema, value, headers=headers, **conf), headers
        )

    def add_bytes(self, value, headers=None, key=None):
        self.rows.append({"key": key, "value": value, "headers": headers})

    def records(self):
        columns = pa.schema({"key": pa.binary(), "value": pa.binary(), "headers": HEADERS_TYPE})
        skipped = {"value": b"x", "headers": [("__value_schema_id", b"x")]}
        return pa.RecordBatch.from_pylist([skipped, *self.rows], columns)[1:]

    def detected(self, part="value"):
        return detect_format(self.records(), self.registry, part=part, topics=[self.name])

    def read(self, fields=None, strict=True, warns=False):
        format = value_format("registry", self.registry, topics=[self.name], warns=warns)
        values = format.values(self.records())
        if fields is None:
            inference = format.inference()
            inference.add(values)
            fields = inference.fields
        rows, self.problems = format.parser(pa.schema(fields), strict=strict).parse(values)
        rows.validate(full=True)
        self.type = rows.type
        return rows.to_pylist()


@pytest.fixture
def topic(typed):
    return Topic(typed, registry_of(Brokers(typed.bootstrap)))


@pytest.mark.parametrize("language", LANGUAGES)
def test_both_framings_and_plain_json_are_read_in_order(topic, language):
    topic.add_bytes(b'{"id": 0, "plain": true}')
    for n in range(4):
        topic.add(item_schema(language), ITEMS[n % 2], in_headers=n >= 2)
        topic.add_bytes(None, topic.rows[-1]["headers"])
    assert topic.detected() == "registry"
    one, two = (item | {"plain": None} for item in ITEMS)
    assert topic.read() == [{"id": 0, "item": None, "plain": True}, *[one, None, two, None] * 2]
    assert topic.problems == {}


def test_avro_versions_are_one_table_with_defaults_renames_and_dropped_fields(topic):
    def lines(*fields):
        return "lines", {"type": "array", "items": json.loads(avro(*fields, name="Line"))}

    first = avro(
        ("n", "int"), ("name", "string"), ("old", "string"), lines(("a", "int"), ("b", "int"))
    )
    second = avro(
        ("n", "long"),
        ("full_name", "string", {"aliases": ["name"]}),
        ("currency", "string", {"default": "EUR"}),
        lines(("a", "int"), ("c", "int", {"default": 7})),
    )
    topic.add(first, {"n": 1, "name": "Ada", "old": "kept", "lines": [{"a": 1, "b": 2}]})
    topic.add(
        second, {"n": 2**40, "full_name": "Bo", "currency": "NOK", "lines": [{"a": 3, "c": 4}]}
    )
    assert [tuple(row.values()) for row in topic.read()] == [
        (1, "Ada", "EUR", [{"a": 1, "c": 7, "b": 2}], "kept"),
        (2**40, "Bo", "NOK", [{"a": 3, "c": 4, "b": None}], None),
    ]
    assert topic.type.names == ["n", "full_name", "currency", "lines", "old"]
    # The columns of a stream that began before the change
    assert topic.read({"name": pa.string()}, strict=False) == [{"name": "Ada"}, {"name": "Bo"}]
    both = topic.read({"name": pa.string(), "full_name": pa.string()}, strict=False)
    assert both == [{"name": name, "full_name": name} for name in ("Ada", "Bo")]
    assert topic.read({"n": pa.int32()}, strict=False) == [{"n": 1}, None]
    assert topic.problems == {1: f"the field n is {2**40}, which does not fit the type int32"}


def test_a_field_that_became_a_union_is_read_in_the_new_shape(topic):
    topic.add(avro(("ref", "string")), {"ref": "a"})
    topic.add(avro(("ref", ["string", "long"])), {"ref": 5})
    assert [list(row["ref"].values()) for row in topic.read()] == [["a", None], [None, 5]]


def test_protobuf_fields_are_known_by_number_and_messages_by_their_indexes(topic):
    first = "message Order { string name = 1; } message Refund { int32 cents = 1; }"
    second = first.replace("name = 1;", "full_name = 1; int32 n = 2;")
    topic.add(protobuf(first), {"name": "Ada"})
    topic.add(protobuf(first, "Refund"), {"cents": 5})
    topic.add(protobuf(first), {})
    topic.add(protobuf(second), {"full_name": "Bo", "n": 1})
    rows = [tuple(row.values()) for row in topic.read()]
    assert topic.type.names == ["full_name", "n", "cents"]
    assert rows == [("Ada", 0, None), (None, None, 5), ("", 0, None), ("Bo", 1, None)]
    names = [row["name"] for row in topic.read({"name": pa.string()}, strict=False)]
    assert names == ["Ada", None, "", "Bo"]


def test_subjects_may_be_named_after_the_records_and_have_other_languages(topic):
    name = "".join(filter(str.isalnum, topic.name))
    topic.add(avro(("id", "int"), name=name), {"id": 1}, **BY_RECORD)
    with_default = avro(("id", "int"), ("unit", "string", {"default": "kg"}), name=name)
    topic.add(with_default, {"id": 2, "unit": "g"}, **BY_RECORD)
    topic.add(protobuf("message Order { string id = 1; }"), {"id": "007"})
    assert [tuple(row.values()) for row in topic.read()] == [("1", "kg"), ("2", "g"), ("007", None)]


def test_a_field_without_a_column_is_a_misfit_or_a_warning_if_asked(topic, caplog):
    topic.add(item_schema("avro"), ITEMS[1])
    topic.add_bytes(b'{"id": 3, "extra": 1}')
    assert topic.read({"id": pa.int64()}) == [None, None]
    assert list(topic.problems.values()) == [
        f"the field {name} is not in the schema" for name in ("item", "extra")
    ]
    assert topic.read({"id": pa.int64()}, strict=False) == [{"id": 2}, {"id": 3}]
    assert not caplog.text
    assert topic.read({"id": pa.int64()}, strict=False, warns=True) == [{"id": 2}, {"id": 3}]
    assert " has item" in caplog.text
    assert "the field extra" in caplog.text


@pytest.mark.parametrize("language", LANGUAGES)
def test_damaged_values_and_unknown_ids_are_misfits_among_good_ones(topic, language):
    topic.add(item_schema(language), ITEMS[1])
    good = topic.rows[0]["value"]
    for bad in (good[:-3], good[:5] + b"\x7f", good[:5] + b"\xff", good[:3], b"", b"\0\x7f\0\0\0"):
        topic.add_bytes(bad)
    topic.add_bytes(good)
    assert topic.read() == [ITEMS[1], *[None] * 6, ITEMS[1]]
    assert list(topic.problems) == [1, 2, 3, 4, 5, 6]
    assert "the schema 2130706432, which the registry does not have" in topic.problems[6]


def test_a_registry_that_does_not_answer_is_an_error_and_no_misfit(topic):
    topic.add(item_schema("avro"), ITEMS[0])
    port = ReservedPort()
    brokers = Brokers(topic.typed.bootstrap, timeout_s=0.2)
    topic.registry = registry_of(brokers, f"http://{port.address}")
    with pytest.raises(RegistryUnavailable):
        topic.read({"id": pa.int64()})
    port.release()


def test_numbers_that_begin_with_a_zero_byte_are_not_framed(topic):
    # As a big-endian long, this other topic's value is a number of some millions.
    lookalike = topic.typed.serialize(f"{topic.name}-other", '"long"', 100_000)
    assert len(lookalike) == 8
    for key in (struct.pack(">i", 7), struct.pack(">q", 7), lookalike):
        topic.rows = []
        topic.add_bytes(key, key=key)
        assert (topic.detected("key"), topic.detected()) == ("json", "json")
    topic.rows[0]["key"] = topic.typed.serialize(topic.name, '"long"', 100_000, MessageField.KEY)
    assert topic.detected("key") == "registry"
    topic.add_bytes(None, key=b"plain")
    assert topic.detected("key") == "json"


def test_captured_changes_stay_plain_json(topic):
    topic.add(item_schema("json"), ITEMS[0], in_headers=True)
    topic.rows[0]["headers"].append(("millweir.epoch", b"1"))
    assert topic.detected() == "json"


@pytest.mark.parametrize("language", LANGUAGES)
def test_rows_get_a_schema_that_confluents_deserializers_read(typed, topic, language):
    name, rows = typed.create(), pa.RecordBatch.from_pylist(ITEMS)
    writer = RegistryWriter.of(topic.registry, f"{name}-value", list(rows.schema), language.upper())
    values, problems = pickle.loads(pickle.dumps(writer)).encode(rows)
    typed.send(name, values.to_pylist())
    assert (typed.read_typed(name, language), problems) == (ITEMS, {})


def test_rows_follow_the_subjects_schema_or_add_a_version_that_it_allows(typed, topic):
    name = typed.create()
    typed.send_typed(name, RICH_SCHEMA, [RICH])
    row = {k: v for k, v in RICH.items() if k != "note"} | {"id": str(RICH["id"])}
    columns = pa.RecordBatch.from_pylist([row]).schema
    columns = columns.set(1, pa.field("total", pa.decimal128(38, 4)))
    columns = columns.set(6, pa.field("tags", pa.map_(pa.string(), pa.int64())))
    rows = [row, row | {"total": Decimal("0.001")}, row | {"state": "LOST"}]
    writer = RegistryWriter.of(topic.registry, f"{name}-value", list(columns))
    values, problems = writer.encode(pa.RecordBatch.from_pylist(rows, columns))
    assert [why.split()[2] for _, why in sorted(problems.items())] == ["total", "state"]
    typed.send(name, values.drop_null().to_pylist())
    assert typed.read_typed(name, "avro") == [RICH, RICH]
    assert typed.registry.get_versions(f"{name}-value") == [1]

    subject, one = f"{topic.name}-value", [pa.field("n", pa.int64())]
    first = RegistryWriter.of(topic.registry, subject, one)
    assert (
        RegistryWriter.of(topic.registry, subject, [*one, pa.field("more", pa.string())]) != first
    )
    with pytest.raises(RegistryRefused):
        RegistryWriter.of(
            topic.registry, subject, [pa.field("n", pa.bool_()), pa.field("x", pa.bool_())]
        )


def test_a_derived_protobuf_schema_keeps_its_numbers(typed, topic):
    def numbers(subject, *names):
        fields = [pa.field(name, pa.string()) for name in names]
        linked = RegistryWriter.of(topic.registry, subject, fields, "PROTOBUF").linked
        return re.findall(r"(\w+) = (\d+)", linked.schema.text)

    assert numbers(topic.name, "a", "b") == [("a", "1"), ("b", "2")]
    assert numbers(topic.name, "c", "b") == [("a", "1"), ("b", "2"), ("c", "3")]
    topic.add(protobuf("message Order { string a = 2; }"), {})
    with pytest.raises(MillweirError, match=r"lacks b, .* numbers of their own"):
        numbers(f"{topic.name}-value", "a", "b")


def test_protobufs_times_have_nanoseconds_only_where_the_values_do(topic):
    time = "google.protobuf.Timestamp"
    order = protobuf(
        f'import "google/protobuf/timestamp.proto"; message Order {{ {time} a = 1; {time} b = 2; }}'
    )
    topic.add(order, {"a": {"nanos": 1000}, "b": {"nanos": 1}})
    assert topic.read({"b": pa.string()}, strict=False) == [{"b": "1970-01-01T00:00:00.000000001Z"}]
    topic.read()
    assert ([field.type.unit for field in topic.type], topic.problems) == (["us", "ns"], {})


def test_members_that_a_json_schema_does_not_name_are_not_lost(topic):
    at = {"type": "object", "properties": {"city": {"type": "string"}}}
    schema = json.dumps({"title": "Open", "type": "object", "properties": {"at": at}})
    topic.add(schema, order := {"at": {"city": "Oslo", "floor": 3}, "paid": True})
    assert topic.read() == [order]
    assert topic.read({"at": pa.struct({"city": pa.string()}), "paid": pa.bool_()}) == [None]
    assert topic.problems == {0: "the field at.floor is not in the schema"}


def test_members_that_a_json_schema_does_not_name_can_be_written_in_it(typed, topic):
    name = typed.create()
    at = {"type": "object", "properties": {"city": {"type": "string"}}}
    schema = {"title": "Open", "type": "object", "properties": {"at": at}}
    typed.send_typed(name, json.dumps(schema), [order := {"at": {"city": "Oslo", "floor": 3}}])
    rows = pa.RecordBatch.from_pylist([order])
    writer = RegistryWriter.of(topic.registry, f"{name}-value", list(rows.schema))
    typed.send(name, writer.encode(rows).values.to_pylist())
    assert typed.read_typed(name, "json") == [order, order]
    assert typed.registry.get_versions(f"{name}-value") == [1]

    at |= {"additionalProperties": False, "properties": {"town": {"type": "string"}}}
    topic.add(json.dumps(schema | {"title": "Closed"}), {})
    typed.registry.set_compatibility(f"{topic.name}-value", "FULL")
    with pytest.raises(RegistryRefused, match=r"lacks at\.city, at\.floor"):
        RegistryWriter.of(topic.registry, f"{topic.name}-value", list(rows.schema))
