"""CommitSink, our own: end the transactions of a Spark micro-batch as one. See `sinks`."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.commit_sink import CommitSinkRequest, CommitSinkResponse
from millweir.protocol.names import SINK_PREFIX
from millweir.security.acls import Operation
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import MAX_INLINE_FRAME, Endpoint
from millweir.server.node.guard import TRANSACTION_DENIED, Guard, refusal
from millweir.server.node.transactions.service import TransactionService
from millweir.server.transactions.sinks import NO_BATCH, finish_batch, sink_of

MAX_TASKS = 10_000


def endpoint(transactions: TransactionService) -> Endpoint:
    return Endpoint(
        CommitSinkRequest,
        0,
        0,
        partial(handle, transactions),
        authorize,
        max_elements=MAX_TASKS,
        max_bytes=MAX_INLINE_FRAME,
    )


async def handle(
    transactions: TransactionService, call: Call, request: CommitSinkRequest
) -> CommitSinkResponse:
    sink, batch_id = request.sink, request.batch_id
    members = {
        each.transactional_id: ProducerIdAndEpoch(each.producer_id, each.producer_epoch)
        for each in request.members
    }
    try:
        _check(sink, batch_id, list(members))
        last: int = await transactions.run(
            sink, lambda machine: finish_batch(machine, sink, batch_id, request.commit, members)
        )
    except KafkaError as error:
        return CommitSinkResponse(error.code, error.message)
    return CommitSinkResponse(last_batch_id=last)


def _check(sink: str, batch_id: int, members: list[str]) -> None:
    if not (sink.startswith(SINK_PREFIX) and sink.endswith("/")):
        message = f"a sink is named {SINK_PREFIX}NAME/, not {sink}"
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    if batch_id < NO_BATCH:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"there is no batch number {batch_id}")
    for member in members:
        if sink_of(member) != sink:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"{member} does not belong to {sink}")


def authorize(guard: Guard, request: CommitSinkRequest) -> Reply:
    names = [request.sink, *(member.transactional_id for member in request.members)]
    if all(guard.transaction(Operation.WRITE, name) for name in names):
        return guard.serve(request)
    return refusal(request, TRANSACTION_DENIED)
