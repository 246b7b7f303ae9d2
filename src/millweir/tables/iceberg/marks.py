"""Each writer's last batch in a table.

A batch's snapshot has its mark in the summary, so a rollback takes back both. The same commit sets
a table property, which outlives the snapshot, and counts only once that has expired.
"""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from millweir.tables.iceberg.state import State, sequence_of, summary_of
from millweir.tables.sink import Batch, Mark, OutOfStep
from millweir.tables.versioned import decoded

WRITER = "millweir.writer"
_NUMBER = "millweir.batch"
_POSITION = "millweir.position"
_PROPERTY = "millweir.mark."
_VERSION = 1


class _Stored(msgspec.Struct):
    version: int
    number: int
    position: str
    sequence: int
    """That of the batch's snapshot."""
    is_undone: bool = False


def summary_for(batch: Batch) -> dict[str, str]:
    numbered = {_NUMBER: str(batch.number), _POSITION: batch.position}
    return {WRITER: batch.writer} | ({} if batch.number is None else numbered)


def properties_for(batch: Batch, sequence: int) -> dict[str, str]:
    if batch.number is None:
        return {}
    return _properties([(batch.writer, _Stored(_VERSION, batch.number, batch.position, sequence))])


def mark_of(table: State, writer: str) -> Mark | None:
    if (last := _last(table, writer)) is None:
        return None
    if not last.is_undone:
        return Mark(last.number, last.position)
    if not table.lineage or sequence_of(table.lineage[-1]) == 1:  # it has none of the batches
        return None
    raise OutOfStep(table, f"was rolled back or replaced after this job's batch {last.number}")


def all_marks(table: State, writer: str) -> dict[str, Mark]:
    marks = {writer: mark_of(table, writer)}
    for other in _writers(table):
        with suppress(OutOfStep):
            marks[other] = mark_of(table, other)
    return {name: mark for name, mark in marks.items() if mark}


def last_sequence(table: State, writer: str) -> int | None:
    """The sequence number of the snapshot with the writer's last batch."""
    last = _last(table, writer)
    return last.sequence if last and not last.is_undone else None


def settled(table: State) -> dict[str, str]:
    """The mark properties that a rollback has outdated, corrected.

    They must be set before snapshots expire, since only the snapshots show the rollback.
    """
    lasts = ((writer, _last(table, writer)) for writer in _writers(table))
    return _properties((w, last) for w, last in lasts if last and last != _stored(table, w))


def _last(table: State, writer: str) -> _Stored | None:
    """The writer's mark in the newest snapshot of `main` that has one, or else in its property."""
    stored = _stored(table, writer)
    for snapshot in table.lineage:
        summary = summary_of(snapshot)
        if summary.get(WRITER) == writer and _NUMBER in summary:
            position = summary.get(_POSITION, "")
            return _Stored(_VERSION, int(summary[_NUMBER]), position, sequence_of(snapshot))
    if stored is None:
        return None
    # Unless expiry has cut the lineage short of the batch's snapshot, that is no ancestor.
    oldest = sequence_of(table.lineage[-1]) if table.lineage else 0
    listed = set(map(sequence_of, table.metadata.snapshots))
    is_undone = all(number in listed for number in range(stored.sequence, oldest))
    return msgspec.structs.replace(stored, is_undone=stored.is_undone or is_undone)


def _writers(table: State) -> list[str]:
    names = table.metadata.properties
    return [name.removeprefix(_PROPERTY) for name in names if name.startswith(_PROPERTY)]


def _stored(table: State, writer: str) -> _Stored | None:
    if (text := table.metadata.properties.get(name := _PROPERTY + writer)) is None:
        return None
    return decoded(text, _Stored, _VERSION, f"the property {name} of the table {table}")


def _properties(marks: Iterable[tuple[str, _Stored]]) -> dict[str, str]:
    return {_PROPERTY + writer: msgspec.json.encode(mark).decode() for writer, mark in marks}
