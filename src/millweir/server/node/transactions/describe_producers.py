"""DescribeProducers: what a replica knows of its producers, to find a hanging transaction."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_producers import (
    DescribeProducersRequest,
    DescribeProducersResponse,
    PartitionResponse,
    ProducerState,
    TopicResponse,
)
from millweir.protocol.names import topic_name_problem
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TOPIC_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.replica.replicas import Replicas


def endpoint(replicas: Replicas) -> Endpoint:
    return Endpoint(
        DescribeProducersRequest,
        0,
        0,
        partial(handle, replicas),
        authorize,
        Parts("topics", "partition_indexes", "partitions"),
    )


async def handle(
    replicas: Replicas, call: Call, request: DescribeProducersRequest
) -> DescribeProducersResponse:
    topics = []
    for topic in request.topics:
        partitions = [
            await _describe(replicas, call, topic.name, index) for index in topic.partition_indexes
        ]
        topics.append(TopicResponse(topic.name, partitions))
    return DescribeProducersResponse(topics=topics)


async def _describe(replicas: Replicas, call: Call, topic: str, index: int) -> PartitionResponse:
    if problem := topic_name_problem(topic):
        return PartitionResponse(index, ErrorCode.INVALID_TOPIC_EXCEPTION, problem)
    try:
        # A follower answers too, so that replicas can be compared.
        replica = replicas.get(topic, index) or replicas.leader(topic, index)
    except KafkaError as error:
        return PartitionResponse(index, error.code, error.message)
    producers = replica.log.producers
    states = []
    for producer_id in list(producers.by_id):
        await call.step()
        if (producer := producers.get(producer_id)) is not None:
            states.append(
                ProducerState(
                    producer_id,
                    producer.epoch,
                    producer.last_sequence,
                    producer.seen_ms,
                    producer.coordinator_epoch,
                    producers.open.get(producer_id, -1),
                )
            )
    return PartitionResponse(index, active_producers=states)


def authorize(guard: Guard, request: DescribeProducersRequest) -> Reply:
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.READ, t.name))
    refusals = [
        TopicResponse(
            topic.name,
            [PartitionResponse(i, TOPIC_DENIED) for i in topic.partition_indexes],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))
