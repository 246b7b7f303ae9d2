"""What a stream writes to, as another program reads it and as an operator may mistreat it."""

import json
import shutil
import uuid

import deltalake
import duckdb
import pyarrow as pa

from tests.support.waiting import wait_until


def put_back(copy, directory):
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(copy, directory)


def _new_name():
    return f"t{uuid.uuid4().hex[:12]}"


class Parquet:
    kind, table = "parquet", None

    def __init__(self, request, topics, home):
        self._home, self._directory = home, home / _new_name()

    @property
    def address(self):
        return f"{self.kind}:{self._directory}"

    @property
    def options(self):
        return {"into": self.address}

    def rows(self):
        if not list(self._directory.glob("*.parquet")):
            return []
        return duckdb.connect().read_parquet(f"{self._directory}/*.parquet").fetchall()

    def back_up(self):
        shutil.copytree(self._directory, self._home / "target's backup")

    def restore(self):
        put_back(self._home / "target's backup", self._directory)

    def drop(self):
        shutil.rmtree(self._directory)

    def move(self):
        self._directory = self._directory.rename(self._home / _new_name())


class Delta(Parquet):
    kind = "delta"

    def rows(self):
        if not (self._directory / "_delta_log").exists():
            return []
        rows = pa.table(deltalake.DeltaTable(self._directory).scan())
        return [tuple(row.values()) for row in rows.to_pylist()]


class Postgres:
    kind = "postgres"

    def __init__(self, request, topics, home):
        self._database, self.table = request.getfixturevalue("postgres"), _new_name()
        self.address = self._database.url

    @property
    def options(self):
        return {"into": self.address, "table": self.table}

    def rows(self):
        [(exists,)] = self._database.execute("SELECT to_regclass(%s)", [self.table])
        return self._database.execute(f"SELECT * FROM {self.table}") if exists else []

    def back_up(self):
        self._database.execute(f"CREATE TABLE backup (LIKE {self.table} INCLUDING ALL)")
        self._database.execute(f"INSERT INTO backup SELECT * FROM {self.table}")
        self._database.execute("CREATE TABLE backup_commits AS TABLE _millweir_commits")

    def restore(self):
        """As a dump of the database does, which makes both tables anew."""
        self._database.execute(f"DROP TABLE {self.table}, _millweir_commits")
        self._database.execute(f"ALTER TABLE backup RENAME TO {self.table}")
        self._database.execute("ALTER TABLE backup_commits RENAME TO _millweir_commits")
        self._database.execute("ALTER TABLE _millweir_commits ADD PRIMARY KEY (query, target)")

    def drop(self):
        self._database.execute(f"DROP TABLE {self.table}")

    def move(self):
        old, self.table = self.table, _new_name()
        self._database.execute(f"ALTER TABLE {old} RENAME TO {self.table}")


class Topic:
    kind, table = "topic", None

    def __init__(self, request, topics, home):
        self._topics, self._name = topics, topics.create()

    @property
    def address(self):
        return f"topic:{self._name}"

    @property
    def options(self):
        return self._topics.options(topic=self._name, valueFormat="json")

    def records(self):
        """Each one's key, and its row or None."""
        wait_until(lambda: not self._topics.is_held_back(self._name), "the last transaction's end")
        return [
            (each.key(), each.value() and tuple(json.loads(each.value()).values()))
            for each in self._topics.read(self._name)
        ]

    def rows(self):
        """As compaction would leave them, if they have keys."""
        records = self.records()
        has_keys = any(key is not None for key, _ in records)
        return [row for _, row in (dict(records).items() if has_keys else records) if row]

    def back_up(self):
        """A topic has none but its cluster's."""

    def drop(self):
        self._topics.delete(self._name)
        self._topics.create(name=self._name)

    def move(self):
        self._name = self._topics.create()


TARGETS = {each.kind: each for each in (Parquet, Delta, Postgres, Topic)}
