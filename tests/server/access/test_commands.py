"""`millweir user`, `acl` and `quota`. With --kafka they run against Apache Kafka."""

import io

import pytest

from tests.cli.conftest import Cli
from tests.support.programs import millweir
from tests.support.security import PASSWORD, can_sign_in
from tests.support.waiting import wait_until


def write_config(path, settings):
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return str(path)


def as_flags(settings):
    pairs = [f"{name}={value}" for name, value in settings.items() if name != "bootstrap.servers"]
    return [word for pair in pairs for word in ("-X", pair)]


@pytest.fixture
def cli(secured, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("MILLWEIR_CLIENT_CONFIG", write_config(tmp_path / "admin", secured.admin))
    return Cli(secured.admin["bootstrap.servers"], capsys)


@pytest.fixture
def type_in(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def until(cli, arguments, holds):
    """Kafka answers a change before its broker has heard of it."""
    wait_until(lambda: holds(cli.rows(*arguments)), arguments)
    return cli.rows(*arguments)


def test_a_user_is_created_altered_and_deleted(cli, secured, type_in, unique_name):
    name, both = unique_name, ["SCRAM-SHA-256", "SCRAM-SHA-512"]
    type_in(f"{PASSWORD}\r\n")
    assert cli.one("user", "create", name) == {"user": name, "mechanisms": both}
    until(cli, ("user", "list"), lambda rows: {"user": name, "mechanisms": both} in rows)
    wait_until(lambda: all(can_sign_in(secured.settings(name, each)) for each in both), "the user")
    assert "exists" in cli.error("user", "create", name)

    type_in("another\n")
    cli.text("user", "alter", name, "--mechanism", "scram-sha-512", "--iterations", 5000)
    described = until(cli, ("user", "describe", name), lambda rows: len(rows) == 1)
    assert described == [{"user": name, "mechanism": both[1], "iterations": 5000}]
    wait_until(lambda: can_sign_in(secured.settings(name, both[1], "another")), "the new password")
    assert not any(can_sign_in(secured.settings(name, each)) for each in both)

    assert "pass --yes" in cli.error("user", "delete", name)
    cli.text("user", "delete", name, "--yes")
    until(cli, ("user", "list"), lambda rows: name not in [row["user"] for row in rows])
    assert "there is no user" in cli.error("user", "describe", name)
    type_in("\n")
    assert "give the password" in cli.error("user", "create", name)


def test_acls_are_created_found_and_deleted(cli, unique_name):
    name = unique_name
    mine = ("acl", "list", "--user", name)

    def brief(rows):
        return {
            " ".join(row[key] for key in ("permission", "operation", "resource")) for row in rows
        }

    made = cli.rows("acl", "create", "--user", name, "--consumer", "--topic", name, "--group", name)
    assert brief(made) == {"allow read topic", "allow read group"}
    cli.text("acl", "create", "--user", name, "--producer", "--topic", name[:-2], "--prefix")
    cli.text(
        "acl", "create", "--user", name, "--cluster", "--operation", "DescribeConfigs", "--deny"
    )
    rows = until(cli, mine, lambda rows: len(rows) == 5)
    assert {"deny describe-configs cluster", "allow create topic"} < brief(rows)
    assert brief(cli.rows("acl", "list", "--topic", name)) == {"allow read topic"}
    bearing = cli.rows("acl", "describe", "--topic", name, "--user", name)
    assert brief(bearing) == {"allow read topic", "allow write topic", "allow create topic"}

    assert "pass --yes" in cli.run("acl", "delete", "--user", name).err
    gone = cli.rows(
        "acl", "delete", "--topic", name[:-2], "--prefix", "--operation", "create", "-y"
    )
    assert brief(gone) == {"allow create topic"}
    until(cli, mine, lambda rows: len(rows) == 4)
    assert len(cli.rows("acl", "delete", "--user", name, "--yes")) == 3
    assert brief(until(cli, mine, lambda rows: len(rows) == 1)) == {"deny describe-configs cluster"}
    assert "no ACL fits" in cli.error("acl", "delete", "--user", name, "--yes")
    assert len(cli.rows("acl", "delete", "--user", name, "--deny", "--yes")) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("acl create --topic t --producer", "needs a --user"),
        ("acl create --user u --topic t", "say what it is for"),
        ("acl create --user u --topic orders* --producer", "use --prefix"),
        ("acl create --user u --group g --operation write", "a group has no write"),
        ("acl create --user u --group g --producer", "of no use to that role"),
        ("acl create --user u --topic t --operation reed", "not 'reed'"),
        ("acl create --user u --topic t --consumer --host example", "an IP address"),
        ("acl delete --yes", "name a --user"),
        ("quota create --user u", "give a rate"),
        ("quota create --user u --produce 1000", "needs a unit"),
        ("quota create --produce 1MB", "name a --user"),
        ("quota delete --user nobody-has-this --yes", "there is no quota"),
        ("user create u --mechanism PLAIN", "not 'PLAIN'"),
    ],
)
def test_a_mistake_is_named(cli, arguments, cause):
    assert cause in cli.error(*arguments.split())


