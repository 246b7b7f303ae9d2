"""What a new, empty node costs: the time to its first acknowledgement, and its memory at rest."""

import time

import psutil

from bench.scenario import Row, Sample, scenario
from bench.side import Side
from millweir.client.cluster import Cluster
from millweir.client.errors import RETRIABLE, check
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from millweir.protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from millweir.records.build import Record, build_batch
from tools.peer.kafka import Kafka

REST_S = 3


@scenario(
    Row("startup", "s", "lower", goal=0.1),
    Row("idle_rss", "MB", "lower", goal=0.2),
    nodes=0,
    warmups=0,
)
def first_record(side: Side) -> dict[str, Sample]:
    began = time.monotonic()
    with side.started(1) as side:
        if isinstance(side.brokers, Kafka):
            began = side.brokers.spawned_at  # formatting its storage is not counted
        _write_one(side)
        startup = Sample(time.monotonic() - began, side.cpu_seconds())
        time.sleep(REST_S * min(1, side.scale))
        resident = psutil.Process(side.brokers.nodes[0].pid).memory_info().rss
    return {"startup": startup, "idle_rss": Sample(resident / 1e6)}


def _write_one(side: Side) -> None:
    """By hand, since a client library's back-off would be most of millweir's time."""
    topic = CreatableTopic(name="first", num_partitions=1, replication_factor=1)
    batch = build_batch([Record(None, b"first")], timestamp=int(time.time() * 1000))
    data = TopicProduceData("first", partition_data=[PartitionProduceData(0, batch)])
    with Cluster(side.bootstrap) as cluster:
        node = cluster.connection(side.brokers.nodes[0].id)
        created = node.call(CreateTopicsRequest(topics=[topic], timeout_ms=60_000))
        check(created.topics[0].error_code, "create a topic")
        for _ in range(10_000):
            response = node.call(ProduceRequest(acks=-1, timeout_ms=60_000, topic_data=[data]), 9)
            code = response.responses[0].partition_responses[0].error_code
            if code not in RETRIABLE:
                break
            time.sleep(0.005)
        check(code, "write the first record")
