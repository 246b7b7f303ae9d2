"""Rules for taking records from queues, and for their offsets."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages import alter_share_group_offsets as alter
from millweir.protocol.messages import delete_share_group_offsets as delete
from millweir.protocol.messages import describe_share_group_offsets as describe
from millweir.protocol.messages import share_acknowledge, share_fetch
from millweir.security.acls import Operation
from millweir.server.node.call import Reply
from millweir.server.node.security.guard import (
    GROUP_DENIED,
    TOPIC_DENIED,
    Guard,
    guards,
    refusal,
    split,
)
from millweir.server.node.security.login import GuardedConnection
from millweir.server.node.shares.service import ShareService
from millweir.server.shares.sessions import OPEN_EPOCH


@guards(share_fetch.ShareFetchRequest)
def fetching(guard: Guard, request: share_fetch.ShareFetchRequest) -> Reply:
    def may_read(topic_id: bytes) -> bool:
        return guard.topic_by_id(Operation.READ, topic_id)

    if not guard.group(Operation.READ, request.group_id or ""):
        return refusal(request, GROUP_DENIED)
    connection = guard.call.connection
    assert isinstance(connection, GuardedConnection)
    refused, epoch = connection.refused_topics, request.share_session_epoch
    if epoch == OPEN_EPOCH:
        refused.clear()
    elif epoch > OPEN_EPOCH and any(map(may_read, refused)):
        # The worker takes them to be in its session. In a new one it will name them again.
        refused.clear()
        return refusal(request, ErrorCode.SHARE_SESSION_NOT_FOUND)

    may_read_now = cache(may_read)
    request.topics, denied = split(request.topics, lambda topic: may_read_now(topic.topic_id))
    acknowledges = {
        (topic.topic_id, each.partition_index): bool(each.acknowledgement_batches)
        for topic in denied
        for each in topic.partitions
    }
    # Before the fetch: records that were locked and then withheld would use up their deliveries.
    sessions = guard.call.node.service(ShareService).sessions
    if epoch != OPEN_EPOCH and (session := sessions.find(request.group_id, request.member_id)):
        for key in [key for key in session.partitions if not may_read_now(key[0])]:
            del session.partitions[key]
            acknowledges.setdefault(key, False)
    refusals: dict[bytes, list[share_fetch.PartitionData]] = {}
    for (topic_id, index), acknowledged in acknowledges.items():
        data = share_fetch.PartitionData(index, TOPIC_DENIED, None, TOPIC_DENIED * acknowledged)
        refusals.setdefault(topic_id, []).append(data)
    refused.update(refusals)

    def amend(response: share_fetch.ShareFetchResponse) -> None:
        if not response.error_code:
            # An id that was no topic's when the fetch began may be one's by now.
            response.responses = [each for each in response.responses if may_read(each.topic_id)]
            response.responses += [
                share_fetch.ShareFetchableTopicResponse(*each) for each in refusals.items()
            ]

    return guard.serve(request, amend)


@guards(share_acknowledge.ShareAcknowledgeRequest)
def acknowledging(guard: Guard, request: share_acknowledge.ShareAcknowledgeRequest) -> Reply:
    if not guard.group(Operation.READ, request.group_id or ""):
        return refusal(request, GROUP_DENIED)
    may_read = cache(partial(guard.topic_by_id, Operation.READ))
    request.topics, denied = split(request.topics, lambda topic: may_read(topic.topic_id))
    refusals = [
        share_acknowledge.ShareAcknowledgeTopicResponse(
            topic.topic_id,
            [
                share_acknowledge.PartitionData(p.partition_index, TOPIC_DENIED)
                for p in topic.partitions
            ],
        )
        for topic in denied
    ]
    return _serve(guard, request, refusals)


@guards(describe.DescribeShareGroupOffsetsRequest)
def describing(guard: Guard, request: describe.DescribeShareGroupOffsetsRequest) -> Reply:
    request.groups, denied = split(
        request.groups, lambda g: guard.group(Operation.DESCRIBE, g.group_id)
    )
    lists_all = {group.group_id for group in request.groups if group.topics is None}

    def amend(response: describe.DescribeShareGroupOffsetsResponse) -> None:
        for group in response.groups:
            quiet = group.group_id in lists_all
            group.topics = [
                topic if allowed else _withheld(topic)
                for topic in group.topics
                if (allowed := guard.topic(Operation.DESCRIBE, topic.topic_name, quiet))
                or not quiet
            ]
        response.groups += [
            describe.DescribeShareGroupOffsetsResponseGroup(each.group_id, [], GROUP_DENIED)
            for each in denied
        ]

    return guard.serve(request, amend)


@guards(alter.AlterShareGroupOffsetsRequest)
def altering(guard: Guard, request: alter.AlterShareGroupOffsetsRequest) -> Reply:
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.READ, t.topic_name)
    )
    refusals = [
        alter.AlterShareGroupOffsetsResponseTopic(
            topic.topic_name,
            NO_UUID,
            [
                alter.AlterShareGroupOffsetsResponsePartition(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return _serve(guard, request, refusals)


@guards(delete.DeleteShareGroupOffsetsRequest)
def deleting(guard: Guard, request: delete.DeleteShareGroupOffsetsRequest) -> Reply:
    if not guard.group(Operation.DELETE, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.READ, t.topic_name)
    )
    refusals = [
        delete.DeleteShareGroupOffsetsResponseTopic(topic.topic_name, NO_UUID, TOPIC_DENIED)
        for topic in denied
    ]
    return _serve(guard, request, refusals)


def _serve(guard: Guard, request: Any, refusals: list[Any]) -> Reply:
    return guard.serve(
        request, lambda response: response.error_code or response.responses.extend(refusals)
    )


def _withheld(
    topic: describe.DescribeShareGroupOffsetsResponseTopic,
) -> describe.DescribeShareGroupOffsetsResponseTopic:
    partitions = [
        describe.DescribeShareGroupOffsetsResponsePartition(
            each.partition_index, -1, error_code=TOPIC_DENIED
        )
        for each in topic.partitions
    ]
    return describe.DescribeShareGroupOffsetsResponseTopic(topic.topic_name, NO_UUID, partitions)
