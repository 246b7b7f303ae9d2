"""An app signs in in any way that librdkafka can, and needs no right that it does not use."""

import pytest

import millweir
from millweir.apps import App, Reject
from millweir.client.admin.configs import read_configs
from millweir.protocol.configs import Resource
from millweir.protocol.names import DEAD_LETTER_SOURCES
from tests.support.programs import require, run
from tests.support.security import Authority, Secured, acl, cluster_of
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secured(authority):
    tls = {"security.protocol": "SSL", "ssl.client.auth": "required"}
    with millweir.Broker(settings=authority.node_settings() | tls) as broker:
        yield Secured(broker.client_settings, broker=broker)


@pytest.fixture
def app(secured, authority, unique_name):
    """It has a PKCS#12 keystore, which our own client cannot read, and rights to topics only."""
    store = authority.file(unique_name, "p12")
    both = authority.issue(unique_name, "/CN=app")
    run([require("openssl"), "pkcs12", "-export", "-in", both, "-out", store, "-passout", "pass:p"])
    rights = [acl("CN=app", "all", "topic", each, prefix=True) for each in ("dlq.", unique_name)]
    secured.grant(*rights)
    keystore = {"ssl.keystore.location": str(store), "ssl.keystore.password": "p"}
    settings = authority.client_settings() | keystore
    with App(secured.admin["bootstrap.servers"], settings=settings) as app:
        yield app


def reject(message):
    raise Reject("no")


def test_a_worker_makes_and_ties_its_dead_letter_topic_with_a_keystore(app, secured, unique_name):
    secured.grant(acl("CN=app", "read", "group", unique_name, prefix=True))
    first, second, letters = f"{unique_name}.a", f"{unique_name}.b", f"dlq.{unique_name}"
    for topic in (first, second):
        app.create_topic(topic)
        app.publish(topic, topic.encode())
    app.worker(first, group=unique_name)(reject)
    app.worker(second, group=second, dead_letters=letters)(reject)
    app.start()
    wait_until(lambda: len(secured.broker.records(letters)) == 2, "both letters")
    with cluster_of(secured.admin) as cluster:
        configs = read_configs(cluster, Resource.TOPIC, letters)
    assert sorted(configs[DEAD_LETTER_SOURCES].split(",")) == [first, second]
    assert configs["retention.ms"] == "-1"


def test_an_event_store_corrects_its_topic_with_a_keystore(app, secured, unique_name):
    app.create_topic(unique_name, config={"retention.ms": 60_000})
    store = app.event_store(unique_name, int, int, lambda total, n: total + n, partitions=1)
    store.append("ada", 1, 2, expected_version=0)
    assert store.load("ada") == (3, 2)
    with cluster_of(secured.admin) as cluster:
        assert read_configs(cluster, Resource.TOPIC, unique_name)["retention.ms"] == "-1"


def test_a_table_needs_no_right_to_any_group(app, unique_name):
    table = app.table(unique_name, int)
    for n in range(3):
        table["ada"] = n
        table.sync()
        assert table["ada"] == n
