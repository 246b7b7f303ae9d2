"""A PostgreSQL server of the tests' own, on loopback, with logical replication on.

Import the fixtures `postgres_server` and `postgres` into a conftest.py to use them.
"""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from millweir.testing.reserved_port import ReservedPort
from tests.support.programs import missing, run
from tests.support.waiting import wait_until


def _programs():
    on_path = shutil.which("initdb")
    of_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not on_path and not of_debian:
        missing("PostgreSQL is not installed")
    return Path(on_path or of_debian[-1]).resolve().parent


class Postgres:
    def __enter__(self):
        try:
            import psycopg
        except ImportError:
            missing("psycopg is not installed")
        self._psycopg = psycopg
        self._programs = _programs()
        self._reserved = ReservedPort()
        self.port = int(self._reserved.address.rpartition(":")[2])
        self._directory = Path(tempfile.mkdtemp(prefix="millweir-postgres-"))
        self._as_user = {"cwd": self._directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [self._programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust"]
        run([*initdb, "--no-sync", "--encoding=UTF8", "--locale=C"], **self._as_user)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.release()
        shutil.rmtree(self._directory)

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "max_replication_slots": 50,
            "fsync": "off",
            "timezone": "UTC",
        }
        command = [self._programs / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        wait_until(self._answers, "PostgreSQL to start")

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # a fast shutdown
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(30)

    def back_up(self):
        """A copy of its files, as a disk's snapshot is."""
        self.stop()
        shutil.rmtree(self._directory / "backup", ignore_errors=True)
        run(["cp", "-a", "data", "backup"], **self._as_user)
        self.start()

    def restore(self, *, on_new_timeline=False):
        self.stop()
        shutil.rmtree(self._directory / "data")
        run(["cp", "-a", "backup", "data"], **self._as_user)
        if on_new_timeline:
            run(["touch", "data/standby.signal"], **self._as_user)
        self.start()
        if on_new_timeline:
            Database(self, "postgres").execute("SELECT pg_promote()")

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        Database(self, "postgres").execute(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _answers(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            self._psycopg.connect(self.url()).close()
        except self._psycopg.OperationalError:
            return False
        return True


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = server.url(name)

    def connect(self, **options):
        return self.server._psycopg.connect(self.url, **options)

    def execute(self, statement, parameters=None):
        """Commits at once, and returns the rows if there are any."""
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def dump(self):
        """Its tables and their rows, as statements for `execute`."""
        flags = ["--inserts", "--no-owner", "--no-publications"]
        lines = run([self.server._programs / "pg_dump", *flags, self.url]).stdout.splitlines()
        return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database."""
    return postgres_server.new_database()
