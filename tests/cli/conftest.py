import json
import signal
from typing import NamedTuple

import pytest

from millweir.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """Runs commands in this process, against one address."""

    def __init__(self, address, capture):
        self.address = address
        self._capture = capture

    def run(self, *arguments):
        self._capture.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([*map(str, arguments), "-b", self.address])
        return Outcome(exit.value.code, *self._capture.readouterr())

    def text(self, *arguments):
        status, out, err = self.run(*arguments)
        assert status == 0, err
        return out

    def rows(self, *arguments):
        return [json.loads(line) for line in self.text(*arguments, "-o", "json").splitlines()]

    def one(self, *arguments):
        [row] = self.rows(*arguments)
        return row

    def error(self, *arguments):
        """The one line with which the command fails."""
        status, _, err = self.run(*arguments)
        assert status == 1
        [line] = err.splitlines()
        assert line.startswith("millweir: ")
        return line


@pytest.fixture
def cli_for(capsys):
    handler = signal.getsignal(signal.SIGTERM)  # `consume` sets its own
    yield lambda address: Cli(address, capsys)
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(params=["millweir", pytest.param("kafka", marks=pytest.mark.xdist_group("kafka"))])
def cli(request, cli_for):
    """Each test that takes this runs against millweir and against Apache Kafka."""
    if request.param == "kafka":
        return cli_for(request.getfixturevalue("kafka_peer"))
    return cli_for(request.getfixturevalue("shared_broker").bootstrap_servers)


@pytest.fixture
def own_cli(shared_broker, cli_for):
    return cli_for(shared_broker.bootstrap_servers)
