"""InitProducerId: an identity for an idempotent producer, or the next of a transactional id.

v3 lets a producer name who it was, to go on under a new epoch. v4 knows PRODUCER_FENCED.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.init_producer_id import (
    InitProducerIdRequest,
    InitProducerIdResponse,
)
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.metadata.settings.transactions import TRANSACTION_MAX_TIMEOUT_MS
from millweir.server.node.call import Call, serves
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.wire import fence_code


@serves(InitProducerIdRequest, 0, 5)
async def handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    try:
        producer = await _identify(call, request)
    except KafkaError as error:
        code = fence_code(error.code, knows_fenced=call.version >= 4)
        return InitProducerIdResponse(error_code=code, producer_epoch=-1)
    return InitProducerIdResponse(producer_id=producer.id, producer_epoch=producer.epoch)


async def _identify(call: Call, request: InitProducerIdRequest) -> ProducerIdAndEpoch:
    service = call.node.service(TransactionService)
    name, timeout_ms = request.transactional_id, request.transaction_timeout_ms
    if (request.producer_id == -1) != (request.producer_epoch == -1) or name == "":
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if name is None:
        return ProducerIdAndEpoch(await service.producer_id(), 0)
    if not 0 < timeout_ms <= call.node.settings[TRANSACTION_MAX_TIMEOUT_MS]:
        raise KafkaError(ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    named = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    claimed = None if named.id == -1 else named
    return await service.run_with_id(
        name, lambda machine, fresh_id: machine.init_producer(name, timeout_ms, claimed, fresh_id)
    )
