"""Copies a topic into a table, exactly once.

A micro-batch's number and end go into the ledger before the table is touched, and the table stores
the number with the rows. After a crash the same batch is made again, and the table takes it only
if it has not got it yet.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from millweir.client.admin.configs import read_configs
from millweir.client.admin.letter_topics import ensure_letter_topic
from millweir.client.brokers import Brokers
from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED, READ_UNCOMMITTED, Cluster
from millweir.client.config_file import with_configured
from millweir.client.dead_letters import DeadLetterProducer, set_aside
from millweir.client.lag import LagGroup, LagPublisher
from millweir.client.ranges import loss, offsets
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Offsets, Range, TopicIdPartition, list_offsets
from millweir.client.ranges.subscription import Subscription
from millweir.client.records import has_gap
from millweir.connectors.connector import Context
from millweir.connectors.ledger import TOPIC, Entry
from millweir.connectors.sinks.rows import SinkState, rows_of
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.truncation import UnknownRows, as_deletes
from millweir.connectors.writer import TransactionalWriter
from millweir.failure import MillweirError
from millweir.protocol.configs import Resource
from millweir.security.client_settings import Security
from millweir.tables.columns import ColumnMismatch
from millweir.tables.kinds import existing_types, table_sink
from millweir.tables.sink import Batch, TaskAttempt

_BYTES_A_BATCH = 64 << 20
_PART = "table"
_WAY_OUT = "set the column's type in columns, or name a dead_letter_topic"


class SinkPosition(Entry):
    writer: str
    batch: int = 0
    done: dict[str, Any] = msgspec.field(default_factory=lambda: offsets.encode({}))
    end: dict[str, Any] | None = None
    """Where the batch ends that may or may not be in the table."""
    layout: SinkState = SinkState()
    is_partial: bool = False
    """Whether the topic had lost its first records before this sink began."""
    caught_up_ms: int = 0
    """When a batch last reached the topic's end, or 0."""


def copy(sink: SinkSettings, context: Context) -> None:
    brokers = Brokers(
        context.client.get("bootstrap.servers", context.bootstrap),
        context.client.get("client.id") or Brokers.client_id,
        security=Security.of(with_configured(context.client)),
    )
    try:
        with TransactionalWriter(context) as writer, brokers.connect() as cluster:
            copier = _Copier(sink, context, brokers, writer, cluster)
            while not context.stopping.is_set():
                if not copier.copy_one_batch():
                    context.stopping.wait(sink.interval_seconds)
    except loss.LostToDamage as error:
        raise MillweirError(
            f"{error.what}; to go on without them, set allow_partial = true"
        ) from None
    except loss.DataLoss as error:
        raise MillweirError(f"{error.what}; give this sink a new name and a new table") from None
    except ColumnMismatch as error:
        raise MillweirError(
            f"{error.difference}; name every field in columns, and then give this sink a new name"
            " and a new table, or add the column to a Delta table"
        ) from None


