"""DescribeProducers: what a replica knows of its producers, to find a hanging transaction."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_producers import (
    DescribeProducersRequest,
    DescribeProducersResponse,
    PartitionResponse,
    ProducerState,
    TopicResponse,
)
from millweir.protocol.names import topic_name_problem
from millweir.server.node.call import Call, serves
from millweir.server.node.parts import Parts


@serves(DescribeProducersRequest, 0, 0, Parts("topics", "partition_indexes", "partitions"))
async def handle(call: Call, request: DescribeProducersRequest) -> DescribeProducersResponse:
    topics = []
    for topic in request.topics:
        partitions = [await _describe(call, topic.name, index) for index in topic.partition_indexes]
        topics.append(TopicResponse(topic.name, partitions))
    return DescribeProducersResponse(topics=topics)


async def _describe(call: Call, topic: str, index: int) -> PartitionResponse:
    node = call.node
    if problem := topic_name_problem(topic):
        return PartitionResponse(index, ErrorCode.INVALID_TOPIC_EXCEPTION, problem)
    try:
        # A follower answers too, so that replicas can be compared.
        replica = node.replicas.get(topic, index) or node.replicas.leader(topic, index)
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
