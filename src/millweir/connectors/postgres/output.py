"""A source's transactions in Kafka: its records and the position that they lead to."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.errors import Refused
from millweir.client.librdkafka import cluster_of
from millweir.client.producer import ArrowProducer, ProducerSettings
from millweir.connectors import ledger
from millweir.connectors.connector import Context, identity_of
from millweir.connectors.postgres.topics import Topic
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.records.arrow import HEADERS_TYPE
from millweir.records.codecs import CODEC_NAMES

Headers: TypeAlias = Sequence[tuple[str, bytes]]
_BATCH_BYTES = 1_000_000
_LEDGER = ProducerSettings(CODEC_NAMES.index("lz4"))  # a wide table's state is over a megabyte
_FRAMING_BYTES = 128  # of a batch and its one record
_MAX_HEADER_BYTES = 2 << 20  # that are in memory at once


class Output:
    """Starting one fences any earlier run of the name, so positions read afterwards are final."""

    def __init__(self, context: Context) -> None:
        self.uncommitted = 0
        self._name = context.name
        self._opened_at: float | None = None
        codec = context.client.get("compression.type", "none")
        if codec not in CODEC_NAMES:
            raise MillweirError(f"compression.type must be one of {', '.join(CODEC_NAMES)}")
        timeout_ms = context.client.get("transaction.timeout.ms")
        self.timeout_ms = int(timeout_ms or ProducerSettings.transaction_timeout_ms)
        self._settings = ProducerSettings(CODEC_NAMES.index(codec), _BATCH_BYTES, self.timeout_ms)
        self._cluster = cluster_of(context.bootstrap, context.client)

    def __enter__(self) -> Self:
        self._producer = ArrowProducer(self._cluster, self._settings, identity_of(self._name))
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.close()  # which also forgets the replies that are on their way
        with suppress(MillweirError), self._cluster:  # the next run aborts it in that case
            if self._opened_at is not None:
                self._producer.end_transaction(commit=False)

    @property
    def age_s(self) -> float:
        """Of the open transaction, or 0."""
        return 0 if self._opened_at is None else time.monotonic() - self._opened_at

    def send(
        self, topic: Topic, keys: pa.Array, values: pa.Array, headers: Headers, spread: int
    ) -> None:
        """Each record goes to one of the first `spread` partitions, by its key."""
        extra = sum(len(name) + len(value) + 8 for name, value in headers)
        sizes = pc.add(*(pc.binary_length(each).fill_null(0) for each in (keys, values)))
        room = self._batch_bytes(topic) - _FRAMING_BYTES - extra
        records = pa.record_batch({"key": keys, "value": values})
        start, step = 0, max(_MAX_HEADER_BYTES // extra, 1)
        for large in [*pc.indices_nonzero(pc.greater(sizes, room)).to_pylist(), len(records)]:
            for at in range(start, large, step):
                self._send(topic, records[at : min(at + step, large)], headers, spread)
            if large < len(records):
                size = sizes[large].as_py() + extra + _FRAMING_BYTES
                self._send_large(topic, records[large : large + 1], headers, spread, size)
            start = large + 1

    def send_to_each(
        self, topic: Topic, key: bytes | None, value: bytes | None, headers: Headers, count: int
    ) -> None:
        """One record to each of the first `count` partitions."""
        keys, values = (pa.array([each] * count, pa.binary()) for each in (key, value))
        records = pa.record_batch({"key": keys, "value": values, "partition": range(count)})
        self._send(topic, records, headers, count)

    def flush(self) -> None:
        self._producer.flush()

    def commit(self, entries: Mapping[str, ledger.Entry | None]) -> int:
        """Commit what was sent with these keys of the ledger. Returns how many records that was."""
        # First, so that the ledger, which all connectors read, is held open only briefly.
        self.flush()
        values = [entry and msgspec.json.encode(entry) for entry in entries.values()]
        rows = {"key": list(entries), "value": pa.array(values, pa.binary())}
        self._open()
        self._producer.send(
            ledger.TOPIC, pa.record_batch(rows), partition_count=1, settings=_LEDGER
        )
        self.flush()
        self._producer.end_transaction(commit=True)
        count, self.uncommitted, self._opened_at = self.uncommitted, 0, None
        return count

    def _open(self) -> None:
        self._opened_at = self._opened_at or time.monotonic()

    def _batch_bytes(self, topic: Topic) -> int:
        return min(_BATCH_BYTES, topic.max_bytes or _BATCH_BYTES)

    def _send(self, topic: Topic, records: pa.RecordBatch, headers: Headers, spread: int) -> None:
        each = pa.array([list(headers)], HEADERS_TYPE)
        rows = records.append_column("headers", each.take(pa.repeat(0, len(records))))
        self._open()
        settings = replace(self._settings, batch_bytes=self._batch_bytes(topic))
        self._producer.send(topic.name, rows, partition_count=spread, settings=settings)
        self.uncommitted += len(records)

    def _send_large(
        self, topic: Topic, record: pa.RecordBatch, headers: Headers, spread: int, size: int
    ) -> None:
        """By itself, so that a refusal is known to be of this one."""
        key = (record["key"][0].as_py() or b"none").decode()[:200]
        too_large = MillweirError(
            f"the row with the key {key} needs a record of {size} bytes, which {topic.name} does "
            f"not take; run: millweir topic alter {topic.name} --set max.message.bytes={2 * size}"
            " (above 100 MiB, raise the brokers' socket.request.max.bytes too)"
        )
        if not self._settings.codec and size > (topic.max_bytes or size):
            raise too_large
        self.flush()
        try:
            self._send(topic, record, headers, spread)
            self.flush()
        except Refused as refusal:
            raise too_large if refusal.code == ErrorCode.MESSAGE_TOO_LARGE else refusal from None
