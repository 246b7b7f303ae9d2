"""Whatever an ACL denies a viewer is in no answer of the HTTP port or the command line."""

import time
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka import Consumer, Producer
from starlette.routing import Mount

import millweir
from millweir.cli.cluster.survey import read_image
from millweir.cli.main import main
from millweir.client import records
from millweir.client.admin import groups, seeking
from millweir.client.errors import Refused
from millweir.connectors import ledger
from millweir.connectors.status import State, Status
from millweir.http.app import application
from millweir.http.console.routes import VIEWS
from millweir.http.guard import REGISTRY_ROOTS
from millweir.protocol.names import ALERTS_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from millweir.records.build import Record
from tests.support.http import Http
from tests.support.security import OWN_PASSWORD, PASSWORD, SASL, Secured, acl, cluster_of
from tests.support.waiting import wait_until

SECRET = "secret"
"""Begins the name of every topic, group and transactional id that the viewer is denied."""
OWN_TOPICS = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC, ALERTS_TOPIC, ledger.TOPIC)
TOPICS = ("open", "letters", *OWN_TOPICS)
GROUPS = ("reader", "mixed")
QUERIES = {
    "overview": [{}],
    "topics": [{}],
    "topic": [{"name": name} for name in TOPICS],
    "create-topic": [{"name": "open"}],
    "produce": [{"topic": "nowhere", "value": "x"}],
    "records": [{"topic": name, "search": text} for name in TOPICS for text in ("", "cre")],
    "groups": [{}],
    "group": [{"name": name} for name in GROUPS],
    "reset-offsets": [{"group": g, "topic": "open", "to": "end", "preview": True} for g in GROUPS],
    "connectors": [{}],
    "dead-letter-topics": [{}],
    "replay": [{"topic": "letters", "letters": [[0, offset]]} for offset in (1, 2)],
}


def letter(topic, group):
    facts = {"topic": topic, "group": group, "partition": "0", "offset": "0"}
    return Record(b"k", b"v", [(f"__dlq.errors.{k}", v.encode()) for k, v in facts.items()])


def status(name, detail, topics):
    facts = {"kind": "parquet", "records": 1, "restarts": 0, "host": "h", "updated": time.time()}
    entry = Status(state=State.RUNNING, detail=detail, topics=topics, **facts)
    return Record(f"status/{name}".encode(), msgspec.json.encode(entry))


