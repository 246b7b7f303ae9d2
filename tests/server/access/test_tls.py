"""TLS, and certificates as identities."""

import os
import socket
import ssl

import pytest

import millweir
from millweir.client.errors import NotSignedIn, Unreachable
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.api_versions import ApiVersionsRequest
from millweir.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from tests.support import wire
from tests.support.security import Authority, Secured, acl, connect
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


@pytest.fixture
def topic(encrypted, unique_name, monkeypatch):
    monkeypatch.setattr(wire, "connect", lambda _: connect(encrypted.admin))
    topic = wire.WireTopic("", unique_name)
    yield topic
    topic.close()


def may_describe(settings):
    with connect(settings) as node:
        [topic] = node.call(MetadataRequest([MetadataRequestTopic(name="orders")])).topics
    assert topic.error_code in (0, ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    return not topic.error_code


def test_frames_of_every_size_arrive_whole_and_in_order(topic):
    edges = [edge + offset for edge in (16 << 10, 64 << 10) for offset in range(-200, 20, 11)]
    values = [os.urandom(size) for size in (1, *edges, 1_000_000, 2, 900_000)]
    for value in values:
        topic.connection.send(topic.produce_request(wire.batch_of(value)))
    replies = [topic.connection.receive(wire.ProduceRequest) for _ in values]
    offsets = [reply.responses[0].partition_responses[0].base_offset for reply in replies]
    assert offsets == list(range(len(values)))

    # More than the socket holds, and from the segment's file.
    for _ in range(4):
        topic.connection.send(topic.fetch_request({0: 0}))
    for _ in range(4):
        reply = topic.connection.receive(wire.FetchRequest)
        assert wire.values_in(reply.responses[0].partitions[0].records) == values


def test_requests_behind_a_waiting_fetch_are_served_after_it(topic, encrypted):
    big = os.urandom(200_000)
    topic.connection.send(topic.fetch_request({0: 0}, max_wait_ms=60_000, min_bytes=1))
    topic.connection.send(ApiVersionsRequest("tests", "1"))
    topic.connection.send(topic.produce_request(wire.batch_of(big)))
    with connect(encrypted.admin) as other:
        other.call(topic.produce_request(wire.batch_of(b"wakes it")))

    fetched = topic.connection.receive(wire.FetchRequest).responses[0].partitions[0]
    assert wire.values_in(fetched.records) == [b"wakes it"]
    assert topic.connection.receive(ApiVersionsRequest).error_code == 0
    topic.connection.receive(wire.ProduceRequest)
    assert wire.values_in(topic.fetch(1).records) == [big]


def test_writes_without_acknowledgement_outlast_their_connection(topic, encrypted):
    with connect(encrypted.admin) as hasty:
        for _ in range(50):
            hasty.send(topic.produce_request(wire.batch_of(bytes(3000)), acks=0))
    wait_until(lambda: topic.end() == 50, "every write")


def test_a_client_checks_the_authority_and_the_host(encrypted, tmp_path):
    with pytest.raises(NotSignedIn, match="certificate was not accepted"):
        connect(encrypted.admin | {"ssl.ca.location": str(Authority(tmp_path).certificate)})
    by_name = encrypted.admin["bootstrap.servers"].replace("127.0.0.1", "localhost")
    with pytest.raises(NotSignedIn, match="not valid for 'localhost'"):
        connect(encrypted.admin | {"bootstrap.servers": by_name})
    lax = {"bootstrap.servers": by_name, "ssl.endpoint.identification.algorithm": ""}
    connect(encrypted.admin | lax).close()


def test_the_wrong_protocol_is_named_and_harms_nobody(encrypted, secured):
    with pytest.raises(MillweirError, match=r"security\.protocol"):
        connect(encrypted.admin | {"security.protocol": "SASL_PLAINTEXT"})
    with pytest.raises(MillweirError, match=r"security\.protocol"):
        connect(secured.admin | {"security.protocol": "SASL_SSL"})
    host, port = encrypted.admin["bootstrap.servers"].split(":")
    for start in (b"", b"\x16\x03\x01", b"\x16\x03\x01\x00\x05hello", b"GET / HTTP/1.1\r\n\r\n"):
        with socket.create_connection((host, int(port))) as stray:
            stray.sendall(start)
    connect(encrypted.admin).close()
    assert "TLS with a client at 127.0.0.1 failed" in encrypted.broker.nodes[0].log_file.read_text()
    assert "it speaks TLS, and this node does not" in secured.broker.nodes[0].log_file.read_text()


def test_a_certificates_subject_is_its_user(mutual, authority):
    shop = mutual.admin | authority.client_settings("shop", subject="/OU=Apps/CN=Shop")
    firm = mutual.admin | authority.client_settings("firm", subject="/C=NO/O=Mill, Weir/CN=firm")
    assert not may_describe(shop)
    assert not may_describe(firm)
    mutual.grant(acl("shop", "read", "topic", "orders"))
    assert (may_describe(shop), may_describe(firm)) == (True, False)
    mutual.grant(acl(r"CN=firm,O=Mill\, Weir,C=NO", "read", "topic", "orders"))
    assert may_describe(firm)


def test_no_certificate_a_foreign_one_and_one_that_no_rule_fits_are_refused(
    mutual, authority, tmp_path
):
    address = {"bootstrap.servers": mutual.admin["bootstrap.servers"]}
    foreign = Authority(tmp_path).client_settings("node")
    foreign["ssl.ca.location"] = str(authority.certificate)
    for settings in (authority.client_settings(), foreign, authority.client_settings("unmapped")):
        with pytest.raises((NotSignedIn, Unreachable)):
            connect(address | settings)


def test_a_refused_client_is_told_why_and_not_reset(mutual, authority, tmp_path):
    context = ssl.create_default_context(cafile=authority.certificate)
    context.load_cert_chain(Authority(tmp_path).issue("foreign"))
    host, port = mutual.admin["bootstrap.servers"].split(":")
    with socket.create_connection((host, int(port)), 60) as plain:
        received, written = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = context.wrap_bio(received, written, server_hostname=host)
        while client.version() is None:
            try:
                client.do_handshake()
            except ssl.SSLWantReadError:
                plain.sendall(written.read())
                received.write(plain.recv(1 << 16))
        client.write(b"a first request")
        plain.sendall(written.read())  # in one piece with the certificate
        while more := plain.recv(1 << 16):
            received.write(more)
    with pytest.raises(ssl.SSLError, match="alert"):
        client.read()


def test_a_client_takes_javas_names_and_pem_text(mutual, authority):
    both = authority.issue("java", "/OU=Apps/CN=java", password="sesame")
    mutual.grant(acl("java", "describe", "topic", "orders"))
    shared = {"bootstrap.servers": mutual.admin["bootstrap.servers"], "security.protocol": "SSL"}
    shared |= {
        "ssl.keystore.type": "PEM",
        "ssl.truststore.type": "PEM",
        "ssl.key.password": "sesame",
    }
    files = {"ssl.keystore.location": both, "ssl.truststore.location": authority.certificate}
    assert may_describe(shared | files)
    text = {
        "ssl.keystore.key": authority.file("java", "key").read_text(),
        "ssl.keystore.certificate.chain": authority.file("java", "pem").read_text(),
        "ssl.truststore.certificates": authority.certificate.read_text(),
    }
    assert may_describe(shared | text)
    assert may_describe(shared | {name: pem.replace("\n", " ") for name, pem in text.items()})
    with pytest.raises(MillweirError, match=r"ssl\.key\.password is missing or wrong"):
        connect(shared | files | {"ssl.key.password": "barley"})


def test_where_a_certificate_is_only_requested_a_client_without_one_is_anonymous(authority):
    settings = {"security.protocol": "SSL", "ssl.client.auth": "requested"}
    with millweir.Broker(settings=settings | authority.node_settings()) as broker:
        broker.create_topic("orders")
        nameless = authority.client_settings() | {"bootstrap.servers": broker.bootstrap_servers}
        assert not may_describe(nameless)
        Secured(broker.client_settings).grant(acl("ANONYMOUS", "read", "topic", "orders"))
        assert may_describe(nameless)