class _Copier:
    def __init__(
        self,
        sink: SinkSettings,
        context: Context,
        brokers: Brokers,
        writer: TransactionalWriter,
        cluster: Cluster,
    ) -> None:
        self._sink = sink
        self._context = context
        is_dirty = context.client.get("isolation.level", "").lower() == "read_uncommitted"
        self._settings = FetchSettings(
            READ_UNCOMMITTED if is_dirty else READ_COMMITTED,
            bool(sink.dead_letter_topic),
            skips_damage=sink.allow_partial,
        )
        self._writer = writer
        self._cluster = cluster
        stored = writer.positions(SinkPosition).get(_PART)
        if stored is None and writer.expired_before_ms():
            raise loss.DataLoss(f"this sink's position in {TOPIC} has expired")
        self._position = stored or SinkPosition(writer=str(uuid.uuid4()))
        self._require_deletes()
        if sink.dead_letter_topic:
            ensure_letter_topic(cluster, sink.dead_letter_topic, [sink.topic])
        self._lag = LagPublisher(LagGroup(f"millweir-connector-{context.name}", brokers))

    def copy_one_batch(self) -> bool:
        """Returns whether more is waiting."""
        position = self._position
        done = offsets.decode(position.done)
        is_replay, now_ms = position.end is not None, time.time_ns() // 1_000_000
        goal = self._latest(done) if position.end is None else offsets.decode(position.end)
        starts = self._starts(done, goal)
        read, end = self._read(starts, goal, whole=is_replay, is_first=not done)
        if not done:
            position.is_partial = any(starts.values())
        count = 0
        if end != done:
            position.done, position.end = offsets.encode(starts), offsets.encode(end)
            self._writer.commit({_PART: position})
            count = self._apply(read) if read else 0
            position.batch, position.done, position.end = position.batch + 1, position.end, None
            if end == goal and not is_replay:
                position.caught_up_ms = now_ms
            self._writer.commit({_PART: position})
        self._lag.reached(end)
        self._context.report(f"copying {self._sink.topic}", count)
        return is_replay or end != goal

    def _require_deletes(self) -> None:
        """Compaction drops a tombstone after a time, and its row would stay in the table."""
        position, topic = self._position, self._sink.topic
        if not position.layout.key or not position.caught_up_ms or self._sink.allow_partial:
            return
        done = offsets.decode(position.done)
        latest = self._latest(done)
        configs = read_configs(self._cluster, Resource.TOPIC, topic, defaults=True) or {}
        away_ms = time.time_ns() // 1_000_000 - position.caught_up_ms
        is_compacted = "compact" in (configs.get("cleanup.policy") or "")
        if not is_compacted or away_ms <= int(configs.get("delete.retention.ms") or 0):
            return
        for partition, end in latest.items():
            if has_gap(self._cluster, topic, partition.index, range(done.get(partition, 0), end)):
                raise MillweirError(
                    f"this sink was away for longer than the delete.retention.ms of {topic}, and "
                    f"compaction may have removed deletes from {partition} that it has not seen; "
                    "give it a new name and a new table, or set allow_partial = true"
                )

    def _latest(self, done: Offsets) -> Offsets:
        partitions = Subscription((self._sink.topic,)).required(self._cluster)
        for partition in sorted(done.keys() - set(partitions)):
            raise loss.DataLoss(loss.gone(partition, done[partition], recreated=True))
        latest = list_offsets(self._cluster, dict.fromkeys(partitions, LATEST), READ_COMMITTED)
        return {partition: max(end, done.get(partition, 0)) for partition, end in latest.items()}

    def _starts(self, done: Offsets, goal: Offsets) -> Offsets:
        """A new sink takes what is there. After that, a new partition is due from offset 0."""
        if done:
            return dict.fromkeys(goal, 0) | done
        return list_offsets(self._cluster, dict.fromkeys(goal, EARLIEST), READ_COMMITTED)

    def _read(
        self, starts: Offsets, goal: Offsets, *, whole: bool, is_first: bool
    ) -> tuple[list[tuple[TopicIdPartition, pa.RecordBatch]], Offsets]:
        read, end, size = [], dict(goal), 0
        # In turn, so that no partition's backlog starves the others.
        order = sorted(goal, key=lambda each: (each.index + self._position.batch) % len(goal))
        for partition in order:
            if size > _BYTES_A_BATCH and not whole:
                end[partition] = starts[partition]
                continue
            wanted = Range(partition, starts[partition], goal[partition], is_first)
            for records in fetch(self._cluster, wanted, self._settings):
                read.append((partition, records))
                size += records.nbytes
                if size > _BYTES_A_BATCH and not whole:
                    end[partition] = records["offset"][-1].as_py() + 1
                    break
        return read, end

    def _apply(self, read: list[tuple[TopicIdPartition, pa.RecordBatch]]) -> int:
        sink, position = self._sink, self._position
        records = pa.Table.from_batches([each for _, each in read])
        into, name = sink.destination(self._context.directory)
        types = existing_types(into, name) | sink.declared_types()
        made = rows_of(records, sink, position.layout, types)
        if made.layout.is_envelope and position.is_partial and not sink.allow_partial:
            raise MillweirError(
                f"the first records of {sink.topic} were deleted before this sink began, so the "
                "table would lack the rows that have not changed since; give the source a new "
                "name, for a new snapshot in a new topic, and copy that with a new sink, or set "
                "allow_partial = true"
            )
        self._reject(read, made.problems)
        count: int = made.rows.num_rows
        if made.spec.overwrite and not sink.owns_table:
            made = as_deletes(made, self._applied_records(), sink, position.layout, types)
        if made.spec.columns and (made.rows.num_rows or made.spec.overwrite):
            table = table_sink(into, name, made.spec)
            batch = Batch(position.writer, position.batch)
            staged = table.stage(filter(len, [made.rows]), TaskAttempt(batch, 0, 0))
            table.commit([] if staged is None else [staged], batch)
        position.layout = made.layout
        return count

    def _applied_records(self) -> Iterator[pa.RecordBatch]:
        """All that earlier batches have read."""
        if self._position.layout.is_envelope is None:  # none of them had a value
            return
        try:
            for partition, end in offsets.decode(self._position.done).items():
                yield from fetch(self._cluster, Range(partition, 0, end), self._settings)
        except loss.LostToDamage:
            raise
        except loss.DataLoss:
            raise UnknownRows(self._sink.topic, "the topic's first records are gone") from None

    def _reject(
        self, read: list[tuple[TopicIdPartition, pa.RecordBatch]], problems: dict[int, str]
    ) -> None:
        topic = self._sink.dead_letter_topic
        letters = DeadLetterProducer(self._cluster, self._settings, topic) if topic else None
        first = 0
        for partition, records in read if problems else ():
            own = {
                at - first: why for at, why in problems.items() if 0 <= at - first < len(records)
            }
            first += len(records)
            set_aside(letters, partition, records, own, _WAY_OUT)
