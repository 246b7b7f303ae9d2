"""The procedures of docs/operations.md."""

import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import millweir
from millweir.failure import MillweirError
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from millweir.testing.topics import read_topic
from tests.cli.conftest import Cli
from tests.support.etcd import EtcdCluster
from tests.support.programs import require, run
from tests.support.registry import record
from tests.support.security import OWN_PASSWORD, Secured, acl, cluster_of, connect
from tests.support.serving import MILLWEIR
from tests.support.waiting import wait_until
from tests.system.backup.real import LocalCli, await_point
from tests.system.operations.hosts import EXAMPLES, Host, make_certificates, start

pytestmark = pytest.mark.millweir_only


class Site:
    """Three hosts, and the operator's shell."""

    def __init__(self, root, cleanup, capsys, monkeypatch, properties=""):
        self._properties = properties
        make_certificates(root, "127.0.0.1")
        self.pem = root / "for-etcd"
        shutil.copytree(root / "127.0.0.1", self.pem)
        (self.pem / "node.pem").rename(self.pem / "cert.pem")
        (self.pem / "node.key").rename(self.pem / "key.pem")
        self.etcd = cleanup.enter_context(EtcdCluster(root / "etcd", 1, certificates=self.pem))
        self.root = root
        self._cleanup = cleanup
        self.hosts = [self.host(id) for id in (1, 2, 3)]
        self.cli = Cli(",".join(host.address for host in self.hosts), capsys)
        monkeypatch.setenv("MILLWEIR_CLIENT_CONFIG", str(root / "admin.properties"))
        self.sign_in(OWN_PASSWORD)
        start(*self.hosts)

    def host(self, id):
        host = Host(self.root, id, self.etcd.members[0].endpoint, self._properties)
        self._cleanup.callback(host.remove)
        return host

    def sign_in(self, password):
        self.admin = {
            "bootstrap.servers": self.cli.address,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.root / "ca.pem"),
            "sasl.mechanism": "SCRAM-SHA-256",
            "sasl.username": "admin",
            "sasl.password": password,
        }
        lines = (f"{name}={value}\n" for name, value in self.admin.items())
        (self.root / "admin.properties").write_text("".join(lines))

    def replicas(self):
        """The nodes that hold `orders`, once all of its replicas are in sync."""

        def in_sync():
            with cluster_of(self.admin) as cluster:
                partitions = cluster.topic("orders").partitions
            whole = all(len(each.isr_nodes) == len(each.replica_nodes) for each in partitions)
            return whole and {node for each in partitions for node in each.replica_nodes}

        return wait_until(in_sync, "every replica to be in sync")

    def values(self):
        found = read_topic([self.hosts[1].address], "orders", self.admin)
        return sorted(record[4] for record in found)

    def etcdctl(self, *arguments):
        files = {"cacert": "ca.pem", "cert": "cert.pem", "key": "key.pem"}
        flags = [f"--{flag}={self.pem / name}" for flag, name in files.items()]
        flags.append(f"--endpoints=https://{self.etcd.members[0].endpoint}")
        run([require("etcdctl"), *flags, *map(str, arguments)])

    def restore_etcd(self, snapshot):
        [member] = self.etcd.members
        self.etcd.kill()
        shutil.rmtree(self.etcd.directory / member.name)
        self.etcdctl(
            *("snapshot", "restore", snapshot, "--name", member.name),
            *("--data-dir", self.etcd.directory / member.name),
            *("--initial-cluster", f"{member.name}={member.peer_url}"),
            *("--initial-advertise-peer-urls", member.peer_url),
        )
        self.etcd.start()


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    with ExitStack() as cleanup:
        yield Site(tmp_path, cleanup, capsys, monkeypatch)


def send(settings, *values):
    failures = []
    producer = Producer(settings | {"enable.idempotence": True, "log_level": 0})
    for value in values:
        producer.produce(
            "orders", value, key=value, on_delivery=lambda e, _: e and failures.append(e)
        )
    assert (producer.flush(90), failures) == (0, [])


def committed(settings, offset=None):
    consumer = Consumer(settings | {"group.id": "orders", "log_level": 0})
    try:
        if offset is not None:
            consumer.commit(offsets=[TopicPartition("orders", 0, offset)], asynchronous=False)
        return consumer.committed([TopicPartition("orders", 0)], 60)[0].offset
    finally:
        consumer.close()


