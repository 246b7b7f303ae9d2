"""`millweir cluster restore`, on the backup of a real node."""

import shutil
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer

import millweir
from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.history import point
from millweir.history.framing import frame
from millweir.server.runtime.sqlite_log import SqliteStore
from millweir.testing.topics import read_topic
from tests.support.serving import serve_process
from tests.support.spark import Topics
from tests.system.backup.real import LocalCli

pytestmark = pytest.mark.millweir_only

SMALL = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}


def contents(directory):
    return {each: each.read_bytes() for each in directory.rglob("*") if each.is_file()}


def settings(bucket):
    return SMALL | {"remote.storage.url": f"file://{bucket}"}


def transactional(broker):
    producer = Producer(broker.client_settings | {"transactional.id": "teller", "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("orders", b"open", partition=0)
    assert producer.flush(60) == 0
    return producer


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The bucket of a node that was stopped in the middle of a transaction."""
    root = tmp_path_factory.mktemp("original")
    with millweir.Broker(data_dir=root / "data", settings=settings(root / "bucket")) as broker:
        broker.create_topic("orders", 2)
        Topics(broker.bootstrap_servers, "").send("orders", range(4), partition=lambda n: n % 2)
        transactional(broker)
    return root / "bucket"


@pytest.fixture
def bucket(original, tmp_path):
    return shutil.copytree(original, tmp_path / "bucket")


@pytest.fixture
def cli(capsys):
    return LocalCli(None, capsys)


@pytest.fixture
def command(bucket, tmp_path):
    return "cluster", "restore", "--from", f"file://{bucket}", "--data-dir", tmp_path / "new"


def reaches(report):
    return [(each["end"], each.get("aborted")) for each in report["partitions"][-2:]]


def test_a_dry_run_shows_how_far_each_partition_reaches_and_changes_nothing(cli, command, tmp_path):
    before = contents(tmp_path)
    assert reaches(cli.one(*command, "--dry-run")) == [(3, None), (2, None)]
    table = [line.split() for line in cli.text(*command[:4], "--dry-run").splitlines()]
    assert ["orders", "0", "0", "3", "disk", "-"] in table
    assert contents(tmp_path) == before


def test_one_node_comes_back_as_several_workers_with_its_open_transaction_aborted(
    cli, command, bucket
):
    assert reaches(cli.one(*command, "--workers", 2)) == [(3, 1), (2, 0)]
    flags = ("--workers", 2, "--listen", "127.0.0.1:0", "--http", "off", *command[4:])
    with serve_process(*flags, f"--set=remote.storage.url=file://{bucket}") as (_, addresses):
        Topics(addresses, "").send("orders", [4], partition=lambda n: 0)
        found = sorted(each[4] for each in read_topic(addresses.split(","), "orders", {}))
    assert found == [b"0", b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("directory", "is not empty"),
        ("store", "is already in use"),
        ("newer", "from a newer millweir; upgrade"),
        ("damaged", "backup/point in the bucket is damaged"),
        ("no point", "has no backup point"),
        ("no cluster", "there is no cluster at"),
        ("no manifests", "the bucket lacks records of 3 partitions"),
    ],
)
def test_a_restore_that_is_refused_changes_nothing(cli, command, bucket, tmp_path, fault, message):
    file = bucket / point.POINT_KEY
    match fault:
        case "directory":
            (tmp_path / "new").mkdir()
            (tmp_path / "new" / "mine").touch()
        case "store":
            store = SqliteStore(tmp_path / "used.db")
            store.append(0, b"entry")
            store.close()
            command = (*command, "--metadata", store.address)
        case "newer":
            file.write_bytes(frame(point._KIND, point.VERSION + 1, {}))
        case "damaged":
            file.write_bytes(file.read_bytes()[:-1])
        case "no point":
            file.unlink()
        case "no cluster":
            shutil.rmtree(bucket)
        case "no manifests":
            shutil.rmtree(bucket / "topics")
    before = contents(tmp_path)
    assert message in cli.error(*command)
    assert contents(tmp_path) == before
    if fault == "no manifests":
        assert reaches(cli.one(*command, "--allow-missing")) == [(0, 0), (0, 0)]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("store", ["its own", "another"])
def test_a_restore_can_be_run_again_after_a_kill_at_any_step(
    cli, command, bucket, tmp_path, monkeypatch, store
):
    metadata = f"sqlite:///{tmp_path / 'store.db'}" if store == "another" else None
    command, left = (*command, *(("--metadata", metadata) if metadata else ())), [0]

    def mortal(owner, name):
        real = getattr(owner, name)

        def step(*arguments, **named):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments, **named)

        monkeypatch.setattr(owner, name, step)

    mortal(DirectoryBucket, "swap")
    mortal(SqliteStore, "save_snapshot")
    mortal(SqliteStore, "change_status")
    mortal(Path, "unlink" if metadata else "iterdir")
    broker = millweir.Broker(
        data_dir=tmp_path / "new", metadata=metadata, settings=settings(bucket)
    )
    for steps in range(100):
        left[0] = steps
        try:
            report = cli.one(*command)
            break
        except Killed:
            left[0] = 1000
        if steps == 10:
            with pytest.raises(MillweirError, match="has not finished"):
                broker.start()
    monkeypatch.undo()
    assert steps > 10
    assert reaches(report) == [(3, 1), (2, 0)]
    with broker:
        assert [each.value for each in broker.records("orders")] == [b"0", b"2", b"1", b"3"]


def test_a_stream_and_a_producer_that_outlive_their_cluster_are_stopped(
    cli, command, bucket, tmp_path
):
    stream = pytest.importorskip("tests.pipelines.test_offsets").Stream
    cli.text(*command)
    with millweir.Broker(data_dir=tmp_path / "new", settings=settings(bucket)) as broker:
        [node], topics = broker.nodes, Topics(broker.bootstrap_servers, "")
        producer = transactional(broker)
        node.stop()
        shutil.copytree(bucket, tmp_path / "backup")
        node.restart()
        producer.commit_transaction(60)
        topics.send("orders", [5], partition=lambda n: 1)
        ahead = stream(topics, assign='{"orders": [1]}', startingOffsets="earliest")
        assert ahead.batch() == [1, 3, 5]
        producer.begin_transaction()
        node.kill()
        for each in (bucket, tmp_path / "new"):
            shutil.rmtree(each)
        (tmp_path / "backup").rename(bucket)
        cli.text(*command)
        node.restart()

        topics.send("orders", [7, 9], partition=lambda n: 1)
        options = {"assign": '{"orders": [1]}'}
        for each in (ahead, stream(topics, ahead.offset, **options)):
            with pytest.raises(MillweirError, match="orders-1 was put back to offset 2"):
                each.batch()
        assert stream(topics, ahead.offset, **options, failOnDataLoss="false").batch() == [7, 9]
        with pytest.raises(KafkaException):
            producer.produce("orders", b"half", partition=0)
            producer.commit_transaction(60)
        assert {b"open", b"half"}.isdisjoint(each.value for each in broker.records("orders"))
