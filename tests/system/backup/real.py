"""For tests of real nodes with a bucket."""

import time

import pytest

from millweir.cli.main import main
from millweir.history.point import read_point
from tests.cli.conftest import Cli, Outcome
from tests.support.waiting import wait_until


class LocalCli(Cli):
    """For the commands that talk to no broker."""

    def run(self, *arguments):
        self._capture.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return Outcome(exit.value.code, *self._capture.readouterr())


def await_point(bucket, change):
    """Waits for one that has all that was done before. `change()` gives it a reason to be taken."""
    now_ms = time.time() * 1000
    change()
    wait_until(lambda: (found := read_point(bucket)) and found[0].taken_ms > now_ms, "a point")
