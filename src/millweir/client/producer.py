"""An idempotent producer of Arrow rows, inside a transaction or outside any.

A partition has at most one batch on its way, and that is sent again unchanged until it is
acknowledged. So a failover neither repeats rows nor reorders them.
"""

import random
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from millweir.client.cluster import TRANSACTION, Cluster, TopicPartition
from millweir.client.connection import Connection
from millweir.client.errors import RETRIABLE, NoSuchPartition, Refused, Unreachable, check
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.end_txn import EndTxnRequest, EndTxnResponse
from millweir.protocol.messages.init_producer_id import (
    InitProducerIdRequest,
    InitProducerIdResponse,
)
from millweir.protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from millweir.protocol.names import SINK_PREFIX
from millweir.records.arrow import from_arrow
from millweir.records.errors import BadBatch

# It adds a partition to the transaction unasked, and still knows topics by name.
_PRODUCE_VERSION = 12
_END_VERSION = 5
_ACK_TIMEOUT_MS = 30_000
_CREATION_S = 5.0
_SEQUENCES = 2**31
_FENCED = (
    "the transaction timed out, or another run of this query took over; run it once only, or"
    " raise the option kafka.transaction.timeout.ms"
)
_ADVICE: dict[int, str] = {
    ErrorCode.INVALID_PRODUCER_EPOCH: _FENCED,
    ErrorCode.PRODUCER_FENCED: _FENCED,
    ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (
        f"allow the user to write to the transactional ids that start with {SINK_PREFIX}"
    ),
    ErrorCode.MESSAGE_TOO_LARGE: (
        "a row or a batch is above the topic's max.message.bytes; raise that, or lower the option"
        " kafka.batch.size"
    ),
    ErrorCode.INVALID_TRANSACTION_TIMEOUT: (
        "the option kafka.transaction.timeout.ms is above the broker's transaction.max.timeout.ms;"
        " lower it"
    ),
}


@dataclass(frozen=True)
class ProducerSettings:
    codec: int = 0
    batch_bytes: int = 1_000_000
    transaction_timeout_ms: int = 900_000


