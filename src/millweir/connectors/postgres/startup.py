"""Brings the stored position, the database and the topics into agreement when a source starts."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from functools import partial

from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.connectors.connector import Context
from millweir.connectors.postgres import continuity, topics
from millweir.connectors.postgres.catalog import Catalog, UnfitTable
from millweir.connectors.postgres.definition import Definition
from millweir.connectors.postgres.output import Output
from millweir.connectors.postgres.position import LOG, TABLES, LogPosition, TableState
from millweir.connectors.postgres.replication import Server
from millweir.connectors.postgres.requests import Requests
from millweir.connectors.postgres.session import Session
from millweir.connectors.postgres.slot import Slot, other_owner
from millweir.connectors.postgres.table import FollowedTable
from millweir.connectors.postgres.topics import TableName, Topic
from millweir.connectors.postgres.writer import TableWriter
from millweir.failure import MillweirError

_log = logging.getLogger(__name__)


class Startup:
    def __init__(
        self, context: Context, cluster: Cluster, output: Output, session: Session, server: Server
    ) -> None:
        self.slot = Slot(session, context.name)
        self.catalog = Catalog(session, self.slot.name, server.database_id)
        self.requests = Requests(cluster, context.name)
        self.key_prefix = f"{ledger.POSITION}{context.name}/"
        stored = ledger.read(cluster, self.key_prefix + LOG, LogPosition, committed=True)
        self.position = stored.get("") or LogPosition()
        self._states = ledger.read(cluster, self.key_prefix + TABLES, TableState, committed=True)
        self._context = context
        self._cluster = cluster
        self._output = output
        self._session = session
        self._server = server

    def tables(self, names: Iterable[str], prefix: str) -> dict[str, FollowedTable]:
        """By the names given. The caller commits their states before it writes a record."""
        if self._session.value("SHOW wal_level") != "logical":
            raise MillweirError(
                "PostgreSQL must run with wal_level = logical: "
                "ALTER SYSTEM SET wal_level = logical, and restart it"
            )
        self._check_position()
        before = self._definitions(names)
        self._subscribe(before.values())
        definitions = self._definitions(names)
        if any(table.published is None for table in definitions.values()):
            raise MillweirError("a table was replaced while the source was starting")
        named = self._name_topics(definitions.values(), prefix)
        by_topic: dict[str, FollowedTable] = {}
        for name, table in definitions.items():
            if (topic := named[table.schema, table.name]) not in by_topic:
                found = topics.prepare(self._cluster, topic)
                by_topic[topic] = self._table(name, table, found, prefix)
        self._upgrade(by_topic.values(), prefix)
        self._leave(self._states.keys() - by_topic.keys(), "it was not followed for a while")
        self._context.topics = tuple(by_topic)
        return {name: by_topic[named[t.schema, t.name]] for name, t in definitions.items()}

    def note_restore(self) -> MillweirError:
        """Returns the error to stop with."""
        self.position.is_restored = True
        self._output.commit({self.key_prefix + LOG: self.position})
        return continuity.stop(continuity.RESTORED, self._context.name)

    def _check_position(self) -> None:
        position, server, slot = self.position, self._server, self.slot.state()
        if lost := ledger.lost_positions(self._cluster, self._context.name):
            _log.warning("%s, so each of its tables gets a new snapshot", lost)
        if not position.lsn:  # so any slot of its name is about to be dropped
            entries = ledger.Tail(self._cluster, ledger.is_for_operators).poll()
            if owner := other_owner(entries, self._context.name, server.database_id):
                raise MillweirError(
                    f"the replication slot {self.slot.name} is that of the source {owner}; give "
                    "this one another name"
                )
            return
        if slot and continuity.is_behind(server, position, self._states.values()):
            self.note_restore()
        if lost and slot:  # it would only seem to have been advanced
            slot = slot._replace(confirmed_lsn=0)
        cause = continuity.gap(position, server, self.slot.name, slot)
        cause = cause or (None if lost else self._topic_ahead())
        is_asked = any(not each.tables for each in self.requests.waiting.values())
        if cause and not is_asked:
            raise continuity.stop(cause, self._context.name)
        publication = self.slot.publication()
        # The slot can't be read past a time when there was no publication.
        if cause or lost or publication is None or position.publication not in (0, publication.oid):
            self.position = LogPosition()

    def _topic_ahead(self) -> str | None:
        """The slot does not show an older ledger if the database was restored with it."""
        followed = {topic: state for topic, state in self._states.items() if state.is_followed}
        for topic, id in topics.ids(self._cluster, followed).items():
            state, serial = followed[topic], self.position.serials.get(topic, 0)
            if id == state.topic_id and topics.last_change(self._cluster, topic) >= (
                state.epoch,
                serial,
            ):
                return (
                    f"{topic} has changes that this source's position lacks: {ledger.TOPIC} was "
                    "restored to an earlier state, or another source has written to the topic"
                )
        return None

    def _subscribe(self, tables: Iterable[Definition]) -> None:
        """The publication comes before the slot, and the slot before any snapshot."""
        position = self.position
        if not position.lsn:
            self._leave(self._states, "its replication slot is new")
            self.slot.drop()
        elif position.snapshots:
            # Committed first: once published again, a table would look as if it had never left.
            published = self.slot.publication()
            kept = position.snapshots.keys() & set(published.tables if published else ())
            position.snapshots = {oid: position.snapshots[oid] for oid in kept}
            self._commit({})
        position.publication = self.slot.publish({table.oid: table for table in tables}.values())
        if not position.lsn:
            self._context.report("waiting for PostgreSQL's open transactions, to make a slot")
            position.lsn = self.slot.create(self._context.stopping)
        position.start_lsn = position.start_lsn or position.lsn
        position.database_id, position.timeline = self._server.database_id, self._server.timeline
        position.version = LogPosition.LATEST_VERSION

    def _leave(self, names: Iterable[str], why: str) -> None:
        """These topics miss changes from here on."""
        left = {name: self._states[name] for name in names}
        for state in left.values():
            state.due, state.is_followed, state.settled, state.snapshot = why, False, None, None
            state.is_due_to_files, state.has_records = False, True
        if left or not self.position.lsn:
            self._commit(left)

    def _commit(self, states: Mapping[str, TableState]) -> None:
        entries = {self.key_prefix + TABLES + topic: state for topic, state in states.items()}
        self._output.commit({**entries, self.key_prefix + LOG: self.position})

    def _definitions(self, names: Iterable[str]) -> dict[str, Definition]:
        found, problems = {}, []
        for name in names:
            try:
                found[name] = self._look_up(name, self.catalog)
            except UnfitTable as problem:
                problems.append(str(problem))
        if problems:
            raise MillweirError(". And ".join(problems))
        return found

    def _look_up(self, name: str, catalog: Catalog) -> Definition:
        try:
            return catalog.definition(name)
        except UnfitTable as problem:
            if catalog is self.catalog:  # a snapshot's lock would be in the way
                self.slot.unpublish(problem.oid)
            raise

    def _name_topics(self, tables: Iterable[Definition], prefix: str) -> dict[TableName, str]:
        given = {
            (state.seen.schema, state.seen.name): topic
            for topic, state in self._states.items()
            if state.prefix == prefix
        }
        for table in tables:
            plain = topics.plain_name(prefix, (table.schema, table.name))
            if table.oid in self.position.snapshots and plain not in given.values():
                given[table.schema, table.name] = plain
        return topics.name_topics(prefix, [(t.schema, t.name) for t in tables], given)

    def _table(self, name: str, found: Definition, topic: Topic, prefix: str) -> FollowedTable:
        state = self._states.get(topic.name)
        if state is None or state.topic_id != topic.id:
            state = TableState(
                topic_id=topic.id,
                prefix=prefix,
                seen=found,
                due="its topic was made again" if state else "it is new",
                epoch=state.epoch if state else 0,
                has_records=any(topics.ends(self._cluster, topic.name)),
            )
        state.serial = self.position.serials.get(topic.name, 0)
        writer = TableWriter(state, topic, self._output, self._cluster, self._session.database)
        table = FollowedTable(state, writer, self.catalog, partial(self._look_up, name))
        table.notice(found)
        if table.is_reading and not found.key:
            table.need_snapshot("its snapshot was interrupted, and it has no key to go on from")
        return table

    def _upgrade(self, tables: Iterable[FollowedTable], prefix: str) -> None:
        """Go on with the tables of a version 1 position, in epoch 0."""
        snapshots = self.position.snapshots
        known = [table for table in tables if table.state.seen.oid in snapshots]
        plain = [topics.plain_name(prefix, (t.state.seen.schema, t.state.seen.name)) for t in known]
        for table in known:
            state, definition = table.state, table.state.seen
            if plain.count(table.writer.topic.name) != 1 or not state.has_records:
                continue  # two tables shared the topic, or it is empty
            state.settled, state.due, state.is_followed = definition, None, True
            state.from_lsn = snapshots[definition.oid]
            state.starts = [0] * len(topics.ends(self._cluster, table.writer.topic.name))
            if any(each.expression for each in definition.attributes.values()):
                table.need_snapshot("its records lack the generated columns")
            elif len(state.starts) > 1 and not definition.is_spread:
                table.need_snapshot("its rows belong in one partition")
            elif self.catalog.was_altered_lately(definition, self.slot.name):
                table.need_snapshot("it may have been altered while the source was stopped")
            else:
                state.names[0] = {id: a.column.name for id, a in definition.attributes.items()}
        self.position.snapshots = {}
