"""Rules for writing and reading partitions."""

from __future__ import annotations

from typing import Any, TypeAlias

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import (
    delete_records,
    describe_producers,
    fetch,
    list_offsets,
    produce,
)
from millweir.protocol.messages import offset_for_leader_epoch as epochs
from millweir.security.acls import Operation
from millweir.server.node.call import Hangup, Reply
from millweir.server.node.fetch.serving import follower_of
from millweir.server.node.fetch.sessions import NO_SESSION_EPOCH, OPENING_EPOCH
from millweir.server.node.security.guard import (
    TOPIC_DENIED,
    TRANSACTION_DENIED,
    Guard,
    guards,
    split,
)
from millweir.server.pending import Pending
from millweir.server.tasks import spawn


@guards(produce.ProduceRequest)
def writing(guard: Guard, request: produce.ProduceRequest) -> Reply:
    call, name = guard.call, request.transactional_id
    allowed: list[produce.TopicProduceData]
    if name is not None and not guard.transaction(Operation.WRITE, name):
        code, allowed, denied = TRANSACTION_DENIED, [], request.topic_data
    else:
        code = TOPIC_DENIED
        allowed, denied = guard.topics(
            Operation.WRITE, request.topic_data, by_id=call.version >= 13
        )
    if not denied:
        return guard.serve(request)
    refusals = [
        produce.TopicProduceResponse(
            topic.name,
            topic.topic_id,
            [
                produce.PartitionProduceResponse(each.index, code, -1)
                for each in topic.partition_data
            ],
        )
        for topic in denied
    ]
    request.topic_data = allowed
    reply = guard.serve(request, lambda response: response.responses.extend(refusals))
    if not request.acks:
        raise Hangup(f"a write with acks=0 failed with {code.name}")
    return reply


@guards(fetch.FetchRequest)
def reading(guard: Guard, request: fetch.FetchRequest) -> Reply:
    if guard.call.is_large and follower_of(request) < 0:
        return spawn(guard.call.node.clock, _reading_many(guard, request))
    return _reading(guard, request, {})


_FetchedTopic: TypeAlias = fetch.FetchTopic | fetch.FetchableTopicResponse


def _may_read(guard: Guard, topic: _FetchedTopic) -> bool:
    if guard.call.version >= 13:
        return guard.topic_by_id(Operation.READ, topic.topic_id)
    return guard.topic(Operation.READ, topic.topic)


async def _reading_many(guard: Guard, request: fetch.FetchRequest) -> Any:
    judged: dict[str | bytes, bool] = {}
    for topic in request.topics:
        await guard.call.step()
        if guard.call.version < 13:
            judged[topic.topic] = _may_read(guard, topic)
        elif topic.topic_id in guard.call.node.image.topics_by_id:
            judged[topic.topic_id] = _may_read(guard, topic)
    reply = _reading(guard, request, judged)
    return await reply if isinstance(reply, Pending) else reply


def _reading(guard: Guard, request: fetch.FetchRequest, judged: dict[str | bytes, bool]) -> Reply:
    def may_read(topic: _FetchedTopic) -> bool:
        allowed = judged.get(topic.topic_id if guard.call.version >= 13 else topic.topic)
        return _may_read(guard, topic) if allowed is None else allowed

    def refusal(index: int) -> fetch.PartitionData:
        return fetch.PartitionData(index, TOPIC_DENIED, -1, aborted_transactions=None)

    def amend(response: fetch.FetchResponse) -> None:
        # A session holds partitions that this request does not name, from before an ACL changed.
        for topic in response.responses:
            if not may_read(topic):
                topic.partitions = [refusal(each.partition_index) for each in topic.partitions]
        response.responses += refusals

    is_follower = follower_of(request) >= 0
    if not is_follower:
        request.topics, denied = split(request.topics, may_read)
    elif guard.cluster(Operation.CLUSTER_ACTION):
        return guard.serve(request)
    else:
        denied = request.topics
    refusals = [
        fetch.FetchableTopicResponse(
            topic.topic, topic.topic_id, [refusal(each.partition) for each in topic.partitions]
        )
        for topic in denied
    ]
    if is_follower:
        return fetch.FetchResponse(responses=refusals)
    if denied:
        # The reader would take them to be in its session, and never ask for them again.
        if request.session_epoch not in (OPENING_EPOCH, NO_SESSION_EPOCH):
            return fetch.FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        request.session_epoch = NO_SESSION_EPOCH
    return guard.serve(request, amend)


@guards(list_offsets.ListOffsetsRequest)
def listing_offsets(guard: Guard, request: list_offsets.ListOffsetsRequest) -> Reply:
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.DESCRIBE, t.name)
    )
    refusals = [
        list_offsets.ListOffsetsTopicResponse(
            topic.name,
            [
                list_offsets.ListOffsetsPartitionResponse(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))


@guards(epochs.OffsetForLeaderEpochRequest)
def finding_epochs(guard: Guard, request: epochs.OffsetForLeaderEpochRequest) -> Reply:
    if guard.cluster(Operation.CLUSTER_ACTION, quiet=True):
        return guard.serve(request)
    request.topics, denied = split(
        request.topics, lambda t: guard.topic(Operation.DESCRIBE, t.topic)
    )
    refusals = [
        epochs.OffsetForLeaderTopicResult(
            topic.topic,
            [epochs.EpochEndOffset(TOPIC_DENIED, each.partition) for each in topic.partitions],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))


@guards(delete_records.DeleteRecordsRequest)
def deleting(guard: Guard, request: delete_records.DeleteRecordsRequest) -> Reply:
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.DELETE, t.name))
    refusals = [
        delete_records.DeleteRecordsTopicResult(
            topic.name,
            [
                delete_records.DeleteRecordsPartitionResult(each.partition_index, -1, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))


@guards(describe_producers.DescribeProducersRequest)
def describing_producers(
    guard: Guard, request: describe_producers.DescribeProducersRequest
) -> Reply:
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.READ, t.name))
    refusals = [
        describe_producers.TopicResponse(
            topic.name,
            [
                describe_producers.PartitionResponse(i, TOPIC_DENIED)
                for i in topic.partition_indexes
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda response: response.topics.extend(refusals))
