"""A handler over a consumer group. One thread polls and commits, and never runs the handler."""

import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from millweir.apps.backlog import Backlog, Job, Place
from millweir.apps.handling import Effects, Handling
from millweir.apps.link import is_lasting, log, refuse_damage
from millweir.apps.message import Incoming
from millweir.apps.outlet import Outlet
from millweir.apps.service import GRACE_S, keep_running
from millweir.apps.table import Table
from millweir.apps.table_share import TableShare
from millweir.client.librdkafka import describe
from millweir.failure import MillweirError
from millweir.protocol.names import KEEP_OFFSET

_HELD = 1000
_HELD_AT_MOST_ONCE = 32  # these are committed already, so a crash loses them
_IDLE_S = 0.1
_BUSY_S = 0.02
# Pausing throws away what librdkafka has fetched ahead, so a short wait is tried first.
_FULL_BEFORE_PAUSE_S = 0.5
_RECOMMIT_S = 0.5


class GroupWorker:
    def __init__(self, handling: Handling, tables: Sequence[Table[Any]]) -> None:
        self._handling = handling
        self._tables = tables
        # A static member's successor ends its open transaction at once. Others wait for a timeout.
        instance = (handling.link.settings | handling.settings).get("group.instance.id")
        self._transactional_id = f"{handling.group}-{instance or uuid.uuid4().hex}"

    def prepare(self) -> None:
        self._handling.prepare()
        for table in self._tables:
            table._match(self._handling.topics[0])

    def run(self, stopping: threading.Event) -> None:
        def session() -> None:
            _Membership(self._handling, self._tables, self._transactional_id, stopping).run()

        keep_running(self._handling.group, session, stopping)


