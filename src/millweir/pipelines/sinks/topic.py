"""The topic sink. Each task attempt writes in a transaction of its own, and leaves it open.

The driver names the winning attempts in one CommitSink request, which commits them, aborts the
others and stores the batch's number. A transactional id is used again by the same task of the next
batch, so their number is bounded, and a restarted query fences what the run before left open.
Spark numbers attempts anew when it retries a stage, so a late attempt can fence a chosen one: the
whole commit then fails.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from millweir.client.cluster import TRANSACTION, Cluster
from millweir.client.producer import ArrowProducer, ProducerSettings
from millweir.failure import MillweirError
from millweir.pipelines.options import Options, brokers_of
from millweir.pipelines.sinks.commit import finish, sink_name
from millweir.pipelines.sinks.position import Checkpoint, Position
from millweir.pipelines.sinks.topic_proof import TopicProof
from millweir.pipelines.sinks.topic_rows import TopicRows
from millweir.protocol.messages.api_versions import ApiVersionsRequest
from millweir.protocol.messages.commit_sink import SINK_SOFTWARE, CommitSinkRequest, SinkMember
from millweir.protocol.messages.end_txn import EndTxnRequest
from millweir.records.codecs import CODEC_NAMES
from millweir.tables.sink import Batch, TaskAttempt, gathered

_BYTES_A_SEND = 3 * 2**20
_ABORT_TIMEOUT_S = 15


class TopicSink:
    def __init__(self, options: Options, rows: pa.Schema) -> None:
        self._brokers = brokers_of(options)
        self._settings = _producer_settings(options)
        guarantee = options.choice("deliveryGuarantee", "exactlyOnce", "atLeastOnce")
        self._is_exact = guarantee == "exactlyOnce"
        self._rows = TopicRows.of(options, rows)  # last, since it may register a schema

    def stage(self, rows: Iterator[pa.RecordBatch], attempt: TaskAttempt) -> SinkMember | None:
        if (first := next(rows, None)) is None:
            return None
        name = f"{sink_name(self._for_topic(attempt.batch))}{attempt.task}.{attempt.number}"
        with self._brokers.connect() as cluster:
            if self._is_exact:
                _require_millweir(cluster)
            producer = ArrowProducer(cluster, self._settings, name if self._is_exact else None)
            member = SinkMember(name, producer.id, producer.epoch) if self._is_exact else None
            try:
                for some in gathered(map(self._rows.records, chain([first], rows)), _BYTES_A_SEND):
                    for topic, records in self._rows.by_topic(some):
                        producer.send(topic, records)
                producer.flush()
            except BaseException:
                if member:
                    self._abort_own(member)
                raise
        return member

    def commit(self, staged: list[SinkMember], batch: Batch) -> None:
        if self._is_exact:
            with self._brokers.connect() as cluster:
                _require_millweir(cluster)
                self._finish(cluster, staged, batch)

    def commit_of_stream(
        self,
        staged: list[SinkMember],
        batch: Batch,
        position: Position,
        checkpoint: Checkpoint | None,
    ) -> None:
        if self._is_exact:
            with self._brokers.connect() as cluster:
                _require_millweir(cluster)
                proof = TopicProof(cluster, self._rows.topic, batch, position)
                proof.before_commit(checkpoint)
                proof.after_commit(self._finish(cluster, staged, batch))

    def abort(self, staged: list[SinkMember], batch: Batch) -> None:
        if self._is_exact:
            with self._connect_briefly() as cluster:
                if commits_sinks(cluster):
                    finish(cluster, self._for_topic(batch), staged, commit=False)

    def _finish(self, cluster: Cluster, staged: list[SinkMember], batch: Batch) -> int:
        own = self._for_topic(batch)
        return finish(cluster, own, staged, commit=own is batch or _is_new(cluster, batch))

    def _for_topic(self, batch: Batch) -> Batch:
        """Each topic counts a named writer's batches by itself, as each table does."""
        if batch.is_named and batch.number is not None and self._rows.topic:
            return Batch.of(f"{batch.writer}/{self._rows.topic}", batch.number)
        return batch

    def _abort_own(self, member: SinkMember) -> None:
        """If no task of a stream succeeds, the driver does not learn what to abort."""
        name = member.transactional_id
        request = EndTxnRequest(name, member.producer_id, member.producer_epoch, committed=False)
        with suppress(MillweirError), self._connect_briefly() as cluster:
            cluster.call_coordinator(TRANSACTION, name, request)

    def _connect_briefly(self) -> Cluster:
        """For clearing up, which the transaction's timeout does otherwise."""
        timeout_s = min(self._brokers.timeout_s, _ABORT_TIMEOUT_S)
        return replace(self._brokers, timeout_s=timeout_s).connect()


def _producer_settings(options: Options) -> ProducerSettings:
    default = ProducerSettings()
    timeout_ms = options.number("kafka.transaction.timeout.ms") or default.transaction_timeout_ms
    return ProducerSettings(
        CODEC_NAMES.index(options.choice("kafka.compression.type", *CODEC_NAMES)),
        min(options.number("kafka.batch.size", least=0) or default.batch_bytes, 2**26),
        min(timeout_ms, 2**31 - 1),
    )


def _is_new(cluster: Cluster, batch: Batch) -> bool:
    """Whether it follows the last batch that is stored for its writer without a topic's name."""
    return (batch.number or 0) > finish(cluster, Batch(batch.writer, None), [], commit=False)


def commits_sinks(cluster: Cluster) -> bool:
    served = cluster.call_any(ApiVersionsRequest(SINK_SOFTWARE, "1")).api_keys
    return any(api.api_key == CommitSinkRequest.API_KEY for api in served)


def _require_millweir(cluster: Cluster) -> None:
    if not commits_sinks(cluster):
        raise MillweirError(
            "only a millweir broker can take a write exactly once; to accept that a failure may"
            " repeat rows, set the option deliveryGuarantee to atLeastOnce"
        )
