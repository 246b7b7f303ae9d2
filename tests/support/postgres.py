"""A PostgreSQL server of the tests' own, on loopback, with logical replication on.

Import the fixtures `postgres_server` and `postgres` into a conftest.py to use them.
"""

import shutil
import uuid

import pytest

from tests.support.programs import missing, run
from tools.peer.jars import PeerUnavailable
from tools.peer.postgres import PostgresServer


class Postgres(PostgresServer):
    def __enter__(self):
        try:
            import psycopg

            self._psycopg = psycopg
            return super().__enter__()
        except (ImportError, PeerUnavailable) as error:
            missing(str(error))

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

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        Database(self, "postgres").execute(f"CREATE DATABASE {name}")
        return Database(self, name)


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
