"""SASL, request by request, and what a stranger can and cannot do."""

import socket
from contextlib import suppress

import pytest

import millweir
from millweir.cli.cluster.survey import read_image
from millweir.client.cluster import parse_bootstrap
from millweir.client.connection import Connection
from millweir.client.errors import NotSignedIn, Unreachable
from millweir.protocol.errors import ErrorCode
from millweir.security import scram
from millweir.security.client_settings import Security
from millweir.security.mechanisms import Mechanism, salted
from tests.server.access.needs import m
from tests.support.security import PASSWORD, SASL, Secured, acl, can_sign_in, cluster_of, connect
from tests.support.waiting import wait_until

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
METADATA = m.metadata.MetadataRequest(None)

pytestmark = pytest.mark.millweir_only


def stranger(cluster, mechanism=None, version=1):
    connection = connect({"bootstrap.servers": cluster.admin["bootstrap.servers"]})
    if mechanism:
        assert (
            connection.call(m.sasl_handshake.SaslHandshakeRequest(mechanism), version).error_code
            == 0
        )
    return connection


def say(connection, token):
    return connection.call(m.sasl_authenticate.SaslAuthenticateRequest(token))


def assert_is_dropped(connection):
    with pytest.raises(Unreachable):
        connection.call(METADATA)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_and_an_unknown_user_get_one_answer(secured, user, mechanism):
    odd = f"{user}, a=b ø"
    secured.add_users(odd)
    assert can_sign_in(secured.settings(odd, mechanism))
    answers = set()
    for name, password in ((user, "wrong"), ("nobody-of-that-name", PASSWORD), ("admin", PASSWORD)):
        with pytest.raises(NotSignedIn) as refusal:
            connect(secured.settings(name, mechanism, password))
        answers.add(str(refusal.value).partition("': ")[2])
    assert answers == {"Authentication failed: the user name or the password is wrong"}


@pytest.mark.parametrize(
    ("mechanism", "token"),
    [
        ("PLAIN", b""),
        ("PLAIN", b"\0admin\0"),
        ("PLAIN", b"\0\xff\0\xff"),
        ("PLAIN", b"admin\0USER\0" + PASSWORD.encode()),
        ("SCRAM-SHA-256", b""),
        ("SCRAM-SHA-256", b"n,a=admin,n=USER,r=abc"),
        ("SCRAM-SHA-512", b"p=tls-unique,,n=USER,r=abc"),
        ("SCRAM-SHA-512", b"n,,n=\xff,r=abc"),
    ],
)
def test_a_bad_token_ends_the_connection(secured, user, mechanism, token):
    with stranger(secured, mechanism) as connection:
        answer = say(connection, token.replace(b"USER", user.encode()))
        assert answer.error_code == ErrorCode.SASL_AUTHENTICATION_FAILED
        with pytest.raises(Unreachable):
            say(connection, f"\0{user}\0{PASSWORD}".encode())


def test_half_an_exchange_and_a_repeated_one_prove_nothing(secured, user):
    steps = scram.sign_in("SCRAM-SHA-256", user, PASSWORD)
    first = next(steps)
    with stranger(secured, "SCRAM-SHA-256") as honest:
        proof = steps.send(say(honest, first).auth_bytes)
        assert say(honest, proof).error_code == 0
        assert say(honest, first).error_code == ErrorCode.ILLEGAL_SASL_STATE
    with stranger(secured, "SCRAM-SHA-256") as repeating:
        say(repeating, first)
        assert say(repeating, proof).error_code == ErrorCode.SASL_AUTHENTICATION_FAILED
    with stranger(secured, "SCRAM-SHA-256") as hasty:
        say(hasty, first)
        assert_is_dropped(hasty)


@pytest.mark.parametrize("mechanism", MECHANISMS[:2])
def test_after_the_first_handshake_version_tokens_travel_bare(secured, user, mechanism):
    def exchange(connection, password):
        steps = scram.sign_in(mechanism, user, password)
        token = next(steps)
        while token is not None:
            connection._socket.sendall(len(token).to_bytes(4) + token)
            answer = bytes(connection._read(int.from_bytes(connection._read(4))))
            token = None
            with suppress(StopIteration):
                token = steps.send(answer)

    with stranger(secured, mechanism, version=0) as connection:
        exchange(connection, PASSWORD)
        assert connection.call(METADATA).brokers
    with stranger(secured, mechanism, version=0) as connection, pytest.raises(ConnectionError):
        exchange(connection, "wrong")


