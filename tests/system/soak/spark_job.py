"""Runs `copy_job.py` under `millweir run`, kills it, and reads its table."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from tests.system.soak.history import Entry


class SparkJob:
    def __init__(self, bootstrap, topic, directory):
        directory.mkdir()
        self._directory = directory
        self._log_file = directory / "job.log"
        script = Path(__file__).with_name("copy_job.py")
        self._command = [sys.executable, "-m", "millweir", "run", "-b", bootstrap]
        self._command += ["--master", "local[1]", "--conf", "spark.driver.memory=1g"]
        self._command += [script, topic, directory]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )

    def kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def check_alive(self):
        ended = self._process.poll() is not None
        assert not ended, f"the Spark job ended:\n{self._log_file.read_text()[-6000:]}"

    def read(self):
        """By partition and offset."""
        try:
            rows = [
                (row["partition"], row["offset"], row["value"])
                for path in (self._directory / "table").glob("[!_.]*.parquet")
                for row in pq.read_table(path).to_pylist()
            ]
        except FileNotFoundError:  # small files were joined meanwhile
            return []
        return [Entry.decode(value) for *_, value in sorted(rows)]