def test_a_quota_is_created_altered_and_deleted(cli, unique_name):
    name = unique_name
    row = {"user": name, "client_id": None, "producer_byte_rate": 10**6, "consumer_byte_rate": None}
    assert cli.one("quota", "create", "--user", name, "--produce", "1MB") == row
    cli.text("quota", "create", "--user", name, "--default-client-id", "--consume", "2KiB")
    asked = ("quota", "describe", "--user", name, "--client-id", "any")
    rates = until(cli, asked, lambda rows: all(each["rate"] for each in rows))
    assert [(each["rate"], each["set_for"]) for each in rates] == [
        (10**6, f"user {name}"),
        (2048, f"user {name} and client-id <default>"),
    ]

    row |= {"producer_byte_rate": None, "consumer_byte_rate": 500}
    assert (
        cli.one("quota", "alter", "--user", name, "--produce", "none", "--consume", "500B") == row
    )
    until(cli, ("quota", "list"), lambda rows: row in rows)
    assert "pass --yes" in cli.error("quota", "delete", "--user", name)
    cli.text("quota", "delete", "--user", name, "--yes")
    cli.text("quota", "delete", "--user", name, "--default-client-id", "--yes")
    until(cli, ("quota", "list"), lambda rows: name not in [each["user"] for each in rows])


def test_a_refusal_is_one_line(secured, user, capsys):
    settings = secured.settings(user)
    cli = Cli(settings["bootstrap.servers"], capsys)
    for command in ("user", "acl", "quota"):
        assert "CLUSTER_AUTHORIZATION_FAILED" in cli.error(command, "list", *as_flags(settings))
    wrong = cli.error("acl", "list", *as_flags(settings | {"sasl.password": "not-this-secret"}))
    assert "cannot sign in" in wrong
    assert "not-this-secret" not in wrong
    assert "security.protocol" in cli.error("user", "list", "-X", "sasl.username=someone")


@pytest.mark.millweir_only
def test_a_client_that_does_not_sign_in_is_told_so_soon(secured, capsys):
    assert "asks clients to sign in" in Cli(secured.admin["bootstrap.servers"], capsys).error(
        "topic", "list"
    )


@pytest.mark.millweir_only
def test_acls_need_authentication(bootstrap, capsys):
    assert "ACLs are off" in Cli(bootstrap, capsys).error("acl", "list")


@pytest.mark.millweir_only
def test_the_other_commands_take_javas_settings(encrypted, authority, capsys, unique_name):
    login = 'ScramLoginModule required username="admin" password="{sasl_password}";'
    java = {
        "security.protocol": "SASL_SSL",
        "ssl.truststore.location": authority.certificate,
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": login.format(sasl_password=encrypted.admin["sasl.password"]),
    }
    flags, address = as_flags(java), encrypted.admin["bootstrap.servers"]
    cli = Cli(address, capsys)
    cli.text("topic", "create", unique_name, *flags)
    assert address in cli.text("cluster", "describe", *flags)
    millweir("produce", unique_name, "-b", address, *flags, input="hello\n")
    read = millweir("consume", unique_name, "--from=start", "--to=end", "-b", address, *flags)
    assert read.stdout == "hello\n"
