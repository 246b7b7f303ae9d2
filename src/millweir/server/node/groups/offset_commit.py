"""OffsetCommit: store how far a group has read.

v2 to v4 may carry a retention time; v6 adds the leader epoch; v7 static members; v9 member epochs
and GROUP_ID_NOT_FOUND; v10 names topics by id.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitResponse,
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
)
from millweir.server.groups.commits import CommitRequest
from millweir.server.groups.context import Committer
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.authorization import authorize_commit
from millweir.server.node.groups.commit_topics import MatchedOffsets
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import Guard
from millweir.server.node.request_parts import Parts
from millweir.server.pending import Pending


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        OffsetCommitRequest,
        2,
        10,
        partial(handle, env, groups),
        authorize,
        Parts("topics", "partitions"),
    )


def handle(
    env: Environment, groups: GroupService, call: Call, request: OffsetCommitRequest
) -> OffsetCommitResponse | Pending[OffsetCommitResponse]:
    results = [
        OffsetCommitResponseTopic(
            topic.name,
            topic.topic_id,
            [OffsetCommitResponsePartition(each.partition_index) for each in topic.partitions],
        )
        for topic in request.topics
    ]
    response = OffsetCommitResponse(topics=[topic for topic in results if topic.partitions])
    commits = MatchedOffsets(env.image, request.topics, results, by_id=call.version >= 10)
    if not commits.offsets:
        return response
    asked = CommitRequest(
        request.group_id,
        Committer(
            request.member_id, request.group_instance_id, request.generation_id_or_member_epoch
        ),
        commits.offsets,
        call.version,
        retention_ms=request.retention_time_ms,
    )

    def store(coordinator: GroupCoordinator) -> OffsetCommitResponse:
        commits.report(coordinator.commit(asked))
        return response

    def refuse(error: KafkaError) -> OffsetCommitResponse:
        unknown_to_client = error.code == ErrorCode.GROUP_ID_NOT_FOUND and call.version < 9
        commits.refuse(ErrorCode.ILLEGAL_GENERATION if unknown_to_client else error.code)
        return response

    return groups.ask(request.group_id, store, refuse)


def authorize(guard: Guard, request: OffsetCommitRequest) -> Reply:
    kinds = OffsetCommitResponseTopic, OffsetCommitResponsePartition
    return authorize_commit(guard, request, *kinds, by_id=guard.call.version >= 10)
