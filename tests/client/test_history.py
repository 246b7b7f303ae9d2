"""History read straight from the bucket: the brokers' rows, at no cost to them."""

import random
import shutil
from contextlib import closing

import pyarrow as pa
import pytest

import millweir
from millweir.buckets.directory import DirectoryBucket
from millweir.client.admin.configs import alter_configs
from millweir.client.cluster import READ_COMMITTED, READ_UNCOMMITTED
from millweir.client.ranges import downloads, history
from millweir.client.ranges.history import History
from millweir.client.ranges.loss import DataLoss, LostToDamage
from millweir.failure import MillweirError
from millweir.history.chain import Page
from millweir.history.folder import Folder
from millweir.protocol.configs import Resource
from millweir.records.batch import read_header
from millweir.records.build import Record
from tests.support.direct_reads import SETTINGS, Shelf
from tests.support.programs import millweir as command
from tests.support.s3 import DENY, FLIP_A_BIT
from tests.support.spark import Topics
from tests.support.waiting import wait_until
from tests.support.wire_transactions import WireProducer
from tests.system.backup.real import await_point

pytestmark = pytest.mark.millweir_only


def offsets(rows):
    return [row["offset"] for row in rows]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    url = f"file://{tmp_path_factory.mktemp('bucket')}"
    with millweir.Broker(settings=SETTINGS | {"remote.storage.url": url}) as broker:
        yield broker, url


@pytest.fixture
def shelves():
    made = []
    yield lambda *arguments, **named: made.append(Shelf(*arguments, **named)) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def shelf(served, shelves, unique_name):
    return shelves(*served, unique_name)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 9))]
)
def test_a_seeded_history_has_the_same_rows_and_costs_the_brokers_nothing(shelf, seed):
    rng, topic, committed = random.Random(seed), shelf.topic, []
    producers = [WireProducer(topic, f"{shelf.name}-{n}", protocol=2) for n in range(3)]
    pending = {producer: [] for producer in producers}

    def finish(producer, commit):
        if pending[producer]:
            producer.finish(commit)
            committed.extend(pending[producer] * commit)
            pending[producer].clear()

    for _ in range(300 if seed else 200):
        values = [rng.randbytes(rng.randrange(8, 200)) for _ in range(rng.randint(1, 4))]
        producer, dice = rng.choice(producers), rng.random()
        if dice < 0.4:
            keyed = [Record(each[:2], each, [("h", each[:1])]) for each in values]
            topic.append(*keyed, codec=rng.randrange(5))
            committed += values
        elif dice < 0.85:
            producer.write(*values)
            pending[producer] += values
        else:
            finish(producer, rng.random() < 0.5)
    for producer in producers:
        finish(producer, rng.random() < 0.5)
    shelf.await_upload()
    assert any(isinstance(each, Page) for each in shelf.folder.manifest().manifest.chain)
    assert any(piece.late_aborts for piece in shelf.pieces())
    rows, cost = shelf.rows()
    assert (sorted(row["value"] for row in rows), cost) == (sorted(committed), 0)
    for _ in range(20):
        bounds = sorted(rng.sample(range(topic.end() + 1), 2))
        assert shelf.rows(*bounds, isolation=rng.choice([READ_COMMITTED, READ_UNCOMMITTED]))[1] == 0


@pytest.mark.parametrize("commit", [True, False])
def test_a_transaction_that_the_bucket_has_open_and_the_tail_come_from_the_brokers(
    start_broker, shelves, s3, commit
):
    shelf = shelves(start_broker(settings=SETTINGS | {"remote.storage.url": s3.url}), s3.url)
    shelf.fill(5, size=20_000)
    producer = WireProducer(shelf.topic, "teller", protocol=2)
    producer.write(b"open")
    shelf.await_upload()
    assert shelf.rows(isolation=READ_UNCOMMITTED)[1] == 0
    with s3.faulty(lambda request: DENY if request.method == "PUT" else None):
        producer.finish(commit)
        shelf.topic.append(b"tail")
        rows, cost = shelf.rows()
        assert [row["value"] for row in rows[5:]] == [b"open"] * commit + [b"tail"]
        # A fetch ends with its segment, so each of the three batches is measured by itself.
        batches = (read_header(shelf.topic.fetch(offset).records) for offset in (5, 6, 7))
        assert cost == sum(batch.size for batch in batches) < 1000


