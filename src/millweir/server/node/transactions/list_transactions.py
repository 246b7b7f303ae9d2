"""ListTransactions: the transactional ids that this node coordinates.

v1 filters by how long ago the transaction began, and v2 by a regular expression on the id.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.list_transactions import (
    ListTransactionsRequest,
    ListTransactionsResponse,
    TransactionState,
)
from millweir.security.acls import Operation
from millweir.server.groups.consumer.regex import Scan
from millweir.server.node.call import Call
from millweir.server.node.endpoint import MAX_INLINE_FRAME, Endpoint
from millweir.server.node.guard import Guard
from millweir.server.node.transactions.service import TransactionService
from millweir.server.tasks import sleep
from millweir.server.transactions.state import TransactionStatus

_MAX_FILTERS = 10_000
_STATES = {state.value for state in TransactionStatus} | {"Dead", "PrepareEpochFence"}
"""The last two are Kafka's, and no transaction is ever in them here."""


def endpoint(transactions: TransactionService) -> Endpoint:
    return Endpoint(
        ListTransactionsRequest,
        0,
        2,
        partial(handle, transactions),
        authorize,
        max_elements=_MAX_FILTERS,
        max_bytes=MAX_INLINE_FRAME,
    )


async def handle(
    transactions: TransactionService, call: Call, request: ListTransactionsRequest
) -> ListTransactionsResponse:
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    duration_ms, now_ms = request.duration_filter, call.clock.wall_ms()

    coordinators = transactions.coordinators
    found = []
    try:
        for partition in coordinators.partitions:
            known = await coordinators.run_on(
                partition, lambda machine: machine.transactions.copy()
            )
            for name, each in known.items():
                await call.step()
                if (
                    (not states or each.state.value in states)
                    and (not producer_ids or each.producer.id in producer_ids)
                    and (duration_ms < 0 or now_ms - each.started_ms > duration_ms)
                ):
                    found.append(TransactionState(name, each.producer.id, each.state.value))
        if request.transactional_id_pattern:
            found = await _matching(call, request.transactional_id_pattern, found)
    except KafkaError as error:
        moved = error.code == ErrorCode.NOT_COORDINATOR
        code = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS if moved else error.code
        return ListTransactionsResponse(error_code=code)
    unknown = [state for state in dict.fromkeys(request.state_filters) if state not in _STATES]
    return ListTransactionsResponse(unknown_state_filters=unknown, transaction_states=found)


async def _matching(
    call: Call, pattern: str, found: list[TransactionState]
) -> list[TransactionState]:
    scan = Scan(pattern, [each.transactional_id for each in found])
    while not scan.advance():
        await sleep(call.clock, 0)
    matches = set(scan.matches)
    return [each for each in found if each.transactional_id in matches]


async def authorize(guard: Guard, request: ListTransactionsRequest) -> ListTransactionsResponse:
    response = await guard.response_to(request)
    response.transaction_states = await guard.allowed_of(
        response.transaction_states,
        lambda state: guard.transaction(Operation.DESCRIBE, state.transactional_id, quiet=True),
    )
    return response
