"""Remote fetch: the part of one consumer's fetch that comes from the bucket.

Each partition is loaded on its own, and the fetch looks again whenever one has come. It never
waits for them while it has anything to send.
"""

from __future__ import annotations

from collections.abc import Callable

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import AbortedTransaction, PartitionData
from millweir.records.batch import headers
from millweir.records.chunks import Bytes
from millweir.records.lost import is_stand_in, notice
from millweir.server.node.call import Call
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica

MAX_WAIT_MS = 500
"""How long a fetch with nothing to send waits for the bucket, even if it asked for no wait."""


class HistoryFetch:
    def __init__(self, call: Call, look_again: Callable[[], object]) -> None:
        self.has_records = False
        self._work = 0
        self._call = call
        self._look_again = look_again
        self._loads: dict[Replica, Pending[None]] = {}
        self._has_waited_enough = False

    @property
    def is_worth_waiting(self) -> bool:
        return not self._has_waited_enough and not all(each.done for each in self._loads.values())

    def take_work(self) -> int:
        """What was done since the last call, in the units of `Steps`."""
        work, self._work = self._work, 0
        return work

    def fill(
        self,
        data: PartitionData,
        replica: Replica,
        offset: int,
        limit: int,
        max_bytes: int,
        is_first: bool,
    ) -> None:
        """Give `data` its records, if they have come. Raises `KafkaError` if they could not."""
        if (load := self._loads.get(replica)) is not None:
            if load.error is not None:
                raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)
            if not load.done:
                return
        found = replica.history.read(replica, offset, max_bytes, limit, min_one=is_first)
        if isinstance(found, Pending):
            return self._wait(replica, found)
        self._work += found.work
        self.has_records |= bool(found.records)
        data.records = found.records
        if self._call.connection.wants_notices:
            data.records = _up_to_lost(found.records, offset)
        if data.aborted_transactions is not None:
            data.aborted_transactions = [AbortedTransaction(*each[:2]) for each in found.aborted]

    def _wait(self, replica: Replica, load: Pending[None]) -> None:
        if not self._loads:
            self._call.clock.call_later(MAX_WAIT_MS, self._stop_waiting)
        self._loads[replica] = load
        load.then(lambda _: self._look_again())

    def _stop_waiting(self) -> None:
        self._has_waited_enough = True
        self._look_again()


def _up_to_lost(records: Bytes, offset: int) -> Bytes:
    """The batches before the first stand-in, or a notice in its place if it comes first."""
    for position, header in headers(records):
        if is_stand_in(header):
            lost = range(max(offset, header.base_offset), header.last_offset + 1)
            return records[:position] or notice(lost)
    return records
