"""What any release has stored opens in this one. write.py says what each archive holds."""

import json
import tarfile
from base64 import b64encode
from contextlib import closing
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import ConfigResource
from deltalake import DeltaTable

import millweir
from millweir.apps import SagaStatus
from millweir.client.cluster import Cluster
from millweir.http.alerts.webhook import Alerts
from tests.support import programs
from tests.support.etcd import EtcdCluster
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.spark import Topics, shared_session
from tests.support.waiting import wait_until
from tests.support.wire_queue import WireQueue
from tests.system.upgrade import story

ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in story.RELEASES.glob("*.tar.xz")}
# The archives grow older, and nothing in them may expire.
AGELESS = {
    "log.retention.ms": -1,
    "offsets.retention.minutes": 2**31 - 1,
    "transactional.id.expiration.ms": 2**31 - 1,
}

pytestmark = pytest.mark.spark  # or the tests would be split, and each part start a broker


def unpack(version, directory):
    with tarfile.open(ARCHIVES[version]) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        tar.extractall(directory)
    return directory


@pytest.fixture(scope="module", params=sorted(ARCHIVES))
def version(request):
    return request.param


@pytest.fixture(scope="module")
def root(version, tmp_path_factory):
    return unpack(version, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def broker(root):
    with millweir.Broker(data_dir=root / "data", settings=AGELESS) as broker:
        yield broker


@pytest.fixture
def topics(broker):
    return Topics(broker.bootstrap_servers, "reader")


@pytest.fixture
def restored(root, postgres):  # noqa: F811
    postgres.execute((root / "postgres.sql").read_text())
    return postgres


def delta_column(directory, name):
    return sorted(pa.table(DeltaTable(directory).scan())[name].to_pylist())


def values(broker, topic):
    return [record.value for record in broker.records(topic)]


def test_this_release_has_an_archive():
    assert millweir.__version__ in ARCHIVES, "write it: python -m tests.system.upgrade.write"


def test_records_and_topic_settings_are_kept(broker, topics):
    expected = [
        (number % 2, number // 2, 1000 + number, codec, codec * 100, [("n", b"1")])
        for number, codec in enumerate([b"none", b"gzip", b"snappy", b"lz4", b"zstd"])
    ]
    assert broker.records("orders") == sorted(expected)
    [described] = topics.admin.describe_configs([ConfigResource("topic", "orders")]).values()
    assert described.result(60)["max.message.bytes"].value == "500000"


def test_every_checksum_holds(broker):
    said = programs.millweir("cluster", "verify", "-b", broker.bootstrap_servers, "-o", "json")
    assert said.stdout == ""


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_goes_on_from_its_offsets(broker, protocol):
    settings = {"group.id": protocol, "group.protocol": protocol, "enable.auto.commit": False}
    with closing(Consumer(settings | broker.client_settings)) as consumer:
        assert consumer.committed([TopicPartition("orders", 0)], 60)[0].metadata == "noted"
        consumer.subscribe(["orders"])
        assert {consumer.poll(60).key(), consumer.poll(60).key()} == {b"lz4", b"zstd"}


def test_transactions_keep_their_outcomes_and_an_open_one_is_aborted(broker, topics):
    topics.producer(transactional_id="open").init_transactions(60)
    wait_until(lambda: not topics.is_held_back("payments"), "the open transaction to end")
    assert values(broker, "payments") == [b"committed", b"after"]
    assert topics.committed("committed", "orders")[0] == 3
    assert topics.committed("aborted", "orders")[0] < 0
    assert topics.committed("open", "orders")[0] < 0


def test_a_compacted_topic_keeps_its_offsets_and_takes_more(broker, topics):
    topics.send("prices", ["oil 1"], key="oil")
    found = [(each.offset, each.value) for each in broker.records("prices") if each.value]
    assert found == [(2, b"tea 2"), (3, b"egg 1"), (5, b"oil 1")]


def test_a_queue_delivers_only_what_was_not_accepted(broker, topics):
    [described] = topics.admin.describe_configs([ConfigResource("group", "jobs")]).values()
    assert described.result(60)["share.delivery.count.limit"].value == "7"
    with Cluster(broker.bootstrap_servers) as cluster:
        [topic] = cluster.metadata(["jobs"]).topics
    jobs = SimpleNamespace(bootstrap=broker.bootstrap_servers, name="jobs", id=topic.topic_id)
    with closing(WireQueue(jobs)) as queue:
        assert queue.worker().take(2) == [(1, b"released", 2), (3, b"new", 1)]


def test_connectors_copy_only_the_new_file(broker, root):
    (root / "inbox" / "second.jsonl").write_text('{"id":2}\n')
    with story.connectors_running(broker, root):
        story.await_status(broker, "inbox", "files sent: 2")
        wait_until(lambda: 2 in delta_column(root / "lake", "id"), "the second file's row")
    assert values(broker, "files") == [b'{"id":1}', b'{"id":2}']
    assert delta_column(root / "lake", "id") == [1, 2]


def test_a_capture_knows_its_position_and_misses_its_slot(broker, root, restored):
    (root / "capture.toml").write_text(story.CAPTURE.format(url=restored.url))
    with story.connectors_running(broker, root, "capture.toml"):
        story.await_status(broker, "shop", "the replication slot millweir_shop is gone")


@pytest.mark.parametrize("sink", story.SINKS)
def test_a_stream_replays_its_last_batch_and_repeats_nothing(broker, topics, root, restored, sink):
    if b"5" not in values(broker, "clicks"):
        topics.send("clicks", [5])
    story.copy_clicks(shared_session(), broker, root, sink, restored)
    wait_until(lambda: not topics.is_held_back("clicks-copy"), "the sink's commit")
    written = {
        "parquet": lambda: pq.read_table(root / "table")["value"].to_pylist(),
        "topic": lambda: values(broker, "clicks-copy"),
        "delta": lambda: delta_column(root / "delta", "value"),
        "postgres": lambda: [value for (value,) in restored.execute("SELECT * FROM clicks")],
    }
    assert sorted(written[sink]()) == [b"1", b"2", b"3", b"4", b"5"]


def test_a_batch_that_its_writer_named_is_not_written_again(restored):
    for number in (0, 1):
        story.write_named_batch(restored, number)
    assert restored.execute("SELECT * FROM named ORDER BY 1") == [(0,), (1,)]


def test_an_app_goes_on_from_its_state(broker, root, caplog):
    shop = story.Shop(broker, root)
    with shop.app:
        assert dict(shop.limits) == {"kept": 1}
        assert shop.accounts.load("ada") == (101, 101)
        shop.work()
        shop.app.publish("bills", 1, id="first")
        shop.app.publish("bills", 2, id="second")
        for trip in ("waiting", "unread"):
            shop.trips.reply(trip, "hotel")
            done = SagaStatus("completed", None, None, ["flight", "car"])
            wait_until(lambda t=trip, done=done: shop.trips.status(t) == done, f"the trip {trip}")
        wait_until(lambda: b"2" in values(broker, "receipts"), "the second bill")
    assert values(broker, "receipts") == [b"1", b"2"]
    assert "built again" not in caplog.text


def test_a_projection_goes_on_and_still_knows_the_losers(broker, topics, root):
    shared_session()
    shop = story.Shop(broker, root)
    with shop.app:
        assert shop.balances.query("SELECT * FROM balances") == [{"id": "ada", "cents": 101}]
        loser = {"format": 1, "id": "x", "after": 0, "events": [{"type": "Paid", "cents": 1000}]}
        topics.send("accounts", [loser], key="ada")
        shop.accounts.append("bob", story.Paid(5), expected_version=0)
        shop.project()
        query = "SELECT cents FROM balances ORDER BY id"
        wait_until(lambda: len(shop.balances.query(query)) == 2, "the new account", 170)
    assert shop.balances.query(query) == [{"cents": 101}, {"cents": 5}]
    assert shop.balances.generation == 1


def test_alerts_that_were_posted_are_remembered(broker):
    with Cluster(broker.bootstrap_servers) as cluster:
        posted = Alerts(cluster, "")._load()["classic"]
    assert (posted.status, posted.retention) == ("stalled", "near")


def test_a_cluster_in_etcd_keeps_its_topics(root, tmp_path):
    with EtcdCluster(tmp_path, 1) as etcd:
        for key, value in json.loads((root / "etcd.json").read_text()).items():
            pair = {"key": b64encode(key.encode()).decode(), "value": value}
            assert "header" in etcd.members[0].call("kv/put", pair)
        place = {"data_dir": root / "etcd-data", "metadata": etcd.url()}
        with millweir.Broker(**place, settings=AGELESS) as broker:
            assert values(broker, "early") + values(broker, "late") == [b"early", b"late"]


def test_a_user_keeps_its_password_and_its_rights(version, tmp_path):
    data = unpack(version, tmp_path) / "data"
    with millweir.Broker(data_dir=data, settings=AGELESS | story.SECURED) as broker:
        shop = {"sasl.username": "shop", "sasl.password": story.PASSWORD, "log_level": 0}
        producer = Producer(broker.client_settings | shop)
        errors = {}
        for topic in ("orders", "payments"):
            producer.produce(topic, "more", on_delivery=lambda e, m: errors.update({m.topic(): e}))
        assert producer.flush(60) == 0
    assert errors["orders"] is None
    assert errors["payments"].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_a_sql_stream_finds_the_checkpoint_that_was_named_by_its_text(tmp_path, monkeypatch):
    from millweir.pipelines.sql.output import Into

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for into, place in [
        (Into(f"parquet:{tmp_path}", key="id"), "_millweir/checkpoints/3df95da0773a4522"),
        (Into("postgresql://db/shop", "t"), "millweir/checkpoints/3e245407649827ba"),
    ]:
        (tmp_path / place).mkdir(parents=True)
        for query in ("SELECT 1", "select  1"):
            assert into.checkpoint_for(query, "cluster") == tmp_path / place
