"""What every table that can be read back does: all its rows, or those added since a position.

A position is text that a checkpoint can keep. It has a format's version, and names the table's
identity as well as its state, so that a table that was made anew or put back is noticed.
"""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError

Part = TypeVar("Part")


class RowsChanged(MillweirError):
    """A commit changed or removed rows, which a stream of added rows cannot show."""


class TableSource(Protocol[Part]):
    """Is pickled, as are its parts, and each call may come in another process."""

    def now(self) -> str:
        """The latest position. It is the same text until the next commit."""

    def columns(self, at: str) -> pa.Schema: ...

    def parts(self, at: str, where: pc.Expression | None = None) -> list[Part]:
        """All rows. Parts that cannot meet `where` may be left out; the caller still filters."""

    def added(self, after: str, until: str, *, skip_changes: bool = False) -> list[Part]:
        """The rows that the commits between two positions added, always the same.

        Joining small files adds none. A commit that changes or removes rows raises `RowsChanged`,
        or with `skip_changes` is passed over whole. Raises if the history is gone or is another's.
        """

    def read(self, part: Part, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Some of the table's `columns`, in flat memory. One that is newer than a row is null."""

    def size(self, part: Part) -> int:
        """About how many bytes, for sharing parts among tasks."""