class ArrowProducer:
    """A new one with the same `transactional_id` aborts and fences the one before.

    Until `flush` returns, it needs the cluster's connections to itself.
    """

    def __init__(
        self, cluster: Cluster, settings: ProducerSettings, transactional_id: str | None = None
    ) -> None:
        self._cluster = cluster
        self._settings = settings
        self._transactional_id = transactional_id
        try:
            identity = cluster.retry(self._identify)
        except Refused as error:
            raise Refused(error.code, "start a producer", _ADVICE.get(error.code)) from None
        self.id, self.epoch = identity.producer_id, identity.producer_epoch
        self._partition_counts: dict[str, int] = {}
        self._sequences: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._waiting: dict[TopicPartition, deque[bytearray]] = {}
        self._in_flight: list[Connection] = []

    def send(
        self,
        topic: str,
        rows: pa.Table | pa.RecordBatch,
        *,
        partition_count: int | None = None,
        settings: ProducerSettings | None = None,
    ) -> None:
        """The columns are those of `from_arrow`. Returns with the last batches on their way.

        With a `partition_count`, the rows go to that many of the topic's first partitions.
        """
        settings = settings or self._settings
        if not partition_count and topic not in self._partition_counts:
            self.flush()
            self._partition_counts[topic] = self._count_partitions(topic)
        count, sequences = partition_count or self._partition_counts[topic], self._sequences[topic]
        try:
            batches = from_arrow(
                rows,
                partition_count=count,
                timestamp=time.time_ns() // 1_000_000,
                codec=settings.codec,
                max_batch_bytes=settings.batch_bytes,
                producer_id=self.id,
                producer_epoch=self.epoch,
                sequences=sequences,
                transactional=self._transactional_id is not None,
                first_keyless_partition=random.randrange(count),
            )
        except BadBatch as error:
            raise MillweirError(f"cannot write to the topic {topic!r}: {error}") from None
        self.flush()
        for partition, batch, records in batches:
            self._waiting.setdefault((topic, partition), deque()).append(batch)
            sequences[partition] = (sequences[partition] + records) % _SEQUENCES
        while any(len(queue) > 1 for queue in self._waiting.values()):
            self._cluster.retry(self._exchange)
        with suppress(Unreachable, Refused):  # `flush` sends them again
            self._send_batches()

    def flush(self) -> None:
        while self._waiting:
            self._cluster.retry(self._exchange)

    def end_transaction(self, *, commit: bool) -> None:
        """After `flush`, for a commit. The next transaction has a new epoch."""
        name = self._transactional_id
        assert name is not None
        request = EndTxnRequest(name, self.id, self.epoch, commit)

        def attempt() -> EndTxnResponse:
            response = self._cluster.call_coordinator(TRANSACTION, name, request, _END_VERSION)
            check(response.error_code, f"end the transaction of {name}")
            return response

        ended = self._cluster.retry(attempt)
        self.id, self.epoch = ended.producer_id, ended.producer_epoch
        self._sequences.clear()

    def _identify(self) -> InitProducerIdResponse:
        name = self._transactional_id
        request = InitProducerIdRequest(name, self._settings.transaction_timeout_ms)
        if name is None:
            response = self._cluster.call_any(request)
        else:
            response = self._cluster.call_coordinator(TRANSACTION, name, request)
        check(response.error_code, "start a producer")
        return response

    def _count_partitions(self, topic: str) -> int:
        """A missing topic is created, if the broker does that."""
        deadline = time.monotonic() + _CREATION_S
        self._cluster.retry(partial(self._await_topic, topic, deadline))
        return self._cluster.retry(lambda: len(self._cluster.topic(topic).partitions))

    def _await_topic(self, topic: str, deadline: float) -> None:
        [found] = self._cluster.metadata([topic], create=True).topics
        if found.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION and time.monotonic() > deadline:
            raise NoSuchPartition(f"there is no topic {topic!r}; create it first")
        check(found.error_code, f"write to the topic {topic!r}")

    def _exchange(self) -> None:
        if not self._in_flight:
            self._send_batches()
        self._receive_responses()

    def _send_batches(self) -> None:
        """Send the first waiting batch of each partition."""
        by_leader: dict[int, dict[str, list[PartitionProduceData]]] = {}
        for (topic, index), queue in self._waiting.items():
            try:
                leader = self._cluster.leader(topic, index)
            except NoSuchPartition:  # one broker's metadata may be behind another's
                code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                raise Refused(code, f"write to {topic}-{index}") from None
            data = PartitionProduceData(index, queue[0])
            by_leader.setdefault(leader, {}).setdefault(topic, []).append(data)
        connections = [self._cluster.connection(leader) for leader in by_leader]
        for connection, topics in zip(connections, by_leader.values(), strict=True):
            written = [TopicProduceData(name, partition_data=each) for name, each in topics.items()]
            request = ProduceRequest(self._transactional_id, -1, _ACK_TIMEOUT_MS, written)
            connection.send(request, min(connection.version_of(ProduceRequest), _PRODUCE_VERSION))
            self._in_flight.append(connection)

    def _receive_responses(self) -> None:
        """Read every response, and then raise a failure: a permanent one before a retriable one."""
        asked, self._in_flight = self._in_flight, []
        failures: list[Unreachable | Refused] = []
        for connection in asked:
            try:
                response = connection.receive(ProduceRequest)
            except Unreachable as error:
                failures.append(error)
                continue
            for topic in response.responses:
                for result in topic.partition_responses:
                    if code := result.error_code:
                        cause = _ADVICE.get(code, result.error_message)
                        refusal = Refused(code, f"write to {topic.name}-{result.index}", cause)
                        failures.insert(len(failures) if code in RETRIABLE else 0, refusal)
                    else:
                        self._acknowledge((topic.name, result.index))
        if failures:
            raise failures[0]

    def _acknowledge(self, partition: TopicPartition) -> None:
        self._waiting[partition].popleft()
        if not self._waiting[partition]:
            del self._waiting[partition]
