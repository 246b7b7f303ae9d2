import json
import subprocess
import sys

import pytest

from millweir.connectors.status import statuses
from tests.connectors.shop import shop  # noqa: F401
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.sink_connector import sink_to, topics  # noqa: F401
from tests.support.waiting import wait_until


class Runner:
    """`millweir connector run` on a file with one connector."""

    def __init__(self, broker, directory, name):
        self.broker = broker
        self.name = name
        self.file = directory / "connectors.toml"
        self.process = None

    def configure(self, section, **keys):
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        self.file.write_text("\n".join([f"[{section}.{self.name}]", *lines]))

    def start(self, **options):
        command = [sys.executable, "-m", "millweir", "connector", "run", self.file]
        self.process = subprocess.Popen([*command, "-b", self.broker.bootstrap_servers], **options)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def status_when(self, state, detail=""):
        def reached():
            assert state == "stopped" or self.process.poll() is None
            status = statuses(self.broker.bootstrap_servers, {}).get(self.name)
            return status and status.state == state and detail in status.detail and status

        return wait_until(reached, f"{self.name} to be {state} with {detail!r}")

    def records(self, topic, count):
        """The topic's committed records, once there are at least `count`."""

        def enough():
            records = self.broker.records(topic)
            return len(records) >= count and records

        return wait_until(enough, f"{count} records in {topic}")


@pytest.fixture
def runner(shared_broker, tmp_path, unique_name):
    runner = Runner(shared_broker, tmp_path, unique_name[-38:].lstrip("-"))
    yield runner
    runner.kill()
