"""What every sink does, for Spark and for the connectors: stage, then commit or abort.

Spark may run a task twice, and after a restart it runs a whole batch again, with rows in another
order. So nothing that a task stages is visible, and a commit stores the batch's number together
with its rows: a batch that comes again is thrown away.
"""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import pyarrow as pa

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    writer: str
    """A UUID: a stream's query id, which its checkpoint keeps. A batch write makes one up."""
    number: int | None
    """None for a batch write, which is never repeated and need not be remembered."""
    is_named: bool = field(default=False, compare=False)
    """Whether the user named the writer, who may then give that name to several writes."""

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