def test_a_new_password_ends_the_old_and_deleting_a_user_ends_its_connections(secured, user):
    u = m.alter_user_scram_credentials
    with connect(secured.settings(user, "PLAIN")) as open_all_along:
        changes = [
            u.ScramCredentialUpsertion(user, each, 4096, b"s", salted(each, "new", b"s", 4096))
            for each in Mechanism
        ]
        secured.call(u.AlterUserScramCredentialsRequest([], changes))
        assert not can_sign_in(secured.settings(user, "PLAIN"))
        assert can_sign_in(secured.settings(user, "PLAIN", "new"))
        assert open_all_along.call(METADATA).brokers

        secured.call(
            u.AlterUserScramCredentialsRequest(
                [u.ScramCredentialDeletion(user, each) for each in Mechanism]
            )
        )
        wait_until(lambda: not open_all_along.is_ready(), "the connection to be closed")
    assert not can_sign_in(secured.settings(user, "PLAIN", "new"))


def test_a_super_user_acts_as_another_and_cannot_go_back(secured, user):
    def acting(*who):
        address = parse_bootstrap(secured.admin["bootstrap.servers"])[0]
        return Connection(*address, security=Security.of(secured.admin).acting_as(*who))

    secured.grant(acl(user, "describe", "cluster", host="192.0.2.7"))
    listing = m.describe_user_scram_credentials.DescribeUserScramCredentialsRequest()
    with acting(user, "192.0.2.7", PASSWORD) as there, acting(user, "192.0.2.8") as elsewhere:
        assert there.call(listing).error_code == 0
        assert elsewhere.call(listing).error_code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        assert there.call(m.act_as.ActAsRequest("admin", "127.0.0.1")).error_code
    for who in (
        (user, "192.0.2.7", "wrong"),
        (user, "192.0.2.7", ""),
        ("nobody-of-that-name", "::1"),
    ):
        with pytest.raises(NotSignedIn):
            acting(*who)


def test_the_image_that_tools_read_has_no_credentials(secured, user):
    secured.grant(acl(user, "describe", "cluster"))
    with cluster_of(secured.admin) as admin:
        image = read_image(admin)
    assert image.acls
    assert not image.users


def test_a_stranger_has_little_room_little_time_and_no_nodes_place():
    limits = {"max.connections": 2, "connection.authentication.timeout.ms": 5000}
    with millweir.Broker(settings=SASL | limits | {"sasl.enabled.mechanisms": "PLAIN"}) as broker:
        cluster = Secured(broker.client_settings)
        with socket.create_connection(parse_bootstrap(broker.bootstrap_servers)[0]) as large:
            large.sendall((1 << 20).to_bytes(4))
            assert large.recv(1) == b""
        assert "the limit is 16384" in broker.nodes[0].log_file.read_text()

        u = m.alter_user_scram_credentials
        secret = salted(Mechanism.SCRAM_SHA_256, PASSWORD, b"s", 4096)
        cluster.call(
            u.AlterUserScramCredentialsRequest(
                [], [u.ScramCredentialUpsertion("app", 1, 4096, b"s", secret)]
            )
        )
        for mechanism, cause in (
            ("SCRAM-SHA-512", "it takes PLAIN"),
            ("SCRAM-SHA-256", "not in sasl"),
        ):
            with pytest.raises(NotSignedIn, match=cause):
                connect(cluster.settings("app", mechanism))

        silent = [stranger(cluster) for _ in range(3)]
        app = cluster.settings("app", "PLAIN")
        with connect(app) as first, connect(app) as second:
            assert first.call(METADATA).brokers and second.call(METADATA).brokers
            with connect(app, client_id="millweir-node") as posing:
                assert_is_dropped(posing)
            with connect(cluster.admin, client_id="millweir-node") as node:
                assert node.call(METADATA).brokers
            wait_until(lambda: not any(each.is_ready() for each in silent), "the deadline")
            assert first.call(METADATA).brokers
        for connection in silent:
            connection.close()
