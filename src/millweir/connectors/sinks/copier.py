"""Copies a topic into a table, exactly once: each commit stores rows and the position after them.

A truncation or a new snapshot begins a generation of the source's table. The older rows go at once,
or, where the new ones can be written over them, only those that are left when the snapshot ends.
"""

from __future__ import annotations

import dataclasses
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from millweir.client.ranges import offsets
from millweir.client.ranges.offsets import Offsets
from millweir.connectors.connector import Context
from millweir.connectors.sinks.alteration import alteration, as_rows, spec_of
from millweir.connectors.sinks.backlog import PARTITION
from millweir.connectors.sinks.epochs import start_of_later_epoch
from millweir.connectors.sinks.own_rows import OwnRows
from millweir.connectors.sinks.position import SinkPosition, Span
from millweir.connectors.sinks.rows import Rows, Step
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.target import Letters, Target
from millweir.connectors.sinks.topic import SinkTopic, last_records
from millweir.failure import MillweirError
from millweir.formats.changes.shape import Shape
from millweir.tables.sink import RowsClash, RowsRefused
from millweir.tables.spec import TableSpec

_MARKERS_ARRIVE_S = 0.5


class _Ahead(NamedTuple):
    """The next step, with the goal that it was read for. A busy topic would outrun a newer one."""

    step: Future[Step | None]
    goal: Offsets
    goal_ms: int


