"""Certificates, users and ACLs for tests."""

import functools
from contextlib import ExitStack, contextmanager

from msgspec.structs import astuple

from millweir.client.cluster import Cluster, parse_bootstrap
from millweir.client.connection import Connection
from millweir.client.errors import NotSignedIn, error_codes
from millweir.protocol.messages.alter_user_scram_credentials import (
    AlterUserScramCredentialsRequest,
    ScramCredentialUpsertion,
)
from millweir.protocol.messages.create_acls import AclCreation, CreateAclsRequest
from millweir.protocol.messages.delete_acls import DeleteAclsFilter, DeleteAclsRequest
from millweir.protocol.messages.describe_acls import DescribeAclsRequest
from millweir.security.acls import CLUSTER_NAME, Acl, Operation, Pattern, Permission, ResourceType
from millweir.security.client_settings import Security
from millweir.security.mechanisms import Mechanism, salted
from millweir.testing.reserved_port import ReservedPort
from tests.support.java import kafka_libs
from tests.support.programs import require, run
from tests.support.waiting import wait_until
from tools.peer.kafka import Kafka

PASSWORD = "correct horse, battery=stäple"
OWN_PASSWORD = "the-nodes-own-secret"
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
SASL = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.username": "admin",
    "sasl.password": OWN_PASSWORD,
}
_SALT = b"one salt for every user of a test"
_salted = functools.cache(salted)


class Authority:
    """Signs certificates with the `openssl` program, as docs/security.md does."""

    def __init__(self, directory):
        self.directory = directory
        self.certificate = directory / "ca.pem"
        self._request("ca", "/CN=tests' authority")

    def issue(self, name, subject=None, host="IP:127.0.0.1", password=None):
        """One PEM file with a key and its certificate."""
        signer = ["-CA", self.certificate, "-CAkey", self.directory / "ca.key"]
        extensions = ["-addext", f"subjectAltName={host}", "-addext", "basicConstraints=CA:FALSE"]
        self._request(name, subject or f"/CN={name}", *signer, *extensions, password=password)
        both = self.directory / f"{name}.both.pem"
        both.write_text("".join(self.file(name, end).read_text() for end in ("key", "pem")))
        return both

    def file(self, name, ending):
        return self.directory / f"{name}.{ending}"

    def node_settings(self, name="node", **options):
        return {
            "ssl.keystore.location": str(self.issue(name, **options)),
            "ssl.truststore.location": str(self.certificate),
        }

    def client_settings(self, name=None, **options):
        settings = {"security.protocol": "SSL", "ssl.ca.location": str(self.certificate)}
        if name:
            self.issue(name, **options)
            settings["ssl.certificate.location"] = str(self.file(name, "pem"))
            settings["ssl.key.location"] = str(self.file(name, "key"))
        return settings

    def _request(self, name, subject, *more, password=None):
        command = [require("openssl"), "req", "-x509", "-days", "2", "-subj", subject, *more]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-passout", f"pass:{password}"] if password else ["-noenc"]
        run([*command, "-keyout", self.file(name, "key"), "-out", self.file(name, "pem")])


def acl(user, operation, kind, name=CLUSTER_NAME, *, prefix=False, deny=False, host="*"):
    """`operation` and `kind` are names such as "read" and "topic"."""
    return Acl(
        ResourceType[kind.upper()],
        name,
        Pattern.PREFIXED if prefix else Pattern.LITERAL,
        f"User:{user}",
        host,
        Operation[operation.upper()],
        Permission.DENY if deny else Permission.ALLOW,
    )


def connect(settings, **options):
    address = parse_bootstrap(settings["bootstrap.servers"])[0]
    return Connection(*address, timeout_s=60, security=Security.of(settings), **options)


def cluster_of(settings):
    return Cluster(settings["bootstrap.servers"], security=Security.of(settings))


class Secured:
    """A cluster with authentication. `admin` is a super user's client settings."""

    def __init__(self, admin, users=None, broker=None):
        self.admin = admin
        self.broker = broker
        self._users = users or admin

    def call(self, request):
        with cluster_of(self.admin) as cluster:
            response = cluster.call_any(request)
        assert not list(error_codes(response)), response
        return response

    def settings(self, user, mechanism="SCRAM-SHA-256", password=PASSWORD):
        login = {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
        return self._users | login

    def connect(self, user):
        return connect(self.settings(user))

    def add_users(self, *names, mechanisms=tuple(Mechanism)):
        for mechanism in mechanisms:
            secret = _salted(mechanism, PASSWORD, _SALT, 4096)
            new = [ScramCredentialUpsertion(n, mechanism, 4096, _SALT, secret) for n in names]
            self.call(AlterUserScramCredentialsRequest([], new))
        settings = self.settings(names[-1], mechanisms[-1].sasl_name)
        for address in settings["bootstrap.servers"].split(","):
            there = settings | {"bootstrap.servers": address}
            wait_until(functools.partial(can_sign_in, there), "the new user")

    def grant(self, *acls):
        self.call(CreateAclsRequest([AclCreation(*astuple(each)) for each in acls]))
        self._await_acl(acls[-1], exists=True)

    def revoke(self, entry):
        self.call(DeleteAclsRequest([DeleteAclsFilter(*astuple(entry))]))
        self._await_acl(entry, exists=False)

    def _await_acl(self, entry, exists):
        def is_known(address):
            with connect(self.admin | {"bootstrap.servers": address}) as node:
                return bool(node.call(DescribeAclsRequest(*astuple(entry))).resources) == exists

        addresses = self.admin["bootstrap.servers"].split(",")
        wait_until(lambda: all(map(is_known, addresses)), "the ACL")


def assert_no_traceback(broker):
    for node in broker.nodes:
        _, found, rest = node.log_file.read_text().partition("Traceback")
        assert not found, rest[:3000]


def can_sign_in(settings):
    try:
        connect(settings).close()
    except NotSignedIn:
        return False
    return True


class _KafkaOnPorts(Kafka):
    def __init__(self, addresses, settings):
        super().__init__(settings=settings)
        self._addresses = addresses

    def _reserve(self):
        return self._addresses.pop(0)


@contextmanager
def secured_kafka(settings):
    """Apache Kafka with its StandardAuthorizer: SCRAM on one port, and a super user on another."""
    kafka_libs()
    with ExitStack() as held:
        ports = [ReservedPort() for _ in range(3)]
        for port in ports:
            held.callback(port.release)
        controller, plain, sasl = (port.address for port in ports)
        module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        own = {
            "listeners": f"PLAINTEXT://{plain},CONTROLLER://{controller},SASL_PLAINTEXT://{sasl}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": module,
            "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": module,
            "authorizer.class.name": AUTHORIZER,
            "super.users": "User:ANONYMOUS",
        }
        held.enter_context(_KafkaOnPorts([controller, plain], settings | own))
        users = {"bootstrap.servers": sasl, "security.protocol": "SASL_PLAINTEXT"}
        yield Secured({"bootstrap.servers": plain}, users)
