"""AddPartitionsToTxn: put partitions in a transaction before writing to them.

v2 knows PRODUCER_FENCED. From v4 it is for brokers: it takes many transactions, and may only
verify. v5 knows TRANSACTION_ABORTABLE.
"""

from __future__ import annotations

from millweir.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnPartitionResult,
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopicResult,
    AddPartitionsToTxnTransaction,
)
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.node.call import Call, serves
from millweir.server.node.transactions.service import TransactionService
from millweir.server.node.transactions.verifier import Verdicts
from millweir.server.node.transactions.wire import fence_code
from millweir.server.pending import Pending
from millweir.server.transactions.coordinator import MAX_PARTITIONS


@serves(AddPartitionsToTxnRequest, 0, 5, max_elements=2 * MAX_PARTITIONS + 1)
async def handle(call: Call, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse:
    if call.version < 4:
        only = AddPartitionsToTxnTransaction(
            request.v3_and_below_transactional_id,
            request.v3_and_below_producer_id,
            request.v3_and_below_producer_epoch,
            topics=request.v3_and_below_topics,
        )
        topics = await _results(call, await _enlist(call, only))
        return AddPartitionsToTxnResponse(results_by_topic_v3_and_below=topics)
    call.exclusive = False  # one connection carries all of another node's transactions
    asked = []
    for each in request.transactions:
        asked.append((each.transactional_id, _enlist(call, each)))
        await call.step(20 + len(each.transactional_id) // 50)
    results = [
        AddPartitionsToTxnResult(name, await _results(call, await each)) for name, each in asked
    ]
    return AddPartitionsToTxnResponse(results_by_transaction=results)


def _enlist(call: Call, asked: AddPartitionsToTxnTransaction) -> Pending[Verdicts]:
    # Another node's request is not held for markers: their reply may be queued behind its own.
    return call.node.service(TransactionService).enlist(
        asked.transactional_id,
        ProducerIdAndEpoch(asked.producer_id, asked.producer_epoch),
        [(topic.name, index) for topic in asked.topics for index in topic.partitions],
        not asked.verify_only,
        wait=call.version < 4,
    )


async def _results(call: Call, verdicts: Verdicts) -> list[AddPartitionsToTxnTopicResult]:
    topics: dict[str, list[AddPartitionsToTxnPartitionResult]] = {}
    for (topic, index), verdict in verdicts.items():
        code = fence_code(verdict, knows_fenced=call.version >= 2)
        topics.setdefault(topic, []).append(AddPartitionsToTxnPartitionResult(index, code))
        await call.step()
    return [AddPartitionsToTxnTopicResult(*topic) for topic in topics.items()]
