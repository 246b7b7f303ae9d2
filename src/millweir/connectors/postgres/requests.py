"""Requests for a new snapshot. They wait in the ledger until their source takes them."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

import msgspec

from millweir.client import records
from millweir.client.cluster import LATEST, READ_UNCOMMITTED, Cluster
from millweir.connectors import ledger
from millweir.records.build import Record


class Request(ledger.Entry):
    tables: list[str]
    """As the source's `tables` has them. None at all means every one."""


def _prefix(source: str) -> str:
    return f"{ledger.RESNAPSHOT}{source}/"


def request(cluster: Cluster, source: str, tables: Sequence[str]) -> None:
    if not ledger.exists(cluster):  # checking its settings would take more rights
        ledger.ensure(cluster)
    key, value = _prefix(source) + uuid.uuid4().hex, msgspec.json.encode(Request(list(tables)))
    records.write(cluster, ledger.TOPIC, 0, [Record(key.encode(), value)])


def waiting(cluster: Cluster, source: str) -> dict[str, Request]:
    """By their keys. The source deletes one in the transaction that acts on it."""
    found = ledger.read(cluster, _prefix(source), Request, committed=True)
    return {_prefix(source) + id: each for id, each in found.items()}


class Requests:
    def __init__(self, cluster: Cluster, source: str) -> None:
        self._cluster = cluster
        self._prefix = _prefix(source)
        self._offset = self._end()
        self.waiting = waiting(cluster, source)

    def poll(self) -> None:
        offsets = range(self._offset, end := self._end())
        for record in records.read_range(self._cluster, ledger.TOPIC, 0, offsets, READ_UNCOMMITTED):
            key = (record.key or b"").decode(errors="replace")
            if key.startswith(self._prefix):
                self.waiting.pop(key, None)
                self.waiting |= ledger.decode_all({key: record.value}, "", Request)
        self._offset = end

    def _end(self) -> int:
        return self._cluster.list_offsets({(ledger.TOPIC, 0): LATEST})[ledger.TOPIC, 0]
