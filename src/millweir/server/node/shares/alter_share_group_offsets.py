"""AlterShareGroupOffsets: make a share group that has no members start over at given offsets."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.alter_share_group_offsets import (
    AlterShareGroupOffsetsRequest,
    AlterShareGroupOffsetsResponse,
    AlterShareGroupOffsetsResponsePartition,
    AlterShareGroupOffsetsResponseTopic,
)
from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.metadata.image import PartitionKey
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import GROUP_DENIED, TOPIC_DENIED, Guard, refusal, split
from millweir.server.shares.stored import NOT_STARTED

MAX_ELEMENTS = 20_000
MAX_OFFSETS_PER_WRITE = 500


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        AlterShareGroupOffsetsRequest,
        0,
        0,
        partial(handle, env, groups),
        authorize,
        max_elements=MAX_ELEMENTS,
    )


async def handle(
    env: Environment, groups: GroupService, call: Call, request: AlterShareGroupOffsetsRequest
) -> AlterShareGroupOffsetsResponse:
    if not request.group_id:
        return _refuse(KafkaError(ErrorCode.INVALID_GROUP_ID))
    image = env.image
    offsets: dict[PartitionKey, int] = {}
    response = AlterShareGroupOffsetsResponse()
    for wanted in request.topics:
        topic = image.topics.get(wanted.topic_name)
        topic_id = NO_UUID if topic is None else topic.id
        results = AlterShareGroupOffsetsResponseTopic(wanted.topic_name, topic_id)
        response.responses.append(results)
        await call.step()
        for partition in wanted.partitions:
            await call.step()
            index, offset = partition.partition_index, partition.start_offset
            result = AlterShareGroupOffsetsResponsePartition(index)
            results.partitions.append(result)
            if image.partition(topic_id, index) is None:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            elif offset < NOT_STARTED:
                result.error_code = ErrorCode.INVALID_REQUEST
                result.error_message = f"There is no offset {offset}."
            else:
                offsets[topic_id, index] = offset

    def reset(first: int, coordinator: GroupCoordinator) -> AlterShareGroupOffsetsResponse:
        some = dict(listed[first : first + MAX_OFFSETS_PER_WRITE])
        coordinator.shares.reset(request.group_id, some)
        return response

    listed = list(offsets.items())
    for first in range(0, max(1, len(listed)), MAX_OFFSETS_PER_WRITE):
        answer = await groups.ask(request.group_id, partial(reset, first), _refuse)
        if answer.error_code:
            return answer
        await call.step(2 * min(MAX_OFFSETS_PER_WRITE, len(listed) - first))
    return response


def _refuse(error: KafkaError) -> AlterShareGroupOffsetsResponse:
    return AlterShareGroupOffsetsResponse(error_code=error.code, error_message=error.message)


def authorize(guard: Guard, request: AlterShareGroupOffsetsRequest) -> Reply:
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.READ, t.topic_name)
    )
    refusals = [
        AlterShareGroupOffsetsResponseTopic(
            topic.topic_name,
            NO_UUID,
            [
                AlterShareGroupOffsetsResponsePartition(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda r: None if r.error_code else r.responses.extend(refusals))
