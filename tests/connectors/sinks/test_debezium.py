"""Changes as Debezium sends them, with a schema or without one, and as release 0.1 did."""

import base64
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer

from millweir.failure import MillweirError
from millweir.schemas.captured import UNAVAILABLE
from tests.connectors.sinks.test_rows import send
from tests.support.sink_connector import KINDS

DECIMAL = {"scale": "2", "connect.decimal.precision": "9"}
VARIABLE = [{"type": "int32", "field": "scale"}, {"type": "bytes", "field": "value"}]
# By column: Connect's type, its name, what else it has, a value as it is sent, and as it is meant.
COLUMNS = {
    "id": ("int32", None, {}, 1, 1),
    "price": (
        "bytes",
        "org.apache.kafka.connect.data.Decimal",
        {"parameters": DECIMAL},
        b"\xfc\x19",
        Decimal("-9.99"),
    ),
    "any": (
        "struct",
        "io.debezium.data.VariableScaleDecimal",
        {"fields": VARIABLE},
        {"scale": 3, "value": b"\x04\xce"},
        "1.230",
    ),
    "day": ("int32", "io.debezium.time.Date", {}, -1, date(1969, 12, 31)),
    "clock": ("int64", "io.debezium.time.MicroTime", {}, 1, time(0, 0, 0, 1)),
    "millis": ("int64", "io.debezium.time.Timestamp", {}, 1000, datetime(1970, 1, 1, 0, 0, 1)),
    "micros": ("int64", "io.debezium.time.MicroTimestamp", {}, 1, datetime(1970, 1, 1, 0, 0, 0, 1)),
    "zoned": (
        "string",
        "io.debezium.time.ZonedTimestamp",
        {},
        "2030-01-01T00:00:00.000000Z",
        datetime(2030, 1, 1, tzinfo=UTC),
    ),
    "took": ("int64", "io.debezium.time.MicroDuration", {}, -1500000, "PT-1.500000S"),
    "bits": (
        "bytes",
        "io.debezium.data.Bits",
        {"parameters": {"length": "10"}},
        b"\x01\x01",
        "0100000001",
    ),
    "body": ("string", None, {}, "2020-01-02", "2020-01-02"),
    "data": ("bytes", None, {}, b"\0\xff", b"\0\xff"),
    "list": ("array", None, {"items": {"type": "int32"}}, [1], [1]),
}
SENT = {name: each[3] for name, each in COLUMNS.items()}
MEANT = tuple(each[4] for each in COLUMNS.values())
WITHHELD = {"body": UNAVAILABLE, "data": UNAVAILABLE.encode(), "list": list(UNAVAILABLE.encode())}


def struct(name, fields, **more):
    return {"type": "struct", "name": name, "fields": fields, **more}


ROW = [
    {"type": kind, "field": field, "optional": True, **more} | ({"name": name} if name else {})
    for field, (kind, name, more, _, _) in COLUMNS.items()
]
ENVELOPE = struct(
    "Envelope",
    [
        *(struct("Value", ROW, field=each, optional=True) for each in ("before", "after")),
        struct("Source", [{"type": "int64", "field": "lsn"}], field="source"),
        {"type": "string", "field": "op"},
    ],
)
KEY = struct("Key", ROW[:1])


def as_avro(schema, named):
    """As Confluent's converter maps Connect's types."""
    kind, name = schema["type"], schema.get("name")
    avro = {"type": {"int32": "int", "int64": "long", "struct": "record"}.get(kind, kind)}
    avro |= (
        {"connect.name": name, "connect.parameters": schema.get("parameters", {})} if name else {}
    )
    if kind == "array":
        avro["items"] = as_avro(schema["items"], named)
    if schema.get("parameters") == DECIMAL:
        avro |= {"logicalType": "decimal", "precision": 9, "scale": 2}
    if kind == "struct":
        fields = [{"name": f["field"], "type": as_avro(f, named)} for f in schema["fields"]]
        avro = name if name in named else avro | {"name": name, "fields": fields}
        named.add(name)
    return ["null", avro] if schema.get("optional") else avro


def as_json(schema):
    def encode(payload, _):
        wrapped = {"schema": schema, "payload": payload}
        return payload and json.dumps(wrapped, default=lambda data: base64.b64encode(data).decode())

    return encode


def change(op, row=None, lsn=1, before=None):
    key = {"id": (row or before)["id"]}
    return key, {"before": before, "after": row, "source": {"lsn": lsn}, "op": op}