@pytest.mark.soak
def test_large_requests_run_ahead_within_a_limit_and_are_checked(
    start_broker, shelves, s3, monkeypatch
):
    settings = SETTINGS | {"remote.storage.url": s3.url, "remote.storage.piece.bytes": 16 << 20}
    shelf = shelves(start_broker(settings=settings | {"remote.storage.max.lag.ms": 3000}), s3.url)
    shelf.fill(48, size=500_000)
    monkeypatch.setattr(downloads, "MAX_AHEAD_BYTES", 12 << 20)
    sizes, batches = [], Folder.batches

    def noted(folder, piece, blocks):
        sizes.append(sum(block.size for block in blocks))
        return batches(folder, piece, blocks)

    monkeypatch.setattr(Folder, "batches", noted)
    ahead = [sum(sizes) - row["offset"] * 500_000 for row in shelf.reading()]
    assert len(ahead) == 48
    assert ahead[0] <= 1 << 20 < 6 << 20 < max(ahead) <= 12 << 20
    assert max(sizes) > 2 << 20

    def flip_blocks(request):
        first, _, last = request.headers.get("range", "=0-0").partition("=")[2].partition("-")
        return FLIP_A_BIT if int(last) - int(first) > 100_000 else None

    with s3.faulty(flip_blocks), pytest.raises(MillweirError, match="do not match their checksum"):
        list(shelf.reading())
    once = iter([FLIP_A_BIT])
    with s3.faulty(lambda request: flip_blocks(request) and next(once, None)):
        assert offsets(shelf.reading(0, 4)) == [0, 1, 2, 3]


def test_deleted_records_stay_deleted_though_the_bucket_has_them(shelf, tmp_path, monkeypatch):
    shelf.fill(60)
    shutil.copytree(shelf.history.bucket.url, tmp_path / "behind")
    shelf.history = History.at(f"file://{tmp_path}/behind", "the URL")
    topics = Topics(shelf.broker.bootstrap_servers, "")
    topics.delete_before(shelf.name, 0, 10)
    with pytest.raises(DataLoss, match="offsets 0 to 9"):
        list(shelf.reading())
    rows, cost = shelf.rows(from_earliest=True)
    assert (offsets(rows), cost) == ([*range(10, 60)], 0)

    monkeypatch.setattr(history, "RECHECK_S", 0)
    reading = shelf.reading(10, fail_on_data_loss=False)
    next(reading)
    topics.delete_before(shelf.name, 0, 50)
    assert [each for each in offsets(reading) if each > 15] == [*range(50, 60)]


def test_a_piece_that_is_replaced_during_the_read_is_followed_and_a_lost_one_is_named(
    served, shelves, unique_name
):
    shelf = shelves(*served, unique_name, {})
    shelf.fill(60)
    reading = shelf.reading()
    rows, stored = [next(reading)], shelf.folder.manifest()
    old = stored.manifest.chain[-1]
    shelf.history.bucket.delete([shelf.folder.key(old.name)])
    with pytest.raises(MillweirError, match=f"{old.name}.*leave the URL out"):
        list(shelf.reading())
    shelf.topic.append(b"which makes the leader miss the piece, and upload it again")
    shelf.await_upload()
    assert old.name not in {each.name for each in shelf.pieces()}
    before = shelf.bytes_out()
    assert offsets([*rows, *reading]) == [*range(60)]
    assert shelf.bytes_out() == before


