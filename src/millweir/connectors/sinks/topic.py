"""A sink's topic: how far it goes, and whether it is still the one that the sink has read."""

from __future__ import annotations

import zlib
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED, READ_UNCOMMITTED, Cluster
from millweir.client.ranges import divergence, loss
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Offsets, Range, list_offsets
from millweir.client.ranges.subscription import Subscription
from millweir.client.ranges.tombstones import missed_deletes
from millweir.connectors.sinks.backlog import PARTITION, Backlog
from millweir.failure import MillweirError

_WENT_BACK = "so the topic was put back to an older state"


class SinkTopic:
    def __init__(self, cluster: Cluster, name: str, settings: FetchSettings) -> None:
        self.cluster = cluster
        self.name = name
        self.settings = settings
        self.epochs: dict[int, int] = {}
        """By partition, the leader epoch in which its end was last seen."""

    def backlog(self, start: Offsets) -> Backlog:
        return Backlog(self.cluster, self.settings, start)

    def earliest(self) -> Offsets:
        partitions = Subscription((self.name,)).required(self.cluster)
        return list_offsets(self.cluster, dict.fromkeys(partitions, EARLIEST), READ_COMMITTED)

    def latest(self, done: Offsets) -> Offsets:
        partitions = Subscription((self.name,)).required(self.cluster)
        for partition in sorted(done.keys() - set(partitions)):
            if partition.topic != self.name:
                raise loss.DataLoss(
                    f"this sink has copied {partition.topic}, and its topic is now {self.name}"
                )
            if partition.topic_id == partitions[0].topic_id:
                raise loss.DataLoss(f"there is no {partition} any more, {_WENT_BACK}")
            raise loss.DataLoss(loss.gone(partition, done[partition], recreated=True))
        latest, epochs = divergence.latest_with_epochs(self.cluster, partitions, READ_COMMITTED)
        if behind := [each for each, end in latest.items() if end < done.get(each, 0)]:
            ends = list_offsets(self.cluster, dict.fromkeys(behind, LATEST), READ_UNCOMMITTED)
            for partition, end in ends.items():
                if end < done[partition]:
                    what = loss.beyond_the_end(partition, done[partition], end)
                    raise loss.DataLoss(f"{what}, {_WENT_BACK}")
        then = {each: self.epochs[each.index] for each in done if each.index in self.epochs}
        for partition, end in divergence.diverged(self.cluster, done, then, epochs).items():
            raise loss.DataLoss(divergence.went_back(partition, done[partition], end))
        self.epochs = {partition.index: epoch for partition, epoch in epochs.items()}
        return {partition: max(end, done.get(partition, 0)) for partition, end in latest.items()}

    def require_same_records(self, done: Offsets, last: dict[int, tuple[int, int]]) -> None:
        """A topic that was restored may have grown past the sink's offsets again."""
        for partition in done.keys() & self.latest(done).keys():
            if partition.index not in last:
                continue
            offset, checksum = last[partition.index]
            wanted = Range(partition, offset, offset + 1, from_earliest=True)
            settings = replace(self.settings, isolation=READ_UNCOMMITTED)
            found = []
            with suppress(loss.DataLoss):  # retention, compaction or damage may have taken it
                found = list(fetch(self.cluster, wanted, settings))
            if found and _checksum(pa.table(found[0])) != checksum:
                raise loss.DataLoss(
                    f"{partition} has another record at offset {offset} than this sink read there,"
                    f" {_WENT_BACK}"
                )

    def require_deletes(self, done: Offsets, away_ms: int) -> None:
        """Compaction drops a tombstone after a time, and its row would stay in the table."""
        unread = [Range(each, done.get(each, 0), end) for each, end in self.latest(done).items()]
        if partition := missed_deletes(self.cluster, unread, away_ms):
            raise MillweirError(
                f"this sink was away for longer than the delete.retention.ms of {self.name}, "
                f"and compaction may have removed deletes from {partition} that it has not "
                "seen; give it a new name and a new table, or set allow_partial = true"
            )


def last_records(records: pa.Table) -> dict[int, tuple[int, int]]:
    """By partition, the last one's offset and checksum."""
    numbered = pa.table({PARTITION: records[PARTITION], "row": pa.arange(0, len(records))})
    rows = numbered.group_by(PARTITION).aggregate([("row", "max")])["row_max"].to_pylist()
    return {
        records[PARTITION][at].as_py(): (records["offset"][at].as_py(), _checksum(records[at:]))
        for at in rows
    }


def _checksum(records: pa.Table) -> int:
    """Of the first."""
    key, value = (records[name][0].as_py() or b"" for name in ("key", "value"))
    return zlib.crc32(b"%d %b %b" % (records["timestamp"][0].value or 0, key, value))
