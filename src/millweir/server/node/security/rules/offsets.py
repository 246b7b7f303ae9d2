"""Rules for a group's offsets, which take a right on the group and one on each topic."""

from __future__ import annotations

from typing import Any

from millweir.protocol.messages import offset_commit, offset_delete, offset_fetch, txn_offset_commit
from millweir.security.acls import Operation
from millweir.server.node.call import Reply
from millweir.server.node.security.guard import (
    GROUP_DENIED,
    TOPIC_DENIED,
    TRANSACTION_DENIED,
    Guard,
    guards,
    refusal,
    split,
)


@guards(offset_commit.OffsetCommitRequest)
def committing(guard: Guard, request: offset_commit.OffsetCommitRequest) -> Reply:
    kinds = offset_commit.OffsetCommitResponseTopic, offset_commit.OffsetCommitResponsePartition
    return _committing(guard, request, *kinds, by_id=guard.call.version >= 10)


@guards(txn_offset_commit.TxnOffsetCommitRequest)
def committing_in_transaction(
    guard: Guard, request: txn_offset_commit.TxnOffsetCommitRequest
) -> Reply:
    topic = txn_offset_commit.TxnOffsetCommitResponseTopic
    partition = txn_offset_commit.TxnOffsetCommitResponsePartition
    if not guard.transaction(Operation.WRITE, request.transactional_id):
        refusals = _refusals(request.topics, topic, partition, TRANSACTION_DENIED)
        return txn_offset_commit.TxnOffsetCommitResponse(topics=refusals)
    return _committing(guard, request, topic, partition, by_id=guard.call.version >= 6)


@guards(offset_delete.OffsetDeleteRequest)
def deleting(guard: Guard, request: offset_delete.OffsetDeleteRequest) -> Reply:
    if not guard.group(Operation.DELETE, request.group_id):
        return refusal(request, GROUP_DENIED)
    request.topics, denied = split(request.topics, lambda t: guard.topic(Operation.READ, t.name))
    refusals = [
        offset_delete.OffsetDeleteResponseTopic(
            topic.name,
            [
                offset_delete.OffsetDeleteResponsePartition(each.partition_index, TOPIC_DENIED)
                for each in topic.partitions
            ],
        )
        for topic in denied
    ]
    return guard.serve(request, lambda r: None if r.error_code else r.topics.extend(refusals))


@guards(offset_fetch.OffsetFetchRequest)
def fetching(guard: Guard, request: offset_fetch.OffsetFetchRequest) -> Reply:
    if guard.call.version < 8:
        return _fetching_one(guard, request)
    request.groups, denied = split(
        request.groups, lambda g: guard.group(Operation.DESCRIBE, g.group_id)
    )
    lists_all = {group.group_id for group in request.groups if group.topics is None}

    def amend(response: offset_fetch.OffsetFetchResponse) -> None:
        for group in response.groups:
            group.topics = _shown(guard, group.topics, lists_all=group.group_id in lists_all)
        response.groups += [
            offset_fetch.OffsetFetchResponseGroup(each.group_id, [], GROUP_DENIED)
            for each in denied
        ]

    return guard.serve(request, amend)


def _fetching_one(guard: Guard, request: offset_fetch.OffsetFetchRequest) -> Reply:
    def amend(response: offset_fetch.OffsetFetchResponse) -> None:
        response.topics = _shown(guard, response.topics, lists_all=request.topics is None)

    if guard.group(Operation.DESCRIBE, request.group_id):
        return guard.serve(request, amend)
    if guard.call.version >= 2:
        return refusal(request, GROUP_DENIED)
    refusals = [
        offset_fetch.OffsetFetchResponseTopic(
            topic.name,
            [
                offset_fetch.OffsetFetchResponsePartition(index, -1, error_code=GROUP_DENIED)
                for index in topic.partition_indexes
            ],
        )
        for topic in request.topics or ()
    ]
    return offset_fetch.OffsetFetchResponse(topics=refusals)


def _shown(guard: Guard, topics: list[Any], *, lists_all: bool) -> list[Any]:
    shown = []
    for topic in topics:
        is_unknown_id = guard.call.version >= 10 and not topic.name
        if not is_unknown_id and not guard.topic(Operation.DESCRIBE, topic.name, quiet=lists_all):
            if lists_all:
                continue
            topic.partitions = [
                type(each)(each.partition_index, -1, error_code=TOPIC_DENIED)
                for each in topic.partitions
            ]
        shown.append(topic)
    return shown


def _committing(
    guard: Guard, request: Any, topic: type[Any], partition: type[Any], *, by_id: bool
) -> Reply:
    if not guard.group(Operation.READ, request.group_id):
        refused: Reply = request.RESPONSE(
            0, _refusals(request.topics, topic, partition, GROUP_DENIED)
        )
        return refused
    request.topics, denied = guard.topics(Operation.READ, request.topics, by_id=by_id)
    refusals = _refusals(denied, topic, partition, TOPIC_DENIED)
    return guard.serve(request, lambda response: response.topics.extend(refusals))


def _refusals(asked: list[Any], topic: type[Any], partition: type[Any], code: int) -> list[Any]:
    return [
        topic(
            each.name, each.topic_id, [partition(p.partition_index, code) for p in each.partitions]
        )
        for each in asked
    ]