def test_systemd_accepts_the_unit(tmp_path):
    text = (EXAMPLES / "millweir.service").read_text()
    unit = tmp_path / "millweir.service"
    unit.write_text(text.replace("/opt/millweir/bin/millweir", sys.executable))
    checked = run([require("systemd-analyze"), "verify", unit])
    assert "millweir.service" not in checked.stdout + checked.stderr


@pytest.fixture
def backed_up_site(tmp_path, capsys, monkeypatch, s3):
    properties = f"remote.storage.url={s3.url}\nremote.storage.max.lag.ms=2000\n"
    properties += "offsets.topic.num.partitions=2\ntransaction.state.log.num.partitions=2\n"
    with ExitStack() as cleanup:
        yield Site(tmp_path, cleanup, capsys, monkeypatch, properties)


def test_a_cluster_that_lost_every_host_comes_back_from_its_bucket(backed_up_site, s3, capsys):
    site, files = backed_up_site, backed_up_site.root / "files"
    cluster = Secured(site.admin)
    site.cli.text("topic", "create", "orders", "--partitions", 3)
    site.cli.text("topic", "create", "rows")
    cluster.add_users("app")
    cluster.grant(acl("app", "all", "topic", "orders"), acl("app", "read", "group", "orders"))
    app = cluster.settings("app")
    send(app, b"1", b"2", b"3")
    (site.root / "order.avsc").write_text(record("id"))
    site.cli.text("schema", "register", "typed-value", site.root / "order.avsc")
    schemas = site.cli.rows("schema", "list")
    files.mkdir()
    (site.root / "files.toml").write_text(
        '[sources.files]\ntype = "directory"\npath = "files"\ntopic = "rows"\n'
    )

    def import_file(name, count):
        """Runs the connector until its topic has so many rows."""
        (files / f"{name}.jsonl").write_text(f'{{"name": "{name}"}}\n')
        command = [*MILLWEIR, "connector", "run", site.root / "files.toml", "-b", site.cli.address]
        with subprocess.Popen(command) as connector:
            try:
                wait_until(lambda: len(rows()) >= count, "the file's row")
            finally:
                connector.terminate()

    def rows():
        return [each[4] for each in read_topic([site.hosts[0].address], "rows", site.admin)]

    import_file("first", 1)
    await_point(s3.bucket(), lambda: committed(app, 0))
    for host in site.hosts:
        host.stop(signal.SIGKILL)
        host.data.rename(host.data.with_suffix(".old"))
        host.environment["METADATA"] = host.environment["METADATA"].replace("production", "second")

    first, second, third = site.hosts
    where = ("--data-dir", first.data, "--metadata", first.environment["METADATA"])
    report = LocalCli(None, capsys).one("cluster", "restore", "--from", s3.url, *where)
    assert sum(each["end"] for each in report["partitions"] if each["topic"] == "orders") == 3
    start(first)
    send(app, b"4")  # though min.insync.replicas is 2
    third.data.with_suffix(".old").rename(third.data)
    third.spawn()
    assert not third.is_ready()
    assert "from before a restore" in third.log.read_text()
    third.stop()
    shutil.rmtree(third.data)
    start(second, third)

    wait_until(lambda: site.replicas() == {1, 2, 3}, "the replicas to grow")
    assert site.values() == [b"1", b"2", b"3", b"4"]
    assert committed(app) == 0
    assert site.cli.rows("schema", "list") == schemas
    with cluster_of(app) as limited:
        assert [each.name for each in limited.metadata().topics] == ["orders"]
    import_file("second", 2)
    assert [b"first" in each for each in rows()] == [True, False]


