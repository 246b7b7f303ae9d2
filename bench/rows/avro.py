"""Avro records to Arrow columns. The peer is not Kafka, but fastavro and `from_pylist`."""

import io
import json
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Any

import fastavro
import pyarrow as pa

from bench.scenario import Row, Sample, scenario
from bench.side import Side
from millweir.formats.avro.codec import AvroCodec
from millweir.schemas.schema import Linked, Schema

BATCH = 10_000
STATES = ["PLACED", "PAID", "SHIPPED", "RETURNED"]


def _record(name: str, **fields: Any) -> dict[str, Any]:
    named = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": named}


ORDER = _record(
    "Order",
    id="long",
    customer="string",
    placed={"type": "long", "logicalType": "timestamp-micros"},
    total={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    state={"type": "enum", "name": "State", "symbols": STATES},
    note=["null", "string"],
    lines={"type": "array", "items": _record("Line", sku="string", count="int", price="double")},
    labels={"type": "map", "values": "string"},
)


@scenario(Row("avro_to_arrow", "records/CPU s", "higher", goal=30), nodes=0, runs=3, warmups=1)
def records_a_cpu_second(side: Side) -> dict[str, Sample]:
    codec = AvroCodec(Linked(Schema("AVRO", json.dumps(ORDER))))
    orders, values = _batch()
    expected = pa.RecordBatch.from_pylist(orders, pa.schema(codec.fields))
    column, schema = pa.array(values), fastavro.parse_schema(ORDER)
    batches = max(1, side.scaled(200_000) // BATCH)
    began = time.process_time()
    parser = codec.parser(codec)
    for _ in range(batches):
        if side.name == "kafka":
            read = [fastavro.schemaless_reader(io.BytesIO(value), schema) for value in values]
            rows = pa.RecordBatch.from_pylist(read, expected.schema)
        else:
            rows = pa.RecordBatch.from_struct_array(parser.parse(column).rows)
    spent = time.process_time() - began
    if rows != expected:
        raise RuntimeError(f"{side.name} read other orders than were written")
    return {"avro_to_arrow": Sample(batches * BATCH / spent)}


@cache
def _batch() -> tuple[list[dict[str, Any]], list[bytes]]:
    random, schema = Random(0), fastavro.parse_schema(ORDER)
    orders, values = [_order(random, number) for number in range(BATCH)], []
    for order in orders:
        fastavro.schemaless_writer(out := io.BytesIO(), schema, order)
        values.append(out.getvalue())
    return orders, values


def _order(random: Random, number: int) -> dict[str, Any]:
    return {
        "id": 1_000_000 + number,
        "customer": f"customer-{random.randrange(100_000)}",
        "placed": datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=random.uniform(0, 1e7)),
        "total": Decimal(random.randrange(1_000_000)).scaleb(-2),
        "state": random.choice(STATES),
        "note": random.choice([None, None, "Leave it with the café next door"]),
        "lines": [
            {
                "sku": f"SKU-{random.randrange(10_000)}",
                "count": random.randint(1, 9),
                "price": random.randrange(10_000) / 100,
            }
            for _ in range(random.randint(1, 4))
        ],
        "labels": {"channel": random.choice(["web", "app", "shop"]), "region": "eu-west"},
    }
