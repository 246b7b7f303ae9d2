"""Follows partitions of one topic, and checks each batch's CRC.

librdkafka is not used for this: after a batch that fails its check, it skips the batch and parses
on from a wrong place, which can abort the process.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from millweir.client.cluster import EARLIEST, Cluster
from millweir.client.errors import RETRIABLE, NoSuchPartition, Refused, Unreachable, check
from millweir.client.records import decode
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic, PartitionData
from millweir.records.build import Record
from millweir.records.lost import describe_lost

_MAX_PARTITION_BYTES = 1 << 20
_MAX_FETCH_BYTES = 8 << 20
_MAX_OFFSET = (1 << 63) - 1
_WAIT_MS = 100
_METADATA_LAG_S = 2.0


class Reader:
    """`on_gap(partition, what, offset)` hears of missing records.

    Unless it raises, reading goes on at that offset.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        isolation: int,
        on_gap: Callable[[int, str, int], object],
    ) -> None:
        self.positions: dict[int, int] = {}
        """The next offset of each partition. The caller sets the first."""
        self.last_error: MillweirError | None = None
        """Why the last poll could not read some partition, which a later one may."""
        self._cluster = cluster
        self._topic = topic
        self._isolation = isolation
        self._on_gap = on_gap
        self._topic_id: bytes | None = None
        self._failing_since = 0.0
        self._is_busy = False
        self._polls = 0

    @property
    def failing_s(self) -> float:
        """For how long every poll has had an error."""
        return time.monotonic() - self._failing_since if self.last_error else 0.0

    def poll(self, partitions: Collection[int]) -> dict[int, list[Record]]:
        """The next records by partition. It waits a moment if the last poll found none."""
        before = dict(self.positions)
        errors: list[MillweirError] = []
        found: dict[int, list[Record]] = {}
        if self.last_error is None:
            self._failing_since = time.monotonic()
        for data in self._fetch(partitions, errors):
            index = data.partition_index
            try:
                found[index] = self._take(data)
            except (Refused, Unreachable) as error:
                errors.append(_retriable(error))
        self.last_error = errors[0] if errors else None
        self._is_busy = self.positions != before
        if not self._is_busy and (errors or not partitions):
            time.sleep(_WAIT_MS / 1000)
        return found

    def _fetch(
        self, partitions: Collection[int], errors: list[MillweirError]
    ) -> list[PartitionData]:
        """All leaders are asked before any is heard, so that their waits overlap."""
        asked, answers = [], []
        for leader, request in self._requests(partitions, errors).items():
            try:
                connection = self._cluster.connection(leader)
                connection.send(request)
                asked.append(connection)
            except Unreachable as error:
                errors.append(error)
        for connection in asked:
            try:
                response = connection.receive(FetchRequest)
                check(response.error_code, f"read {self._topic!r}")
                answers += [data for topic in response.responses for data in topic.partitions]
            except (Refused, Unreachable) as error:
                errors.append(_retriable(error))
        return answers

    def _requests(
        self, partitions: Collection[int], errors: list[MillweirError]
    ) -> dict[int, FetchRequest]:
        try:
            topic_id = self._look_up()
        except (Refused, Unreachable) as error:
            errors.append(_retriable(error))
            return {}
        # A reply has a limit, so each partition takes its turn at the front.
        self._polls += 1
        order = sorted(partitions, key=lambda index: (index + self._polls) % len(partitions))
        wanted: dict[int, list[FetchPartition]] = {}
        for index in order:
            part = FetchPartition(
                index, fetch_offset=self.positions[index], partition_max_bytes=_MAX_PARTITION_BYTES
            )
            try:
                wanted.setdefault(self._cluster.leader(self._topic, index), []).append(part)
            except (Refused, Unreachable) as error:
                errors.append(_retriable(error))
        return {
            leader: FetchRequest(
                max_wait_ms=0 if self._is_busy else _WAIT_MS,
                min_bytes=1,
                max_bytes=_MAX_FETCH_BYTES,
                isolation_level=self._isolation,
                topics=[FetchTopic(self._topic, topic_id, parts)],
            )
            for leader, parts in wanted.items()
        }

    def _look_up(self) -> bytes:
        """The topic's id, with fresh leaders after any error."""
        if self.last_error or self._topic_id is None:
            self._cluster.metadata([self._topic])
        try:
            topic_id = self._cluster.topic(self._topic).topic_id
        except NoSuchPartition:
            if self.failing_s > _METADATA_LAG_S:
                raise
            raise Refused(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"read {self._topic!r}") from None
        if self._topic_id not in (None, topic_id):
            raise MillweirError(f"the topic {self._topic!r} was deleted and created again")
        self._topic_id = topic_id
        return topic_id

    def _take(self, data: PartitionData) -> list[Record]:
        topic, index = self._topic, data.partition_index
        position = self.positions[index]
        if data.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            start = self._cluster.list_offsets({(topic, index): EARLIEST})[topic, index]
            self._on_gap(
                index,
                f"offsets {position} to {start - 1} of {topic}-{index} were deleted before they "
                "were read, by retention or on request"
                if position < start
                else f"{topic}-{index} ends before offset {position}",
                start,
            )
            self.positions[index] = start
            return []
        check(data.error_code, f"read offset {position} of {topic}-{index}")
        if not data.records:
            return []
        fetched = decode(data, topic, index, range(position, _MAX_OFFSET))
        if fetched.lost:
            self._on_gap(index, describe_lost(topic, index, fetched.lost), fetched.next_offset)
        self.positions[index] = fetched.next_offset
        return fetched.records


def _retriable(error: Refused | Unreachable) -> MillweirError:
    if isinstance(error, Refused) and error.code not in RETRIABLE:
        raise error
    return error
