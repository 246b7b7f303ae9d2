"""A connector's transactional producer: its records and its new position commit together.

Starting one fences any earlier run of the same name and settles what that left open, so the
positions read afterwards are final.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Self

import msgspec
from confluent_kafka import KafkaException, Producer

from millweir.client.cluster import Cluster
from millweir.client.librdkafka import TIMEOUT_S, CommandClient, cluster_of
from millweir.connectors import ledger, orders
from millweir.connectors.connector import Context, identity_of
from millweir.connectors.ledger import Entry, EntryT

_DEFAULTS = {
    "linger.ms": 20,
    "queue.buffering.max.kbytes": 64 << 10,
    "delivery.report.only.error": True,
    # A file is one transaction; this is the most that a broker allows by default.
    "transaction.timeout.ms": 15 * 60 * 1000,
}


class TransactionalWriter:
    def __init__(self, context: Context) -> None:
        self.uncommitted = 0
        self._context = context
        self._prefix = f"{ledger.POSITION}{context.name}/"
        self._partitions: dict[str, list[int]] = {}
        self._is_open = False
        identity = {"transactional.id": identity_of(context.name)}
        self._kafka = CommandClient(
            Producer, context.bootstrap, {**_DEFAULTS, **context.client, **identity}
        )
        self._producer = self._kafka.client

    def __enter__(self) -> Self:
        with self.connect() as cluster:
            ledger.ensure(cluster)
            self._producer.init_transactions(TIMEOUT_S)
            # A removal is ordered before it fences, so this run either sees it or is fenced.
            orders.require_not_removed(cluster, self._context.name)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(KafkaException):  # the next run aborts it in that case
            self.abort()

    def connect(self) -> Cluster:
        return cluster_of(self._context.bootstrap, self._context.client)

    def positions(self, kind: type[EntryT]) -> dict[str, EntryT]:
        with self.connect() as cluster:
            return ledger.read(cluster, self._prefix, kind, committed=True)

    def expired_before_ms(self) -> int:
        """Retention may have taken the positions that are older than this, or 0."""
        with self.connect() as cluster:
            notes = ledger.read(cluster, ledger.EXPIRED, ledger.Expired, committed=False)
        return notes[self._context.name].before_ms if self._context.name in notes else 0

    def partitions(self, topic: str) -> list[int]:
        """The topic's partitions. It is created if the broker creates topics by itself."""
        if topic not in self._partitions:
            self._partitions[topic] = self._kafka.partitions_of(topic, creating=True)
        return self._partitions[topic]

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int = -1,
        timestamp: int = 0,
        headers: list[tuple[str, str | bytes | None]] | None = None,
    ) -> None:
        if not self._is_open:
            self._producer.begin_transaction()
            self._is_open = True
        while True:
            try:
                self._producer.produce(topic, value, key, partition, None, None, timestamp, headers)
            except BufferError:
                self._producer.poll(0.05)
            else:
                self.uncommitted += 1
                return

    def commit(self, positions: Mapping[str, Entry]) -> int:
        """Commit what was sent along with these positions. Returns how many records that was."""
        count = self.uncommitted
        if count:
            # First, so that the ledger, which all connectors read, is held open only briefly.
            self._producer.flush()
        for part, position in positions.items():
            self.send(
                ledger.TOPIC, (self._prefix + part).encode(), msgspec.json.encode(position), 0
            )
        self._producer.commit_transaction()
        self._is_open = False
        self.uncommitted = 0
        return count

    def abort(self) -> None:
        if self._is_open:
            self._is_open = False
            self.uncommitted = 0
            self._producer.abort_transaction(TIMEOUT_S)