@pytest.fixture(params=["json", pytest.param("avro", marks=pytest.mark.millweir_only)])
def converters(request, shared_broker):
    if request.param == "json":
        yield as_json(KEY), as_json(ENVELOPE)
        return
    with SchemaRegistryClient({"url": shared_broker.schema_registry_url}) as registry:
        yield [AvroSerializer(registry, json.dumps(as_avro(s, set()))) for s in (KEY, ENVELOPE)]


@pytest.mark.parametrize("kind", KINDS)
def test_values_arrive_as_their_schema_means_them_and_withheld_ones_stay(
    topics, sink_to, converters, kind
):
    sink = sink_to(kind, topic := topics.create())
    others = [SENT | {"id": id, "body": f"of {id}"} for id in (2, 3)]
    send(topics, topic, *converters, change("r", SENT), change("c", others[0]))
    sink.copy()
    touched = [change("u", SENT | WITHHELD | {"id": id}) for id in (1, 3, 3)]
    deleted = change("d", before=dict.fromkeys(SENT) | {"id": 2})
    send(topics, topic, *converters, change("c", others[1]), *touched, deleted, ({"id": 2}, None))
    sink.copy()
    if kind == "postgres":
        [found] = sink.table.database.execute(
            f"SELECT t::text FROM {sink.table.sql_name} t WHERE id = 1"
        )
        assert found[0] == (
            '(1,-9.99,1.230,1969-12-31,00:00:00.000001,"1970-01-01 00:00:01","1970-01-01 00:00:00'
            '.000001","2030-01-01 00:00:00+00",-00:00:01.5,0100000001,2020-01-02,"\\\\x00ff",{1})'
        )
        assert sink.table.types()["any"] == "numeric"
    else:
        assert list(map(str, sink.table.rows()[0])) == list(map(str, MEANT))
    assert [(row[0], *row[-3:]) for row in sink.table.rows()] == [
        (1, *MEANT[-3:]),
        (3, "of 3", *MEANT[-2:]),
    ]
    send(topics, topic, *converters, change("u", SENT | WITHHELD | {"id": 9}))
    with pytest.raises(MillweirError, match="lacks a large value that this sink has not seen"):
        sink.copy()


def event(topics, topic, op, lsn, partition=0, key=("id",), before=None, **row):
    value = {"op": op, "source": {"lsn": lsn}, "before": before, "after": row or None}
    named = json.dumps({name: (row or before)[name] for name in key}) if key and op != "t" else None
    topics.send(topic, [value], key=named, partition=partition)


def test_a_truncation_counts_once_and_does_not_outdate_another_servers_changes(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create(2))
    event(topics, topic, "c", 110, id=1)
    event(topics, topic, "t", 120)
    event(topics, topic, "c", 130, id=2)
    assert sink.rows() == [(2,)]
    event(topics, topic, "t", 120, partition=1)
    assert sink.rows() == [(2,)]
    event(topics, topic, "r", 10, id=3)
    assert sink.rows() == [(2,), (3,)]
    event(topics, topic, "t", 20)
    event(topics, topic, "c", 30, id=4)
    assert sink.rows() == [(4,)]


def test_changes_that_debezium_sends_again_after_a_crash_leave_the_same_table(topics, sink_to):
    topic = topics.create()
    for _ in range(2):
        event(topics, topic, "c", 10, id=1)
        event(topics, topic, "t", 20)
        event(topics, topic, "c", 30, id=2)
    assert sink_to("parquet", topic).rows() == [(2,)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_wider_primary_key_is_followed(topics, sink_to, kind):
    topic = topics.create()
    event(topics, topic, "c", 1, id=1, tenant="x")
    event(topics, topic, "c", 2, key=("id", "tenant"), id=1, tenant="y")
    assert sink_to(kind, topic).rows() == [(1, "x"), (1, "y")]


def test_a_table_without_a_key_is_changed_by_its_old_rows(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create())
    for _ in range(2):
        event(topics, topic, "c", 1, key=None, sku="old")
    event(topics, topic, "u", 2, key=None, before={"sku": "old"}, sku="new")
    assert sink.rows() == [("new",), ("old",)]
    event(topics, topic, "u", 3, key=None, sku="newer")
    with pytest.raises(MillweirError, match="has no key, and does not say which row"):
        sink.copy()
