"""Rules for describing, making and deleting topics, and for configs.

A topic that the caller may not describe is left out of listings, and asking for it gets the same
answer whether it exists or not.
"""

from __future__ import annotations

from typing import Any, TypeVar

from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import NO_UUID, Response
from millweir.protocol.messages import (
    alter_configs,
    create_partitions,
    create_topics,
    delete_topics,
    describe_configs,
    incremental_alter_configs,
    metadata,
)
from millweir.protocol.messages import describe_topic_partitions as pages
from millweir.security.acls import CLUSTER_NAME, Operation, ResourceType
from millweir.server.metadata.settings.cluster import AUTO_CREATE_TOPICS_ENABLE
from millweir.server.node.call import Reply
from millweir.server.node.cluster_view import in_order
from millweir.server.node.security.guard import (
    CLUSTER_DENIED,
    GROUP_DENIED,
    TOPIC_DENIED,
    Guard,
    guards,
    split,
)
from millweir.server.node.security.listings import response_to

DescribedT = TypeVar(
    "DescribedT", metadata.MetadataResponseTopic, pages.DescribeTopicPartitionsResponseTopic
)

_RIGHTS_WORK = 5  # a dozen questions to the authorizer
_FAILED = "Authorization failed."
_CONFIG_DENIED: dict[int, ErrorCode] = {Resource.TOPIC: TOPIC_DENIED, Resource.GROUP: GROUP_DENIED}


@guards(metadata.MetadataRequest)
async def describing(guard: Guard, request: metadata.MetadataRequest) -> Response:
    node, asked = guard.call.node, request.topics
    lists_all = asked is None or (not asked and guard.call.version == 0)
    creates = request.allow_auto_topic_creation and node.settings[AUTO_CREATE_TOPICS_ENABLE]

    def may_ask(topic: metadata.MetadataRequestTopic) -> bool:
        name = topic.name or ""
        if not guard.topic(Operation.DESCRIBE, name):
            return False
        return not creates or name in node.image.topics or _may_create(guard, name)

    refusals = []
    # With an id in it, a request is served by id alone, and creates nothing.
    if asked and all(topic.topic_id == NO_UUID for topic in asked):
        request.topics, denied = split(asked, may_ask)
        names = dict.fromkeys(topic.name or "" for topic in denied)
        refusals = [metadata.MetadataResponseTopic(TOPIC_DENIED, name) for name in names]

    async def amend(response: metadata.MetadataResponse) -> Response:
        shown = []
        # In v0, a request with no topic left in it was taken to ask for all.
        for topic in response.topics if lists_all or request.topics else ():
            await guard.call.step(
                _RIGHTS_WORK if request.include_topic_authorized_operations else 1
            )
            if topic.name is None or topic.error_code == ErrorCode.INVALID_REQUEST:
                shown.append(topic)
            elif guard.topic(Operation.DESCRIBE, topic.name, quiet=True):
                shown.append(_narrowed(guard, topic))
            elif not lists_all and topic.topic_id != NO_UUID and guard.call.version >= 12:
                shown.append(metadata.MetadataResponseTopic(TOPIC_DENIED, None, topic.topic_id))
        response.topics = shown + refusals
        if request.include_cluster_authorized_operations:
            operations = response.cluster_authorized_operations
            response.cluster_authorized_operations = cluster_operations(guard, operations)
        return response

    return await amend(await response_to(guard, request))


@guards(pages.DescribeTopicPartitionsRequest)
async def describing_pages(guard: Guard, request: pages.DescribeTopicPartitionsRequest) -> Response:
    cursor, asked = request.cursor, [topic.name for topic in request.topics]
    if cursor and (cursor.partition_index < 0 or (asked and cursor.topic_name not in asked)):
        return await response_to(guard, request)  # which refuses it
    allowed, refusals = [], []
    for name in await in_order(guard.call, asked or list(guard.call.node.image.topics)):
        await guard.call.step()
        if cursor and name < cursor.topic_name:
            continue
        if guard.topic(Operation.DESCRIBE, name, quiet=not asked):
            allowed.append(pages.TopicRequest(name))
        elif asked:
            refusals.append(pages.DescribeTopicPartitionsResponseTopic(TOPIC_DENIED, name))
    if not allowed:
        return pages.DescribeTopicPartitionsResponse(topics=refusals)
    request.topics = allowed
    if cursor and cursor.topic_name != allowed[0].name:
        request.cursor = None
    response = await response_to(guard, request)
    for topic in response.topics:
        await guard.call.step(_RIGHTS_WORK)
        _narrowed(guard, topic)
    response.topics += refusals
    return response


