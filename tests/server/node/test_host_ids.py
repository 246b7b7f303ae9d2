"""Nodes that can lose power together count as one host, and so keep their fsync."""

import sys
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from millweir.client.admin import topics
from millweir.client.cluster import Cluster
from millweir.server.metadata.hosts import count_hosts, same_boot
from millweir.server.runtime import process
from tests.support.serving import serve_process
from tests.support.waiting import wait_until

IN_A_CONTAINER = """
import os, runpy, socket, sys
name, syncs, sync = sys.argv.pop(1), sys.argv.pop(1), os.fdatasync
def noted(fileno):
    sync(fileno)
    if os.readlink(f"/proc/self/fd/{fileno}").endswith(".log"):
        with open(syncs, "a") as file:
            print(os.fstat(fileno).st_size, file=file)
os.fdatasync, socket.gethostname = noted, lambda: name
runpy.run_module("millweir", run_name="__main__")
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a boot id")


@on_linux
def test_nodes_that_cannot_learn_their_boot_id_count_as_one_host(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "_BOOT_ID", tmp_path / "missing")
    ids = []
    for name in "ab":
        monkeypatch.setattr("socket.gethostname", name.__str__)
        ids.append(process.own_host_id())
    assert ids[0] != ids[1]
    assert count_hosts(ids) == 1
    assert not same_boot(ids[0], ids[0])


@on_linux
def test_containers_on_one_machine_sync_before_they_acknowledge(tmp_path):
    with ExitStack() as nodes:
        for id in (1, 2):
            program = [sys.executable, "-c", IN_A_CONTAINER, f"pod{id}", tmp_path / f"syncs{id}"]
            flags = [f"--node-id={id}", f"--metadata=sqlite:///{tmp_path}/metadata.db"]
            flags += ["--listen=127.0.0.1:0", "--http=off", f"--data-dir={tmp_path}/{id}"]
            _, address = nodes.enter_context(serve_process(*flags, program=program))
        with Cluster(address) as cluster:
            wait_until(lambda: len(cluster.metadata().brokers) == 2, "both nodes")
            assert not topics.create(cluster, "events", 1, 2, {}).error_code
        producer = Producer({"bootstrap.servers": address, "acks": "all"})
        for _ in range(3):
            producer.produce("events", b"paid")
            assert producer.flush(60) == 0
        for id in (1, 2):
            size = (tmp_path / f"{id}/events-0/{0:020}.log").stat().st_size
            assert size in map(int, (tmp_path / f"syncs{id}").read_text().split())
