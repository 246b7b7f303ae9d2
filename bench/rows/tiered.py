"""Tiered storage, with SeaweedFS on loopback as the bucket.

Kafka ships no store, so each row's peer is its own baseline: uploads off, a bare download, or a
tenth of the history.
"""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

import psutil

from bench.load import Load
from bench.scenario import Row, Sample, scenario
from bench.side import Side, wait_for
from bench.store import new_prefix, store
from millweir.buckets.opening import open_bucket
from millweir.cli.cluster.moves import reassign
from millweir.cli.cluster.survey import read_image
from millweir.client.cluster import LATEST, Cluster
from millweir.server.metadata.settings.history import REMOTE_STORAGE_PIECE_BYTES

PARTITIONS = 6
RECORD_BYTES = 1024
DOWNLOAD_THREADS = 8
MOVES = 5
EARLIEST_LOCAL, EARLIEST_PENDING_UPLOAD = -4, -6

TIERED = {"remote.storage.enable": "true"}
ONLY_IN_BUCKET = TIERED | {"local.retention.ms": "1", "segment.ms": "1000"}
PROMPT = {"remote.storage.max.lag.ms": 2000, "log.retention.check.interval.ms": 200}


@scenario(
    Row("produce_tiered", "MB/s", "higher", goal=0.85),
    Row("produce_tiered_with_store", "MB/s", "higher"),
    Row("produce_tiered_burst", "MB/s", "higher"),
    nodes=0,
    runs=3,
    warmups=0,
)
def uploads(side: Side) -> dict[str, Sample]:
    """The clock runs until all but the last piece of each partition is in the bucket.

    A real store has its own machines. So the first row takes off the time for which this one's
    work would fill all the cores, and the second row takes off nothing. The third is what the
    producer itself sees, with uploads still to come.
    """
    is_on, server = side.name != "kafka", psutil.Process(store().pid)
    with (
        _cluster(side, 1, {}, has_bucket=is_on) as (side, _),
        side.topic(PARTITIONS, TIERED if is_on else {}) as topic,
    ):
        load = Load(side, topic, PARTITIONS, side.scaled(600_000), RECORD_BYTES)
        store_s, node_s = -sum(server.cpu_times()[:2]), -side.cpu_seconds()
        burst = load.produce()
        seconds = load.megabytes / burst.value
        if is_on:
            piece_records = REMOTE_STORAGE_PIECE_BYTES.default // RECORD_BYTES
            seconds += _seconds_until(side, topic, EARLIEST_PENDING_UPLOAD, piece_records)
        store_s, node_s = store_s + sum(server.cpu_times()[:2]), node_s + side.cpu_seconds()
        load.consume()
    cores = psutil.cpu_count() or 1
    own_seconds = max(seconds - store_s / cores, min(node_s / cores, seconds))
    return {
        "produce_tiered": Sample(load.megabytes / own_seconds, node_s),
        "produce_tiered_with_store": Sample(load.megabytes / seconds, node_s),
        "produce_tiered_burst": burst,
    }


@scenario(Row("replay_tiered", "MB/s", "higher", goal=0.7), nodes=0, runs=3, warmups=0)
def replay(side: Side) -> dict[str, Sample]:
    is_bare = side.name == "kafka"
    with _cluster(side, 1, PROMPT) as (side, url), side.topic(PARTITIONS, ONLY_IN_BUCKET) as topic:
        load = Load(side, topic, PARTITIONS, side.scaled(400_000), RECORD_BYTES)
        load.produce()
        _seconds_until(side, topic, EARLIEST_LOCAL)
        os.sync()
        if not is_bare:
            return {"replay_tiered": load.consume()}
        return {"replay_tiered": Sample(load.megabytes / _seconds_to_download(url, load))}


