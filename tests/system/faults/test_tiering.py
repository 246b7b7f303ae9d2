"""Real nodes with a real bucket: leaders die in their uploads, and unfit buckets are refused."""

import threading

import pytest

import millweir
from millweir.failure import MillweirError
from millweir.history.chain import pieces
from millweir.history.folder import Folder
from millweir.records.batch import headers
from millweir.records.read import read_records
from tests.support.s3 import DENY, IGNORE_CONDITIONS, LOSE_REPLY
from tests.support.waiting import wait_until
from tests.system.faults.rig import (
    PARTITIONS,
    TOPIC,
    Traffic,
    image_at,
    send_once,
    wait_until_healthy,
)

PROMPT = {"remote.storage.max.lag.ms": 1000, "log.retention.check.interval.ms": 200}
TIERED = {"log.remote.storage.enable": True, "log.local.retention.ms": 100}


def is_off_the_disk(node, partition=0):
    files = list((node.data_dir / f"{TOPIC}-{partition}").glob("*.log"))
    return bool(files) and all(int(each.stem) > 0 for each in files)


def stored(folder):
    manifest = folder.manifest().manifest
    for piece in pieces(manifest.chain, folder.page):
        data = bytes(folder.batches(piece, folder.piece_index(piece).blocks))
        for position, header in headers(data):
            yield from ((each.offset, each.value) for each in read_records(data, position, header))


def test_leaders_that_are_killed_in_their_uploads_lose_and_double_nothing(start_cluster, s3):
    broker = start_cluster(settings={"remote.storage.url": s3.url} | PROMPT | TIERED)
    addresses = [node.address for node in broker.nodes]
    folders = [
        Folder(s3.bucket(), image_at(addresses[0]).topics[TOPIC].id, index)
        for index in range(PARTITIONS)
    ]
    with Traffic(broker.bootstrap_servers) as traffic:
        for suffix in (".piece", "/manifest"):
            wait_until(lambda: is_off_the_disk(broker.leader(TOPIC)), "local retention")
            victim, killed = broker.leader(TOPIC), threading.Event()

            def kill(request, victim=victim, killed=killed, suffix=suffix):
                is_upload = request.method == "PUT" and request.target.endswith(suffix)
                if is_upload and folders[0].key("") in request.target and not killed.is_set():
                    victim.kill()
                    killed.set()
                    return LOSE_REPLY

            with s3.faulty(kill):
                assert killed.wait(60)
            traffic.flows()
            victim.restart()
            wait_until_healthy(addresses)
        traffic.verify(addresses)
    records = broker.records(TOPIC)
    for folder in folders:
        own = [(each.offset, each.value) for each in records if each.partition == folder.partition]
        end = own[-1][0] + 1
        wait_until(lambda f=folder, end=end: f.manifest().manifest.end == end, "the last upload")
        assert list(stored(folder)) == own


def test_a_node_whose_history_is_only_in_the_bucket_does_not_start_without_it(tmp_path):
    data, url = tmp_path / "data", {"remote.storage.url": f"file://{tmp_path}/bucket"}
    with millweir.Broker(data_dir=data, settings=url | PROMPT | TIERED) as broker:
        broker.create_topic(TOPIC)
        assert send_once(broker.bootstrap_servers, b"old") is None
        wait_until(lambda: is_off_the_disk(broker.nodes[0]), "local retention")
    with pytest.raises(MillweirError, match="offsets 0 to 0 of orders-0 are only in the cluster's"):
        millweir.Broker(data_dir=data).start()
    with pytest.raises(MillweirError, match="holds the history of cluster"):
        millweir.Broker(settings=url).start()
    with millweir.Broker(data_dir=data, settings=url) as broker:
        assert [each.value for each in broker.records(TOPIC)] == [b"old"]


def test_a_node_that_is_started_without_its_bucket_says_that_the_backup_has_stopped(tmp_path):
    url = f"file://{tmp_path}/bucket"

    def log_of_a_run(**settings):
        with millweir.Broker(data_dir=tmp_path / "data", settings=settings) as broker:
            return broker.nodes[0].log_file.read_text()

    assert "backed up" not in log_of_a_run(**{"remote.storage.url": url})
    assert f"had remote.storage.url={url} and this one has none" in log_of_a_run()


def test_a_store_without_conditional_writes_is_refused(s3):
    with s3.faulty(IGNORE_CONDITIONS), pytest.raises(MillweirError, match="conditional writes"):
        millweir.Broker(settings={"remote.storage.url": s3.url}).start()


def test_a_node_starts_while_the_bucket_refuses_it_and_uploads_once_it_does_not(s3):
    s3.fault = lambda request: DENY
    with millweir.Broker(settings={"remote.storage.url": s3.url} | PROMPT) as broker:
        broker.create_topic(TOPIC)
        assert send_once(broker.bootstrap_servers, b"kept") is None
        log = broker.nodes[0].log_file
        wait_until(lambda: "the store refuses these credentials" in log.read_text(), "the reason")
        s3.fault = lambda request: None
        wait_until(lambda: any(key.endswith(".piece") for key in s3.keys("topics")), "the upload")
        assert log.read_text().count("uploads wait") == 1
