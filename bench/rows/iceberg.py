"""An Avro topic into an Iceberg table on SeaweedFS, by the sink connector.

The peer is the usual Python way, on our broker: confluent-kafka's `consume` and `AvroDeserializer`,
and pyiceberg's `append`. Each side is timed from before it connects until its last commit. Both
have their libraries imported, a new catalog in SQLite, and zstd in their files. The connector's
time includes up to half a second for which librdkafka waits before its first transaction.
"""

import io
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import fastavro
import pyarrow as pa
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from pyiceberg.catalog import Catalog, load_catalog

import millweir
from bench.scenario import Row, Sample, scenario
from bench.side import Side
from bench.store import new_prefix, store
from millweir.connectors.connector import Context
from millweir.connectors.sinks.kinds import IcebergSink
from tools.peer import seaweed

PARTITIONS = 4
BATCH = 10_000
ROWS_AN_APPEND = 250_000
TOPIC, TABLE = "orders", "shop.orders"
COUNTRIES = ["United Kingdom", "France", "Germany", "España", "Norge"]
FIELDS: dict[str, tuple[Any, pa.DataType]] = {
    "id": ("long", pa.int64()),
    "customer": ("string", pa.string()),
    "placed": ({"type": "long", "logicalType": "timestamp-micros"}, pa.timestamp("us", "UTC")),
    "sku": ("string", pa.string()),
    "quantity": ("int", pa.int32()),
    "total": (
        {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
        pa.decimal128(12, 2),
    ),
    "country": ("string", pa.string()),
    "note": (["null", "string"], pa.string()),
}
COLUMNS = pa.schema({name: column for name, (_, column) in FIELDS.items()})
ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": name, "type": avro} for name, (avro, _) in FIELDS.items()],
}


@scenario(Row("topic_to_iceberg", "rows/s", "higher", goal=10), nodes=0, runs=3, warmups=1)
def rows_a_second(side: Side) -> dict[str, Sample]:
    expected, values = _orders(side.scaled(2_000_000))
    with (
        millweir.Broker() as broker,
        tempfile.TemporaryDirectory() as directory,
        new_prefix() as warehouse,
    ):
        _fill(broker, values)
        uri = f"sqlite:///{directory}/catalog.db"
        began = time.perf_counter()
        if side.name == "kafka":
            _by_hand(broker, _catalog(uri, warehouse), len(values))
        else:
            sink = IcebergSink(topic=TOPIC, table=TABLE, catalog=uri, warehouse=warehouse)
            _by_connector(broker, sink, len(values))
        spent = time.perf_counter() - began
        rows = _catalog(uri, warehouse).load_table(TABLE).scan().to_arrow()
    if rows.cast(COLUMNS).sort_by("id") != expected:
        raise RuntimeError(f"{side.name} stored other orders than were written")
    return {"topic_to_iceberg": Sample(len(values) / spent)}


def _by_connector(broker: millweir.Broker, sink: IcebergSink, count: int) -> None:
    context = Context("bench", broker.bootstrap_servers, {}, Path(), threading.Event())
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(sink.run, context)
        try:
            while context.records < count and not run.done():
                time.sleep(0.01)
        finally:
            context.stopping.set()
        run.result()


def _by_hand(broker: millweir.Broker, catalog: Catalog, count: int) -> None:
    """Without the short queue's pause of a second, and with no thought for exactly once."""
    catalog.create_namespace(TABLE.partition(".")[0])
    table = catalog.create_table(TABLE, COLUMNS)
    settings = {"group.id": "bench", "fetch.queue.backoff.ms": 1}
    consumer = Consumer({"bootstrap.servers": broker.bootstrap_servers, **settings})
    consumer.assign([TopicPartition(TOPIC, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
    decode = AvroDeserializer(SchemaRegistryClient({"url": broker.schema_registry_url}))
    part, batches = SerializationContext(TOPIC, MessageField.VALUE), []
    while count and (messages := consumer.consume(min(count, BATCH), 30)):
        orders = [decode(each.value(), part) for each in messages]
        batches.append(pa.RecordBatch.from_pylist(orders, COLUMNS))
        count -= len(messages)
        if not count or sum(map(len, batches)) >= ROWS_AN_APPEND:
            table.append(pa.Table.from_batches(batches))
            batches = []
    consumer.close()


def _catalog(uri: str, warehouse: str) -> Catalog:
    keys = {
        "s3.endpoint": store().endpoint,
        "s3.region": seaweed.REGION,
        "s3.access-key-id": seaweed.ACCESS_KEY,
        "s3.secret-access-key": seaweed.SECRET_KEY,
    }
    return load_catalog("default", uri=uri, warehouse=warehouse, **keys)


def _fill(broker: millweir.Broker, values: list[bytes]) -> None:
    broker.create_topic(TOPIC, partitions=PARTITIONS)
    registry = SchemaRegistryClient({"url": broker.schema_registry_url})
    schema_id = registry.register_schema(f"{TOPIC}-value", Schema(json.dumps(ORDER), "AVRO"))
    frame = b"\0" + schema_id.to_bytes(4)
    settings = {"bootstrap.servers": broker.bootstrap_servers, "queue.buffering.max.messages": 0}
    producer = Producer(settings)
    for number, value in enumerate(values):
        producer.produce(TOPIC, frame + value, partition=number % PARTITIONS)
    if producer.flush(120):
        raise RuntimeError("the orders were not all written")


@cache
def _orders(count: int) -> tuple[pa.Table, list[bytes]]:
    random, schema = Random(0), fastavro.parse_schema(ORDER)
    batches, values = [], []
    for first in range(0, count, BATCH):
        orders = [_order(random, number) for number in range(first, min(first + BATCH, count))]
        batches.append(pa.RecordBatch.from_pylist(orders, COLUMNS))
        for order in orders:
            fastavro.schemaless_writer(out := io.BytesIO(), schema, order)
            values.append(out.getvalue())
    return pa.Table.from_batches(batches), values


def _order(random: Random, number: int) -> dict[str, Any]:
    return {
        "id": number,
        "customer": f"customer-{random.randrange(100_000)}",
        "placed": datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=number + random.random()),
        "sku": f"SKU-{random.randrange(10_000)}",
        "quantity": random.randint(1, 9),
        "total": Decimal(random.randrange(1_000_000)).scaleb(-2),
        "country": random.choice(COUNTRIES),
        "note": random.choice([None, None, "Leave it with the café next door"]),
    }
