"""OffsetForLeaderEpoch: where an epoch ended, so that a reader can tell if its log was cut.

v3 adds the asking replica's id.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.offset_for_leader_epoch import (
    EpochEndOffset,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition,
    OffsetForLeaderTopicResult,
)
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts


@serves(OffsetForLeaderEpochRequest, 2, 4, Parts("topics", "partitions"))
def handle(call: Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse:
    return OffsetForLeaderEpochResponse(
        topics=[
            OffsetForLeaderTopicResult(
                topic.topic, [_end_of(call, topic.topic, asked) for asked in topic.partitions]
            )
            for topic in request.topics
        ]
    )


def _end_of(call: Call, topic: str, asked: OffsetForLeaderPartition) -> EpochEndOffset:
    try:
        replica = call.node.replicas.leader(topic, asked.partition, asked.current_leader_epoch)
    except KafkaError as error:
        return EpochEndOffset(error.code, asked.partition)
    return EpochEndOffset(0, asked.partition, *replica.log.end_of_epoch(asked.leader_epoch))
