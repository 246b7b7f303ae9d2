"""The registry on several nodes: races, failures, compaction, and another registry's topic."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

import millweir
from millweir.client import records
from millweir.client.admin.topic_admin import ClusterTopicAdmin
from millweir.client.brokers import Brokers
from millweir.client.cluster import Cluster
from millweir.client.registry import registry_of
from millweir.records.build import Record
from millweir.schemas.schema import Schema
from tests.support.registry import OPTIONAL, Rest, record, reference
from tests.support.security import assert_no_traceback
from tests.support.serving import serve_process
from tests.support.waiting import has_ended, wait_until

SETTINGS = {
    "log.cleaner.backoff.ms": 100,
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 300,
}
TOPIC = "_schemas"


@pytest.fixture(scope="module")
def three():
    with millweir.Broker(3, settings=SETTINGS) as broker:
        yield broker
        assert_no_traceback(broker)


@pytest.fixture
def ports(three):
    with ExitStack() as stack:
        yield [stack.enter_context(Rest(node.schema_registry_url)) for node in three.nodes]


def registry_process(node):
    children = psutil.Process(node.pid).children()
    found = [each for each in children if "millweir.http.registry" in each.cmdline()]
    return found[0] if found else None


def at_once(work, count):
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def test_racing_schemas_never_share_an_id_and_every_node_knows_each_at_once(ports, unique_name):
    def register(number):
        ids = {}
        for turn in range(10):
            field = f"f{number}_{turn}"
            id = ports[number % 3].register(f"{unique_name}.{number}", record(**{field: OPTIONAL}))
            assert field in ports[(number + 1) % 3].read(f"schemas/ids/{id}")["schema"]
            ids[id] = field
        return ids

    assert len({id for ids in at_once(register, 6) for id in ids}) == 60


def test_of_racing_versions_that_exclude_each_other_one_wins(ports, unique_name):
    kinds = [{"type": "int", "default": 0}, {"type": "string", "default": ""}]
    kinds.append({"type": "boolean", "default": False})
    for turn in range(10):
        path = f"subjects/{unique_name}.{turn}/versions"
        ports[0].ok("POST", path, schema=record())

        def offer(number, path=path):
            return ports[number].post(path, json={"schema": record(x=kinds[number])}).status_code

        assert sorted(at_once(offer, 3)) == [200, 409, 409]
        assert [port.read(path) for port in ports] == [[1, 2]] * 3


def test_racing_copies_of_one_schema_become_one_version(ports, unique_name):
    assert len(set(at_once(lambda n: ports[n % 3].register(unique_name, record("same")), 6))) == 1
    assert ports[0].read(f"subjects/{unique_name}/versions") == [1]


def test_compaction_brings_back_neither_an_id_nor_a_deleted_schema(three, ports, unique_name):
    first, behind, fresh = ports
    erased = first.register(unique_name, record("erased"))
    assert behind.read(f"subjects/{unique_name}/versions") == [1]
    first.register(f"{unique_name}.hidden", record("hidden"))
    first.ok("DELETE", f"subjects/{unique_name}.hidden")
    highest = first.register(unique_name, record("erased", more=OPTIONAL))
    first.erase(f"subjects/{unique_name}")

    quick = {"segment.ms": "50", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0"}
    with Cluster(three.bootstrap_servers) as cluster:
        ClusterTopicAdmin(cluster).alter(TOPIC, quick)

    def is_compacted():
        first.ok("PUT", f"config/{unique_name}.churn", compatibility="FULL")
        keys = [json.loads(each.key) for each in three.records(TOPIC)]
        return not any(key.get("subject") == unique_name and "version" in key for key in keys)

    wait_until(is_compacted, "compaction to take the schemas and their tombstones")
    if process := registry_process(three.nodes[2]):
        process.kill()
        wait_until(lambda: has_ended(process), "the registry's process to end")
    wait_until(lambda: fresh.get("subjects").status_code == 200, "a new process")
    assert fresh.register(unique_name, record("later")) == highest + 1
    for port in ports:
        assert port.code("GET", f"schemas/ids/{erased}") == 40403
        assert f"{unique_name}.hidden" not in port.read("subjects")


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_the_loss_of_the_leader_loses_nothing_that_was_answered(three, unique_name, fault):
    answered, stop = [], threading.Event()

    def write(number):
        url = ",".join(urls[number:] + urls[:number]) if number else None
        with registry_of(Brokers(three.bootstrap_servers), url) as registry:
            for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                name = f"{fault}{number}_{turn}"
                subject = f"{unique_name}.{name}"
                answered.append((subject, registry.register(subject, Schema("AVRO", record(name)))))

    def await_more():
        goal = len(answered) + 20
        wait_until(lambda: len(answered) > goal or any(w.done() for w in writers), "writes", 120)

    urls = [node.schema_registry_url for node in three.nodes]
    with ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(write, number) for number in range(3)]
        try:
            await_more()
            leader = three.leader(TOPIC)
            getattr(leader, fault)()
            try:
                await_more()
            finally:
                leader.restart() if fault == "kill" else leader.resume()
            await_more()
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None] * 3
    assert len({found.id for _, found in answered}) == len(answered)
    with registry_of(Brokers(three.bootstrap_servers), leader.schema_registry_url) as registry:
        assert [(subject, registry.version(subject)) for subject, _ in answered] == answered
    assert {found.version for _, found in answered} == {1}


def stored(key, value):
    text = json.dumps(key, separators=(",", ":")).encode()
    return Record(text, None if value is None else json.dumps(value).encode())


def schema_record(subject, version, id, schema, **more):
    key = {"keytype": "SCHEMA", "subject": subject, "version": version, "magic": 1}
    return stored(key, {"subject": subject, "version": version, "id": id, "schema": schema, **more})


def test_another_registrys_topic_is_loaded_and_gets_the_settings_that_it_needs(start_broker):
    broker = start_broker(2, {"default.replication.factor": 2})
    broker.create_topic(TOPIC, 1, 1, {"retention.ms": 3_600_000})
    lax = record(note={"type": "string", "default": None})
    proto = 'syntax = "proto3";\n\nmessage A {\n    int32   a = 1;\n}\n'
    uses = {"references": [reference("Part", "part")], "deleted": False, "ts": 1, "offset": 3}
    given = [
        stored({"keytype": "NOOP", "magic": 0}, None),
        schema_record("part", 1, 4, record(name="Part"), references=None),
        schema_record("orders-value", 1, 9, record(p={"type": "Part"}), **uses),
        schema_record("lax", 1, 10, lax, deleted=False),
        schema_record("proto", 1, 11, proto, schemaType="PROTOBUF", deleted=False),
        schema_record("old", 1, 12, '"int"', deleted=False),
        stored(
            {"keytype": "DELETE_SUBJECT", "subject": "old", "magic": 0},
            {"subject": "old", "version": 1},
        ),
        schema_record(":.other:part", 1, 4, '"long"', deleted=False),
        stored({"keytype": "CONTEXT", "tenant": "default", "context": ".other", "magic": 0}, {}),
        stored({"keytype": "CONFIG", "subject": None, "magic": 0}, {"compatibilityLevel": "FULL"}),
        schema_record("erased", 1, 20, '"bytes"', deleted=True),
    ]
    with Cluster(broker.bootstrap_servers) as cluster, Rest(broker.schema_registry_url) as rest:
        records.write(cluster, TOPIC, 0, [*given, Record(given[-1].key, None)])
        assert rest.read("subjects") == [":.other:part", "lax", "orders-value", "part", "proto"]
        assert rest.read("config") == {"compatibilityLevel": "FULL"}
        assert rest.read("subjects/part/versions/1/referencedby") == [9]
        assert rest.read("schemas/ids/4")["schema"] == record(name="Part")
        assert rest.read("schemas/ids/12")["schema"] == '"int"'
        assert rest.register("lax", lax) == 10
        assert rest.code("POST", "subjects/new/versions", schema=lax) == 42201
        assert rest.register("proto", " ".join(proto.split()), schemaType="PROTOBUF") == 11

        assert rest.register("new", '"string"') == 21
        ours = broker.records(TOPIC)[-1]
        theirs = schema_record("new", 1, 21, '"string"', deleted=False)
        assert (ours.key, json.loads(ours.value)) == (theirs.key, json.loads(theirs.value))
        assert ClusterTopicAdmin(cluster).describe(TOPIC).values["cleanup.policy"] == "compact"
        wait_until(
            lambda: len(cluster.metadata([TOPIC]).topics[0].partitions[0].isr_nodes) == 2,
            "a second replica",
        )

        rest.ok("DELETE", "config")
        last = {each.key: each.value for each in broker.records(TOPIC)}
        assert [value for key, value in last.items() if b"CONFIG" in key] == [None, None]

        records.write(cluster, TOPIC, 0, [Record(b"not", b"JSON")])
        assert rest.register("newer", '"double"') > 22
        records.write(cluster, TOPIC, 0, [stored({"keytype": "SCHEMA", "magic": 2}, {})])
        assert "upgrade millweir" in rest.refusal("GET", "subjects")[1]


def test_it_runs_only_while_in_use_and_a_read_makes_no_topic(start_broker):
    broker = start_broker(settings={"http.idle.ms": 300})
    [node] = broker.nodes
    with registry_of(Brokers(node.address)) as registry, Cluster(node.address) as cluster:
        assert registry.versions("a") == registry.subjects() == []
        assert not psutil.Process(node.pid).children()
        assert registry.compatibility("a") == "BACKWARD"
        assert cluster.metadata().topics == []
        registered = registry.register("a", Schema("AVRO", '"int"'))
        wait_until(lambda: not psutil.Process(node.pid).children(), "the idle process to end")
        assert registry.version("a") == registered
        assert registry.versions("a") == [1]
    assert_no_traceback(broker)


def test_a_stuck_registry_holds_up_neither_the_probes_nor_the_console(three, ports):
    rest = ports[0]
    subjects = rest.read("subjects")
    process = registry_process(three.nodes[0])
    process.suspend()
    with ThreadPoolExecutor(50) as threads:
        waiting = [threads.submit(rest.get, "subjects") for _ in range(50)]
        try:
            wait_until(lambda: all(each.running() for each in waiting), "the requests")
            assert rest.get("healthz").status_code == 200
            assert rest.view("overview")
            assert not any(each.done() for each in waiting)
        finally:
            process.kill()
    assert {each.result().status_code for each in waiting} <= {200, 503}
    assert rest.read("subjects") == subjects


def test_our_client_needs_no_http_port(tmp_path):
    flags = ("--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--workers", 2, "--http", "off")
    with serve_process(*flags) as (_, address), registry_of(Brokers(address)) as registry:
        assert registry.register("a", Schema("AVRO", '"int"')).id == 1
