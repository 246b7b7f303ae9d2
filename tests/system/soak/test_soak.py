"""Transactions, compaction, a queue and a Spark job on three nodes, under random faults.

MILLWEIR_SOAK_MINUTES sets the length, and MILLWEIR_SOAK_SEED the order of the faults.
"""

import os
import time
from collections import Counter
from contextlib import ExitStack
from statistics import median

import psutil
import pytest

import millweir
from tests.support.etcd import EtcdCluster
from tests.support.spark import require_spark
from tests.support.waiting import wait_until
from tests.support.wire_queue import configure_group
from tests.system.faults.rig import wait_until_healthy
from tests.system.soak import workers
from tests.system.soak.history import Entry, Fate
from tests.system.soak.mischief import Mischief
from tests.system.soak.spark_job import SparkJob
from tests.system.soak.workers import LEDGER, PARTITIONS, QUEUE, RELAYED, STATE

MINUTES = float(os.environ.get("MILLWEIR_SOAK_MINUTES", 30))
SEED = os.environ.get("MILLWEIR_SOAK_SEED", "0")
SPARK_LIFE_S = 20 * MINUTES
CATCH_UP_S = 300
SMALL_SEGMENT = 64 * 1024
SETTINGS = {
    "leader.imbalance.check.interval.seconds": 10,
    "replica.lag.time.max.ms": 6000,
    "log.cleaner.backoff.ms": 2000,
    "group.consumer.min.session.timeout.ms": workers.SESSION_MS,
    "group.consumer.session.timeout.ms": workers.SESSION_MS,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.segment.bytes": SMALL_SEGMENT,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.segment.bytes": SMALL_SEGMENT,
    "metadata.log.max.record.bytes.between.snapshots": 20_000,
}
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": 16_384, "delete.retention.ms": 10_000}
QUEUE_CONFIG = {
    "share.auto.offset.reset": "earliest",
    "share.isolation.level": "read_committed",
    "share.delivery.count.limit": "10",
}


@pytest.mark.soak
@pytest.mark.timeout(60 * MINUTES + 1800)
def test_nothing_is_lost_repeated_reordered_or_leaked(tmp_path):
    require_spark()
    with ExitStack() as started:
        start = started.enter_context
        etcd = start(EtcdCluster(tmp_path / "etcd"))
        broker = start(millweir.Broker(3, settings=SETTINGS, metadata=etcd.url()))
        started.callback(_keep_logs, broker, tmp_path)
        bootstrap = broker.bootstrap_servers
        for topic, config in ((LEDGER, {}), (RELAYED, {}), (STATE, COMPACTED)):
            broker.create_topic(topic, PARTITIONS, config=config)
        configure_group(bootstrap, QUEUE, QUEUE_CONFIG)

        jobs_done, jobs_confirmed = set(), set()
        spark = start(SparkJob(bootstrap, LEDGER, tmp_path / "spark"))
        writer = start(workers.Writer(bootstrap, SEED))
        updater = start(workers.Updater(bootstrap, SEED))
        readers = [start(workers.Reader(bootstrap, SEED, topic)) for topic in (LEDGER, RELAYED)]
        clients = [writer, updater, *readers, start(workers.Relay(bootstrap, SEED))]
        for number in range(2):
            worker = workers.QueueWorker(bootstrap, SEED, number, jobs_done, jobs_confirmed)
            clients.append(start(worker))

        mischief = Mischief(broker, etcd, SEED)
        usage = _storm(broker, mischief, spark, clients)
        writer.stop()
        updater.stop()

        def check_alive():
            for each in (spark, *clients):
                each.check_alive()

        check_alive()
        history, stored = writer.history, _entries(broker, LEDGER)
        assert history.problems(stored) == {}
        accounts = {
            "the ledger's reader": lambda: list(readers[0].read),
            "the relay's reader": lambda: list(readers[1].read),
            "the queue": lambda: sorted(jobs_done.copy()),
            "Spark's table": spark.read,
        }
        for name, account in accounts.items():
            read = _once_as_long(account, len(stored), check_alive)
            assert history.problems(read) == {}, name
            assert sorted(read) == stored, name
        assert _entries(broker, RELAYED) == stored

        fates = Counter(fate.name for fate in history.fates.values())
        print(f"faults: {dict(mischief.done)}\ntransactions: {dict(fates)}, {len(stored)} records")
        print(f"queue: {len(jobs_confirmed)} confirmed")
        print("errors seen by clients:", dict(sum((each.setbacks for each in clients), Counter())))
        print("longest pauses in s:", {each.name: round(each.longest_pause_s) for each in clients})
        assert fates[Fate.COMMITTED.name] > 20 * MINUTES and fates[Fate.ABORTED.name]
        assert len(jobs_confirmed) > len(stored) / 2
        _check_flat(usage)
        _check_compacted(broker, updater)


def _storm(broker, mischief, spark, clients):
    """Returns the survivor's memory in MB and its open files, after each fault."""
    survivor, usage = psutil.Process(mischief.survivor.pid), []
    now = spark_started = time.monotonic()
    end = now + 60 * MINUTES
    while (now := time.monotonic()) < end:
        for each in (spark, *clients):
            each.check_alive()
        if now - spark_started > SPARK_LIFE_S:
            spark.kill()
            spark.start()
            spark_started = now
            mischief.done["kill_spark"] += 1
        mischief.strike()
        wait_until_healthy(node.address for node in broker.nodes)
        mischief.rest()
        assert all(node.running for node in broker.nodes), "a node ended by itself"
        usage.append((survivor.memory_info().rss / 1e6, survivor.num_fds()))
        print("  {:.1f} MB, {} open files".format(*usage[-1]), flush=True)
    return usage


def _entries(broker, topic):
    return [Entry.decode(record.value) for record in broker.records(topic)]


def _once_as_long(account, length, check_alive):
    """The account once it is long enough, or as it is when patience ends."""
    deadline = time.monotonic() + CATCH_UP_S
    while len(read := account()) < length and time.monotonic() < deadline:
        check_alive()
        time.sleep(1)
    return read


def _check_compacted(broker, updater):
    assert updater.refused == []
    wait_until(lambda: len(broker.records(STATE)) < 10 * workers.KEYS, "compaction", CATCH_UP_S)
    records, state = broker.records(STATE), {}
    for record in records:
        assert updater.acknowledged[record.partition, record.offset] == (record.key, record.value)
        state[record.key] = record.value
    assert {key: state.get(key) for key in updater.latest} == updater.latest
    print(f"compaction kept {len(records)} of {updater.sent} updates")


def _check_flat(usage):
    """The last quarter of the run against the second: the first is for warming up."""
    quarter = max(len(usage) // 4, 1)
    early_mb, early_files = map(median, zip(*usage[quarter : 2 * quarter], strict=True))
    late_mb, late_files = map(median, zip(*usage[-quarter:], strict=True))
    print(f"memory: {early_mb:.1f}, then {late_mb:.1f} MB; files: {early_files}, {late_files}")
    assert late_mb <= 1.1 * early_mb
    assert late_files <= early_files + 15


def _keep_logs(broker, directory):
    for node in broker.nodes:
        (directory / node.log_file.name).write_bytes(node.log_file.read_bytes())
    print(f"the nodes' logs are in {directory}")
