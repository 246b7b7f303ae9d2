"""What every sink does, for Spark and for the connectors: stage, then commit or abort.

Spark may run a task twice, and after a restart it runs a whole batch again, with rows in another
order. So nothing that a task stages is visible, and a commit stores the batch's number together
with its rows: a batch that comes again is thrown away.

That is safe only while the writer and the table agree on what came before. So a batch says what it
follows, a table keeps each writer's `Mark`, and `is_new` compares the two in every commit.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa

from millweir.failure import MillweirError

MAX_CONTENTION_S = 600
"""How long a commit goes on trying while other writers keep committing first."""
IN_DOUBT = (
    "the commit may have taken effect. A stream, or a write with txnAppId, can safely be run again"
)

T = TypeVar("T")


class OutOfStep(MillweirError):
    """The table is not where its writer left it, or the writer is not where the table left it."""

    def __init__(self, table: object, cause: str) -> None:
        self.cause = f"the table {table} {cause}"
        super().__init__(
            f"{self.cause}; nothing was written. Put back the table and the checkpoint that belong"
            " together, or start over with a new checkpoint and a new table"
        )


class RowsRefused(MillweirError):
    """The table does not take some of the rows, and may take the others."""


class RowsClash(RowsRefused):
    """A row has a unique value that another has."""


class Mark(NamedTuple):
    """A writer's last batch in a table."""

    number: int
    position: str = ""
    counts_empty_batches: bool = True
    """Release 0.1 stored no number in a Delta table for a batch that changed no row."""


@dataclass(frozen=True)
class Batch:
    writer: str
    """A UUID: a stream's query id, which its checkpoint keeps. A batch write makes one up."""
    number: int | None
    """None for a batch write, which is never repeated and need not be remembered."""
    is_named: bool = field(default=False, compare=False)
    """Whether the user named the writer, who may then give that name to several writes."""
    follows: Mark | None = None
    """The writer's batch before this one, which the table must have. None if it is not known."""
    position: str = ""
    """Where the batch ends in its source, such as its offsets. It is the same in a replay."""

    @classmethod
    def of(cls, application: str, number: int) -> "Batch":
        """For a writer that has a name of its own choosing, and counts its batches itself."""
        return cls(str(uuid.uuid5(uuid.NAMESPACE_OID, application)), number, is_named=True)


@dataclass(frozen=True)
class TaskAttempt:
    batch: Batch
    task: int
    number: int


class Sink(Protocol[T]):
    """Is pickled, and each call may come in another process. `staged` is in the order of tasks."""

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> T | None: ...

    def commit(self, staged: list[T], batch: Batch) -> None:
        """All or nothing. It also clears away what the tasks' other attempts have staged."""

    def abort(self, staged: list[T], batch: Batch) -> None:
        """Spark calls this after a failed commit too, which may yet have taken effect."""


class Table(Sink[T], Protocol):
    """A sink that can also be asked what it holds."""

    def marks(self, writer: str) -> dict[str, Mark]:
        """By writer. Raises `OutOfStep` if the rows are not those that this writer's mark is of."""

    def count(self) -> int: ...

    def types(self) -> dict[str, pa.DataType]:
        """By column, the type to read JSON as, where that cannot be left to the values."""

    def look_up(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        """The key and these columns, of the rows that have one of the keys."""

    def refused(self, rows: pa.RecordBatch) -> dict[int, str]:
        """After `RowsRefused`: why, by position, for each row that the table does not take."""


def is_new(batch: Batch, mark: Mark | None, table: object) -> bool:
    """Whether the table has yet to get the batch. Raises where either answer could be wrong."""
    follows = batch.follows
    if batch.number is None:
        return True
    if mark is None:
        if follows is None:
            return True
        raise OutOfStep(table, missing(follows))
    if batch.number == mark.number:
        if _differ(batch.position, mark.position):
            raise OutOfStep(table, f"has this job's batch {mark.number} with other records in it")
        return False
    if batch.number < mark.number:
        if batch.is_named and not batch.position:  # as Delta's own txnVersion
            return False
        raise OutOfStep(
            table,
            f"has this job's batches up to {mark.number}, and the job is back at {batch.number},"
            " as from an older checkpoint",
        )
    if follows is not None and mark.number < follows.number and mark.counts_empty_batches:
        raise OutOfStep(
            table,
            f"has this job's batches up to {mark.number} only, though {follows.number} was written:"
            " it was put back to an older state",
        )
    if follows is not None and (
        mark.number > follows.number or _differ(follows.position, mark.position)
    ):
        raise OutOfStep(table, f"has a batch {mark.number} that this job's next does not follow")
    return True


def missing(mark: Mark) -> str:
    return (
        f"has no trace of this job's batch {mark.number}: it was dropped, moved or restored, or"
        " what millweir stores with it was deleted"
    )


def _differ(ours: str, theirs: str) -> bool:
    return bool(ours and theirs) and ours != theirs


def gathered(rows: Iterable[pa.RecordBatch], least_bytes: int) -> Iterator[pa.Table]:
    """The same rows in larger pieces."""
    waiting, size = [], 0
    for each in rows:
        waiting.append(each)
        size += each.nbytes
        if size >= least_bytes:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
