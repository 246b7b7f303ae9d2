"""Fetches one range of offsets as Arrow batches. Python sees responses, never single records."""

import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED, Cluster
from millweir.client.errors import NoSuchPartition, Refused, check
from millweir.client.ranges import loss
from millweir.client.ranges.history import History
from millweir.client.ranges.offsets import Range, TopicIdPartition, list_offsets
from millweir.client.ranges.subscription import METADATA_LAG_S
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic, PartitionData
from millweir.records.arrow import to_arrow
from millweir.records.chunks import Bytes
from millweir.records.errors import BadBatch
from millweir.records.lost import describe_lost

_FIRST_FETCH_BYTES = 256 * 1024
_MAX_FETCH_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class FetchSettings:
    isolation: int = READ_COMMITTED
    include_headers: bool = False
    fail_on_data_loss: bool = True
    """Whether records that are gone are an error, or a warning."""
    skips_damage: bool = False
    """Whether those that damage took are a warning all the same."""
    history: History | None = None
    """The cluster's bucket, if what it holds is to be read from there."""


class _TopicGone(Exception):
    def __init__(self, *, recreated: bool) -> None:
        self.recreated = recreated


def fetch(cluster: Cluster, wanted: Range, settings: FetchSettings) -> Iterator[pa.RecordBatch]:
    """The range's records in order, in batches that are never empty."""
    partition, position, max_bytes = wanted.partition, wanted.start, _FIRST_FETCH_BYTES
    history = None if wanted.is_recent else settings.history
    may_be_stored = True
    while position < wanted.end:
        if history and may_be_stored:
            position = yield from _stored(
                cluster, history, replace(wanted, start=position), settings
            )
            may_be_stored = False
            continue
        try:
            data = _fetch_once(cluster, partition, position, max_bytes, settings.isolation)
        except _TopicGone as topic:
            what = loss.gone(partition, position, recreated=topic.recreated)
            loss.report_loss(what, fail=settings.fail_on_data_loss)
            return
        if data.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            position, may_be_stored = _pass_gap(cluster, wanted, position, settings), True
            continue
        aborted = [
            (each.producer_id, each.first_offset) for each in data.aborted_transactions or ()
        ]
        rest = Range(partition, position, wanted.end)
        records, after = _decode(data.records, aborted, rest, settings)
        if after <= position:
            raise _unreadable(rest, "the broker sent no whole batch")
        # Ask for about what is left: a fetch cannot be told at which offset to stop.
        bytes_left = len(data.records) * (wanted.end - after) // (after - position)
        max_bytes = min(max(bytes_left * 5 // 4, _FIRST_FETCH_BYTES), _MAX_FETCH_BYTES)
        position = after
        if records.num_rows:
            yield records


def _stored(
    cluster: Cluster, history: History, wanted: Range, settings: FetchSettings
) -> Generator[pa.RecordBatch, None, int]:
    """What the bucket has of the range's start. Returns the offset after that."""
    position = wanted.start
    for stretch in history.stretches(cluster, wanted, settings.isolation):
        while position < stretch.end:
            rest = Range(wanted.partition, position, stretch.end)
            records, after = _decode(stretch.batches, stretch.aborted, rest, settings)
            position = after if after > position else stretch.end  # Compaction left no more.
            if records.num_rows:
                yield records
    return position


def _fetch_once(
    cluster: Cluster, partition: TopicIdPartition, offset: int, max_bytes: int, isolation: int
) -> PartitionData:
    """Some records, or OFFSET_OUT_OF_RANGE."""
    asked = FetchPartition(partition.index, fetch_offset=offset, partition_max_bytes=max_bytes)
    topic = FetchTopic(partition.topic, partition.topic_id, [asked])
    request = FetchRequest(max_bytes=max_bytes, isolation_level=isolation, topics=[topic])
    what = f"fetch offset {offset} of {partition}"
    started = time.monotonic()

    def attempt() -> PartitionData:
        try:
            if cluster.topic(partition.topic).topic_id != partition.topic_id:
                raise _TopicGone(recreated=True)
            leader = cluster.leader(partition.topic, partition.index)
        except (NoSuchPartition, _TopicGone) as error:
            if time.monotonic() - started < METADATA_LAG_S:
                raise Refused(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, what) from None
            raise _TopicGone(recreated=isinstance(error, _TopicGone)) from None
        response = cluster.connection(leader).call(request)
        check(response.error_code, what)
        data = response.responses[0].partitions[0]
        if data.error_code != ErrorCode.OFFSET_OUT_OF_RANGE:
            check(data.error_code, what)
            if not data.records:  # a new leader's high watermark has yet to catch up
                raise Refused(ErrorCode.OFFSET_NOT_AVAILABLE, what)
        return data

    return cluster.retry(attempt)


def _decode(
    batches: Bytes, aborted: list[tuple[int, int]], wanted: Range, settings: FetchSettings
) -> tuple[pa.RecordBatch, int]:
    def on_lost(offsets: range) -> None:
        what = describe_lost(wanted.partition.topic, wanted.partition.index, offsets)
        loss.report_damage(what, fail=settings.fail_on_data_loss and not settings.skips_damage)

    try:
        return to_arrow(
            batches,
            from_offset=wanted.start,
            to_offset=wanted.end,
            aborted=aborted if settings.isolation == READ_COMMITTED else None,
            include_headers=settings.include_headers,
            on_lost=on_lost,
        )
    except BadBatch as error:
        raise _unreadable(wanted, error) from None


def _unreadable(wanted: Range, cause: object) -> MillweirError:
    return MillweirError(f"cannot read {wanted.partition} from offset {wanted.start}: {cause}")


def _pass_gap(cluster: Cluster, wanted: Range, position: int, settings: FetchSettings) -> int:
    """Where to go on, when the log has no such position."""
    partition = wanted.partition
    earliest = list_offsets(cluster, {partition: EARLIEST}, settings.isolation)[partition]
    if earliest <= position:
        end = list_offsets(cluster, {partition: LATEST}, settings.isolation)[partition]
        what = loss.beyond_the_end(partition, position, end)
        loss.report_loss(what, fail=settings.fail_on_data_loss)
        return wanted.end
    if not (wanted.from_earliest and position == wanted.start):
        what = loss.deleted(partition, position, min(earliest, wanted.end))
        loss.report_loss(what, fail=settings.fail_on_data_loss)
    return earliest
