"""Topics of rows: with a schema in the registry, or as plain JSON."""

import json
import logging
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.type.money_pb2 import Money

from millweir.failure import MillweirError
from tests.support.registry import record
from tests.support.sink_connector import KINDS

PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AT = {"type": "long", "logicalType": "timestamp-micros"}


def send(topics, topic, keys, values, *pairs):
    producer = topics.producer()
    for key, value in pairs:
        headers = []
        key = keys and keys(key, SerializationContext(topic, MessageField.KEY, headers))
        value = values(value, SerializationContext(topic, MessageField.VALUE, headers))
        producer.produce(topic, value, key, headers=headers)
    assert producer.flush(60) == 0


@pytest.fixture
def registry(shared_broker):
    with SchemaRegistryClient({"url": shared_broker.schema_registry_url}) as client:
        yield client


@pytest.mark.millweir_only
@pytest.mark.parametrize("kind", KINDS)
def test_an_avro_topic_brings_its_types_its_keys_and_its_later_versions(
    topics, sink_to, registry, kind
):
    sink, at = sink_to(kind, topic := topics.create(), key=["id"]), datetime.max.replace(tzinfo=UTC)
    keys = AvroSerializer(registry, '"long"')
    columns = {"price": {"type": PRICE}, "at": {"type": AT}, "code": {"type": "string"}}
    first = {"n": 1, "price": Decimal("1.50"), "at": at, "code": "2020-01-02"}
    send(
        topics,
        topic,
        keys,
        AvroSerializer(registry, record("n", **columns)),
        (1, first),
        (2, first),
    )
    sink.copy()
    later = record(
        n={"type": "long"}, **columns, note={"type": ["null", "string"], "default": None}
    )
    in_header = AvroSerializer(
        registry, later, conf={"schema.id.serializer": header_schema_id_serializer}
    )
    send(topics, topic, keys, in_header, (3, first | {"n": 2**40, "note": "new"}), (2, None))
    rest = Decimal("1.50"), at, "2020-01-02"
    assert sink.rows() == [(1, *rest, 1, None), (2**40, *rest, 3, "new")]


@pytest.mark.millweir_only
def test_protobuf_and_json_schema_are_read_from_someone_elses_registry(
    topics, sink_to, start_broker
):
    url = start_broker().schema_registry_url
    schema = {"title": "Price", "type": "object", "properties": {"day": {"type": "string"}}}
    with SchemaRegistryClient({"url": url}) as registry:
        for kind, values, value, expected in (
            ("parquet", ProtobufSerializer(Money, registry), Money(units=3), ("", 3, 0)),
            (
                "delta",
                JSONSerializer(json.dumps(schema), registry),
                {"day": "2020-01-02"},
                ("2020-01-02",),
            ),
        ):
            send(topics, topic := topics.create(), None, values, (None, value))
            assert sink_to(kind, topic, schema_registry_url=url).rows() == [expected]


@pytest.mark.parametrize("kind", KINDS)
def test_json_columns_are_added_and_widened_with_no_value_changed(topics, sink_to, kind):
    sink = sink_to(kind, topic := topics.create(), columns={"late": "date"})
    topics.send(topic, [{"n": 1, "unset": None}])
    sink.copy()
    topics.send(topic, [{"n": 2.5, "unset": 7, "new": [1]}])
    assert sink.rows() == [(None, 1.0, None, None), (None, 2.5, 7, [1])]


def test_a_tombstone_deletes_by_a_key_of_any_form(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create(), key=["id"])
    ids = ["plain", 'a "quoted\\', "7", "object", "wrapped", "kept"]
    topics.send(topic, [{"id": id} for id in ids])
    for key in (*ids[:3], '{"id": "object"}', '{"schema": {}, "payload": {"id": "wrapped"}}', None):
        topics.send(topic, [None], key=key)
    assert sink.rows() == [("kept",)]


def test_an_existing_postgres_table_reads_json_by_its_own_types(topics, sink_to):
    sink = sink_to("postgres", topic := topics.create())
    columns = "n int, at timestamp, price numeric, data bytea[]"
    sink.table.database.execute(f"CREATE TABLE {sink.table.sql_name} ({columns})")
    for n, digits in enumerate(("", ".000000001")):
        at = f"2030-07-01T12:00:00{digits}+02:00"
        topics.send(topic, [f'{{"n": {n}, "at": "{at}", "price": 0.10, "data": ["Af8="]}}'])
        sink.copy()
    row = datetime(2030, 7, 1, 10), Decimal("0.10"), [b"\x01\xff"]
    assert sink.table.rows() == [(0, *row), (1, *row)]


def test_what_postgres_refuses_is_a_dead_letter_that_is_counted(topics, sink_to, caplog):
    sink, dead = sink_to("postgres", topic := topics.create(2), key=["id"]), topics.create()
    columns = "id smallint PRIMARY KEY, s text UNIQUE CHECK (s <> '')"
    sink.table.database.execute(f"CREATE TABLE {sink.table.sql_name} ({columns})")
    bad = [{"id": 2, "s": "a\0"}, {"id": 2**20, "s": "b"}, {"id": 3, "s": ""}, {"id": 4, "s": "a"}]
    topics.send(
        topic, [{"id": 1, "s": "a"}, *bad, {"s": "no key"}, {"id": 5, "s": "c"}], partition=1
    )
    with pytest.raises(MillweirError, match=f"at offset 5 of {topic}-1, the field id"):
        sink.copy()
    with caplog.at_level(logging.WARNING):
        assert sink.rows(dead_letter_topic=dead) == [(1, "a"), (5, "c")]
    letters = [json.loads(each.value()) for each in topics.read(dead)]
    assert sorted(letters, key=str) == sorted([*bad, {"s": "no key"}], key=str)
    assert f"set 5 dead letters aside in {dead}; at offset 1 of partition 1" in caplog.text
    sink.copy()
    assert sink.context.dead_letters == 5
    assert not sink.table.leftovers()
