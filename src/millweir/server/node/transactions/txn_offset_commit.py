"""TxnOffsetCommit: store how far a group has read, to take effect if a transaction commits.

v2 adds the leader epoch; v3 the member, so that one that lost its partitions is refused; v4 knows
TRANSACTION_ABORTABLE; v5 joins the transaction by itself; v6 names topics by id, and knows
GROUP_ID_NOT_FOUND and STALE_MEMBER_EPOCH.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.txn_offset_commit import (
    TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
    TxnOffsetCommitResponsePartition,
    TxnOffsetCommitResponseTopic,
)
from millweir.security.acls import Operation
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.groups.commits import CommitRequest
from millweir.server.groups.context import Committer
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.authorization import authorize_commit, commit_refusals
from millweir.server.node.groups.commit_topics import MatchedOffsets
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import TRANSACTION_DENIED, Guard
from millweir.server.node.request_parts import Parts
from millweir.server.node.transactions.service import TransactionService
from millweir.server.pending import Pending

_SINCE_V6 = (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.STALE_MEMBER_EPOCH)


def endpoint(env: Environment, groups: GroupService, transactions: TransactionService) -> Endpoint:
    return Endpoint(
        TxnOffsetCommitRequest,
        0,
        6,
        partial(handle, env, groups, transactions),
        authorize,
        Parts("topics", "partitions"),
    )


def handle(
    env: Environment,
    groups: GroupService,
    transactions: TransactionService,
    call: Call,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse | Pending[TxnOffsetCommitResponse]:
    results = [
        TxnOffsetCommitResponseTopic(
            topic.name,
            topic.topic_id,
            [TxnOffsetCommitResponsePartition(each.partition_index) for each in topic.partitions],
        )
        for topic in request.topics
    ]
    response = TxnOffsetCommitResponse(topics=[topic for topic in results if topic.partitions])
    commits = MatchedOffsets(env.image, request.topics, results, by_id=call.version >= 6)
    if not commits.offsets:
        return response
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    committer = Committer(
        request.member_id, request.group_instance_id, request.generation_id_or_member_epoch
    )
    asked = CommitRequest(request.group_id, committer, commits.offsets, call.version, producer)
    answer: Pending[TxnOffsetCommitResponse] = Pending()

    def store(coordinator: GroupCoordinator) -> TxnOffsetCommitResponse:
        commits.report(coordinator.commit(asked))
        return response

    def refuse(error: KafkaError) -> TxnOffsetCommitResponse:
        unknown_to_client = error.code in _SINCE_V6 and call.version < 6
        commits.refuse(ErrorCode.ILLEGAL_GENERATION if unknown_to_client else error.code)
        return response

    def proceed(verified: Pending[ErrorCode]) -> None:
        if verified.result() == ErrorCode.NONE:
            groups.ask(request.group_id, store, refuse).then(answer.follow)
        else:
            answer.resolve(refuse(KafkaError(verified.result())))

    coordinators = groups.coordinators
    index = coordinators.partition_for(request.group_id)
    if coordinators.is_loading(index):
        # Its marker may be waiting for the load too, and would be written first.
        return refuse(KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS))

    verified = transactions.admit_offsets(request.transactional_id, producer, index, call.version)
    verified.then(proceed)
    return answer


def authorize(guard: Guard, request: TxnOffsetCommitRequest) -> Reply:
    topic = TxnOffsetCommitResponseTopic
    partition = TxnOffsetCommitResponsePartition
    if not guard.transaction(Operation.WRITE, request.transactional_id):
        refusals = commit_refusals(request.topics, topic, partition, TRANSACTION_DENIED)
        return TxnOffsetCommitResponse(topics=refusals)
    return authorize_commit(guard, request, topic, partition, by_id=guard.call.version >= 6)
