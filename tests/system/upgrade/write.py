"""Writes this version's archive in releases/, once a release: run it with `python -m`.

It holds each format that docs/storage.md lists: a data directory, a second one with its keys in
etcd, connectors' and streams' tables, a dump of PostgreSQL, Spark checkpoints and an app's files.
"""

import json
import os
import socket
import sys
import tarfile
import tempfile
from base64 import b64decode
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

import millweir
from millweir.client.cluster import Cluster
from millweir.http.alerts.webhook import Alerts, _Posted
from tests.support import programs
from tests.support.etcd import EtcdCluster
from tests.support.postgres import Postgres
from tests.support.spark import Topics, shared_session
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_queue import ACCEPT, RELEASE, WireQueue, configure_group
from tests.system.upgrade import story

FOREVER = {"log.retention.ms": -1}


def orders_and_groups(broker, topics):
    topics.create(2, "orders", max_message_bytes="500000")
    for number, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        producer = topics.producer(compression_type=codec, enable_idempotence=True)
        fields = {"partition": number % 2, "timestamp": 1000 + number, "headers": {"n": "1"}}
        producer.produce("orders", codec * 100, codec, **fields)
        assert producer.flush(60) == 0
    for protocol in ("classic", "consumer"):
        settings = {"group.id": protocol, "group.protocol": protocol, "enable.auto.commit": False}
        settings |= {"auto.offset.reset": "earliest", **broker.client_settings}
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe(["orders"])
            assert consumer.poll(60).error() is None
            offsets = [TopicPartition("orders", 0, 2, "noted"), TopicPartition("orders", 1, 1)]
            consumer.commit(offsets=offsets, asynchronous=False)


def compacted_topic(broker, topics):
    topics.create(1, "prices", cleanup_policy="compact", max_compaction_lag_ms="100")
    topics.send("prices", ["tea 1", "jam 1", "tea 2", "egg 1"], key=lambda value: value[:3])
    topics.send("prices", [None], key="jam")
    wait_until(lambda: len(broker.records("prices")) == 3, "compaction")


def queue(broker):
    with closing(WireTopic(broker.bootstrap_servers, "jobs")) as jobs:
        jobs.append(b"done", b"released", b"done too")
        with closing(WireQueue(jobs)) as group:
            worker = group.worker()
            worker.take(3)
            assert worker.acknowledge(0, 2, ACCEPT, RELEASE, ACCEPT) == 0
            worker.leave()
        jobs.append(b"new")
    configure_group(broker.bootstrap_servers, "jobs", {"share.delivery.count.limit": 7})


def connectors(broker, topics, root, postgres):
    topics.create(1, "files")
    (root / "inbox").mkdir()
    (root / "inbox" / "first.jsonl").write_text('{"id":1}\n')
    (root / "connectors.toml").write_text(story.CONNECTORS)
    with story.connectors_running(broker, root):
        story.await_status(broker, "inbox", "files sent: 1")
        story.await_status(broker, "lake", "copying", records=1)
    postgres.execute(story.ITEM)
    capture = root.parent / "capture.toml"
    capture.write_text(story.CAPTURE.format(url=postgres.url))
    with story.connectors_running(broker, root, capture):
        story.await_status(broker, "shop", "following")


def streams(broker, topics, root, postgres):
    """Each has written its last batch, but stopped before Spark could note that."""
    topics.create(2, "clicks")
    topics.create(1, "clicks-copy")
    spark = shared_session()
    for values in ([1, 2], [3, 4]):
        topics.send("clicks", values, partition=lambda value: value % 2)
        for sink in story.SINKS:
            story.copy_clicks(spark, broker, root, sink, postgres)
    for note in list(root.glob("checkpoint-*/commits/*1*")):
        note.unlink()
    story.write_named_batch(postgres, 0)
    (root / "postgres.sql").write_text(postgres.dump())


def apps(broker, topics, root):
    shop = story.Shop(broker, root)
    with shop.app:
        shop.limits.update(kept=1, deleted=2)
        del shop.limits["deleted"]
        shop.accounts.append("ada", *[story.Paid(1)] * 101, expected_version=0)
        shop.accounts.load("ada")  # which takes a snapshot
        shop.work()
        shop.app.publish("bills", 1, id="first")
        shop.trips.begin("waiting", [])
        wait_until(lambda: getattr(shop.trips.status("waiting"), "step", "") == "hotel", "a step")
        wait_until(lambda: broker.records("receipts"), "the bill")
    shop = story.Shop(broker, root)
    with shop.app:
        shop.project()
        wait_until(lambda: shop.balances.generation, "the read model", 300)
        shop.trips.begin("unread", [])
    shared_session().stop()


