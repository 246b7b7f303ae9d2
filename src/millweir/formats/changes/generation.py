"""Which changes still count: those since the table was last truncated, or snapshotted anew.

millweir's PostgreSQL source numbers each such life of a table as an epoch. Other records have only
their `t`, which may be in every partition and counts once, and their place in the source's log.
That place says nothing once the source is another server, so it counts only against the records
that were sent by the time of the truncation.
"""

from __future__ import annotations

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

_ORDER = ["epoch", "rank", "lsn"]


class Generation(msgspec.Struct, frozen=True, omit_defaults=True):
    epoch: int = 0
    lsn: int = -1
    """Of its truncation."""
    sent_ms: int = 0
    is_overtaken: bool = False
    """Whether the source has since gone back before the truncation, and may send it again."""

    def outdates(self, opened: pa.Table) -> pa.ChunkedArray:
        """The records that belong to an earlier generation."""
        sent_ms = opened["timestamp"].cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())
        is_before = pc.and_(pc.less(opened["lsn"], self.lsn), pc.less_equal(sent_ms, self.sent_ms))
        return pc.or_(pc.less(opened["epoch"], self.epoch), is_before.fill_null(False))

    def length(self, opened: pa.Table) -> int:
        """How many of the records, which are in their order, come before the next generation."""
        is_next = pc.greater(opened["epoch"], self.epoch)
        if not self.epoch and len(opened):
            went_back = pc.cumulative_max(self._go_back(opened).cast(pa.int8())).cast(pa.bool_())
            is_other = pc.not_equal(opened["lsn"], self.lsn).fill_null(True)
            is_new = pc.or_(is_other, pc.or_(went_back, self.is_overtaken))
            truncates = pc.and_not(pc.equal(opened["op"], "t"), self.outdates(opened))
            is_next = pc.or_(is_next, pc.and_(truncates.fill_null(False), is_new))
        first: int = pc.index(is_next, True).as_py()
        return len(opened) if first < 0 else first

    def after(self, opened: pa.Table) -> Generation:
        """Once these records of its own have been applied."""
        if self.is_overtaken or not pc.any(self._go_back(opened)).as_py():
            return self
        return msgspec.structs.replace(self, is_overtaken=True)

    @classmethod
    def begun_by(cls, opened: pa.Table) -> Generation:
        """By the first of the records."""
        [first] = opened.select(["epoch", "lsn"])[:1].to_pylist()
        if first["epoch"] or first["lsn"] is None:
            return cls(first["epoch"])
        sent_ms = opened["timestamp"][:1].cast(pa.timestamp("ms", "UTC"), safe=False)[0].value
        return cls(0, first["lsn"], sent_ms)

    def _go_back(self, opened: pa.Table) -> pa.ChunkedArray:
        is_before = pc.less(opened["lsn"], self.lsn).fill_null(False)
        return pc.and_not(is_before, self.outdates(opened))


def in_order(partitions: list[pa.Table], unfinished: list[bool]) -> pa.Table:
    """The records of several partitions in the order of their source, each partition's in its own.

    A key's records may be in several, once partitions were added. They are merged by epoch and
    serial number, or else by time. Nothing is given that an `unfinished` partition's next records
    might have to precede.
    """
    if len(partitions) == 1:
        return partitions[0]
    places = [_places(each) for each in partitions]
    merged = pa.concat_tables(places)
    ends = [each[-1:] for each, more in zip(places, unfinished, strict=True) if more]
    order = pc.sort_indices(merged, [(name, "ascending") for name in merged.column_names])
    if ends:
        epoch, rank = min((end["epoch"][0].as_py(), end["rank"][0].as_py()) for end in ends)
        is_due = (pc.field("epoch") < epoch) | (pc.field("epoch") == epoch) & (
            pc.field("rank") <= rank
        )
        order = order[: len(merged.filter(is_due))]
    return pa.concat_tables(partitions).take(order)


def reached(records: pa.Table) -> tuple[int, int]:
    """How far in that order one partition's records go."""
    [last] = _places(records)[-1:].to_pylist()
    return last["epoch"], last["rank"]


def _places(records: pa.Table) -> pa.Table:
    """Columns that never fall within the partition."""
    times = records["timestamp"].cast(pa.int64()).fill_null(0)
    if "epoch" not in records.column_names:
        return pa.table({"epoch": pa.repeat(0, len(times)), "rank": pc.cumulative_max(times)})
    epochs = pc.cumulative_max(records["epoch"])
    ranks = pc.if_else(pc.greater(epochs, 0), records["serial"].fill_null(-1), times)
    pieces = []
    for epoch in epochs.unique():
        own = pc.equal(epochs, epoch)
        rising = [ranks.filter(own), records["lsn"].filter(own).fill_null(-1)]
        pieces.append(pa.table([epochs.filter(own), *map(pc.cumulative_max, rising)], _ORDER))
    return pa.concat_tables(pieces)
