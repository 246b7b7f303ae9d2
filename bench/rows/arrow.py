"""A JSON topic as an Arrow table. The peer is confluent-kafka with `json.loads`, on our broker."""

import json
import time
from functools import cache
from random import Random

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

import millweir
from bench.scenario import Row, Sample, scenario
from bench.side import Side

PARTITIONS = 4
COUNTRIES = ["United Kingdom", "France", "Germany", "España", "Norge"]


@scenario(Row("topic_to_arrow", "records/s", "higher", goal=5), nodes=0, runs=3, warmups=1)
def records_a_second(side: Side) -> dict[str, Sample]:
    count = side.scaled(1_000_000)
    with millweir.Broker() as broker:
        address = broker.bootstrap_servers
        broker.create_topic("orders", partitions=PARTITIONS)
        _fill(address, count)
        began = time.perf_counter()
        if side.name == "kafka":
            rows = _by_hand(address, count)
        else:
            rows = millweir.read("orders", bootstrap_servers=address).read_all()
        spent = time.perf_counter() - began
    if len(rows) != count or pc.sum(rows["id"]).as_py() != count * (count - 1) // 2:
        raise RuntimeError(f"{side.name} read other orders than were written")
    return {"topic_to_arrow": Sample(count / spent)}


def _by_hand(address: str, count: int) -> pa.Table:
    """Without the short queue's pause of a second, which would be most of its time."""
    settings = {"bootstrap.servers": address, "group.id": "bench", "fetch.queue.backoff.ms": 1}
    consumer = Consumer(settings)
    consumer.assign([TopicPartition("orders", n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
    batches = []
    while count and (messages := consumer.consume(min(count, 10_000), 30)):
        orders = [json.loads(each.value() or b"") for each in messages]
        batches.append(pa.RecordBatch.from_pylist(orders))
        count -= len(messages)
    consumer.close()
    return pa.Table.from_batches(batches)


def _fill(address: str, count: int) -> None:
    producer = Producer({"bootstrap.servers": address, "queue.buffering.max.messages": 0})
    for number, value in enumerate(_orders(count)):
        producer.produce("orders", value, partition=number % PARTITIONS)
    if producer.flush(120):
        raise RuntimeError("the orders were not all written")


@cache
def _orders(count: int) -> list[bytes]:
    random = Random(0)
    return [
        json.dumps(
            {
                "id": number,
                "customer": f"customer-{random.randrange(100_000)}",
                "placed": f"2030-01-{random.randint(10, 31)}T12:{random.randint(10, 59)}:00Z",
                "sku": f"SKU-{random.randrange(10_000)}",
                "quantity": random.randint(1, 9),
                "price": random.randrange(10_000) / 100,
                "country": random.choice(COUNTRIES),
                "gift": random.random() < 0.1,
            }
        ).encode()
        for number in range(count)
    ]
