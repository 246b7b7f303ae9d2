"""Other people's clients and tools, with each way of signing in."""

import subprocess
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka import admin as confluent_admin

from tests.support.java import java_command
from tests.support.programs import require, run
from tests.support.security import OWN_PASSWORD, PASSWORD, acl, can_sign_in
from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import Client, numbered, read, values
from tests.system.kafka_clients.drivers import confluent, java, kafka_python
from tests.system.kafka_clients.drivers.records import ClientError
from tests.system.kafka_tools import conftest as tools

WAYS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"]

pytestmark = pytest.mark.millweir_only


@pytest.fixture(scope="module")
def jvm():
    driver = java.Driver()
    yield driver
    driver.close()


@pytest.fixture(params=WAYS)
def login(request, authority, unique_name):
    """A user's settings for librdkafka. It may use the topic and the group of its own name."""
    name = unique_name
    if request.param == "certificate":
        cluster = request.getfixturevalue("mutual")
        settings = cluster.admin | authority.client_settings(name, subject=f"/OU=Apps/CN={name}")
    else:
        cluster = request.getfixturevalue("encrypted")
        cluster.add_users(name)
        settings = cluster.settings(name, request.param)
    cluster.broker.create_topic(name)
    cluster.grant(
        *(acl(name, *r.split(), name) for r in ("write topic", "read topic", "read group"))
    )
    return settings


def for_java(login):
    settings = {name: login[name] for name in ("bootstrap.servers", "security.protocol")}
    settings |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": login["ssl.ca.location"]}
    if "sasl.mechanism" not in login:
        both = login["ssl.key.location"].replace(".key", ".both.pem")
        return settings | {"ssl.keystore.type": "PEM", "ssl.keystore.location": both}
    kind = "plain.Plain" if login["sasl.mechanism"] == "PLAIN" else "scram.Scram"
    return settings | {
        "sasl.mechanism": login["sasl.mechanism"],
        "sasl.jaas.config": f"org.apache.kafka.common.security.{kind}LoginModule required "
        f'username="{login["sasl.username"]}" password="{login["sasl.password"]}";',
    }


def for_kafka_python(login):
    names = {
        "security.protocol": "security_protocol",
        "ssl.ca.location": "ssl_cafile",
        "ssl.certificate.location": "ssl_certfile",
        "ssl.key.location": "ssl_keyfile",
        "sasl.mechanism": "sasl_mechanism",
        "sasl.username": "sasl_plain_username",
        "sasl.password": "sasl_plain_password",
    }
    return {names[name]: value for name, value in login.items() if name in names}


@pytest.mark.parametrize("library", ["confluent", "kafka-python", "java"])
def test_a_client_writes_and_reads_its_topic_and_no_other(request, library, login, unique_name):
    if library == "java":
        driver, settings = request.getfixturevalue("jvm"), for_java(login)
    elif library == "confluent":
        driver, settings = confluent.Driver(), login
    else:
        driver, settings = kafka_python.Driver(), for_kafka_python(login)
    client = Client(library, driver, login["bootstrap.servers"], unique_name)
    client.produce(numbered(3), settings)
    try:
        assert values(read(client.member(settings), 3)) == [b"0", b"1", b"2"]
    finally:
        client.close()
    client.topic = "not-its-own"
    with pytest.raises((ClientError, KafkaException), match=r"(?i)authoriz"):
        client.produce(numbered(1), settings)


def test_kcat_writes_and_reads(login, unique_name):
    kcat = [require("kcat"), "-t", unique_name]
    kcat += [word for name, value in login.items() for word in ("-X", f"{name}={value}")]
    run([*kcat, "-P"], input="hello\n")
    assert run([*kcat, "-C", "-e", "-q", "-X", "fetch.wait.max.ms=10"]).stdout == "hello\n"


def test_librdkafka_hears_that_its_password_is_wrong(encrypted):
    errors = []
    producer = Producer(encrypted.settings("admin") | {"error_cb": errors.append, "log_level": 0})
    wait_until(lambda: producer.poll(0.05) and errors, "an error")
    assert "the user name or the password is wrong" in errors[0].str()


def test_librdkafka_manages_users_and_acls(encrypted, unique_name):
    a, name = confluent_admin, unique_name
    admin = a.AdminClient(encrypted.admin)
    info = a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_512, 4096)
    new = a.UserScramCredentialUpsertion(name, info, PASSWORD.encode())
    admin.alter_user_scram_credentials([new])[name].result(60)
    assert can_sign_in(encrypted.settings(name, "SCRAM-SHA-512"))
    [stored] = admin.describe_user_scram_credentials([name])[name].result(60).scram_credential_infos
    assert (stored.mechanism, stored.iterations) == (info.mechanism, 4096)

    fields = ("topic", name, "prefixed", f"User:{name}", "*", "read", "allow")
    entry, wanted = a.AclBinding(*fields), a.AclBindingFilter(*fields)
    admin.create_acls([entry])[entry].result(60)
    assert admin.describe_acls(wanted).result(60) == [entry]
    assert admin.delete_acls([wanted])[wanted].result(60) == [entry]
    assert admin.describe_acls(wanted).result(60) == []


def test_kafkas_acl_and_config_tools(encrypted, tmp_path, unique_name):
    name, config = unique_name, tmp_path / "admin.properties"
    config.write_text("".join(f"{k}={v}\n" for k, v in for_java(encrypted.admin).items()))
    command = java_command(Path(tools.__file__).with_name("Tools.java"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm:

        def tool(main, arguments):
            address = encrypted.admin["bootstrap.servers"]
            return tools.Tool(jvm, main, address)(f"--command-config {config} {arguments}")

        user = f"--entity-type users --entity-name {name}"
        tool("ConfigCommand", f"--alter {user} --add-config SCRAM-SHA-256=[password=sesame]")
        assert can_sign_in(encrypted.settings(name, password="sesame"))
        assert "SCRAM-SHA-256=iterations=4096" in tool("ConfigCommand", f"--describe {user}")
        tool("ConfigCommand", f"--alter {user} --delete-config SCRAM-SHA-256")
        assert not can_sign_in(encrypted.settings(name, password="sesame"))
        everything = tool("ConfigCommand", "--describe --all --entity-type brokers --entity-name 1")
        assert "sasl.password=null sensitive=true" in everything
        assert OWN_PASSWORD not in everything

        entries = f"--allow-principal User:{name} --consumer --topic {name} --group {name}"
        tool("AclCommand", f"--add {entries}")
        listed = tool("AclCommand", f"--list --topic {name}")
        assert f"principal=User:{name}, host=*, operation=READ, permissionType=ALLOW" in listed
        tool("AclCommand", f"--remove --force {entries}")
        assert name not in tool("AclCommand", "--list")
        jvm.kill()
