"""Users, ACLs and TLS, on the HTTP port and through the Kafka port."""

import ssl

import pytest

import millweir
from millweir.apps import App
from millweir.client.brokers import Brokers
from millweir.client.errors import NotSignedIn
from millweir.client.registry import RegistryRefused, registry_of
from millweir.protocol.errors import ErrorCode
from millweir.schemas.schema import Schema
from millweir.security.client_settings import Security
from tests.support.registry import OPTIONAL, Rest, record, reference
from tests.support.security import (
    OWN_PASSWORD,
    PASSWORD,
    SASL,
    Authority,
    Secured,
    acl,
    assert_no_traceback,
    cluster_of,
)

FORBIDDEN = 40301


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secured(authority):
    settings = SASL | authority.node_settings() | {"security.protocol": "SASL_SSL"}
    with millweir.Broker(2, settings=settings) as broker:
        yield Secured(broker.client_settings, broker=broker)
        assert_no_traceback(broker)


@pytest.fixture(scope="module")
def trust(authority):
    return ssl.create_default_context(cafile=authority.certificate)


@pytest.fixture(scope="module")
def admin(secured, trust):
    url = secured.broker.schema_registry_url
    with Rest(url, verify=trust, auth=("admin", OWN_PASSWORD)) as client:
        yield client


@pytest.fixture
def name(secured, unique_name):
    """A new user with no rights, and a topic's name."""
    secured.add_users(unique_name)
    return unique_name


@pytest.fixture
def user(secured, trust, name):
    with Rest(secured.broker.schema_registry_url, verify=trust, auth=(name, PASSWORD)) as client:
        yield client


def client_of(settings, url=None, own=None):
    brokers = Brokers(settings["bootstrap.servers"], security=Security.of(settings))
    return registry_of(brokers, url, own)


def test_an_app_that_may_only_write_learns_that_its_topic_has_no_schema(secured, name):
    secured.grant(acl(name, "write", "topic", name))
    with App(secured.admin["bootstrap.servers"], settings=secured.admin) as owner:
        owner.create_topic(name)
    with App(secured.admin["bootstrap.servers"], settings=secured.settings(name)) as app:
        app.publish(name, {"n": 1}, key="k")
    assert [each.value for each in secured.broker.records(name)] == [b'{"n":1}']


def test_a_stranger_gets_nothing(secured, trust):
    for auth in (None, ("admin", "wrong")):
        with Rest(secured.broker.schema_registry_url, verify=trust, auth=auth) as stranger:
            assert stranger.code("GET", "subjects") == 40101
            assert stranger.code("POST", "subjects/a/versions", schema='"int"') == 40101


def test_no_route_shows_a_subject_that_the_user_may_not_describe(secured, admin, user, name):
    secret = f"{name}.payroll-value"
    id = admin.register(secret, record("salary"))
    guid = admin.read(f"schemas/ids/{id}")["guid"]
    admin.register(f":.{name}:payroll", record("salary"))
    secured.grant(acl(name, "all", "topic", name))

    assert (user.read("subjects"), user.read("schemas"), user.read("contexts")) == ([], [], ["."])
    assert user.read(f"associations/resources/-/{name}") == []
    for rest in ("", "/schema", "/subjects", "/versions", f"?subject={name}-value"):
        code, message = user.refusal("GET", f"schemas/ids/{id}{rest}")
        assert code == FORBIDDEN and "payroll" not in message
    assert {user.code("GET", f"schemas/guids/{guid}{rest}") for rest in ("", "/ids")} == {FORBIDDEN}
    for subject in (secret, f"{name}.absent-value"):
        for rest in ("", "/1", "/latest", "/1/schema", "/1/referencedby"):
            assert user.code("GET", f"subjects/{subject}/versions{rest}") == FORBIDDEN
        for path in (f"subjects/{subject}/metadata", f"config/{subject}", f"mode/{subject}"):
            assert user.code("GET", path) == FORBIDDEN
        for path in (f"subjects/{subject}", f"compatibility/subjects/{subject}/versions"):
            assert user.code("POST", path, schema=record("salary")) == FORBIDDEN
        thief = {
            "schema": record(name="Thief", loot={"type": "Order"}),
            "references": [reference("Order", subject)],
        }
        for path in ("subjects", "compatibility/subjects"):
            assert user.code("POST", f"{path}/{name}-value/versions", **thief) == FORBIDDEN

    assert user.register(f"{name}-value", record("salary")) == id
    assert user.read(f"schemas/ids/{id}/subjects") == [f"{name}-value"]


