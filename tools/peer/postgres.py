"""A PostgreSQL server in a temporary directory, on loopback, with logical replication on."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from millweir.testing.reserved_port import ReservedPort
from tools.peer.jars import PeerUnavailable

_START_S = 60


def programs() -> Path:
    on_path = shutil.which("initdb")
    of_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not on_path and not of_debian:
        raise PeerUnavailable("PostgreSQL is not installed")
    return Path(on_path or of_debian[-1]).resolve().parent


class PostgresServer:
    def __enter__(self) -> Self:
        self._programs = programs()
        self._reserved = ReservedPort()
        self.port = int(self._reserved.address.rpartition(":")[2])
        self._directory = Path(tempfile.mkdtemp(prefix="millweir-postgres-"))
        self._as_user: dict[str, Any] = {"cwd": self._directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [str(self._programs / "initdb"), "-D", "data", "-U", "postgres", "-A", "trust"]
        initdb += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._reserved.release()
        shutil.rmtree(self._directory)

    def start(self) -> None:
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "max_replication_slots": 50,
            "fsync": "off",
            "timezone": "UTC",
        }
        command = [str(self._programs / "postgres"), "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        deadline = time.monotonic() + _START_S
        while subprocess.call([self._programs / "pg_isready", "-q", "-d", self.url()]):
            if self._process.poll() is not None or time.monotonic() > deadline:
                log_text = (self._directory / "log").read_text()
                raise RuntimeError(f"PostgreSQL did not start: {log_text}")
            time.sleep(0.05)

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)  # a fast shutdown
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(30)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"
