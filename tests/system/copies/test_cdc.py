"""Whatever happens to a PostgreSQL table, each kind of sink is a copy of it once it is at rest.

A seed decides the tables, the statements and what is killed between them. It does not decide how
far the connectors have got by then, so a failure may take a few runs to show again.
"""

import json
import re
import time
from hashlib import md5
from random import Random

import pytest

from tests.support.s3 import FAIL, FAIL_AFTER, LOSE_REPLY
from tests.support.waiting import wait_until
from tests.system.copies import samples
from tests.system.copies.seeds import soak_seeds
from tests.system.copies.tables import Table
from tests.system.copies.world import KINDS, PATIENCE_S, new_world

_TABLE_NAMES = ["Order Items", "größe", 'a"b', "select", "100%s", "x-y$"]


class History:
    def __init__(self, world, random, large_rows, kinds):
        self.world, self.random, self._kinds = world, random, kinds
        self._open = {}
        """By table, a connection whose transaction has changed it."""
        self._connection = None
        self._labels = ["sad"]
        odd = random.sample(_TABLE_NAMES, 2)
        # A new snapshot would repair a wrong copy, so some tables never give cause for one.
        self.calm = [
            Table(random, "calm", key_size=random.randint(1, 2), rows=large_rows),
            Table(random, "calm_keyless", key_size=0),
        ]
        self.altered = [
            Table(random, odd[0], key_size=1),
            Table(random, odd[1], key_size=random.randint(0, 2)),
            Table(random, "parted", key_size=random.randint(0, 1), is_partitioned=True, rows=220),
            Table(random, "wild", key_size=random.randint(0, 1), is_wild=True),
        ]
        self.tables = self.calm + self.altered

    def set_up(self):
        world = self.world
        samples.install(world.source)
        # What a database's own settings do to the text of its values must not show.
        for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kathmandu'"):
            world.source.execute(f"ALTER DATABASE {world.source.name} SET {setting}")
        for setting in ("extra_float_digits = -3", "bytea_output = escape"):
            world.source.execute(f"ALTER DATABASE {world.source.name} SET {setting}")
        names = [table.sql for table in self.tables]
        world.sources["shop"] = {"type": "postgres", "url": world.source.url, "tables": names}
        for number, table in enumerate(self.tables):
            self._commit(table, table.create())
            topic = "shop.public." + re.sub(r"[^\w.-]", "_", table.name, flags=re.ASCII)
            world.broker.create_topic(topic, partitions := self.random.choice([1, 2, 5]))
            kinds = ["postgres"] if table.is_wild else self._kinds
            owns_table = self.random.random() < 0.3
            world.add_sinks(f"t{number}", topic, table.sql, kinds, owns_table=owns_table)
            world.tell(f"-- t{number}: {partitions=}, {owns_table=}", table.sql)
        world.start()
        world.source_runner.await_start()

    def play(self, steps, mishaps):
        """Each mishap is undone a few steps later."""
        chosen = self.random.sample(range(steps), len(mishaps))
        due, start_at = dict(zip(chosen, mishaps, strict=True)), None
        for step in range(steps):
            if step in due:
                self.world.tell(f"-- {due[step].__name__}")
                due[step]()
                start_at = step + self.random.randint(0, 12)
            if step == start_at:
                self._start()
            self._step()
            time.sleep(self.random.choice([0, 0, 0.02, 0.2]))  # so that batches end anywhere
        self._commit_open()
        self._start()

    def change_once(self, turn):
        """In a longer history, the snapshot for one change would hide that another was missed."""
        for place, table in enumerate(self.altered):
            self._commit(table, table.unlogged_change(turn + place))
        self.world.await_copies([s for s in self.world.sinks if not s.source.startswith("calm")])

    def rest(self):
        """A last row shows that nothing more was on its way when the tables were equal."""
        self.world.tell("-- at rest")
        self.world.await_copies(self.world.sinks)
        for table in self.tables:
            self._commit(table, table.insert(1))
        self.world.await_copies(self.world.sinks)
        wait_until(lambda: not any(self.world.failures().values()), "all to run", PATIENCE_S)

    def check_large_values(self):
        """A table at rest does not show a record that had a later value."""
        for record in self.world.broker.records("shop.public.calm"):
            if record.value and (row := json.loads(record.value)["after"]) and row["body"]:
                start = md5(b"%d/1" % row["w"]).hexdigest()
                assert row["body"].startswith(start), f"another large value in {record[:2]}"

    def add_unique_indexes(self):
        """As a user would, who wants the copy to have its source's constraints."""
        unique = {table.sql for table in self.tables if table.has_unique}
        for sink in self.world.sinks:
            if sink.kind == "postgres" and sink.source in unique:
                self.world.copies.execute(f"CREATE UNIQUE INDEX ON {sink.place} (u)")

    def kill_source(self):
        self.world.source_runner.kill()

    def kill_sinks(self):
        self.world.sink_runner.kill()

    def kill_broker(self):
        self.world.broker.nodes[0].kill()

    def restart_postgres(self):
        self._commit_open()
        self.close()
        self.world.source.server.stop()
        self.world.source.server.start()

    def close(self):
        for connection in filter(None, (self._connection, *self._open.values())):
            connection.close()
        self._connection = None

    def _start(self):
        world, [node] = self.world, self.world.broker.nodes
        world.tell("-- all run again")
        if not node.running:
            node.restart()
        world.start()
        world.source_runner.await_start()
        world.sink_runner.await_start()

    def _step(self):
        random = self.random
        table, what = random.choice(self.tables + self.altered), random.random()
        if table in self._open:
            self._commit_open([table])
        elif what < 0.03:
            self._commit_open()
            self._commit(None, self._type_change())
        elif what < 0.1:
            self._open[table] = connection = self._connect()
            self._run(connection, table, ["BEGIN", *table.row_change()])
        else:
            statements = []
            for _ in range(random.choice([1, 1, 1, 2, 4])):
                is_altered = table in self.altered and random.random() < 0.25
                statements += table.table_change() if is_altered else table.row_change()
            self._commit(table, statements)

    def _type_change(self):
        label, what = f"label{len(self._labels)}", self.random.random()
        if what < 0.2:
            longer = "ARRAY(SELECT left(each, -1) || ',)' FROM unnest(plain) each)"
            self._labels.append(self._labels[-1])
            return [
                f"ALTER TYPE pair ADD ATTRIBUTE {label} int4",
                f"UPDATE samples SET plain = {longer} WHERE type = 'pair'",
            ]
        old = self._labels[-1]
        self._labels.append(label)
        if what < 0.6:
            change, values = f"ADD VALUE '{label}' BEFORE ''", f"plain || '{label}'::text"
        else:
            change = f"RENAME VALUE '{old}' TO '{label}'"
            values = f"array_replace(plain, '{old}', '{label}')"
        return [
            f"ALTER TYPE mood {change}",
            f"UPDATE samples SET plain = {values} WHERE type = 'mood'",
        ]

    def _commit(self, table, statements):
        self._connection = self._connection or self._connect()
        is_one = len(statements) == 1
        self._run(
            self._connection, table, statements if is_one else ["BEGIN", *statements, "COMMIT"]
        )

    def _commit_open(self, tables=None):
        for table in tables or list(self._open):
            with self._open.pop(table) as connection:
                self._run(connection, table, ["COMMIT"])

    def _connect(self):
        """A source may not hold up its database's users for long."""
        options = f"-c lock_timeout={PATIENCE_S}s -c TimeZone=UTC -c DateStyle=ISO"
        return self.world.source.connect(autocommit=True, options=options, prepare_threshold=None)

    def _run(self, connection, table, statements):
        for statement in statements:
            self.world.tell(f"{statement};", table and table.sql)
            connection.execute(statement)