def alerts(broker):
    with Cluster(broker.bootstrap_servers) as cluster:
        posting = Alerts(cluster, "")
        posting._unsaved["classic"] = _Posted("stalled", "near")
        posting._save()


def cluster_in_etcd(root):
    """With a snapshot, and entries after it."""
    often = {"metadata.log.max.record.bytes.between.snapshots": 1}
    with EtcdCluster(root.parent / "etcd", 1) as etcd:
        for topic, settings in (("early", often), ("late", {})):
            place = {"data_dir": root / "etcd-data", "metadata": etcd.url()}
            with millweir.Broker(**place, settings=FOREVER | settings) as broker:
                broker.create_topic(topic)
                Topics(broker.bootstrap_servers, "writer").send(topic, [topic])
        everything = {"key": "AA==", "range_end": "AA=="}
        pairs = etcd.members[0].call("kv/range", everything)["kvs"]
    keys = {b64decode(each["key"]).decode(): each["value"] for each in pairs if "lease" not in each}
    assert "/millweir/snapshot" in keys
    (root / "etcd.json").write_text(json.dumps(keys, indent=1))


def transactions(broker, topics):
    topics.create(1, "payments")
    for outcome in ("committed", "aborted", "open"):
        producer = topics.producer(transactional_id=outcome, transaction_timeout_ms=900_000)
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce("payments", outcome)
        assert producer.flush(60) == 0
        with closing(Consumer({"group.id": outcome, **broker.client_settings})) as consumer:
            group = consumer.consumer_group_metadata()
        producer.send_offsets_to_transaction([TopicPartition("orders", 0, 3)], group, 60)
        if outcome == "committed":
            producer.commit_transaction(60)
        elif outcome == "aborted":
            producer.abort_transaction(60)
    topics.send("payments", ["after"])


def users(broker):
    admin = [
        f"-X{key}={value}" for key, value in broker.client_settings.items() if "boot" not in key
    ]
    admin += ["-b", broker.bootstrap_servers]
    programs.millweir("user", "create", "shop", *admin, input=story.PASSWORD)
    programs.millweir("acl", "create", "--user", "shop", "--producer", "--topic", "orders", *admin)


def write(root):
    quick = {"log.cleaner.backoff.ms": 100}
    with millweir.Broker(data_dir=root / "data", settings=FOREVER | story.SECURED) as broker:
        users(broker)
    with (
        millweir.Broker(data_dir=root / "data", settings=FOREVER | quick) as broker,
        Postgres() as server,
    ):
        postgres = server.new_database()
        topics = Topics(broker.bootstrap_servers, "writer")
        orders_and_groups(broker, topics)
        compacted_topic(broker, topics)
        queue(broker)
        connectors(broker, topics, root, postgres)
        streams(broker, topics, root, postgres)
        apps(broker, topics, root)
        alerts(broker)
        transactions(broker, topics)
    cluster_in_etcd(root)
    for remade in [*root.glob("*data/.lock"), *root.glob("*data/*reserve")]:
        remade.unlink()
    for entry in root.glob("*/_delta_log/*.json"):  # a note for people, of where it was created
        entry.write_text(entry.read_text().replace(str(root), "/release"))


def hide_the_host_name(directory):
    """From child processes: nodes and connectors store it."""
    patch = "import socket\nsocket.gethostname = lambda: 'example'\n"
    (directory / "sitecustomize.py").write_text(patch)
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(directory), inherited]))


def pack(root, archive):
    host = socket.gethostname()
    private = [str(root.parent), sys.prefix, str(Path.cwd()), str(Path.home())]
    private.append(host if len(host) > 3 else f'"{host}"')  # a short one turns up by chance
    files = sorted(path for path in root.rglob("*") if path.is_file())
    for path in files:
        for text in private:
            assert text.encode() not in path.read_bytes(), f"{path} holds {text}"

    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(archive, "x:xz") as tar:
        tar.add(root, ".", filter=anonymous)


if __name__ == "__main__":
    archive = story.RELEASES / f"{millweir.__version__}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive} exists, and a release's archive is never written again")
    with tempfile.TemporaryDirectory() as name:
        hide_the_host_name(Path(name))
        root = Path(name, "release")
        write(root)
        pack(root, archive)
