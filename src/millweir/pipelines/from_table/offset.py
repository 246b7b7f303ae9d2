"""Where a stream is in a table, as its checkpoint keeps that.

The rows that a table gained between two of its states, `after` and `until`, are a list of parts
(files, mostly) that is always the same. A batch is a slice of one such list, so it follows from its
offsets alone, and a replay reads the same rows.
"""

import msgspec

from millweir.client.ranges import offsets
from millweir.client.ranges.offsets import Json, TopicIdPartition
from millweir.failure import MillweirError

VERSION = 1


class TableOffset(msgspec.Struct, frozen=True, rename="camel"):
    version: int
    table: str
    """A hash of the address at which the stream began."""
    after: str | None = None
    """None while the list is all the rows that the table had at `until`."""
    until: str | None = None
    """None before the first batch."""
    skips_changes: bool = False
    parts: int = 0
    """The length of the list."""
    digest: int = 0
    """A checksum of the parts' sizes, to notice a list that has changed after all."""
    taken: int = 0
    """How many of the parts have been read."""
    bytes_read: int = 0
    """Since the stream began."""

    @classmethod
    def of(cls, encoded: Json) -> "TableOffset":
        if not isinstance(version := encoded.get("version"), int) or "table" not in encoded:
            raise MillweirError(
                "the checkpoint is of a stream that read no table; use a new checkpointLocation"
            )
        if version > VERSION:
            raise MillweirError(
                f"the checkpoint's offsets have version {version}, and this millweir reads up to"
                f" {VERSION}; upgrade millweir"
            )
        return msgspec.convert(encoded, cls)

    def encoded(self) -> Json:
        encoded: Json = msgspec.to_builtins(self)
        return encoded


def as_topics(encoded: Json) -> Json:
    """To a sink's checks, a table is one partition whose offset is the bytes that were read."""
    if not encoded.keys() >= {"version", "table", "bytesRead"}:
        return encoded
    offset = TableOffset.of(encoded)
    partition = TopicIdPartition(f"table {offset.table}", 0, bytes.fromhex(offset.table))
    return offsets.encode({partition: offset.bytes_read})
