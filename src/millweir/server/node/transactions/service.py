"""The transaction service: this node's coordinators, and its verifier of transactional writes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from millweir.server.coordination import Journal, ProducerIdAndEpoch
from millweir.server.node.cluster.membership import Membership
from millweir.server.node.coordinators import Coordinators
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.service import Service
from millweir.server.node.transactions.late_offsets import LateOffsets
from millweir.server.node.transactions.markers import send_markers
from millweir.server.node.transactions.verifier import PartitionCodes, TransactionVerifier
from millweir.server.node.transactions.wire import fence_code
from millweir.server.pending import Pending
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import spawn, within
from millweir.server.transactions.coordinator import TransactionCoordinator
from millweir.server.transactions.hold import MarkerHold
from millweir.server.transactions.state import Partition

T = TypeVar("T")

_PRODUCER_ID_TIMEOUT_MS = 5000
_FATAL = (
    ErrorCode.INVALID_PRODUCER_ID_MAPPING,
    ErrorCode.INVALID_TXN_STATE,
    ErrorCode.PRODUCER_FENCED,
)


class TransactionService(Service):
    def __init__(
        self, env: Environment, replicas: Replicas, peers: Peers, membership: Membership
    ) -> None:
        self._env = env
        self._replicas = replicas
        self._peers = peers
        self._membership = membership
        self.coordinators = Coordinators(env, replicas, TRANSACTIONS_TOPIC, self._build)
        self.verifier = TransactionVerifier(
            env, peers, partial(self.enlist, wait=True), self._is_known_here
        )
        self.late_offsets = LateOffsets(env, peers)
        self.hold: MarkerHold | None = None
        """Set, before the start, on a node that takes part in backup points."""

    def start(self) -> None:
        self.coordinators.start()

    def stop(self) -> None:
        self.coordinators.stop()
        self.late_offsets.stop()

    def _build(self, journal: Journal) -> TransactionCoordinator:
        return TransactionCoordinator(
            journal, self._env.settings, partial(send_markers, self._env, self._peers), self.hold
        )

    def run(
        self, transactional_id: str, operation: Callable[[TransactionCoordinator], T | Pending[T]]
    ) -> Pending[T]:
        if transactional_id:
            return self.coordinators.run(transactional_id, partial(_refusing_with_proof, operation))
        refused: Pending[T] = Pending()
        refused.fail(KafkaError(ErrorCode.INVALID_REQUEST, "the transactional id is empty"))
        return refused

    async def producer_id(self) -> int:
        asking = spawn(self._env.clock, self._membership.producer_id())
        try:
            return await within(self._env.clock, _PRODUCER_ID_TIMEOUT_MS, asking)
        except TimeoutError:
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS) from None
        finally:
            asking.cancel()

    async def run_with_id(
        self,
        transactional_id: str,
        operation: Callable[
            [TransactionCoordinator, int | None],
            ProducerIdAndEpoch | Pending[ProducerIdAndEpoch | None] | None,
        ],
    ) -> ProducerIdAndEpoch:
        """Run an operation, and again with an unused producer id if it turns out to need one."""
        producer = await self.run(transactional_id, lambda machine: operation(machine, None))
        if producer is None:
            fresh = await self.producer_id()
            producer = await self.run(transactional_id, lambda machine: operation(machine, fresh))
        assert producer is not None
        return producer

    def enlist(
        self,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        partitions: list[Partition],
        add: bool,
        *,
        wait: bool,
    ) -> Pending[PartitionCodes]:
        """Add all the partitions to a transaction that is coordinated here, or only verify them."""
        if unknown := [partition for partition in partitions if not self._exists(partition)]:
            return Pending.of(
                dict.fromkeys(partitions, ErrorCode.OPERATION_NOT_ATTEMPTED)
                | dict.fromkeys(unknown, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            )
        missing: list[Partition] = []
        codes: Pending[PartitionCodes] = Pending()

        def operation(machine: TransactionCoordinator) -> Pending[None] | None:
            if add:
                return machine.add_partitions(transactional_id, producer, partitions, wait=wait)
            missing.extend(machine.missing_partitions(transactional_id, producer, partitions))
            return None

        def conclude(answer: Pending[None]) -> None:
            if isinstance(answer.error, KafkaError):
                return codes.resolve(dict.fromkeys(partitions, answer.error.code))
            answer.result()
            refused = dict.fromkeys(missing, ErrorCode.TRANSACTION_ABORTABLE)
            codes.resolve(dict.fromkeys(partitions, ErrorCode.NONE) | refused)

        self.run(transactional_id, operation).then(conclude)
        return codes

    def admit_offsets(
        self, transactional_id: str, producer: ProducerIdAndEpoch, index: int, version: int
    ) -> Pending[ErrorCode]:
        """Whether a TxnOffsetCommit may write to its partition. Write inside the callback."""
        replica, add = self._replicas.get(OFFSETS_TOPIC, index), version >= 5
        if replica is None or not replica.is_leader:
            return Pending.of(ErrorCode.NOT_COORDINATOR)
        if self.verifier.is_open(replica, producer, add=add):
            return Pending.of(ErrorCode.NONE)
        answer: Pending[ErrorCode] = Pending()

        def translate(codes: Pending[PartitionCodes]) -> None:
            code = fence_code(codes.result()[OFFSETS_TOPIC, index], knows_fenced=False)
            if code == ErrorCode.COORDINATOR_NOT_AVAILABLE:
                code = ErrorCode.COORDINATOR_LOAD_IN_PROGRESS  # the group's has not moved
            elif code == ErrorCode.TRANSACTION_ABORTABLE and version < 4:
                code = ErrorCode.INVALID_TXN_STATE
            answer.resolve(code)

        self.verifier.admit(transactional_id, producer, [replica], add=add).then(translate)
        return answer

    def _is_known_here(
        self, name: str, producer: ProducerIdAndEpoch, partitions: list[Partition]
    ) -> bool:
        machine = self.coordinators.at_rest(name)
        try:
            return not (machine is None or machine.missing_partitions(name, producer, partitions))
        except KafkaError:
            return False

    def _exists(self, partition: Partition) -> bool:
        topic = self._env.image.topics.get(partition[0])
        return topic is not None and 0 <= partition[1] < len(topic.partitions)


def _refusing_with_proof(
    operation: Callable[[TransactionCoordinator], T], machine: TransactionCoordinator
) -> T:
    """A fatal error waits for proof of leadership, since a deposed coordinator may be stale."""
    try:
        return operation(machine)
    except KafkaError as error:
        if error.code in _FATAL:
            machine.prove_leadership()
        raise