@pytest.mark.soak
def test_a_cluster_is_restored_from_copies_of_its_disks_and_refuses_half_of_them(site):
    cluster, backup = Secured(site.admin), site.root / "backup"
    site.cli.text("topic", "create", "orders", "--partitions", 3)
    cluster.add_users("app")
    cluster.grant(acl("app", "all", "topic", "orders"), acl("app", "read", "group", "orders"))
    app = cluster.settings("app")
    send(app, b"1", b"2", b"3")
    committed(app, 1)

    backup.mkdir()
    assert [host.stop() for host in site.hosts] == [0, 0, 0]
    site.etcdctl("snapshot", "save", backup / "etcd.db")
    for host in site.hosts:
        run(["tar", "-C", host.data, "-cf", backup / f"node-{host.id}.tar", "."])
    start(*site.hosts)
    site.cli.text("topic", "create", "later")
    send(app, b"after the backup")
    for host in site.hosts:
        host.stop()

    site.restore_etcd(backup / "etcd.db")
    for host in site.hosts:
        held = sorted(host.data.glob("*-*/"))
        host.spawn()
        assert not host.is_ready()
        assert "restore both from the same backup" in host.log.read_text()
        assert sorted(host.data.glob("*-*/")) == held
        host.stop()
        shutil.rmtree(host.data)
        host.data.mkdir()
        run(["tar", "-C", host.data, "-xf", backup / f"node-{host.id}.tar"])
    start(*site.hosts)

    assert site.replicas() == {1, 2, 3}
    assert [row["name"] for row in site.cli.rows("topic", "list")] == ["orders"]
    assert committed(app) == 1
    send(app, b"4")
    assert site.values() == [b"1", b"2", b"3", b"4"]
    assert "no damage" in site.cli.text("cluster", "verify", "--topic", "orders")


def test_a_snapshot_of_a_running_node_is_a_backup(tmp_path):
    with millweir.Broker(data_dir=tmp_path / "data") as broker:
        broker.create_topic("orders")
        send(broker.client_settings, b"1", b"2")
        committed(broker.client_settings, 1)
        broker.nodes[0].pause()  # as a file system's snapshot does
        shutil.copytree(tmp_path / "data", tmp_path / "snapshot")
        broker.nodes[0].resume()
        send(broker.client_settings, b"after the backup")
    with millweir.Broker(data_dir=tmp_path / "snapshot") as restored:
        send(restored.client_settings, b"3")
        assert [record.value for record in restored.records("orders")] == [b"1", b"2", b"3"]
        assert committed(restored.client_settings) == 1


def test_a_node_whose_store_is_put_back_under_it_stops_and_keeps_its_data(tmp_path):
    with EtcdCluster(tmp_path / "etcd", 1) as etcd:
        store = etcd.directory / etcd.members[0].name
        with millweir.Broker(metadata=etcd.url()) as broker:
            [node] = broker.nodes
            etcd.kill()
            shutil.copytree(store, tmp_path / "backup")
            etcd.start()
            broker.create_topic("orders")
            send(broker.client_settings, b"1")
            etcd.kill()
            shutil.rmtree(store)
            (tmp_path / "backup").rename(store)
            etcd.start()

            with suppress(MillweirError), connect(broker.client_settings) as connection:
                connection.call(CreateTopicsRequest([CreatableTopic("the-next-change", 1, 1)]))
            wait_until(lambda: not node.running, "the node to stop")
            with pytest.raises(MillweirError, match="restore both from the same backup"):
                node.restart()
            assert (node.data_dir / "orders-0").exists()


@pytest.mark.soak
def test_nodes_are_added_removed_and_restarted_with_a_new_password(site):
    site.cli.text("topic", "create", "orders", "--partitions", 4)
    sent = [b"%d" % number for number in range(20)]
    send(site.admin, *sent)

    site.hosts.append(site.host(4))
    start(site.hosts[-1])
    site.cli.text("cluster", "rebalance", "--sample-seconds", 0, "--throttle", "20M")
    site.cli.text("cluster", "moves", "--wait")
    assert site.replicas() == {1, 2, 3, 4}
    site.cli.text("cluster", "drain", 1, "--sample-seconds", 0)
    site.cli.text("cluster", "moves", "--wait")
    site.hosts.pop(0).stop()
    site.cli.text("cluster", "remove", 1)
    assert site.replicas() == {2, 3, 4}

    for password, alternate in ((OWN_PASSWORD, "new"), ("new", OWN_PASSWORD), ("new", "")):
        for host in site.hosts:
            host.environment["MILLWEIR_SET_SASL_PASSWORD"] = password
            host.environment["MILLWEIR_SET_SASL_ALTERNATE_PASSWORD"] = alternate
            assert host.stop() == 0
            sent.append(f"while {host.id} changes to {password}, {alternate}".encode())
            send(site.admin, sent[-1])
            start(host)
            site.replicas()
        site.sign_in("new")
    assert site.values() == sorted(sent)
