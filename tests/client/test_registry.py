"""Our client, through the Kafka port and by URL."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import millweir
from millweir.client.brokers import Brokers
from millweir.client.registry import NoRegistry, RegistryRefused, RegistryUnavailable, registry_of
from millweir.failure import MillweirError
from millweir.schemas.schema import NotRegistered, Reference, Schema
from millweir.testing.reserved_port import ReservedPort
from tests.support.registry import record

NOWHERE = Brokers("unused.invalid:1", timeout_s=0.5)


@pytest.fixture(params=["kafka port", "url"])
def registry(request, shared_broker):
    url = shared_broker.schema_registry_url if request.param == "url" else None
    with registry_of(Brokers(shared_broker.bootstrap_servers), url) as client:
        yield client


def test_a_schema_comes_back_with_all_that_it_refers_to(registry, unique_name):
    inner, middle, subject = (f"{unique_name}/{each} é?" for each in "abc")
    registry.register(inner, Schema("AVRO", record("a", name="Inner")))
    text = record(name="Middle", inner={"type": "Inner"})
    registry.register(middle, Schema("AVRO", text, (Reference("Inner", inner, 1),)))
    schema = Schema("AVRO", record(m={"type": "Middle"}), (Reference("Middle", middle, 1),))
    registered = registry.register(subject, schema)

    assert [name for name, _ in registered.linked.imports] == ["Inner", "Middle"]
    assert registry.register(subject, schema) == registry.version(subject) == registered
    assert registry.by_id(registered.guid) == registry.by_id(registered.id) == registered.linked
    assert registry.subjects_of(registered.guid) == [subject]
    assert (registry.versions(subject), registry.versions(unique_name)) == ([1], [])

    registry.delete(subject)
    registry.delete(middle)
    copy = pickle.loads(pickle.dumps(registry))
    copy._by_id.clear()
    with copy, ThreadPoolExecutor(4) as threads:
        assert set(threads.map(copy.by_id, [registered.id] * 8)) == {registered.linked}


def test_what_is_missing_and_what_is_refused_are_told_apart(registry, unique_name):
    with pytest.raises(NotRegistered, match="Schema 2000000000 not found"):
        registry.by_id(2_000_000_000)
    registry.register(unique_name, Schema("AVRO", record()))
    with pytest.raises(RegistryRefused, match="amount") as refusal:
        registry.register(unique_name, Schema("AVRO", record("amount")))
    assert pickle.loads(pickle.dumps(refusal.value)).status == 409


def test_a_pickled_client_knows_its_ids_without_the_registry():
    with other_registry([(200, {"schema": '"int"'})]) as (url, _):
        registry = registry_of(NOWHERE, url)
        linked = registry.by_id(7)
    assert pickle.loads(pickle.dumps(registry)).by_id(7) == linked


def test_a_dead_or_busy_node_is_passed_over_and_the_password_is_sent():
    dead = ReservedPort()
    answers = [(503, {}), (200, {"schema": '"int"'})]
    with other_registry(answers) as (url, seen):
        settings = {"schema.registry.basic.auth.user.info": "shop:s3cret"}
        brokers = Brokers(NOWHERE.bootstrap)
        with registry_of(brokers, f"http://{dead.address},{url}/sr/", settings) as registry:
            assert registry.by_id(7).schema == Schema("AVRO", '"int"')
    dead.release()
    assert seen == [("/sr/schemas/ids/7", "Basic c2hvcDpzM2NyZXQ=")] * 2


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((404, "<html>"), RegistryRefused),
        ((404, {"error_code": 404, "message": "no route"}), RegistryRefused),
        ((401, {"error_code": 401, "message": "who?"}), RegistryRefused),
        ((500, {}), RegistryUnavailable),
        ((200, "<html>"), MillweirError),
    ],
)
def test_no_other_failure_passes_for_a_missing_schema_or_shows_the_password(answer, error):
    with other_registry([answer] * 100) as (url, seen):
        registry = registry_of(NOWHERE, url.replace("//", "//shop:s3cret@"))
        with registry, pytest.raises(MillweirError) as raised:
            registry.by_id(7)
    assert type(raised.value) is error
    assert seen[0][1] == "Basic c2hvcDpzM2NyZXQ="
    assert "s3cret" not in repr((raised.value, registry))


@pytest.mark.parametrize(
    "url", ["shop:s3cret@host", "http://shop:s3cret/x@host", "http://shop:1#s3cret@host"]
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(MillweirError, match="URL is written as") as raised:
        registry_of(NOWHERE, url)
    assert "s3cret" not in str(raised.value)


def test_the_clients_file_gives_the_url_and_the_password(tmp_path, monkeypatch):
    with other_registry([(200, ["a"])]) as (url, seen):
        file = tmp_path / "client.properties"
        file.write_text(f"schema.registry.url={url}\nbasic.auth.user.info=shop:s3cret\n")
        monkeypatch.setenv("MILLWEIR_CLIENT_CONFIG", str(file))
        with registry_of(NOWHERE) as registry:
            assert registry.subjects() == ["a"]
    assert seen == [("/subjects", "Basic c2hvcDpzM2NyZXQ=")]


def test_a_cluster_without_schemas_says_so_while_its_controller_is_down():
    with millweir.Broker(2, settings={"broker.session.timeout.ms": 120_000}) as broker:
        brokers = Brokers(broker.bootstrap_servers, timeout_s=10)
        with brokers.connect() as cluster:
            metadata = cluster.metadata([])
        ids = sorted(each.node_id for each in metadata.brokers)
        at = ids.index(metadata.controller_id)
        broker.nodes[at].kill()
        # By the URL the registry's process answers, as it does a user who may not see _schemas.
        for url in (None, broker.nodes[1 - at].schema_registry_url):
            with registry_of(brokers, url) as registry:
                assert registry.versions("orders-value") == []


def test_apache_kafka_is_said_to_have_no_registry(kafka_peer):
    registry = registry_of(Brokers(kafka_peer, timeout_s=3600))
    with registry, pytest.raises(NoRegistry, match="--schema-registry-url"):
        registry.by_id(1)


@contextmanager
def other_registry(answers):
    """Gives these answers in turn, and notes each request's path and password."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["authorization"]))
            status, body = answers[len(seen) - 1]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