def judge(seed, directory, source_server, copies_server, *, rounds, steps, large_rows, s3=None):
    random = Random(seed)
    databases = source_server.new_database(), copies_server.new_database()
    with new_world(seed, directory, *databases) as world:
        world.s3, kinds = s3, KINDS
        if s3:
            kinds = ("iceberg-s3", "postgres", ("parquet-s3", "delta-s3")[seed % 2])
            faults = Random(seed)
            s3.fault = lambda _: faults.choice([FAIL, FAIL_AFTER, LOSE_REPLY, *[None] * 147])
        history = History(world, random, large_rows, kinds)
        mishaps = [history.kill_source, history.kill_sinks, history.kill_broker]
        mishaps.append(history.restart_postgres)
        try:
            history.set_up()
            for number in range(rounds):
                history.play(steps, random.sample(mishaps, 3) if number else mishaps[:1])
                history.rest()
                if number == 0:
                    history.add_unique_indexes()
                history.change_once(seed + 2 * number)
            history.check_large_values()
        finally:
            history.close()


@pytest.mark.timeout(600)
def test_sinks_are_copies_after_any_history(tmp_path, source_server, postgres_server):
    judge(0, tmp_path, source_server, postgres_server, rounds=2, steps=40, large_rows=500)


@pytest.mark.soak
@pytest.mark.parametrize("seed", soak_seeds(30))
def test_sinks_are_copies_after_long_histories(seed, tmp_path, source_server, postgres_server):
    large_rows = 110_000 if seed % 10 == 0 else 500  # a snapshot's chunk has 50,000
    judge(seed, tmp_path, source_server, postgres_server, rounds=4, steps=60, large_rows=large_rows)


@pytest.mark.soak
@pytest.mark.parametrize("seed", soak_seeds(10))
def test_sinks_in_a_faulty_bucket_are_copies(seed, tmp_path, source_server, postgres_server, s3):
    judge(seed, tmp_path, source_server, postgres_server, rounds=2, steps=60, large_rows=500, s3=s3)
