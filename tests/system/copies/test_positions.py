"""The world changes under stopped connectors, and each gives the right table or stops.

A stop must name something that was done, and a way on. The judge then does what it says, and that
must give the right table. So nothing is skipped, doubled or silently begun again.
"""

import re
from collections import Counter
from functools import partial
from random import Random

import pytest

from tests.support.postgres import Postgres
from tests.support.programs import millweir
from tests.support.waiting import wait_until
from tests.system.copies import samples
from tests.system.copies.changes import FILES, NAMES, NEED_BACKUP, SOURCE, Changes
from tests.system.copies.inbox import Inbox
from tests.system.copies.seeds import soak_seeds
from tests.system.copies.tables import Table
from tests.system.copies.world import PATIENCE_S, Watch, new_world

_PASSING = re.compile("there is no topic|is active for PID")
"""What a connector may wait for: a source that is starting, or PostgreSQL to notice a kill."""
_MAX_STOPS = 3


class Story:
    def __init__(self, world, random, other_server):
        self.world, self.random = world, random
        self.changes = Changes(world, random, other_server)
        self.tables = [Table(random, "keyed", key_size=1), Table(random, "keyless", key_size=0)]
        self.inbox = Inbox(world, self.changes)
        self._may_lack = {}
        """By sink of the files' topic, those that were taken before it began."""
        self._renames = 0
        self._is_snapshot_asked = False

    def set_up(self):
        world = self.world
        samples.install(world.source)
        names = [table.name for table in self.tables]
        world.sources[SOURCE] = {"type": "postgres", "url": world.source.url, "tables": names}
        for table in self.tables:
            world.source.execute(";".join(table.create()))
            world.broker.create_topic(topic := f"{SOURCE}.public.{table.name}", 2)
            world.add_sinks(table.name, topic, table.name)
        world.sources[FILES] = {
            "type": "directory",
            "path": "inbox",
            "topic": FILES,
            "settle_seconds": 0,
        }
        world.broker.create_topic(FILES, 2)
        self._may_lack = dict.fromkeys(world.add_sinks(FILES, FILES, None), frozenset())
        self.work()
        self.settle()

    def play(self, names=None):
        world, changes, inbox = self.world, self.changes, self.inbox
        names = names or self.random.sample(NAMES, self.random.randint(1, 4))
        if NEED_BACKUP.intersection(names):
            world.tell("-- stopped, and backed up")
            world.kill()
            changes.back_up(names)
            self.work()
            self.settle()
        if self.random.random() < 0.5:
            world.tell("-- the sinks are stopped, and fall behind")
            world.sink_runner.kill()
            self.work()
            wait_until(self.inbox.is_sent, "the files to be sent", PATIENCE_S)
        world.tell("-- stopped")
        world.kill()
        self.work()
        for name in sorted(names, key=NAMES.index):
            world.tell(f"-- {name}")
            before = inbox.in_topic()
            getattr(changes, name)()
            if name in ("trim_topic", "make_topic_again"):
                inbox.taken |= before.keys() - inbox.in_topic().keys()
        if any(name.endswith(("ledger", "broker")) for name in names):
            inbox.forget()
        for sink in changes.untraceable & self._may_lack.keys():
            self._may_lack[sink] = self.inbox.taken
        for _ in range(self.random.choice([0, 1, 4])):  # which may carry a log past a position
            self.work()
        self.settle()
        changes.causes, changes.untraceable = {}, set()
        self.work()
        self.settle()

    def work(self):
        self.world.tell("-- tables and files get more rows")
        with self.world.source.connect() as connection:
            for table in self.tables:
                for statements in (table.insert(), *(table.row_change() for _ in range(4))):
                    connection.execute(";".join(statements))
                    connection.commit()
        self.inbox.grow(self.random)

    def settle(self):
        """Until all run and every table is right, by the ways on that the stops name."""
        world, stops, is_touched = self.world, Counter(), False
        self._start()
        watch = self._watch()
        while watch.differences() or world.failures().keys() - world.running():
            stopped = self._stopped()
            if "`touch` a file" in world.source_runner.details().get(FILES, "") and not is_touched:
                self.inbox.touch_unsent()
                is_touched = True
            if not stopped:
                watch.wait()
                continue
            stops.update(stopped.keys())
            for name, message in stopped.items():
                world.tell(f"-- {name} stops: {message}")
                assert self.changes.explains(name, message), (
                    f"{name} has no cause to stop: {message}"
                )
                assert stops[name] <= _MAX_STOPS, f"the way on leads {name} nowhere: {message}"
                self._go_on(name, message)
            self._start()
            watch = self._watch()
        wait_until(self.inbox.is_sent, "the files to be sent", PATIENCE_S)

    def _stopped(self):
        """By connector, what it has failed with twice. Not before all have had their say."""
        failures, running = self.world.failures(), self.world.running()
        if any(len(causes) < 2 and name not in running for name, causes in failures.items()):
            return {}
        return {
            name: causes[-1]
            for name, causes in failures.items()
            if causes and causes[-1] == causes[-2] and not _PASSING.search(causes[-1])
        }

    def _start(self):
        """The sinks start once the source has answered a request for a snapshot, or has stopped."""
        runner = self.world.source_runner
        if not runner.is_running:
            runner.start(self.world.sources)

        def is_ready():
            return runner.failures()[SOURCE] or "following" in runner.details().get(SOURCE, "")

        if self._is_snapshot_asked:
            wait_until(is_ready, "the snapshot", PATIENCE_S)
        self._is_snapshot_asked = False
        self.world.start()

    def _go_on(self, name, message):
        world = self.world
        sink = next((each for each in world.sinks if each.name == name), None)
        (world.sink_runner if sink else world.source_runner).kill()
        if (
            f"millweir connector resnapshot FILE {name}" in message
            or "take a new snapshot" in message
        ):
            world.kill()
            if not self._is_snapshot_asked:
                address = world.broker.bootstrap_servers
                millweir("connector", "resnapshot", world.write_file(), SOURCE, "-b", address)
            self._is_snapshot_asked = True
        elif sink and "set owns_table = true" in message:
            sink.settings = sink.settings | {"owns_table": True}
        elif sink and "a new name and a new table" in message:
            self._renames += 1
            sink.name = f"{sink.source or FILES}{self._renames}-{sink.kind}"
            sink.place = sink.name.replace("-", "_")
            if sink in self._may_lack:
                self._may_lack[sink] = self.inbox.taken
        else:
            pytest.fail(f"{name} names no way on: {message}")

    def _watch(self):
        def difference(may_lack, contents):
            return self.inbox.difference(Counter(int(n) for (n,) in contents.rows), may_lack)

        others = {sink: partial(difference, each) for sink, each in self._may_lack.items()}
        tables = [sink for sink in self.world.sinks if sink.source]
        return Watch(self.world, tables, others)


def judge(seed, directory, source_server, rounds):
    with Postgres() as copies_server, Postgres() as other_server:
        databases = source_server.new_database(), copies_server.new_database()
        with new_world(seed, directory, *databases) as world:
            story = Story(world, Random(seed), other_server)
            story.set_up()
            for names in rounds:
                story.play(names)


@pytest.mark.timeout(600)
def test_connectors_go_on_or_say_how_to(tmp_path, source_server):
    names = ["restore_ledger", "restore_tables", "drop_tables", "add_partitions", "restore_source"]
    judge(0, tmp_path, source_server, [names])


@pytest.mark.soak
def test_connectors_go_on_or_say_how_to_after_each_change(tmp_path, source_server):
    judge(0, tmp_path, source_server, [[name] for name in NAMES])


@pytest.mark.soak
@pytest.mark.parametrize("seed", soak_seeds(20))
def test_connectors_go_on_or_say_how_to_after_any_changes(seed, tmp_path, source_server):
    judge(seed, tmp_path, source_server, [None] * 4)
