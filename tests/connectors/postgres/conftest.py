import itertools
import json
import random
import threading
from collections import Counter

import pytest

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.client.registry import registry_of
from millweir.connectors.connector import Context
from millweir.connectors.postgres import capture as loop
from millweir.connectors.postgres.source import PostgresSource
from millweir.failure import MillweirError
from millweir.formats.registry.framing import schema_id
from millweir.schemas import captured
from tests.support.waiting import wait_until


class Source:
    """A PostgreSQL source on a thread, which starts again after a failure, as under a runner."""

    def __init__(self, broker, database, name):
        self.broker, self.database, self.name, self.prefix = broker, database, name, name
        self.cluster = Cluster(broker.bootstrap_servers)
        self.client = {}
        self.errors = []
        self.thread = None
        self._crash = None

    def start(self, *tables):
        if tables:
            self.settings = PostgresSource(self.database.url, list(tables), self.prefix)
        self.context = Context(self.name, self.broker.bootstrap_servers, self.client, None)
        self.errors = []
        self.thread = threading.Thread(target=self._run)
        self.thread.start()

    def follow(self, *tables):
        self.start(*tables)
        self.until_detail("following")

    def stop(self):
        if self.thread:
            self.context.stopping.set()
            self.thread.join()
        assert self._crash is None

    def pause(self):
        """Stop, and wait for PostgreSQL to notice."""
        self.stop()
        wait_until(lambda: not self.settings.slot_state(self.name).reader, "the slot to be free")

    def until(self, condition, what):
        def reached():
            assert self._crash is None
            return condition()

        try:
            return wait_until(reached, what)
        except AssertionError as error:
            raise AssertionError(f"{error}; {self.context.detail}; {self.errors[-1:]}") from None

    def until_detail(self, text):
        self.until(lambda: text in (self.context.detail or ""), repr(text))

    def until_error(self, text):
        self.until(lambda: any(text in error for error in self.errors), repr(text))

    def topic(self, table):
        return f"{self.prefix}.public.{table}"

    def partitions(self, table):
        topic = self.topic(table)
        if not self.cluster.metadata([topic]).topics[0].partitions:
            return []
        bounds = records.bounds(self.cluster, topic)
        return [list(records.read_range(self.cluster, topic, *each)) for each in bounds.items()]

    def events(self, table, count=0):
        """The values, without tombstones, once there are `count`."""

        def enough():
            found = itertools.chain(*self.partitions(table))
            values = [json.loads(record.value) for record in found if record.value]
            return len(values) >= count and [values]

        return self.until(enough, f"{count} events of {table}")[0]

    def ops(self, table, count=0):
        return "".join(event["op"] for event in self.events(table, count))

    def described(self, record=None, table=None):
        """A record's table, or the one that the registry has last."""
        registry = registry_of(self.cluster)
        if record is None:
            linked = registry.version(self.topic(table) + "-value").linked
        elif inline := dict(record.headers).get(captured.TABLE_HEADER):
            return captured.from_header(inline)
        else:
            linked = registry.by_id(schema_id(dict(record.headers)[captured.SCHEMA_HEADER]))
        return captured.from_schema(linked.schema.text)

    def replay(self, table):
        """The rows that the topic adds up to, with its partitions interleaved at random.

        It also asserts that no change is repeated or lacks the one before it.
        """
        partitions = [iter(each) for each in self.partitions(table) if each]
        epoch, rows, keyless, serials = -1, {}, Counter(), []
        while partitions:
            record = next(partition := random.choice(partitions), None)
            if record is None:
                partitions.remove(partition)
                continue
            its_epoch = int(dict(record.headers).get(captured.EPOCH_HEADER, 0))
            if its_epoch > epoch:
                epoch, rows, keyless, serials = its_epoch, {}, Counter(), []
            event = json.loads(record.value or "null")
            if its_epoch < epoch or event is None or event["op"] == "t":
                continue
            if "serial" in event["source"]:
                serials.append(event["source"]["serial"])
            if record.key is None:
                for side, step in (("before", -1), ("after", 1)):
                    if event[side] is not None:
                        keyless[json.dumps(event[side])] += step
                        assert keyless[json.dumps(event[side])] >= 0
                continue
            assert (record.key in rows) == (event["op"] in "ud"), event
            if event["op"] == "d":
                del rows[record.key]
            else:
                rows[record.key] = event["after"]
        self.serials = sorted(serials)
        return [*rows.values(), *map(json.loads, keyless.elements())]

    def until_equal(self, table, relation=None):
        """For columns that PostgreSQL's own JSON spells as we do."""

        def spelled(rows):
            return sorted(json.dumps(row, sort_keys=True) for row in rows)

        query = f"SELECT to_json(t) FROM {relation or table} t"
        expected = spelled(row for (row,) in self.database.execute(query))
        self.until(lambda: spelled(self.replay(table)) == expected, f"a copy of {table}")

    def _run(self):
        while not self.context.stopping.is_set():
            try:
                self.settings.run(self.context)
            except MillweirError as error:
                self.errors.append(str(error))
                self.context.detail = None
                self.context.stopping.wait(0.1)
            except BaseException as error:
                self._crash = error
                raise


@pytest.fixture(scope="session")
def database(postgres_server):
    return postgres_server.new_database()


@pytest.fixture
def postgres(database):
    """One database, emptied after each test: that is much quicker than a new one."""
    yield database
    # The server has room for only so many slots.
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    database.execute(drop + " AND database = current_database()")
    database.execute(f"ALTER DATABASE {database.name} RESET ALL")
    database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    for (name,) in database.execute("SELECT pubname FROM pg_publication"):
        database.execute(f"DROP PUBLICATION {name}")


@pytest.fixture
def source(shared_broker, postgres, unique_name, monkeypatch):
    monkeypatch.setattr(loop, "_CHECK_INTERVAL_S", 0.1)
    monkeypatch.setattr(loop, "_MAX_CHECK_SHARE", 0.2)
    source = Source(shared_broker, postgres, unique_name[-38:].lstrip("-"))
    yield source
    source.stop()
    source.cluster.close()
