"""Where a broker listens, what it tells clients, and what it refuses to share."""

import os
import uuid

import pytest

from tests.support.programs import millweir, missing, require, run
from tests.support.serving import MILLWEIR, serve_process

pytestmark = pytest.mark.millweir_only


def test_a_second_broker_on_the_same_directory_is_refused(kafka_broker, client_of):
    directory = kafka_broker.nodes[0].data_dir
    second = millweir("serve", "--data-dir", directory, "--listen", "127.0.0.1:0", check=False)
    assert second.returncode == 1
    [line] = second.stderr.splitlines()
    assert str(directory) in line
    kafka_broker.create_topic("still-serving")


def test_a_port_in_use_is_named(kafka_broker, tmp_path):
    address = kafka_broker.bootstrap_servers
    second = millweir("serve", "--data-dir", tmp_path, "--listen", address, check=False)
    assert second.returncode == 1
    assert address.rpartition(":")[2] in second.stderr
    assert "Traceback" not in second.stderr


@pytest.mark.parametrize("pair", ["log.retention.millis=1", "num.partitions=many"])
def test_an_unknown_or_bad_setting_is_named(tmp_path, pair):
    options = ["--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--set", pair]
    done = millweir("serve", *options, check=False)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert pair.partition("=")[0] in line


@pytest.fixture
def two_hosts():
    """The command prefixes of two new network namespaces, at 10.77.0.1 and 10.77.0.2."""
    ip = require("ip")
    if os.geteuid() != 0:
        missing("network namespaces need root")
    names = [f"millweir-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    try:
        for name in names:
            if (made := run([ip, "netns", "add", name], check=False)).returncode:
                missing(f"can't make a network namespace: {made.stderr.strip()}")
        run(
            [
                ip,
                "-n",
                names[0],
                "link",
                "add",
                "wire",
                "type",
                "veth",
                "peer",
                "wire",
                "netns",
                names[1],
            ]
        )
        for number, name in enumerate(names, 1):
            run([ip, "-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "wire"])
            for device in "wire", "lo":
                run([ip, "-n", name, "link", "set", device, "up"])
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            run([ip, "netns", "delete", name], check=False)


def serving(host, *flags):
    return serve_process(*flags, program=[*host, *MILLWEIR])


def test_a_broker_on_all_interfaces_is_reachable_through_each(two_hosts, tmp_path):
    server, visitor = two_hosts
    kcat = [require("kcat"), "-q", "-t", "events", "-X", "message.timeout.ms=60000", "-b"]
    with serving(
        server, "--data-dir", tmp_path, "--listen", "0.0.0.0:9092", "--allow-unauthenticated"
    ):
        run([*visitor, *kcat, "10.77.0.1:9092", "-P"], input="from afar\n")
        run([*server, *kcat, "127.0.0.1:9092", "-P"], input="from here\n")
        member = ["10.77.0.1:9092", "-o", "beginning", "-e", "-G", "group", "events"]
        assert run([*visitor, *kcat, *member]).stdout == "from afar\nfrom here\n"


def test_the_advertised_address_can_be_given(two_hosts, tmp_path):
    server, _ = two_hosts
    where = ["--listen", "0.0.0.0:9092", "--advertise", "10.77.0.1:9092", "--allow-unauthenticated"]
    with serving(server, "--data-dir", tmp_path, *where):
        listing = run([*server, require("kcat"), "-L", "-m", "60", "-b", "127.0.0.1:9092"]).stdout
    assert " at 10.77.0.1:9092" in listing
