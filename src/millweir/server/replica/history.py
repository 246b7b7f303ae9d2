"""Tiered storage, as a replica sees it: the records from its start to that of its local log.

This base class is a node with no bucket. `node/history/reader.py` is the one that has one.
"""

from __future__ import annotations

import logging
from typing import NamedTuple, Protocol

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.chunks import Bytes
from millweir.server.log.log import Log, Past
from millweir.server.log.scrub import CopyStatus, ReplicaCopy
from millweir.server.log.time_search import Found
from millweir.server.pending import Pending

_log = logging.getLogger(__name__)


class Hosted(Protocol):
    """What the history needs to know of a `Replica`."""

    topic_id: bytes
    index: int
    leader_epoch: int
    log: Log


class Batches(NamedTuple):
    records: Bytes
    """Whole and checked."""
    aborted: list[tuple[int, int, int]]
    """Producer id, first and marker offset of the aborted transactions that touch them."""
    work: int = 0
    """What it took to find them, in the units of `Steps`."""


class Resumption(NamedTuple):
    """A place in the bucket from which an empty log can go on."""

    offset: int
    past: Past
    skipped_bytes: int
    """What the bucket holds from the log's present end to there."""


class History:
    """Its errors are `KafkaError`s on which clients try again."""

    def __init__(self) -> None:
        self._has_complained = False

    def read(
        self, replica: Hosted, offset: int, max_bytes: int, limit: int, *, min_one: bool
    ) -> Batches | Pending[None]:
        """From an offset below the local start: its batches, or a wait after which to ask again."""
        raise self._no_bucket(replica)

    async def offset_for_timestamp(self, replica: Hosted, timestamp: int | None) -> Found | None:
        """The first record below the local start that is not before then. None is the newest."""
        raise self._no_bucket(replica)

    def retention_used(self, replica: Hosted, offset: int) -> float:
        """As `Log.retention_used`, as far as is known without waiting."""
        return replica.log.retention_used(offset)

    async def tiered_end(self, replica: Hosted) -> int | None:
        """The offset after the last that is tiered, which is 0 if none is. None without tiering."""
        return None

    async def resumption(self, replica: Hosted, start: int, *, must: bool) -> Resumption | None:
        """The tiered end, if it is beyond the log's. `must` if the leader lacks that too."""
        if must:
            raise self._no_bucket(replica)
        return None

    async def copy(self, replica: Hosted, first: int, end: int) -> ReplicaCopy:
        """The bucket's batches for a range that the local disk has damaged."""
        return ReplicaCopy(CopyStatus.LACKING, end)

    def _no_bucket(self, replica: Hosted) -> KafkaError:
        message = (
            f"the older records of {replica} are only in the cluster's bucket, which this node "
            "does not know; start it with the remote.storage.url that the cluster had"
        )
        if not self._has_complained:
            self._has_complained = True
            _log.error("%s", message)
        return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)
