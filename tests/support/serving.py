"""`millweir serve` as a process of its own, for what `millweir.Broker` hides."""

import subprocess
import sys
from contextlib import contextmanager

from millweir.server.runtime.process import READY

MILLWEIR = (sys.executable, "-m", "millweir")


@contextmanager
def serve_process(*flags, program=MILLWEIR, wait=True, **options):
    """Gives the process, which ends with the block, and the addresses that it announces."""
    command = list(map(str, [*program, "serve", "--exit-with-stdin", *flags]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        line = process.stdout.readline() if wait else READY
        assert line.startswith(READY), process.stderr.read() if process.stderr else line
        yield process, line.removeprefix(READY).strip()