@guards(create_topics.CreateTopicsRequest)
def creating(guard: Guard, request: create_topics.CreateTopicsRequest) -> Reply:
    request.topics, denied = split(request.topics, lambda topic: _may_create(guard, topic.name))

    def amend(response: create_topics.CreateTopicsResponse) -> None:
        for index, made in enumerate(response.topics):
            if not made.error_code and not guard.topic(Operation.DESCRIBE_CONFIGS, made.name, True):
                response.topics[index] = create_topics.CreatableTopicResult(
                    made.name, made.topic_id, 0, None, topic_config_error_code=TOPIC_DENIED
                )
        response.topics += [
            create_topics.CreatableTopicResult(name, NO_UUID, TOPIC_DENIED, _FAILED)
            for name in dict.fromkeys(topic.name for topic in denied)
        ]

    return guard.serve(request, amend)


@guards(create_partitions.CreatePartitionsRequest)
def growing(guard: Guard, request: create_partitions.CreatePartitionsRequest) -> Reply:
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.ALTER, t.name))
    refusals = [create_partitions.CreatePartitionsTopicResult(t.name, TOPIC_DENIED) for t in denied]
    return guard.serve(request, lambda response: response.results.extend(refusals))


@guards(delete_topics.DeleteTopicsRequest)
def deleting(guard: Guard, request: delete_topics.DeleteTopicsRequest) -> Reply:
    if guard.cluster(Operation.DELETE, quiet=True):
        return guard.serve(request)
    refusals = []

    def may_delete(name: str | None, topic_id: bytes) -> bool:
        code, shown = TOPIC_DENIED, name
        known = guard.call.node.image.topics
        if name is None and topic_id != NO_UUID:
            # The controller may know an id that this node does not, so it is not asked.
            topic = guard.call.node.image.topics_by_id.get(topic_id)
            if topic is None:
                code = ErrorCode.UNKNOWN_TOPIC_ID
            elif guard.topic(Operation.DELETE, topic.name):
                return True
            elif guard.topic(Operation.DESCRIBE, topic.name, quiet=True):
                shown = topic.name
        elif name is None or topic_id != NO_UUID:
            code = ErrorCode.INVALID_REQUEST
        elif guard.topic(Operation.DELETE, name):
            return True
        elif name not in known and guard.topic(Operation.DESCRIBE, name, quiet=True):
            code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        refusals.append(delete_topics.DeletableTopicResult(shown, topic_id, code))
        return False

    request.topic_names = [name for name in request.topic_names if may_delete(name, NO_UUID)]
    request.topics = [each for each in request.topics if may_delete(each.name, each.topic_id)]
    return guard.serve(request, lambda response: response.responses.extend(refusals))


@guards(describe_configs.DescribeConfigsRequest)
def describing_configs(guard: Guard, request: describe_configs.DescribeConfigsRequest) -> Reply:
    denied = _take_denied(guard, Operation.DESCRIBE_CONFIGS, request)
    refusals = [describe_configs.DescribeConfigsResult(*each) for each in denied]
    return guard.serve(request, lambda response: response.results.extend(refusals))


@guards(alter_configs.AlterConfigsRequest)
def replacing_configs(guard: Guard, request: alter_configs.AlterConfigsRequest) -> Reply:
    denied = _take_denied(guard, Operation.ALTER_CONFIGS, request)
    refusals = [alter_configs.AlterConfigsResourceResponse(*each) for each in denied]
    return guard.serve(request, lambda response: response.responses.extend(refusals))


@guards(incremental_alter_configs.IncrementalAlterConfigsRequest)
def altering_configs(
    guard: Guard, request: incremental_alter_configs.IncrementalAlterConfigsRequest
) -> Reply:
    denied = _take_denied(guard, Operation.ALTER_CONFIGS, request)
    refusals = [incremental_alter_configs.AlterConfigsResourceResponse(*each) for each in denied]
    return guard.serve(request, lambda response: response.responses.extend(refusals))


def cluster_operations(guard: Guard, operations: int) -> int:
    if not guard.cluster(Operation.DESCRIBE, quiet=True):
        return 0
    return guard.narrowed(operations, ResourceType.CLUSTER, CLUSTER_NAME)


def _may_create(guard: Guard, name: str) -> bool:
    return guard.cluster(Operation.CREATE, quiet=True) or guard.topic(Operation.CREATE, name)


def _narrowed(guard: Guard, topic: DescribedT) -> DescribedT:
    operations, name = topic.topic_authorized_operations, topic.name or ""
    topic.topic_authorized_operations = guard.narrowed(operations, ResourceType.TOPIC, name)
    return topic


def _take_denied(
    guard: Guard, operation: Operation, request: Any
) -> list[tuple[int, str, int, str]]:
    """Take from a request about configs what is denied, and return the fields of each refusal."""

    def is_allowed(resource: Any) -> bool:
        if resource.resource_type == Resource.TOPIC:
            return guard.topic(operation, resource.resource_name)
        if resource.resource_type == Resource.GROUP:
            return guard.group(operation, resource.resource_name)
        return guard.cluster(operation)

    request.resources, denied = split(request.resources, is_allowed)
    named = [(each.resource_type, each.resource_name) for each in denied]
    return [(_CONFIG_DENIED.get(kind, CLUSTER_DENIED), _FAILED, kind, name) for kind, name in named]
