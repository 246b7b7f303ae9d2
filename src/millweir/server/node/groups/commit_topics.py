"""Matches the topics of an OffsetCommit or a TxnOffsetCommit with those of the cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.offset_commit import (
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from millweir.protocol.messages.txn_offset_commit import (
    TxnOffsetCommitRequestPartition,
    TxnOffsetCommitRequestTopic,
)
from millweir.server.groups.commits import NewOffset
from millweir.server.metadata.image import ClusterImage

_Partition = OffsetCommitRequestPartition | TxnOffsetCommitRequestPartition


class _PartitionResult(Protocol):
    error_code: int


class _TopicResult(Protocol):
    @property
    def partitions(self) -> Sequence[_PartitionResult]: ...


class MatchedOffsets:
    """The offsets of partitions that exist. The others' results get their errors at once."""

    def __init__(
        self,
        image: ClusterImage,
        topics: Iterable[OffsetCommitRequestTopic | TxnOffsetCommitRequestTopic],
        results: Iterable[_TopicResult],
        *,
        by_id: bool,
    ) -> None:
        self.offsets: list[NewOffset] = []
        self._results: list[_PartitionResult] = []
        for asked, topic_result in zip(topics, results, strict=True):
            topic = (
                image.topics_by_id.get(asked.topic_id) if by_id else image.topics.get(asked.name)
            )
            partitions: Sequence[_Partition] = asked.partitions
            for new, result in zip(partitions, topic_result.partitions, strict=True):
                if topic is None and by_id:
                    result.error_code = ErrorCode.UNKNOWN_TOPIC_ID
                elif topic is None or not 0 <= new.partition_index < len(topic.partitions):
                    result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                else:
                    self._results.append(result)
                    self.offsets.append(
                        NewOffset(
                            topic.name,
                            topic.id,
                            new.partition_index,
                            new.committed_offset,
                            new.committed_leader_epoch,
                            new.committed_metadata or "",
                        )
                    )

    def report(self, codes: Iterable[ErrorCode]) -> None:
        for result, code in zip(self._results, codes, strict=True):
            result.error_code = code

    def refuse(self, code: ErrorCode) -> None:
        self.report([code] * len(self._results))
