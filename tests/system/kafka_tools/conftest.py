"""Kafka's own tools, unchanged, against a cluster of three."""

import base64
import json
import shlex
import subprocess
from pathlib import Path

import pytest

import millweir
from tests.support.java import java_command
from tests.support.sweeps import NO_SWEEPS
from tests.support.waiting import wait_until

SETTINGS = NO_SWEEPS | {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "auto.leader.rebalance.enable": False,
}


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.xdist_group("tools"))


class Tool:
    def __init__(self, jvm, name, bootstrap):
        self._jvm = jvm
        self._name = f"org.apache.kafka.tools.{name}"
        self._address = ["--bootstrap-server", bootstrap]

    def run(self, arguments):
        """The exit status and all that was printed."""
        words = shlex.split(arguments)
        # A tool with verbs takes the address either before the verb or after it.
        is_after = self._name.endswith("ClusterTool")
        words = words + self._address if is_after else self._address + words
        print(self._name, *words, sep="\t", file=self._jvm.stdin, flush=True)
        status, _, text = self._jvm.stdout.readline().partition(" ")
        return int(status), base64.b64decode(text).decode()

    def __call__(self, arguments):
        status, output = self.run(arguments)
        assert status == 0 and "Exception" not in output, output
        return output

    def rows(self, arguments):
        """The lines of output, each split into its words."""
        return [line.split() for line in self(arguments).splitlines() if line.strip()]

    def until(self, arguments, wanted):
        """Any node may answer, and it may not have heard of the last change yet."""
        wait_until(lambda: wanted in self.run(arguments)[1], f"{wanted!r} from {arguments}")
        return self(arguments)


@pytest.fixture(scope="session")
def cluster():
    with millweir.Broker(3, settings=SETTINGS) as broker:
        yield broker


@pytest.fixture(scope="session")
def tool(cluster):
    """`tool("TopicCommand")("--list")`"""
    command = java_command(Path(__file__).with_name("Tools.java"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm:
        yield lambda name, bootstrap=cluster.bootstrap_servers: Tool(jvm, name, bootstrap)
        jvm.kill()


@pytest.fixture
def topic(cluster, unique_name):
    cluster.create_topic(unique_name)
    return unique_name


@pytest.fixture
def json_file(tmp_path):
    def write(value):
        path = tmp_path / "input.json"
        path.write_text(json.dumps(value))
        return path

    return write
