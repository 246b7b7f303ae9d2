"""DescribeTransactions: the state of some transactional ids, from their coordinator."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.describe_transactions import (
    DescribeTransactionsRequest,
    DescribeTransactionsResponse,
    TopicData,
    TransactionState,
)
from millweir.protocol.nesting import by_topic
from millweir.security.acls import Operation
from millweir.server.node.call import GROUP_WORK, Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import TRANSACTION_DENIED, Guard, split
from millweir.server.node.request_parts import Parts
from millweir.server.node.transactions.service import TransactionService
from millweir.server.transactions.coordinator import TransactionCoordinator


def endpoint(transactions: TransactionService) -> Endpoint:
    return Endpoint(
        DescribeTransactionsRequest,
        0,
        0,
        partial(handle, transactions),
        authorize,
        Parts("transactional_ids", "transaction_states"),
    )


async def handle(
    transactions: TransactionService, call: Call, request: DescribeTransactionsRequest
) -> DescribeTransactionsResponse:
    names = request.transactional_ids
    answers = []
    for name in names:
        await call.step(GROUP_WORK)
        answers.append(transactions.run(name, partial(_describe, name)))
    states = []
    for name, answer in zip(names, answers, strict=True):
        try:
            states.append(await answer)
        except KafkaError as error:
            states.append(TransactionState(error.code, name))
    return DescribeTransactionsResponse(transaction_states=states)


def _describe(name: str, coordinator: TransactionCoordinator) -> TransactionState:
    found = coordinator.transactions.get(name)
    if found is None:
        raise KafkaError(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND)
    return TransactionState(
        transactional_id=name,
        transaction_state=found.state.value,
        transaction_timeout_ms=found.timeout_ms,
        transaction_start_time_ms=found.started_ms,
        producer_id=found.producer.id,
        producer_epoch=found.producer.epoch,
        topics=[TopicData(*each) for each in by_topic(found.partitions).items()],
    )


def authorize(guard: Guard, request: DescribeTransactionsRequest) -> Reply:
    request.transactional_ids, denied = split(
        request.transactional_ids, lambda name: guard.transaction(Operation.DESCRIBE, name)
    )

    def amend(response: DescribeTransactionsResponse) -> None:
        for state in response.transaction_states:
            state.topics = [
                t for t in state.topics if guard.topic(Operation.DESCRIBE, t.topic, True)
            ]
        response.transaction_states += [
            TransactionState(TRANSACTION_DENIED, name) for name in denied
        ]

    return guard.serve(request, amend)