def test_each_change_takes_its_own_right(secured, admin, user, name):
    subject = f"{name}-key"
    register = f"subjects/{subject}/versions"
    id = admin.register(subject, record())
    secured.grant(acl(name, "read", "topic", name))
    assert user.register(subject, record()) == id
    changes = [
        ("write", "POST", register, {"schema": record(a=OPTIONAL)}),
        ("alter_configs", "PUT", f"config/{subject}", {"compatibility": "NONE"}),
        ("alter_configs", "DELETE", f"config/{subject}", {}),
        ("alter_configs", "PUT", f"mode/{subject}?force=true", {"mode": "IMPORT"}),
        ("delete", "DELETE", f"{register}/1", {}),
        ("delete", "DELETE", f"subjects/{subject}", {}),
    ]
    for right, method, path, body in changes:
        others = {each for each, *_ in changes} - {right} | {"create"}
        granted = [acl(name, each, "topic", name) for each in others]
        secured.grant(*granted)
        code, message = user.refusal(method, path, **body)
        assert code == FORBIDDEN and right.replace("_", "-") in message
        granted.append(acl(name, right, "topic", name))
        secured.grant(granted[-1])
        user.ok(method, path, **body)
        for each in granted:
            secured.revoke(each)

    secured.grant(acl(name, "all", "topic", "*"))
    assert user.code("POST", register, schema=record("imported"), id=9000) == FORBIDDEN
    for path in ("config", "config/:.:", "config/:.team:"):
        assert user.code("PUT", path, compatibility="NONE") == FORBIDDEN
    assert user.code("PUT", "mode", mode="READONLY") == user.code("DELETE", "mode") == FORBIDDEN
    secured.grant(acl(name, "alter_configs", "cluster"))
    assert user.register(subject, record("imported"), id=9000) == 9000


def test_who_may_create_a_topic_chooses_a_new_subjects_level(secured, user, name):
    secured.grant(acl(name, "write", "topic", name))
    assert user.code("PUT", f"config/{name}-value", compatibility="NONE") == FORBIDDEN
    secured.grant(acl(name, "create", "topic", name))
    for _ in range(2):
        user.ok("PUT", f"config/{name}-value", compatibility="NONE")
    assert user.code("PUT", f"config/{name}-value", compatibility="FULL") == FORBIDDEN


def test_a_schemas_references_are_readable_with_it_and_no_further(secured, admin, user, name):
    inner, part = f"{name}.inner", f"{name}.part"
    admin.register(inner, record(name="Inner"))
    holds_inner = record(name="Part", i={"type": "Inner"})
    admin.register(part, holds_inner, references=[reference("Inner", inner)])
    admin.register(part, record(name="Part", unreleased=OPTIONAL))
    uses = {"schema": record(p={"type": "Part"}), "references": [reference("Part", part)]}
    id = admin.register(f"{name}-value", **uses)
    secured.grant(acl(name, "read", "topic", name))

    for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        with client_of(secured.settings(name, mechanism)) as registry:
            assert [each for each, _ in registry.by_id(id).imports] == ["Inner", "Part"]
    assert user.read("subjects") == [f"{name}-value"]
    for rest in ("", "/2", "/latest", "/1/referencedby"):
        assert user.code("GET", f"subjects/{part}/versions{rest}") == FORBIDDEN

    secured.grant(acl(name, "describe", "topic", name, deny=True, host="127.0.0.1"))
    assert user.code("GET", f"subjects/{inner}/versions/1") == FORBIDDEN
    with client_of(secured.settings(name)) as registry, pytest.raises(RegistryRefused):
        registry.by_id(id)


def test_a_right_on_every_topic_does_not_open_the_registrys_own(secured, admin, name):
    def error():
        with cluster_of(secured.settings(name)) as cluster:
            return cluster.metadata(["_schemas"]).topics[0].error_code

    admin.register(name, record())
    secured.grant(acl(name, "all", "topic", "*"), acl(name, "all", "topic", "_", prefix=True))
    assert error() == ErrorCode.TOPIC_AUTHORIZATION_FAILED
    secured.grant(acl(name, "read", "topic", "_schemas"))
    assert error() == ErrorCode.NONE


def test_our_client_takes_confluents_settings_for_a_url(secured, authority):
    url, login = secured.broker.schema_registry_url, f"admin:{OWN_PASSWORD}"
    settings = {"basic.auth.user.info": login}
    with client_of(secured.admin, url, settings) as registry:
        with pytest.raises(NotSignedIn, match=r"ssl\.ca\.location"):
            registry.subjects()
        assert OWN_PASSWORD not in repr(registry)
    settings["schema.registry.ssl.truststore.location"] = authority.certificate
    with client_of(secured.admin, url, settings) as registry:
        assert registry.versions("nothing") == []


def test_a_certificates_user_has_its_rights_on_both_ports(authority):
    mutual = {"security.protocol": "SSL", "ssl.client.auth": "required"}
    shop, schema = authority.client_settings("shop"), Schema("AVRO", record())
    with millweir.Broker(settings=authority.node_settings("mutual") | mutual) as broker:
        Secured(broker.client_settings).grant(acl("CN=shop", "write", "topic", "orders"))
        settings = shop | {"bootstrap.servers": broker.bootstrap_servers}
        for url in (None, broker.schema_registry_url):
            tls = {key: value for key, value in shop.items() if key.startswith("ssl.")}
            with client_of(settings, url, tls) as registry:
                assert registry.register("orders-value", schema).version == 1
                with pytest.raises(RegistryRefused, match="describe on the topic 'payroll'"):
                    registry.register("payroll-value", schema)
            own = broker.client_settings
            tls = {key: value for key, value in own.items() if key.startswith("ssl.")}
            with client_of(own, url, tls) as registry:
                assert registry.subjects() == ["orders-value"]
