"""What can be done to the world while the connectors are stopped, and whom it may stop."""

import re
import shutil
import subprocess
import uuid

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    OffsetSpec,
)
from deltalake import DeltaTable

from tests.support.postgres import Database
from tests.support.programs import millweir
from tests.support.waiting import wait_until
from tools.peer.postgres import programs

LEDGER = "_millweir_connectors"
SOURCE, FILES, SLOT = "shop", "files", "millweir_shop"
NAMES = [
    *("restore_broker", "restore_ledger", "damage_ledger", "expire_ledger", "delete_ledger"),
    *("restore_tables", "roll_back_tables", "move_tables", "drop_tables"),
    *("make_topic_again", "trim_topic", "add_partitions"),
    *("restore_source", "promote_source", "reload_source", "move_source"),
    *("advance_slot", "drop_slot", "drop_publication"),
]
"""The methods of `Changes`, in an order in which each can follow the others."""
NEED_BACKUP = {each for each in NAMES if each.startswith(("restore", "roll", "promote", "reload"))}


class Changes:
    """`causes` has, by connector, patterns of what it may give as the cause of a stop."""

    def __init__(self, world, random, other_server):
        self.world, self.random = world, random
        self.causes = {}
        self.untraceable = set()
        """Sinks whose table is gone. With the ledger gone too, nothing shows that they ran."""
        self._servers = world.source.server, other_server
        self._backups = world.directory / "backups"
        self._trimmed = set()
        self._node = world.broker.nodes[0]

    def back_up(self, names):
        """While the connectors are stopped."""
        world = self.world
        shutil.rmtree(self._backups, ignore_errors=True)
        self._backups.mkdir()
        self._ledger = world.broker.records(LEDGER)
        self._source_dump = _dump(world.source)
        if "restore_broker" in names:
            self._node.stop()
            shutil.copytree(self._node.data_dir, self._backups / "broker")
            self._node.restart()
        if "restore_source" in names or "promote_source" in names:
            world.source.server.back_up()
        self._copies_backup = Database(world.copies.server, f"backup_{uuid.uuid4().hex}")
        copy = f"CREATE DATABASE {self._copies_backup.name} TEMPLATE {world.copies.name}"
        Database(world.copies.server, "postgres").execute(copy)
        for sink in self._lakes(world.sinks):
            shutil.copytree(world.directory / sink.place, self._backups / sink.name)

    def exists(self, topic):
        return bool(self._ends(topic))

    def may_stop(self, names, cause):
        for name in names:
            self.causes.setdefault(name, set()).add(cause)

    def explains(self, name, message):
        causes = [*self.causes.get(name, ())]
        for topic in self._trimmed:  # which a sink may come upon at any later time
            causes += [
                f"first records of {topic} were deleted",
                f"{topic} .* first records are gone",
            ]
        return any(re.search(cause, message) for cause in causes)

    # The cluster

    def restore_broker(self):
        self._node.stop()
        shutil.rmtree(self._node.data_dir)
        shutil.copytree(self._backups / "broker", self._node.data_dir)
        self._node.restart()
        self.may_stop([SOURCE], "slot .* was advanced")
        self.may_stop(self._names(self.world.sinks), "put back to an older state")

    def restore_ledger(self):
        self._delete(LEDGER)
        self.world.broker.create_topic(LEDGER, config={"cleanup.policy": "compact"})
        producer = Producer({"bootstrap.servers": self.world.broker.bootstrap_servers})
        for record in self._ledger:
            producer.produce(LEDGER, record.value, record.key, timestamp=record.timestamp)
        assert producer.flush(60) == 0
        self.may_stop([SOURCE], "slot .* was advanced")

    def damage_ledger(self):
        """A bit flips in the last position of one of the connectors."""
        name = self.random.choice([SOURCE, FILES, self.random.choice(self.world.sinks).name])
        self.world.tell(f"--   at the position of {name}")
        for segment in sorted((self._node.data_dir / f"{LEDGER}-0").glob("*.log"), reverse=True):
            if (at := segment.read_bytes().rfind(f"position/{name}/".encode())) >= 0:
                with segment.open("r+b") as file:
                    file.seek(at)
                    file.write(b"q")
                break
        found = millweir(
            "cluster", "verify", "-b", self.world.broker.bootstrap_servers, check=False
        )
        assert "lost" in found.stdout, found
        self.may_stop([SOURCE], "slot .* was advanced")

    def expire_ledger(self):
        """As retention would, had someone switched compaction off."""
        entry = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", LEDGER, incremental_configs=[entry])
        self._administer("incremental_alter_configs", [resource])
        self._trim(LEDGER)

    def delete_ledger(self):
        self._delete(LEDGER)

    def make_topic_again(self):
        topic = self._any_topic()
        self._delete(topic)
        if self.random.random() < 0.5:
            self.world.broker.create_topic(topic, self.random.randint(1, 3))
        self.may_stop(self._readers(topic), f"{topic}.* (made|created) again")

    def trim_topic(self):
        self._trim(topic := self._any_topic())
        self.may_stop(self._readers(topic), f"offsets .* of {topic}.* deleted")
        self._trimmed.add(topic)

    def add_partitions(self):
        topic = self._any_topic()
        if count := len(self._ends(topic)):
            self._administer("create_partitions", [NewPartitions(topic, count + 2)])

    # The sinks' tables

    def restore_tables(self):
        """Each with all that is stored with it."""
        for sink in self._lakes(self._some_sinks()):
            shutil.rmtree(self.world.directory / sink.place)
            shutil.copytree(self._backups / sink.name, self.world.directory / sink.place)
        self.world.copies = self._copies_backup

    def roll_back_tables(self):
        """The rows alone go back, so the table has a position that is ahead of them."""
        for sink in self._some_sinks():
            directory, backup = self.world.directory / sink.place, self._backups / sink.name
            if sink.kind == "delta":
                if (version := DeltaTable(backup).version()) < DeltaTable(directory).version():
                    DeltaTable(directory).restore(version)
            elif sink.kind == "postgres":
                _load(self.world.copies, _dump(self._copies_backup, "--clean", "-t", sink.place))
            self.may_stop([sink.name], f"table \\S*{sink.place} ")

    def move_tables(self):
        """The directories get other names, and the database is dumped into another."""
        for sink in self._lakes(self._some_sinks()):
            old, sink.place = sink.place, f"{sink.place}_moved"
            (self.world.directory / old).rename(self.world.directory / sink.place)
        dump, self.world.copies = _dump(self.world.copies), self.world.copies.server.new_database()
        _load(self.world.copies, dump)

    def drop_tables(self):
        for sink in self._some_sinks():
            if sink.kind == "postgres":
                self.world.copies.execute(f"DROP TABLE {sink.place}")
            else:
                shutil.rmtree(self.world.directory / sink.place)
            self.may_stop([sink.name], f"table \\S*{sink.place} ")
            self.untraceable.add(sink)

    # The source's database

    def restore_source(self):
        self.world.source.server.restore()
        self.may_stop([SOURCE], "restored")

    def promote_source(self):
        self.world.source.server.restore(on_new_timeline=True)
        self.may_stop([SOURCE], "restored")

    def reload_source(self):
        """From an older dump, into the same database."""
        self.world.source.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        _load(self.world.source, self._source_dump)

    def move_source(self):
        dump = _dump(self.world.source)
        self.drop_slot()
        self.world.source = self.random.choice(self._servers).new_database()
        _load(self.world.source, dump)
        self.world.sources[SOURCE]["url"] = self.world.source.url
        self.may_stop([SOURCE], "another database")

    def advance_slot(self):
        self._with_slot("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())")
        self.may_stop([SOURCE], "slot .* was advanced")

    def drop_slot(self):
        self._with_slot("pg_drop_replication_slot(slot_name)")
        self.may_stop([SOURCE], "slot .* is gone")

    def drop_publication(self):
        self.world.source.execute(f"DROP PUBLICATION IF EXISTS {SLOT}")

    def _with_slot(self, call):
        slot = f"FROM pg_replication_slots WHERE slot_name = '{SLOT}'"
        execute = self.world.source.execute
        wait_until(lambda: not execute(f"SELECT 1 {slot} AND active"), "the slot to be free")
        execute(f"SELECT {call} {slot}")

    def _some_sinks(self):
        chosen = self.random.sample(self.world.sinks, 5)
        self.world.tell(f"--   of {', '.join(self._names(chosen))}")
        return chosen

    def _any_topic(self):
        topic = self.random.choice(self.world.sinks).topic
        self.world.tell(f"--   of {topic}")
        return topic

    def _readers(self, topic):
        return self._names(sink for sink in self.world.sinks if sink.topic == topic)

    def _names(self, sinks):
        return [sink.name for sink in sinks]

    def _lakes(self, sinks):
        return [sink for sink in sinks if sink.kind != "postgres"]

    def _admin(self):
        return AdminClient({"bootstrap.servers": self.world.broker.bootstrap_servers})

    def _administer(self, call, *arguments):
        admin = self._admin()
        return {key: each.result(60) for key, each in getattr(admin, call)(*arguments).items()}

    def _ends(self, topic):
        found = self._admin().list_topics(timeout=60).topics.get(topic)
        wanted = {
            TopicPartition(topic, i): OffsetSpec.latest()
            for i in (found.partitions if found else ())
        }
        return self._administer("list_offsets", wanted) if wanted else {}

    def _delete(self, topic):
        self._administer("delete_topics", [topic])

    def _trim(self, topic):
        share = self.random.choice([0.5, 1])
        ends = [
            TopicPartition(topic, p.partition, int(e.offset * share))
            for p, e in self._ends(topic).items()
        ]
        if ends:
            self._administer("delete_records", ends)


def _dump(database, *flags):
    return subprocess.check_output(
        [programs() / "pg_dump", "--no-publications", *flags, database.url]
    )


def _load(database, dump):
    command = [programs() / "psql", "--set=ON_ERROR_STOP=1", database.url]
    subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)
