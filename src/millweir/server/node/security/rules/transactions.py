"""Rules for producer ids and transactions."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import Response
from millweir.protocol.messages import add_partitions_to_txn as adding
from millweir.protocol.messages import describe_transactions, list_transactions
from millweir.protocol.messages import write_txn_markers as markers
from millweir.protocol.messages.add_offsets_to_txn import AddOffsetsToTxnRequest
from millweir.protocol.messages.commit_sink import CommitSinkRequest
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.protocol.messages.init_producer_id import (
    InitProducerIdRequest,
    InitProducerIdResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Reply
from millweir.server.node.security.guard import (
    CLUSTER_DENIED,
    GROUP_DENIED,
    TOPIC_DENIED,
    TRANSACTION_DENIED,
    Guard,
    guards,
    refusal,
    split,
)
from millweir.server.node.security.listings import allowed_of, response_to


@guards(InitProducerIdRequest)
def identifying(guard: Guard, request: InitProducerIdRequest) -> Reply:
    if request.transactional_id is not None:
        code, allowed = (
            TRANSACTION_DENIED,
            guard.transaction(Operation.WRITE, request.transactional_id),
        )
    else:
        code = CLUSTER_DENIED
        allowed = guard.some_topic(Operation.WRITE) or guard.cluster(Operation.IDEMPOTENT_WRITE)
    return guard.serve(request) if allowed else InitProducerIdResponse(0, code, -1, -1)


@guards(adding.AddPartitionsToTxnRequest)
async def adding_partitions(guard: Guard, request: adding.AddPartitionsToTxnRequest) -> Response:
    if guard.call.version >= 4:
        if guard.cluster(Operation.CLUSTER_ACTION):
            return await response_to(guard, request)
        return refusal(request, CLUSTER_DENIED)
    topics = request.v3_and_below_topics
    if not guard.transaction(Operation.WRITE, request.v3_and_below_transactional_id):
        codes = [TRANSACTION_DENIED] * len(topics)
    else:
        codes, skipped = [], ErrorCode.OPERATION_NOT_ATTEMPTED
        for topic in topics:
            await guard.call.step(1 + len(topic.name) // 1000)
            codes.append(skipped if guard.topic(Operation.WRITE, topic.name) else TOPIC_DENIED)
        if TOPIC_DENIED not in codes:
            return await response_to(guard, request)
    results = []
    for topic, code in zip(topics, codes, strict=True):
        await guard.call.step()
        refused = [adding.AddPartitionsToTxnPartitionResult(i, code) for i in topic.partitions]
        results.append(adding.AddPartitionsToTxnTopicResult(topic.name, refused))
    return adding.AddPartitionsToTxnResponse(results_by_topic_v3_and_below=results)


@guards(AddOffsetsToTxnRequest)
def adding_offsets(guard: Guard, request: AddOffsetsToTxnRequest) -> Reply:
    if not guard.transaction(Operation.WRITE, request.transactional_id):
        return refusal(request, TRANSACTION_DENIED)
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    return guard.serve(request)


@guards(EndTxnRequest)
def ending(guard: Guard, request: EndTxnRequest) -> Reply:
    if guard.transaction(Operation.WRITE, request.transactional_id):
        return guard.serve(request)
    return refusal(request, TRANSACTION_DENIED)


@guards(CommitSinkRequest)
def ending_a_batch(guard: Guard, request: CommitSinkRequest) -> Reply:
    names = [request.sink, *(member.transactional_id for member in request.members)]
    if all(guard.transaction(Operation.WRITE, name) for name in names):
        return guard.serve(request)
    return refusal(request, TRANSACTION_DENIED)


@guards(markers.WriteTxnMarkersRequest)
def marking(guard: Guard, request: markers.WriteTxnMarkersRequest) -> Reply:
    # With Alter, an operator can abort a transaction that hangs.
    if guard.cluster(Operation.ALTER, quiet=True) or guard.cluster(Operation.CLUSTER_ACTION):
        return guard.serve(request)

    def refused(topic: markers.WritableTxnMarkerTopic) -> markers.WritableTxnMarkerTopicResult:
        indexes = topic.partition_indexes
        results = [markers.WritableTxnMarkerPartitionResult(i, CLUSTER_DENIED) for i in indexes]
        return markers.WritableTxnMarkerTopicResult(topic.name, results)

    return markers.WriteTxnMarkersResponse(
        [
            markers.WritableTxnMarkerResult(each.producer_id, list(map(refused, each.topics)))
            for each in request.markers
        ]
    )


@guards(describe_transactions.DescribeTransactionsRequest)
def describing(guard: Guard, request: describe_transactions.DescribeTransactionsRequest) -> Reply:
    request.transactional_ids, denied = split(
        request.transactional_ids, lambda name: guard.transaction(Operation.DESCRIBE, name)
    )

    def amend(response: describe_transactions.DescribeTransactionsResponse) -> None:
        for state in response.transaction_states:
            state.topics = [
                t for t in state.topics if guard.topic(Operation.DESCRIBE, t.topic, True)
            ]
        response.transaction_states += [
            describe_transactions.TransactionState(TRANSACTION_DENIED, name) for name in denied
        ]

    return guard.serve(request, amend)


@guards(list_transactions.ListTransactionsRequest)
async def listing(
    guard: Guard, request: list_transactions.ListTransactionsRequest
) -> list_transactions.ListTransactionsResponse:
    response = await response_to(guard, request)
    response.transaction_states = await allowed_of(
        guard,
        response.transaction_states,
        lambda state: guard.transaction(Operation.DESCRIBE, state.transactional_id, quiet=True),
    )
    return response
