"""Transaction verification (KIP-890): allows a write only if a marker is sure to follow it.

The first write of a transaction to a partition waits while the coordinator confirms that the
partition is in it, or in version 2 adds it. The answer holds only if no marker came meanwhile,
so the write must happen in the very callback that brings the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from millweir import backoff
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)
from millweir.protocol.names import TRANSACTIONS_TOPIC
from millweir.protocol.nesting import by_topic
from millweir.records.batch import BatchHeader
from millweir.server.coordination import ProducerIdAndEpoch, partition_for
from millweir.server.metadata.settings.transactions import TRANSACTION_PARTITION_VERIFICATION_ENABLE
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.transactions.wire import CALL_TIMEOUT_MS
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica
from millweir.server.transactions.state import Partition

PartitionCodes: TypeAlias = dict[Partition, ErrorCode]
AskHere: TypeAlias = Callable[
    [str, ProducerIdAndEpoch, list[Partition], bool], Pending[PartitionCodes]
]
IsKnownHere: TypeAlias = Callable[[str, ProducerIdAndEpoch, list[Partition]], bool]
"""Whether a coordinator on this node can confirm the partitions without waiting."""

MAX_RETRYING_MS = 1000
"""How long a retriable error is retried here, which is cheaper than the client's retry."""
_MAX_PAUSE_MS = 64
_MAX_TURNED_AWAY = 10_000

_FINAL = (
    ErrorCode.NONE,
    ErrorCode.TRANSACTION_ABORTABLE,
    ErrorCode.PRODUCER_FENCED,
    ErrorCode.INVALID_PRODUCER_ID_MAPPING,
    ErrorCode.INVALID_REQUEST,
)


class TransactionVerifier:
    def __init__(
        self, env: Environment, peers: Peers, ask_here: AskHere, is_known_here: IsKnownHere
    ) -> None:
        self._env = env
        self._peers = peers
        self.ask_here = ask_here
        self._is_known_here = is_known_here
        self.checks: dict[int, dict[_Check, None]] = {}
        self._turned_away: dict[tuple[bytes, int, int, int], tuple[int, int]] = {}
        """For each writer, the lowest sequence number turned away, and in which leader epoch."""

    def is_open(self, replica: Replica, producer: ProducerIdAndEpoch, *, add: bool) -> bool:
        """Whether the producer may write here without asking."""
        return replica.log.producers.is_in_transaction(*producer) or not (
            add or self._env.settings[TRANSACTION_PARTITION_VERIFICATION_ENABLE]
        )

    def admit(
        self,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        replicas: list[Replica],
        *,
        add: bool,
    ) -> Pending[PartitionCodes]:
        """The coordinator's answer on each partition, or COORDINATOR_NOT_AVAILABLE for none."""
        partitions = [(replica.topic, replica.index) for replica in replicas]
        if not add and self._is_known_here(transactional_id, producer, partitions):
            return Pending.of(dict.fromkeys(partitions, ErrorCode.NONE))
        check = _Check(
            self._env, self._peers, self, transactional_id, producer, replicas, partitions, add
        )
        self.checks.setdefault(producer.id, {})[check] = None
        check.ask()
        return check.codes

    def on_marker(self, producer_id: int) -> None:
        """A marker came that keeps the producer's epoch, so the answers under way are stale."""
        for check in self.checks.get(producer_id, ()):
            check.is_stale = True

    def note_turned_away(self, replica: Replica, header: BatchHeader) -> None:
        """The client will send this batch again, and those behind it must not overtake it."""
        key = _writer(replica, header)
        first = min(header.base_sequence, self._first_turned_away(replica, header))
        self._turned_away[key] = first, replica.leader_epoch
        if len(self._turned_away) > _MAX_TURNED_AWAY:
            del self._turned_away[next(iter(self._turned_away))]

    def check_turn(self, replica: Replica, header: BatchHeader, *, add: bool) -> None:
        """Raise if a batch overtakes another. The log can't tell, for a producer new to it."""
        key = _writer(replica, header)
        # In version 2 each transaction has its own epoch, and so starts at 0.
        due = 0 if add else self._first_turned_away(replica, header)
        if header.base_sequence > due and not replica.log.producers.knows_sequence(key[2]):
            raise KafkaError(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"producer {header.producer_id} sent sequence number {header.base_sequence}, "
                f"where {due} was due",
            )
        self._turned_away.pop(key, None)

    def _first_turned_away(self, replica: Replica, header: BatchHeader) -> int:
        sequence, leader_epoch = self._turned_away.get(_writer(replica, header), (0, None))
        # Another leader may have taken that batch since.
        return sequence if leader_epoch == replica.leader_epoch else header.base_sequence


def _writer(replica: Replica, header: BatchHeader) -> tuple[bytes, int, int, int]:
    return replica.topic_id, replica.index, header.producer_id, header.producer_epoch


class _Check:
    def __init__(
        self,
        env: Environment,
        peers: Peers,
        verifier: TransactionVerifier,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        replicas: list[Replica],
        partitions: list[Partition],
        add: bool,
    ) -> None:
        self._env = env
        self._peers = peers
        self.codes: Pending[PartitionCodes] = Pending()
        self.is_stale = False
        self._verifier = verifier
        self._transactional_id = transactional_id
        self._producer = producer
        self._replicas = replicas
        self._partitions = partitions
        self._add = add
        self._epochs: list[int] = []
        self._pauses_ms = backoff.delays(1, _MAX_PAUSE_MS)
        self._deadline_ms = env.clock.monotonic_ms() + MAX_RETRYING_MS

    def ask(self) -> None:
        name = self._transactional_id
        self.is_stale = False
        self._epochs = [replica.leader_epoch for replica in self._replicas]
        topic = self._env.image.topics.get(TRANSACTIONS_TOPIC)
        if topic is None:
            return self._conclude({})
        leader = topic.partitions[partition_for(name, len(topic.partitions))].leader
        if leader == self._env.node_id:
            answer = self._verifier.ask_here(name, self._producer, self._partitions, self._add)
            return answer.then(lambda _: self._conclude(answer.result()))
        topics = [AddPartitionsToTxnTopic(*each) for each in by_topic(self._partitions).items()]
        asked = AddPartitionsToTxnTransaction(name, *self._producer, not self._add, topics)
        self._peers.call(leader, AddPartitionsToTxnRequest([asked]), 5, CALL_TIMEOUT_MS).then(
            self._hear
        )

    def _hear(self, reply: Pending[AddPartitionsToTxnResponse]) -> None:
        results = [] if reply.error else reply.result().results_by_transaction
        self._conclude(
            {
                (topic.name, each.partition_index): ErrorCode(each.partition_error_code)
                for result in results
                for topic in result.topic_results
                for each in topic.results_by_partition
                if each.partition_error_code in _FINAL
            }
        )

    def _conclude(self, heard: PartitionCodes) -> None:
        clock = self._env.clock
        # Under another leader in between, the marker could have come by replication.
        if self.is_stale or self._epochs != [each.leader_epoch for each in self._replicas]:
            heard = {}
        final = {partition: code for partition, code in heard.items() if code in _FINAL}
        undecided = [partition for partition in self._partitions if partition not in final]
        if undecided and clock.monotonic_ms() < self._deadline_ms:
            clock.call_later(next(self._pauses_ms), self.ask)
            return
        checks = self._verifier.checks[self._producer.id]
        del checks[self]
        if not checks:
            del self._verifier.checks[self._producer.id]
        self.codes.resolve(final | dict.fromkeys(undecided, ErrorCode.COORDINATOR_NOT_AVAILABLE))
