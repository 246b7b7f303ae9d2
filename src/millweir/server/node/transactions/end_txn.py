"""EndTxn: commit or abort. The reply leaves once the decision is stored, ahead of the markers.

v2 knows PRODUCER_FENCED. v5 is version 2 of the transaction protocol: it gives a new epoch.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.end_txn import EndTxnRequest, EndTxnResponse
from millweir.security.acls import Operation
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TRANSACTION_DENIED, Guard, refusal
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.wire import fence_code


def endpoint(transactions: TransactionService) -> Endpoint:
    return Endpoint(EndTxnRequest, 0, 5, partial(handle, transactions), authorize)


async def handle(
    transactions: TransactionService, call: Call, request: EndTxnRequest
) -> EndTxnResponse:
    name, commit = request.transactional_id, request.committed
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    try:
        if call.version < 5:
            successor = await transactions.run(
                name, lambda machine: machine.end(name, producer, commit)
            )
        else:
            successor = await transactions.run_with_id(
                name,
                lambda machine, fresh: machine.end_with_new_epoch(name, producer, commit, fresh),
            )
    except KafkaError as error:
        return EndTxnResponse(error_code=fence_code(error.code, knows_fenced=call.version >= 2))
    return EndTxnResponse(producer_id=successor.id, producer_epoch=successor.epoch)


def authorize(guard: Guard, request: EndTxnRequest) -> Reply:
    if guard.transaction(Operation.WRITE, request.transactional_id):
        return guard.serve(request)
    return refusal(request, TRANSACTION_DENIED)