class Copier:
    def __init__(
        self,
        sink: SinkSettings,
        context: Context,
        topic: SinkTopic,
        target: Target,
        rows: Rows,
        position: SinkPosition,
    ) -> None:
        self.position = position
        self._sink = sink
        self._context = context
        self._topic = topic
        self._target = target
        self._rows = rows
        self._own_rows = OwnRows(topic, rows.reader)
        done, later = offsets.decode(position.done), None
        if position.layout.is_envelope is not False and position.end is None:
            later = start_of_later_epoch(topic, rows.reader, done, position.generation.epoch)
        if later is not None:
            self.position = replace(position, is_partial=False)
        self._backlog = topic.backlog(later or done)
        self._has_clashed = False
        self._ahead: _Ahead | None = None

    def copy_one_batch(self) -> tuple[int, bool]:
        """Returns how many changes it has applied, and whether more are waiting."""
        position, now_ms = self.position, time.time_ns() // 1_000_000
        done = offsets.decode(position.done)
        ahead, self._ahead = self._ahead, None
        if ahead:
            goal, now_ms = ahead.goal, ahead.goal_ms
        else:
            goal = offsets.decode(position.end) if position.end else self._topic.latest(done)
        self.position = replace(position, leader_epochs=self._topic.epochs)
        if (step := ahead.step.result() if ahead else None) is None:
            if (due := self._due(goal)) is None:
                self.position = replace(self.position, done=offsets.encode(goal), end=None)
                return 0, position.end is not None or self._follow_description()
            step = self._step(due, self.position)
        after = replace(
            self.position,
            done=offsets.encode(end := self._backlog.done_after(step.records)),
            last_records=position.last_records | last_records(step.records),
            layout=step.layout,
            generation=step.generation,
            caught_up_ms=now_ms if end == goal else position.caught_up_ms,
        )
        if position.end is not None:  # the table has these already
            self.position = after
        elif end != goal and self._is_sure(step):
            following = self._apply_and_read_on(step, after, goal)
            self._ahead = _Ahead(following, goal, now_ms)
            return len(step.changes.rows), True
        elif not self._apply(step, after):
            return 0, True
        self._backlog.remove(step.records)
        return len(step.changes.rows), end != goal or position.end is not None

    def _step(self, due: pa.Table, position: SinkPosition) -> Step:
        step = self._rows.step(due, position.layout, position.generation)
        changes = step.changes.without(self._target.without_partition(step.changes))
        return dataclasses.replace(step, changes=changes)

    def _is_sure(self, step: Step) -> bool:
        """Whether one commit applies it, with no use of the brokers or the backlog."""
        has_rows = len(step.changes.rows) > 0 and len(step.layout.shape.columns) > 0
        is_plain = step.layout.is_envelope is False and has_rows
        return is_plain and not step.changes.problems and not self._target.takes_text

    def _apply_and_read_on(
        self, step: Step, after: SinkPosition, goal: Offsets
    ) -> Future[Step | None]:
        """The next records are fetched and decoded while these are encoded and stored."""

        def read() -> Step | None:
            self._backlog.fill(goal)
            return None if (due := self._backlog.due()) is None else self._step(due, after)

        self._backlog.remove(step.records)
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(read)
            self._apply(step, after)
        return ahead

    def _due(self, goal: Offsets) -> pa.Table | None:
        layout = self.position.layout
        if layout.is_envelope:
            self._backlog.open_with(self._rows.reader.open)
        self._backlog.fill(goal)
        if (due := self._backlog.due()) is None:
            return None
        if layout.is_envelope is None and (found := self._rows.is_envelope(due)) is not None:
            self.position = replace(self.position, layout=replace(layout, is_envelope=found))
            return self._due(goal)
        if layout.is_envelope and self.position.is_partial and not self._sink.allow_partial:
            raise MillweirError(
                f"the first records of {self._sink.topic} were deleted before this sink began, so "
                "the table would lack the rows that have not changed since; have the source take a "
                "new snapshot, or set allow_partial = true"
            )
        return due

    def _follow_description(self) -> bool:
        """An empty table, or a change of columns with no row after it, has no record."""
        position = self.position
        if (shape := self._rows.described(position.layout, position.generation)) is None:
            return False
        done = offsets.decode(position.done)
        if self._topic.latest(done) != done:  # those come first
            return True
        spec = spec_of(position.layout.shape, shape, is_envelope=True)
        layout = replace(position.layout.with_shape(shape), is_envelope=True)
        self.position = self._target.commit(spec, pa.table({}), replace(position, layout=layout))
        return False

    def _apply(self, step: Step, after: SinkPosition) -> bool:
        """False if it did something else first, and the records are still due."""
        old, new = self.position.layout.shape, step.layout.shape
        overwrite, stale = False, None
        if step.layout.is_envelope:
            after = self._with_spans(step, after)
            if self._is_emptied(step, after):
                overwrite, after = True, replace(after, spans=after.spans[-1:])
            elif step.begins and len(after.spans) > 1 and not _has_room(old, new):
                self._remove_older_rows(after.spans, old)
                return False
            elif len(after.spans) > 1 and self._is_time_to_remove(step, after):
                if self._sink.owns_table and not self._own_rows.are_known(after.spans):
                    self._begin_generation_again()
                    return False
                done = offsets.decode(self.position.done)
                stale = self._own_rows.deletes(after.spans, done, new)
                after = replace(after, spans=after.spans[-1:])
        spec = spec_of(old, new, is_envelope=bool(step.layout.is_envelope), overwrite=overwrite)
        if self.position.spans and not step.begins:
            _require_key_values(spec, old, self._sink.topic)
        try:
            self._write(step, spec, stale, after)
        except _Clash:
            self._has_clashed = True
            self._context.stopping.wait(_MARKERS_ARRIVE_S)
            return False
        self._has_clashed = False
        return True

    def _with_spans(self, step: Step, after: SinkPosition) -> SinkPosition:
        spans, ends = after.spans, frozenset() if step.begins else after.snapshot_ends
        if step.begins or not spans:
            ended = (replace(each, end=each.end or self.position.done) for each in spans)
            spans = (*ended, Span(offsets.encode(self._backlog.done_after()), step.generation))
        markers = step.counted.filter(step.counted["ends"].is_valid())
        return replace(after, spans=spans, snapshot_ends=ends | {*markers[PARTITION].to_pylist()})

    def _is_emptied(self, step: Step, after: SinkPosition) -> bool:
        """A table that the sink owns is emptied, unless a snapshot can be written over its rows."""
        if not self._sink.owns_table or not step.begins:
            return False
        if len(after.spans) == 1:
            return bool(step.records["op"][0].as_py() == "t")
        has_room = _has_room(self.position.layout.shape, step.layout.shape)
        return not (has_room and _is_snapshot(step) and self._own_rows.are_known(after.spans))

    def _is_time_to_remove(self, step: Step, after: SinkPosition) -> bool:
        """An older row may also hold a unique value that a newer one has taken."""
        if self._has_clashed or (step.begins and not _is_snapshot(step)):
            return True
        expected = pc.max(step.counted["ends"]).as_py()
        return expected is not None and len(after.snapshot_ends) >= expected

    def _remove_older_rows(self, spans: tuple[Span, ...], shape: Shape) -> None:
        """In a commit of its own, since they are found by the columns that they have now."""
        rows = self._own_rows.deletes(spans, offsets.decode(self.position.done), shape)
        spec = dataclasses.replace(spec_of(shape, shape, is_envelope=True), deletes_may_miss=True)
        self.position = self._target.commit(spec, rows, replace(self.position, spans=()))

    def _begin_generation_again(self) -> None:
        """Retention has taken the older records while the snapshot was being copied."""
        position, shape = self.position, self.position.layout.shape
        spec = spec_of(shape, shape, is_envelope=True, overwrite=True)
        again = replace(
            position,
            done=position.spans[-1].start,
            spans=position.spans[-1:],
            snapshot_ends=frozenset(),
        )
        self.position = self._target.commit(spec, pa.table({}), again)
        self._backlog = self._topic.backlog(offsets.decode(again.done))

    def _write(
        self, step: Step, spec: TableSpec, stale: pa.Table | None, after: SinkPosition
    ) -> None:
        changes, old = step.changes, self.position.layout
        letters = Letters(self._context.name, self._sink, self._topic, step.counted)
        while True:
            letters.send(changes.problems, after)
            counted = replace(after, dead_letters=after.dead_letters + len(changes.problems))
            rows = pa.table(as_rows(changes.rows, changes.deletes))
            rows = rows if stale is None else pa.concat_tables([stale.cast(rows.schema), rows])
            is_described = step.layout.table is not None and step.layout.table != old.table
            if not spec.columns or not (len(rows) or spec.overwrite or is_described):
                layout = replace(old, format=step.layout.format)
                spans = counted.spans if self.position.spans else ()
                self.position = replace(counted, layout=layout, spans=spans)
                break
            try:
                self.position = self._target.commit(spec, rows, counted)
                break
            except RowsRefused as error:
                if isinstance(error, RowsClash) and spec.key and not self._has_clashed:
                    raise _Clash from None
                refused, first = self._target.refused(spec, rows), len(rows) - len(changes.rows)
                if not refused or min(refused) < first:
                    raise
                changes = changes.without(
                    {changes.positions[at - first].as_py(): why for at, why in refused.items()}
                )
        letters.log()


class _Clash(Exception):
    """The change that frees a unique value may be in a partition that has yet to show it."""


def _is_snapshot(step: Step) -> bool:
    [first] = step.records.select(["op", "epoch", "snapshot"])[:1].to_pylist()
    return bool(first["op"] == "t" and first["epoch"] and first["snapshot"])


def _has_room(old: Shape, new: Shape) -> bool:
    """Whether new rows can be written over the old ones."""
    change = alteration(old, new)
    is_retyped = bool(change.retyped) and new.table is not None
    return bool(new.key) and change.old_key is None and not is_retyped


def _require_key_values(spec: TableSpec, old: Shape, topic: str) -> None:
    if spec.alteration.old_key is not None:
        for name in set(spec.key) - {*old.columns.names, *spec.alteration.renamed.values()}:
            raise MillweirError(
                f"the key of {topic} now has the new column {name}, which the table's rows lack;"
                " have the source take a new snapshot in a new topic, and copy that to a new table"
            )
