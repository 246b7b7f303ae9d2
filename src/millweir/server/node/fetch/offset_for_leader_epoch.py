"""OffsetForLeaderEpoch: where an epoch ended, so that a reader can tell if its log was cut.

v3 adds the asking replica's id.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.offset_for_leader_epoch import (
    EpochEndOffset,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition,
    OffsetForLeaderTopicResult,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TOPIC_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.replica.replicas import Replicas


def endpoint(replicas: Replicas) -> Endpoint:
    return Endpoint(
        OffsetForLeaderEpochRequest,
        2,
        4,
        partial(handle, replicas),
        authorize,
        Parts("topics", "partitions"),
    )


def handle(
    replicas: Replicas, call: Call, request: OffsetForLeaderEpochRequest
) -> OffsetForLeaderEpochResponse:
    return OffsetForLeaderEpochResponse(
        topics=[
            OffsetForLeaderTopicResult(
                topic.topic, [_end_of(replicas, topic.topic, asked) for asked in topic.partitions]
            )
            for topic in request.topics
        ]
    )


def _end_of(replicas: Replicas, topic: str, asked: OffsetForLeaderPartition) -> EpochEndOffset:
    try:
        replica = replicas.leader(topic, asked.partition, asked.current_leader_epoch)
    except KafkaError as error:
        return EpochEndOffset(error.code, asked.partition)
    return EpochEndOffset(0, asked.partition, *replica.log.end_of_epoch(asked.leader_epoch))


def authorize(guard: Guard, request: OffsetForLeaderEpochRequest) -> Reply:
    if guard.cluster(Operation.CLUSTER_ACTION, quiet=True):
        return guard.serve(request)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.DESCRIBE, t.topic)
    )
    refusals = [
        OffsetForLeaderTopicResult(
            topic.topic,
            [EpochEndOffset(TOPIC_DENIED, each.partition) for each in topic.partitions],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))
