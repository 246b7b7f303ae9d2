"""The installation of docs/operations.md, made from the files in examples/systemd.

Each host is a directory and a loopback address. In place of systemd, its unit's command is run
with its environment file.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

from millweir.server.runtime.process import READY
from millweir.testing.reserved_port import ReservedPort
from tests.support.programs import require, require_address, run
from tests.support.repository import ROOT
from tests.support.security import OWN_PASSWORD

EXAMPLES = ROOT / "examples" / "systemd"


def make_certificates(directory, *addresses):
    require("openssl")
    directory.mkdir(exist_ok=True)
    run([EXAMPLES / "make-certificates.sh", *addresses], cwd=directory)


class Host:
    def __init__(self, root, id, etcd_endpoint, properties=""):
        ip = require_address(f"127.0.0.{id}")
        self._port = ReservedPort()
        self._process = None
        self.id = id
        self.address = f"{ip}:{self._port.number}"
        self.etc = root / ip
        self.data = root / f"data-{id}"
        self.log = root / f"log-{id}"
        make_certificates(root, ip)
        (self.etc / "server.properties").write_text(self._local("server.properties") + properties)
        lines = shlex.split(self._local("node.env"), comments=True)
        self.environment = dict(line.split("=", 1) for line in lines)
        self.environment |= {
            "NODE_ID": str(id),
            "LISTEN": self.address,
            "HTTP": f"{ip}:0",
            "METADATA": re.sub(
                "//[^/]+", f"//{etcd_endpoint}", self.environment["METADATA"], count=1
            ),
            "MILLWEIR_SET_SASL_PASSWORD": OWN_PASSWORD,
        }

    def spawn(self):
        line = re.search(r"ExecStart=\S+ ((?:.*\\\n)*.*)", self._local("millweir.service"))[1]
        words = [
            self.environment[word[2:-1]] if word.startswith("${") else word
            for word in line.replace("\\\n", " ").split()
        ]
        own = ["--exit-with-stdin", f"--host-id=host-{self.id}"]
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "millweir", *words, *own],
                env=os.environ | self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def is_ready(self):
        return self._process.stdout.readline().startswith(READY)

    def stop(self, how=signal.SIGTERM):
        """Its exit status."""
        process, self._process = self._process, None
        if process is not None:
            process.send_signal(how)
            process.wait()
            with process:
                return process.returncode

    def remove(self):
        self.stop(signal.SIGKILL)
        self._port.release()
        shutil.rmtree(self.data, ignore_errors=True)

    def _local(self, name):
        text = (EXAMPLES / name).read_text()
        return text.replace("/etc/millweir", str(self.etc)).replace(
            "/var/lib/millweir", str(self.data)
        )


def start(*hosts):
    for host in hosts:
        host.spawn()
    for host in hosts:
        assert host.is_ready(), host.log.read_text()