class _Membership:
    """From joining the group to leaving it."""

    def __init__(
        self,
        handling: Handling,
        tables: Sequence[Table[Any]],
        transactional_id: str,
        stopping: threading.Event,
    ) -> None:
        self._handling = handling
        self._stopping = stopping
        self._exact = handling.guarantee == "exactly-once"
        self._commits_first = handling.guarantee == "at-most-once"
        self._share = TableShare(tables)
        self._outlet = Outlet(handling.link, transactional_id if self._exact else None)
        self._consumer = _consumer(handling)
        held = _HELD_AT_MOST_ONCE if self._commits_first else _HELD
        threads = handling.concurrency
        self._backlog = Backlog(
            handling.group, self._handle, threads, max(held, 2 * threads), self._exact
        )
        self._arrived: list[Incoming] = []
        self._ends: dict[Place, int] = {}
        self._assigned: set[Place] = set()
        self._paused: set[Place] = set()
        self._committed: dict[Place, int] = {}
        self._polled_at = self._recommit_at = time.monotonic()
        self._broken: Exception | None = None

    def run(self) -> None:
        with closing(self._consumer), closing(self._backlog):
            self._consumer.subscribe(
                self._handling.topics, self._on_assign, self._on_revoke, self._on_lost
            )
            try:
                while not (self._stopping.is_set() or self._backlog.failure or self._broken):
                    self._take()
                    self._settle()
            except Exception as error:
                self._broken = self._broken or error
            self._give_back(set(self._assigned), commit=True)
        if failure := self._backlog.failure or self._broken:
            raise failure

    def _handle(self, job: Job) -> Effects:
        leaving = job.line.leaving
        effects = self._handling.handle(job.record, leaving, self._share.read(job.record, leaving))
        self._share.hold(job.record, effects)
        return effects

    def _take(self) -> None:
        if not self._backlog.room():
            self._backlog.await_progress(_BUSY_S)
            if not self._paused and time.monotonic() - self._polled_at < _FULL_BEFORE_PAUSE_S:
                return
            self._consumer.pause(_partitions(self._assigned - self._paused))
            self._paused |= self._assigned
        elif self._paused and self._backlog.room() >= len(self._backlog):
            self._resume(set(self._paused))
        self._poll(0 if len(self._backlog) else _IDLE_S)
        self._backlog.await_progress(_BUSY_S)

    def _poll(self, timeout_s: float) -> None:
        size = 0
        while (read := self._consumer.poll(timeout_s)) is not None:
            timeout_s = 0
            if (error := read.error()) is None:
                self._arrived.append(Incoming.of(read))
                size += len(read)
                if len(self._arrived) >= self._backlog.room(size):
                    break
            elif error.code() == KafkaError._PARTITION_EOF:
                end = Incoming.of(read)
                self._ends[end.topic, end.partition] = end.offset
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise _position_gone(self._handling.group, Incoming.of(read))
            elif is_lasting(error) or error.fatal():
                raise KafkaException(error)
            else:
                refuse_damage(read)
                log.warning("%s: %s", self._handling.group, error.str())
        self._polled_at = time.monotonic()
        arrived, self._arrived = self._arrived, []
        ends, self._ends = self._ends, {}
        if self._broken:
            return
        if self._commits_first and (arrived or ends):
            taken = {(each.topic, each.partition): each.offset + 1 for each in arrived}
            self._commit(taken | {at: max(end, taken.get(at, 0)) for at, end in ends.items()})
        self._backlog.add(arrived)
        for place, offset in ends.items():
            self._backlog.reached(place, offset)

    def _settle(self) -> None:
        """Writes out what the finished handlers produced, and then, or with it, the positions."""
        if self._broken:
            return
        jobs, positions = self._backlog.collect()
        moved = {place: at for place, at in positions.items() if at != self._committed.get(place)}
        records = [record for job in jobs if job.effects for record in job.effects.records]
        if self._exact:
            if moved:
                changes = self._share.changes(jobs)
                with self._outlet.transaction():
                    # The records go first: whoever takes over once the positions are accepted
                    # then finds them in the tables' topics, and waits for their outcome.
                    offsets = self._outlet.write([*(each.record for each in changes), *records])
                    membership = self._consumer.consumer_group_metadata()
                    self._outlet.add_offsets(_offsets(moved), membership)
                self._share.written(changes, offsets)
                self._committed |= moved
            return
        self._outlet.write(records)
        if moved and not self._commits_first and time.monotonic() >= self._recommit_at:
            try:
                self._commit(moved)
            except KafkaException as error:
                if is_lasting(error.args[0]):
                    raise
                log.info("%s: a commit must wait: %s", self._handling.group, describe(error))
                self._recommit_at = time.monotonic() + _RECOMMIT_S

    def _commit(self, positions: dict[Place, int]) -> None:
        for result in self._consumer.commit(offsets=_offsets(positions), asynchronous=False):
            if result.error:
                raise KafkaException(result.error)
        self._committed |= positions

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned |= _places(partitions)
        self._share.take(index for _, index in _places(partitions))
        settings = self._handling.link.settings | self._handling.settings
        if partitions and "auto.offset.reset" not in settings:
            try:
                self._start_at_commits(partitions, is_incremental=_is_incremental(settings))
            except KafkaException as error:  # librdkafka's callback is no place to raise it
                self._broken = self._broken or error

    def _start_at_commits(self, partitions: list[TopicPartition], *, is_incremental: bool) -> None:
        """Or at the oldest record, for want of one. librdkafka can do that only by a rule that
        would also pass over deleted records."""
        starts = self._consumer.committed(partitions, self._handling.link.timeout_s)
        for start in starts:
            if start.error:
                raise KafkaException(start.error)
            if start.offset < 0:
                start.offset = OFFSET_BEGINNING
        if is_incremental:
            self._consumer.incremental_assign(starts)
        else:
            self._consumer.assign(starts)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._give_back(_places(partitions) & self._assigned, commit=True)

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._give_back(_places(partitions) & self._assigned, commit=False)

    def _give_back(self, places: set[Place], *, commit: bool) -> None:
        if not places:
            return
        commit = commit and not self._broken
        self._arrived = [r for r in self._arrived if (r.topic, r.partition) not in places]
        self._ends = {place: end for place, end in self._ends.items() if place not in places}
        if commit or self._commits_first:
            finish = "all" if self._commits_first else "gaps"
            self._backlog.wind_down(places, finish=finish, timeout_s=GRACE_S)
        # The next owner must not run a key while a handler here still does.
        while not self._backlog.wind_down(places, finish="none", timeout_s=1):
            if self._stopping.is_set():
                log.warning("%s: leaving a handler that has not returned", self._handling.group)
                break
        try:
            self._recommit_at = 0
            if commit or self._commits_first:
                self._settle()
            self._resume(places & self._paused)
        except Exception as error:  # librdkafka's callback is no place to raise it
            self._broken = self._broken or error
        self._backlog.drop(places)
        self._share.release(index for _, index in places)
        self._assigned -= places
        self._committed = {p: at for p, at in self._committed.items() if p not in places}

    def _resume(self, places: set[Place]) -> None:
        self._paused -= places
        self._consumer.resume(_partitions(places))


def _consumer(handling: Handling) -> Consumer:
    defaults: dict[str, Any] = {
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.queue.backoff.ms": 20,
    }
    if (handling.link.settings | handling.settings).get("group.protocol") != "consumer":
        defaults |= {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
    fixed = {
        "group.id": handling.group,
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
    }
    return handling.link.client(Consumer, defaults, handling.settings, fixed)


def _is_incremental(settings: dict[str, Any]) -> bool:
    strategy = settings.get("partition.assignment.strategy", "")
    return settings.get("group.protocol") == "consumer" or "cooperative" in strategy


def _position_gone(group: str, position: Incoming) -> MillweirError:
    return MillweirError(
        f"the worker {group!r} is at {position}, which the topic no longer holds: records were "
        "deleted before it had handled them; to go on without them, run: "
        f"millweir group seek {group} --topic {position.topic} --partition {position.partition} "
        "--to start"
    )


def _places(partitions: list[TopicPartition]) -> set[Place]:
    return {(each.topic, each.partition) for each in partitions}


def _partitions(places: set[Place]) -> list[TopicPartition]:
    return [TopicPartition(*place) for place in places]


def _offsets(positions: dict[Place, int]) -> list[TopicPartition]:
    return [TopicPartition(*place, offset, KEEP_OFFSET) for place, offset in positions.items()]
