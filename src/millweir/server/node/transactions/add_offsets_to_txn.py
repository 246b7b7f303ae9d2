"""AddOffsetsToTxn: put a group's partition of the offsets topic in a transaction.

v2 knows PRODUCER_FENCED. Version 2 of the transaction protocol does without this request.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.add_offsets_to_txn import (
    AddOffsetsToTxnRequest,
    AddOffsetsToTxnResponse,
)
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.security.acls import Operation
from millweir.server.coordination import ProducerIdAndEpoch, partition_for
from millweir.server.node.call import Call, Reply
from millweir.server.node.cluster.membership import Membership
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import GROUP_DENIED, TRANSACTION_DENIED, Guard, refusal
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.wire import fence_code


def endpoint(
    env: Environment, membership: Membership, transactions: TransactionService
) -> Endpoint:
    return Endpoint(
        AddOffsetsToTxnRequest, 0, 4, partial(handle, env, membership, transactions), authorize
    )


async def handle(
    env: Environment,
    membership: Membership,
    transactions: TransactionService,
    call: Call,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse:
    if OFFSETS_TOPIC not in env.image.topics:
        # A producer may commit offsets for a group that no consumer has looked for yet.
        await membership.create_missing_topic(OFFSETS_TOPIC)
    topic = env.image.topics.get(OFFSETS_TOPIC)
    if topic is None:
        return AddOffsetsToTxnResponse(error_code=ErrorCode.COORDINATOR_NOT_AVAILABLE)
    partition = (OFFSETS_TOPIC, partition_for(request.group_id, len(topic.partitions)))
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    codes = await transactions.enlist(
        request.transactional_id, producer, [partition], True, wait=True
    )
    code = fence_code(codes[partition], knows_fenced=call.version >= 2)
    if call.version == 0 and not code:  # the only version that librdkafka speaks
        transactions.late_offsets.expect(call.connection, producer.id, partition[1])
    return AddOffsetsToTxnResponse(error_code=code)


def authorize(guard: Guard, request: AddOffsetsToTxnRequest) -> Reply:
    if not guard.transaction(Operation.WRITE, request.transactional_id):
        return refusal(request, TRANSACTION_DENIED)
    if not guard.group(Operation.READ, request.group_id):
        return refusal(request, GROUP_DENIED)
    return guard.serve(request)