def test_what_is_on_the_disks_of_a_compacted_topic_comes_from_the_brokers(shelf, tmp_path):
    for _ in range(3):
        shelf.topic.append(Record(b"old", b"x"))
    shelf.await_local_start(3)
    kept = {"local.retention.ms": "-2", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    alter_configs(shelf.cluster, Resource.TOPIC, shelf.name, kept, [])
    for _ in range(5):
        shelf.topic.append(Record(b"new", b"x"))
    shelf.await_upload()
    shutil.copytree(shelf.history.bucket.url, tmp_path / "uncleaned")
    shelf.history = History.at(f"file://{tmp_path}/uncleaned", "the URL")
    alter_configs(shelf.cluster, Resource.TOPIC, shelf.name, {"cleanup.policy": "compact"}, [])

    def is_cleaned():
        shelf.topic.append(Record(b"new", b"x"))
        return offsets(shelf.reading(3, 8, direct=False)) == []

    wait_until(is_cleaned, "compaction")
    assert offsets(shelf.rows(0, 8)[0]) == [0, 1, 2]
    assert shelf.rows(0, 3)[1] == 0


def test_a_topic_that_was_made_again_is_not_read_from_its_old_objects(shelf, shelves):
    shelf.fill(3)
    Topics(shelf.broker.bootstrap_servers, "").delete(shelf.name)
    again = shelves(shelf.broker, shelf.url, shelf.name)
    again.fill(4, size=1)
    assert len(again.rows()[0]) == 4
    with pytest.raises(DataLoss, match="deleted and created again"):
        list(shelf.reading(0, 3))


def test_a_wrong_place_is_an_error(shelf, start_broker, tmp_path):
    def read(url):
        bootstrap = shelf.broker.bootstrap_servers
        return millweir.read(shelf.name, None, None, bootstrap, remote_storage_url=url).read_all()

    other = f"file://{tmp_path}/other"
    start_broker(settings={"remote.storage.url": other})
    for url, message in {
        other: "holds the history of cluster",
        f"{shelf.url}/topics": "holds no cluster's history; give remote_storage_url",
        "history": "takes the cluster's remote.storage.url",
        "": "takes the cluster's remote.storage.url",
    }.items():
        with pytest.raises(MillweirError, match=message):
            read(url)  # even of a topic that is empty
    (tmp_path / "old").mkdir()
    shutil.copy(f"{shelf.history.bucket.url}/cluster.json", tmp_path / "old")
    shelf.topic.append(b'{"n": 1}', b'{"n": 2}')
    shelf.await_local_start(2)
    with pytest.raises(MillweirError, match="lacks offset 0"):
        read(f"file://{tmp_path}/old")
    assert read(shelf.url)["n"] == pa.chunked_array([[1, 2]])
    assert shelf.bytes_out() == 0


@pytest.mark.soak
def test_a_restored_cluster_is_read_from_its_bucket_and_a_survivor_is_refused(
    start_broker, shelves, tmp_path, caplog
):
    bucket, copy = tmp_path / "bucket", tmp_path / "copy"
    old = shelves(
        start_broker(settings=SETTINGS | {"remote.storage.url": f"file://{bucket}"}),
        f"file://{bucket}",
    )
    old.fill(5)
    producer = WireProducer(old.topic, "teller", protocol=2)
    producer.write(b"aborted by the restore")
    await_point(DirectoryBucket(bucket), lambda: old.topic.append(b"last"))
    old.broker.nodes[0].pause()
    shutil.copytree(bucket, copy)
    old.broker.nodes[0].resume()
    producer.finish(True)
    old.await_upload()
    command("cluster", "restore", "--from", f"file://{copy}", "--data-dir", tmp_path / "new")
    settings = SETTINGS | {"remote.storage.url": f"file://{copy}"}
    with millweir.Broker(data_dir=tmp_path / "new", settings=settings) as broker:
        new = shelves(broker, f"file://{copy}", exists=True)
        new.fill(3)
        rows, cost = new.rows()
        assert (len(rows), cost) == (9, 0)

        # To the new leader, the old bucket is as after an unclean election: it ends in a commit
        # marker that the log lacks.
        new.history, old.history = old.history, new.history
        assert new.rows()[0] == rows
        assert "reading it from the brokers" in caplog.text
        with pytest.raises(MillweirError, match="taken over by a restore"):
            list(old.reading())


def test_after_an_unclean_election_the_buckets_other_records_are_not_read(
    start_broker, shelves, s3
):
    settings = {"remote.storage.url": s3.url, "unclean.leader.election.enable": True}
    broker = start_broker(2, SETTINGS | settings | {"min.insync.replicas": 1})
    broker.create_topic("t")
    topics, first = Topics(broker.bootstrap_servers, ""), broker.leader("t")
    [second] = [node for node in broker.nodes if node is not first]
    topics.send("t", [b"kept"])
    second.stop()
    topics.send("t", [b"lost"] * 3)
    with closing(Shelf(Only(first), s3.url, exists=True)) as shelf:
        shelf.await_upload()
    first.kill()
    with s3.faulty(lambda r: DENY if r.method == "PUT" and "/topics/" in r.target else None):
        second.restart()
        shelf = shelves(Only(second), s3.url, exists=True)
        shelf.topic.append(*[b"new"] * 4)
        assert shelf.folder.manifest().manifest.end == 4
        assert [row["value"] for row in shelf.rows()[0]] == [b"kept", *[b"new"] * 4]
    shelf.await_upload()
    assert shelf.rows()[1] == 0


class Only:
    def __init__(self, node):
        self.bootstrap_servers = node.address


def test_lost_records_stop_the_read_as_they_do_through_the_brokers(shelves, tmp_path):
    data, url = tmp_path / "data", f"file://{tmp_path}/bucket"
    with millweir.Broker(data_dir=data) as broker:
        broker.create_topic("t")
        for value in (b"first", b"second", b"third"):
            Topics(broker.bootstrap_servers, "").send("t", [value])
    [segment] = (data / "t-0").glob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"second", b"sec0nd"))
    with millweir.Broker(data_dir=data, settings=SETTINGS | {"remote.storage.url": url}) as broker:
        shelf = shelves(broker, url, exists=True)
        shelf.await_upload()
        with pytest.raises(LostToDamage, match="offsets 1 to 1"):
            list(shelf.reading())
        rows, cost = shelf.rows(skips_damage=True)
        assert (offsets(rows), cost) == ([0, 2], 0)
