"""Copies tables into topics: a snapshot of each, and every change that the snapshot lacks.

Nothing is lost or repeated, because of three rules. The slot exists before a snapshot is taken.
Records commit with the position that they lead to. And PostgreSQL hears of a position only after
it has committed.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import msgspec
import psycopg
from msgspec.structs import replace

from millweir.client.cluster import Cluster
from millweir.client.librdkafka import cluster_of
from millweir.connectors import ledger
from millweir.connectors.connector import Context
from millweir.connectors.postgres import topics
from millweir.connectors.postgres.catalog import Catalog
from millweir.connectors.postgres.output import Output
from millweir.connectors.postgres.pgoutput import past_commit
from millweir.connectors.postgres.position import LOG, TABLES
from millweir.connectors.postgres.replication import ReplicationStream
from millweir.connectors.postgres.session import Session, reported
from millweir.connectors.postgres.snapshot import Snapshots
from millweir.connectors.postgres.startup import Startup
from millweir.connectors.postgres.stream import Dispatcher, OtherHistory
from millweir.connectors.postgres.table import FollowedTable
from millweir.failure import MillweirError

_COMMIT_INTERVAL_S = 0.1
_IDLE_COMMIT_INTERVAL_S = 5.0  # moves the slot on while only other tables change
_CHECK_INTERVAL_S = 1.0
_MAX_CHECK_SHARE = 0.05  # of the time, however many tables there are
_STRETCH_S = 0.25  # of a backlog, between two commits or chunks


def capture(url: str, names: Sequence[str], prefix: str, context: Context) -> None:
    with reported(), ExitStack() as stack:
        cluster = stack.enter_context(cluster_of(context.bootstrap, context.client))
        ledger.ensure(cluster, [context.name])
        output = stack.enter_context(Output(context))
        session, reader = stack.enter_context(Session(url)), stack.enter_context(Session(url))
        stream = stack.enter_context(ReplicationStream(url))
        server = stream.identify()
        startup = Startup(context, cluster, output, session, server)
        try:
            named = startup.tables(names, prefix)
            for table in named.values():
                stack.callback(table.writer.close)
                stack.callback(table.drop_held)
            catalog = Catalog(reader, startup.slot.name, server.database_id)
            _Capture(context, cluster, output, startup, named, stream, catalog).run()
        except OtherHistory:
            raise startup.note_restore() from None
        except psycopg.errors.QueryCanceled:
            if not context.stopping.is_set():
                raise


class _Capture:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        output: Output,
        startup: Startup,
        named: dict[str, FollowedTable],
        stream: ReplicationStream,
        reader: Catalog,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._output = output
        self._startup = startup
        self._named = named
        self._stream = stream
        self._session = startup.catalog.session
        self._position = position = startup.position
        by_oid = {table.state.seen.oid: table for table in named.values()}
        self._tables = list(by_oid.values())
        slot = startup.slot.state()
        self._log = Dispatcher(by_oid, position, slot.confirmed_lsn if slot else 0)
        self._snapshots = Snapshots(self._tables, position, reader, startup.catalog, self._commit)
        self._answered: list[str] = []
        self._stored: dict[str, bytes] = {}
        self._unread: list[memoryview] = []
        self._committed_lsn = position.lsn
        self._committed_at = self._check_at = 0.0

    def run(self) -> None:
        position = self._position
        self._take_requests()
        self._store()
        start_lsn = position.last.commit_lsn if position.last else position.start_lsn
        self._stream.start(self._startup.slot.name, start_lsn)
        for table in self._tables:
            if table.state.described and not table.state.due:
                table.writer.describe(table.state.described.columns)
        is_busy = True
        while not self._context.stopping.is_set():
            self._follow(0 if is_busy else _COMMIT_INTERVAL_S)
            if not self._log.is_between:
                is_busy = False
                continue
            since_s = time.monotonic() - self._committed_at
            if self._snapshots.pending() or since_s >= _COMMIT_INTERVAL_S:
                self._log.flush()
                self._check()
                is_busy = self._snapshots.step()
                is_late = self._log.is_asked or since_s > _IDLE_COMMIT_INTERVAL_S
                is_dirty = self._answered or any(table.is_dirty for table in self._tables)
                if is_dirty or (is_late and position.lsn > self._committed_lsn):
                    self._commit()
                elif self._log.is_asked:
                    self._confirm()
                self._context.report(self._detail())

    def _follow(self, timeout_s: float) -> None:
        """Read the log until there is no more, or for a stretch and on to a transaction's end."""
        log, until = self._log, time.monotonic() + _STRETCH_S
        while not self._context.stopping.is_set():
            messages, self._unread = self._unread or self._stream.receive(timeout_s), []
            is_late = time.monotonic() > until
            end = past_commit(messages) if is_late else len(messages)
            log.apply(messages[:end])
            self._unread = messages[end:]
            if log.transaction is None and (is_late or not messages):
                return
            timeout_s = _COMMIT_INTERVAL_S if log.transaction else 0
            # One of PostgreSQL's transactions is one of Kafka's, unless that would time out.
            if self._output.age_s * 1000 > self._output.timeout_ms / 4 and log.may_commit:
                self._commit()

    def _check(self) -> None:
        """For what the log is silent about."""
        started = time.monotonic()
        if started >= self._check_at:
            self._startup.requests.poll()
            self._take_requests()
            ids = topics.ids(self._cluster, self._context.topics)
            for table in self._tables:
                if ids.get(table.writer.topic.name) != table.writer.topic.id:
                    raise MillweirError(
                        f"the topic {table.writer.topic.name} was deleted; {table} gets a new "
                        "snapshot in a new one"
                    )
                with suppress(psycopg.errors.LockNotAvailable):
                    table.inspect()
            took_s = time.monotonic() - started
            self._check_at = started + min(max(_CHECK_INTERVAL_S, took_s / _MAX_CHECK_SHARE), 10)
        for table in self._tables:
            table.pass_to(self._position.lsn)

    def _take_requests(self) -> None:
        waiting = self._startup.requests.waiting
        for key in list(waiting):
            names = waiting.pop(key).tables
            self._answered.append(key)
            for name, table in self._named.items():
                if not names or name in names:
                    table.need_snapshot("it was asked for")

    def _commit(self) -> None:
        self._log.flush()
        for table in self._tables:
            if table.partitions:  # which only this run would remember
                table.inspect()
        if self._position.unseen:
            visibility, _ = self._session.now()
            self._position.unseen = [id for id in self._position.unseen if not visibility.sees(id)]
        count = self._store()
        self._context.report(self._detail(), count)
        self._confirm()

    def _store(self) -> int:
        prefix = self._startup.key_prefix
        entries: dict[str, ledger.Entry | None] = dict.fromkeys(self._answered)
        for table in self._tables:
            if table.is_dirty:
                topic, state = table.writer.topic.name, replace(table.state, serial=0)
                self._position.serials[topic] = table.state.serial
                if (encoded := msgspec.json.encode(state)) != self._stored.get(topic):
                    entries[prefix + TABLES + topic], self._stored[topic] = state, encoded
            table.is_dirty = False
        count = self._output.commit({**entries, prefix + LOG: self._position})
        self._answered = []
        self._committed_lsn, self._committed_at = self._position.lsn, time.monotonic()
        return count

    def _confirm(self) -> None:
        self._log.is_asked = False
        self._stream.confirm(self._committed_lsn)

    def _detail(self) -> str:
        if pending := sorted(self._snapshots.pending(), key=self._tables.index):
            waits_for = self._snapshots.waits_for
            wait = f", and waiting for {waits_for}" if waits_for else ""
            return f"taking a snapshot of {', '.join(map(str, pending))}{wait}"
        return f"following {', '.join(map(str, self._tables))}"
