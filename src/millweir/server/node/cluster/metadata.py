"""Metadata: the brokers, and who leads each partition.

In v0 no topics means all. v4 lets a client decline automatic creation, v7 adds leader epochs, v8
the allowed operations, v10 topic ids and v12 asking by id. A topic that the request creates is
waited for and described in the same reply, which spares the client a back-off.
"""

from __future__ import annotations

import contextlib

from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponse,
    MetadataResponseBroker,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from millweir.protocol.names import is_internal, topic_name_problem
from millweir.server.access.operations import CLUSTER_OPERATIONS, TOPIC_OPERATIONS
from millweir.server.metadata.image import NO_LEADER, Topic
from millweir.server.metadata.settings.cluster import AUTO_CREATE_TOPICS_ENABLE
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster_view import (
    admin_node_id,
    live_brokers,
    missing_topic_error,
    offline_replicas,
)
from millweir.server.node.parts import Parts
from millweir.server.tasks import MAX_STEP_WORK, within

_CREATION_WAIT_MS = 2000
_MAX_CREATED = 100


@serves(MetadataRequest, 0, 13, Parts("topics", distinct=True))
async def handle(call: Call, request: MetadataRequest) -> MetadataResponse:
    node, asked = call.node, request.topics
    await node.membership.doubts.settled
    if asked is None or (not asked and call.version == 0):
        topics = [await _describe(call, topic) for topic in list(node.image.topics.values())]
    elif call.version < 12 and any(t.name is None or t.topic_id != NO_UUID for t in asked):
        invalid = ErrorCode.INVALID_REQUEST
        refused = [MetadataResponseTopic(invalid, t.name or "", t.topic_id) for t in asked]
        return MetadataResponse(topics=refused)
    elif any(topic.topic_id != NO_UUID for topic in asked):
        topics = await _by_id(call, asked)
    else:
        names = list(dict.fromkeys(topic.name or "" for topic in asked))
        topics = await _by_name(call, names, request.allow_auto_topic_creation)
    brokers = live_brokers(node) + (node.membership.doubts.just_fenced() if asked else [])
    # When the last node is stopping: told of no broker, librdkafka forgets every address for good.
    brokers = brokers or list(node.image.brokers.values())
    response = MetadataResponse(
        brokers=[
            MetadataResponseBroker(broker.id, *call.address_of(broker), broker.rack)
            for broker in brokers
        ],
        cluster_id=node.image.cluster_id,
        controller_id=admin_node_id(node),
        topics=topics,
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    if request.include_topic_authorized_operations:
        for topic in topics:
            await call.step()
            if topic.name is not None:
                topic.topic_authorized_operations = TOPIC_OPERATIONS
    return response


async def _by_id(call: Call, asked: list[MetadataRequestTopic]) -> list[MetadataResponseTopic]:
    image = call.node.image
    return [
        await _describe(call, image.topics_by_id[topic_id])
        if topic_id in image.topics_by_id
        else MetadataResponseTopic(ErrorCode.UNKNOWN_TOPIC_ID, None, topic_id)
        for topic_id in dict.fromkeys(topic.topic_id for topic in asked)
        if topic_id != NO_UUID
    ]


async def _by_name(call: Call, names: list[str], may_create: bool) -> list[MetadataResponseTopic]:
    node = call.node
    image = node.image
    errors = {}
    if may_create and node.settings[AUTO_CREATE_TOPICS_ENABLE]:
        missing = [name for name in names if name not in image.topics]
        missing = [name for name in missing if not topic_name_problem(name)]
        del missing[_MAX_CREATED - call.spent :]
        call.spent += len(missing)
        creations = {
            name: within(node.clock, _CREATION_WAIT_MS, node.membership.create_missing_topic(name))
            for name in missing
        }
        for name, creation in creations.items():
            with contextlib.suppress(TimeoutError):
                errors[name] = _as_told(await creation)
    return [
        await _describe(call, image.topics[name])
        if name in image.topics
        else MetadataResponseTopic(
            errors.get(name) or missing_topic_error(name), name, is_internal=is_internal(name)
        )
        for name in names
    ]


def _as_told(code: ErrorCode) -> ErrorCode:
    """Clients give up on a topic for most errors, so only lasting ones are passed on."""
    lasting = (ErrorCode.INVALID_TOPIC_EXCEPTION, ErrorCode.POLICY_VIOLATION)
    return code if code in lasting else ErrorCode.NONE


async def _describe(call: Call, topic: Topic) -> MetadataResponseTopic:
    image = call.node.image
    described = MetadataResponseTopic(0, topic.name, topic.id, is_internal(topic.name))
    for start in range(0, len(topic.partitions), MAX_STEP_WORK):
        some = topic.partitions[start : start + MAX_STEP_WORK]
        described.partitions += [
            MetadataResponsePartition(
                ErrorCode.LEADER_NOT_AVAILABLE if partition.leader == NO_LEADER else 0,
                index,
                partition.leader,
                partition.leader_epoch,
                list(partition.replicas),
                list(partition.isr),
                offline_replicas(image, partition),
            )
            for index, partition in enumerate(some, start)
        ]
        await call.step(len(some))
    return described