@scenario(Row("move_tiered", "ms", "lower", goal=1.2), nodes=0, runs=3, warmups=0)
def move(side: Side) -> dict[str, Sample]:
    """Until a new replica is in sync. The leader has all the history on its disk too."""
    records = side.scaled(30_000 if side.name == "kafka" else 300_000)
    with (
        _cluster(side, 2, PROMPT | {"default.replication.factor": 1}) as (side, _),
        side.topic(1, TIERED) as topic,
        Cluster(side.bootstrap) as cluster,
    ):
        Load(side, topic, 1, records, RECORD_BYTES).produce()
        _seconds_until(side, topic, EARLIEST_PENDING_UPLOAD)
        os.sync()
        leader = cluster.leader(topic, 0)
        [other] = (node for node in side.brokers.nodes if node.id != leader)
        times = []
        for _ in range(MOVES):
            times.append(_seconds_to_move(cluster, topic, [leader, other.id]))
            _seconds_to_move(cluster, topic, [leader])
            wait_for(lambda: not (other.data_dir / f"{topic}-0").exists(), "the replica to go")
    return {"move_tiered": Sample(1000 * median(times))}


@scenario(Row("tiered_rss", "MB", "lower", goal=1.2), nodes=0, runs=1, warmups=0)
def memory(side: Side) -> dict[str, Sample]:
    """A node's, once it has written and replayed 3,000 pieces, against 300."""
    records = side.scaled(20_000 if side.name == "kafka" else 200_000)
    small = {"remote.storage.piece.bytes": 64 << 10, "remote.storage.cache.bytes": 4 << 20}
    with (
        _cluster(side, 1, PROMPT | small) as (side, _),
        side.topic(PARTITIONS, ONLY_IN_BUCKET) as topic,
    ):
        load = Load(side, topic, PARTITIONS, records, RECORD_BYTES)
        load.produce({"batch.size": "16000"})
        _seconds_until(side, topic, EARLIEST_LOCAL)
        load.consume()
        resident = psutil.Process(side.brokers.nodes[0].pid).memory_info().rss
    return {"tiered_rss": Sample(resident / 1e6)}


@contextmanager
def _cluster(
    side: Side, nodes: int, settings: Mapping[str, object], *, has_bucket: bool = True
) -> Iterator[tuple[Side, str]]:
    """millweir, whichever the side, and its bucket's URL."""
    with new_prefix() as url:
        settings = {**settings, "remote.storage.url": url if has_bucket else ""}
        with replace(side, name="millweir").started(nodes, settings) as started:
            yield started, url


def _seconds_until(side: Side, topic: str, which: int, slack: int = 0) -> float:
    """Until that special offset is within `slack` of each partition's end."""
    began = time.monotonic()
    with Cluster(side.bootstrap) as cluster:
        partitions = [(topic, each.partition_index) for each in cluster.topic(topic).partitions]
        ends = cluster.list_offsets(dict.fromkeys(partitions, LATEST))

        def is_there() -> bool:
            found = cluster.list_offsets(dict.fromkeys(partitions, which))
            return all(found[each] + slack >= ends[each] for each in partitions)

        wait_for(is_there, "the uploads", 600)
    return time.monotonic() - began


def _seconds_to_download(url: str, load: Load) -> float:
    with Cluster(load.side.bootstrap) as cluster:
        directory = f"topics/{cluster.topic(load.topic).topic_id.hex()}"
    bucket = open_bucket(url, "the benchmark")
    pieces = [each for each in bucket.list(directory) if each.key.endswith(".piece")]
    with ThreadPoolExecutor(DOWNLOAD_THREADS) as threads:
        began = time.monotonic()
        size = sum(threads.map(lambda each: len(bucket.read(each.key, 0, each.size)), pieces))
        seconds = time.monotonic() - began
    if size < load.megabytes * 1e6:
        raise RuntimeError(f"the bucket holds only {size} bytes")
    # Pieces that were merged are there twice for a while, and a replay reads each record once.
    return seconds * load.megabytes * 1e6 / size


def _seconds_to_move(cluster: Cluster, topic: str, replicas: list[int]) -> float:
    began = time.monotonic()
    reassign(cluster, {(topic, 0): replicas})
    while time.monotonic() < began + 120:
        partition = read_image(cluster).topics[topic].partitions[0]
        if sorted(partition.isr) == sorted(partition.replicas) == sorted(replicas):
            return time.monotonic() - began
        time.sleep(0.002)
    raise TimeoutError(f"{topic} did not move to {replicas}")