def fill(broker, cluster):
    for name in ("open", "letters", "secret-topic", ALERTS_TOPIC, ledger.TOPIC):
        broker.create_topic(name)
    letters = [letter("open", "reader"), letter("secret-topic", "reader"), letter("open", SECRET)]
    connectors = [
        status("open-sink", "copying open", ("open",)),
        status("other-sink", "copying secret-topic", ("secret-topic",)),
        status("older-sink", "copying secret-topic", None),
    ]
    for name, rows in (
        ("open", [Record(None, b"x")]),
        ("letters", letters),
        (ledger.TOPIC, connectors),
        (ALERTS_TOPIC, [Record(b"secret-group", b'{"status":"stalled"}')]),
    ):
        records.write(cluster, name, 0, rows)
    for name in ("reader", "secret-group"):
        seeking.move(cluster, groups.Listed(name, groups.CLASSIC, "Empty"), {("open", 0): 0})
    producer = Producer(broker.client_settings | {"transactional.id": "secret-transaction"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("secret-topic", b"x" * 500_000)
    producer.commit_transaction(60)


@pytest.fixture(scope="module")
def scene():
    """The viewer has every right on all but the secrets, and may describe the cluster."""
    settings = {f"{kind}.num.partitions": 1 for kind in ("offsets.topic", "transaction.state.log")}
    with millweir.Broker(settings=SASL | settings | {"lag.check.interval.ms": 200}) as broker:
        secured = Secured(broker.client_settings, broker=broker)
        secured.add_users("viewer")
        kinds = ("topic", "group", "transactional_id")
        secured.grant(
            *(acl("viewer", "all", kind, "*") for kind in kinds),
            *(acl("viewer", "all", kind, SECRET, prefix=True, deny=True) for kind in kinds),
            *(
                acl("viewer", operation, "cluster")
                for operation in ("describe", "describe_configs")
            ),
        )
        with (
            cluster_of(broker.client_settings) as cluster,
            closing(Consumer(broker.client_settings | {"group.id": "mixed"})) as consumer,
            Http(broker.console_url, auth=("admin", OWN_PASSWORD)) as admin,
            Http(broker.console_url, auth=("viewer", PASSWORD)) as viewer,
        ):
            fill(broker, cluster)
            consumer.subscribe(["open", "secret-topic"])
            wait_until(lambda: (consumer.poll(0.1), consumer.assignment())[1], "an assignment")
            wait_until(lambda: len(admin.view("overview")["groups"]) == 3, "the lag of all groups")
            yield SimpleNamespace(admin=admin, viewer=viewer, settings=secured.settings("viewer"))


def answers(http):
    """The text of every route, also of those that are added later, by its path."""
    assert QUERIES.keys() == VIEWS.keys(), "add the new view to QUERIES"
    found = {
        f"/api/{view}": "".join(http.ask(view, **query).text for query in queries)
        for view, queries in QUERIES.items()
        if view != "replay" or http.view("whoami")["user"] == "viewer"
    }
    for route in application(None).routes:
        if route.path.split("/")[1] in REGISTRY_ROOTS:
            continue  # tests/http/registry/test_access.py asks these
        if not isinstance(route, Mount) and route.path != "/api/{name}":
            assert "{" not in route.path, f"say here what to ask of {route.path}"
            method = "GET" if "GET" in route.methods else "POST"
            response = http.request(method, route.path, headers={"X-Millweir": "1"})
            assert response.status_code == 200, route.path
            found[route.path] = response.text
    return found


def test_no_route_names_what_the_viewer_is_denied(scene):
    def naming(http):
        return {
            path.removeprefix("/api/") for path, text in answers(http).items() if SECRET in text
        }

    assert naming(scene.admin) >= {"/metrics", "topics", "groups", "group", "records", "connectors"}
    assert naming(scene.viewer) == set()


def test_the_viewer_still_sees_the_rest(scene):
    viewer = scene.viewer
    assert [each["group"] for each in viewer.view("groups")] == ["mixed", "reader"]
    assert viewer.view("group", name="mixed")["members"][0]["partitions"] == [["open", 0]]
    assert [each["offset"] for each in viewer.view("records", topic="letters")["records"]] == [0]
    connectors = {each["name"]: each["detail"] for each in viewer.view("connectors")}
    assert connectors == {"open-sink": "copying open", "older-sink": ""}
    metrics = viewer.scrape()
    assert metrics("millweir_records_in_total", topic="open") == 1
    assert metrics("kafka_consumergroup_group_lag", group="reader") == 1
    assert metrics("millweir_leaders") == scene.admin.scrape()("millweir_leaders")


def test_sums_leave_out_the_sizes_and_rates_of_denied_topics(scene):
    def totals(http):
        overview = http.view("overview")
        return overview["nodes"][0]["size"], sum(rates[2] for rates in overview["history"])

    wait_until(lambda: min(totals(scene.admin)) > 20_000, "a sample of the large record")
    assert max(totals(scene.viewer)) < 20_000


def test_a_right_on_every_topic_does_not_reach_the_alerts(scene):
    with cluster_of(scene.settings) as cluster, pytest.raises(Refused, match="AUTHORIZATION"):
        records.latest_by_key(cluster, ALERTS_TOPIC)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("group list", "reader"),
        ("group describe mixed", "open"),
        ("group describe secre-group", "no group"),
        ("topic list", "open"),
        ("connector list", "open-sink"),
        ("doctor", "lag"),
    ],
)
def test_no_command_names_what_its_user_is_denied(scene, capsys, command, shown):
    settings = dict(scene.settings)
    flags = ["-b", settings.pop("bootstrap.servers")]
    flags += [word for each in settings.items() for word in ("-X", "=".join(each))]
    with pytest.raises(SystemExit):
        main([*command.split(), *flags])
    said = "".join(capsys.readouterr())
    assert (shown in said, SECRET in said) == (True, False), said


def test_the_clusters_image_holds_only_what_its_reader_may_describe(scene):
    with cluster_of(scene.settings) as cluster:
        image = read_image(cluster)
    assert "open" in image.topics
    assert SECRET.encode() not in image.snapshot()
