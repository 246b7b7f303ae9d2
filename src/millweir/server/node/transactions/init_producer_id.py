"""InitProducerId: an identity for an idempotent producer, or the next of a transactional id.

v3 lets a producer name who it was, to go on under a new epoch. v4 knows PRODUCER_FENCED.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.init_producer_id import (
    InitProducerIdRequest,
    InitProducerIdResponse,
)
from millweir.security.acls import Operation
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.metadata.settings.transactions import TRANSACTION_MAX_TIMEOUT_MS
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import CLUSTER_DENIED, TRANSACTION_DENIED, Guard
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.wire import fence_code


def endpoint(env: Environment, transactions: TransactionService) -> Endpoint:
    return Endpoint(InitProducerIdRequest, 0, 5, partial(handle, env, transactions), authorize)


async def handle(
    env: Environment, transactions: TransactionService, call: Call, request: InitProducerIdRequest
) -> InitProducerIdResponse:
    try:
        producer = await _identify(env, transactions, request)
    except KafkaError as error:
        code = fence_code(error.code, knows_fenced=call.version >= 4)
        return InitProducerIdResponse(error_code=code, producer_epoch=-1)
    return InitProducerIdResponse(producer_id=producer.id, producer_epoch=producer.epoch)


async def _identify(
    env: Environment, transactions: TransactionService, request: InitProducerIdRequest
) -> ProducerIdAndEpoch:
    name, timeout_ms = request.transactional_id, request.transaction_timeout_ms
    if (request.producer_id == -1) != (request.producer_epoch == -1) or name == "":
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if name is None:
        return ProducerIdAndEpoch(await transactions.producer_id(), 0)
    if not 0 < timeout_ms <= env.settings[TRANSACTION_MAX_TIMEOUT_MS]:
        raise KafkaError(ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    named = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    claimed = None if named.id == -1 else named
    return await transactions.run_with_id(
        name, lambda machine, fresh_id: machine.init_producer(name, timeout_ms, claimed, fresh_id)
    )


def authorize(guard: Guard, request: InitProducerIdRequest) -> Reply:
    if request.transactional_id is not None:
        code, allowed = (
            TRANSACTION_DENIED,
            guard.transaction(Operation.WRITE, request.transactional_id),
        )
    else:
        code = CLUSTER_DENIED
        allowed = guard.some_topic(Operation.WRITE) or guard.cluster(Operation.IDEMPOTENT_WRITE)
    return guard.serve(request) if allowed else InitProducerIdResponse(0, code, -1, -1)
