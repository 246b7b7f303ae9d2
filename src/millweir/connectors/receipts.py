"""What a directory source has sent, as the ledger says and as its topic shows.

The first record of each transaction carries a copy of the file's position, its receipt. So a ledger
that was restored, damaged or deleted does not have files sent again.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from millweir.client.cluster import EARLIEST, LATEST, READ_COMMITTED, Cluster
from millweir.client.errors import Refused
from millweir.client.ranges import offsets
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.offsets import Offsets, Range, list_offsets
from millweir.client.ranges.subscription import Subscription
from millweir.connectors import orders
from millweir.connectors.ledger import TOPIC, Entry, decode_all
from millweir.connectors.writer import TransactionalWriter
from millweir.formats.changes.envelope import header

HEADER = "millweir.file"
_FETCHING = FetchSettings(include_headers=True, fail_on_data_loss=False)
_log = logging.getLogger(__name__)


class Sent(Entry):
    """The records in a file's first `size` bytes are in the topic."""

    size: int
    modified_ns: int
    sha256: str
    number: int = 1
    """Counts the files that had records, so that a gap shows. All of release 0.1's have 1."""
    began_ms: int = 0
    """When its first records were sent."""
    checked: dict[str, Any] | None = None
    """The ledger has every receipt before these offsets. A receipt itself has none."""


class _Receipt(msgspec.Struct):
    source: str
    file: str
    position: msgspec.Raw


class SentFiles:
    def __init__(
        self, name: str, topic: str, cluster: Cluster, writer: TransactionalWriter
    ) -> None:
        self._name, self._topic, self._cluster, self._writer = name, topic, cluster, writer
        self.positions = writer.positions(Sent)
        self.forgotten_before_ms = 0
        """A file that was there by then may have been sent, though it has no position."""
        self._last_number = 0
        self._is_recovered = False

    def recover(self) -> None:
        """Once, before anything is sent. It reads the topic from the last file that was."""
        if self._is_recovered:
            return
        expired_ms, is_whole = self._writer.expired_before_ms(), False
        with suppress(Refused):  # it may have no right to read
            is_whole = self._read_receipts(from_start=bool(expired_ms) or self._gap_ms() > 0)
        self.forgotten_before_ms = max(self._gap_ms(), 0 if is_whole else expired_ms)
        self._last_number = max((each.number for each in self.positions.values()), default=0)
        self._is_recovered = True

    def next_position(self, file: str, size: int, modified_ns: int, sha256: str) -> Sent:
        old = self.positions.get(file)
        is_first = old is None or not old.number
        return Sent(
            size=size,
            modified_ns=modified_ns,
            sha256=sha256,
            number=old.number if old and not is_first else self._last_number + 1,
            began_ms=old.began_ms if old and not is_first else time.time_ns() // 1_000_000,
            checked=offsets.encode(self._offsets(LATEST)),
        )

    def receipt(self, file: str, position: Sent) -> tuple[str, bytes]:
        text = msgspec.json.encode(msgspec.structs.replace(position, checked=None))
        return HEADER, msgspec.json.encode(_Receipt(self._name, file, msgspec.Raw(text)))

    def commit(self, file: str, position: Sent) -> int:
        """Returns how many records that was."""
        if not self._writer.uncommitted and position.number > self._last_number:
            position.number = 0
        count = self._writer.commit({file: position})
        self.positions[file] = position
        self._last_number = max(self._last_number, position.number)
        return count

    def _read_receipts(self, *, from_start: bool) -> bool:
        """Returns whether the last file that was sent is now known for sure."""
        earliest, checked = self._offsets(EARLIEST), Offsets()
        for position in self.positions.values():
            if position.checked:
                for partition, offset in offsets.decode(position.checked).items():
                    checked[partition] = max(offset, checked.get(partition, 0))
        found: dict[str, Sent] = {}
        is_known = bool(checked)
        removed_ms = orders.current(self._cluster, self._name).removed_ms
        for partition, end in self._offsets(LATEST).items():
            start = max(earliest.get(partition, 0), 0 if from_start else checked.get(partition, 0))
            for file, position in self._receipts(Range(partition, start, end)):
                if position.began_ms < removed_ms:  # a name that was removed starts anew
                    continue
                known, is_known = found.get(file) or self.positions.get(file), True
                if known is None or position.size > known.size:
                    found[file] = position
        if found:
            message = "%s: %s lacked what was sent of %d files, which their topic has shown"
            _log.warning(message, self._name, TOPIC, len(found))
            self._writer.commit(found)
            self.positions |= found
        is_kept = all(first <= checked.get(each, 0) for each, first in earliest.items())
        return is_known and is_kept and checked.keys() <= earliest.keys()

    def _receipts(self, wanted: Range) -> Iterator[tuple[str, Sent]]:
        for records in fetch(self._cluster, wanted, _FETCHING):
            for text in header(records, HEADER).drop_null().to_pylist():
                with suppress(msgspec.DecodeError):  # anyone may write such a header
                    receipt = msgspec.json.decode(text, type=_Receipt)
                    if receipt.source == self._name:
                        own = decode_all({receipt.file: bytes(receipt.position)}, "", Sent)
                        yield from own.items()

    def _gap_ms(self) -> int:
        """When the file was sent that came after the last unknown one, or 0 if all are known."""
        began = {each.number: each.began_ms for each in self.positions.values()}
        return max((ms for n, ms in began.items() if n > 1 and n - 1 not in began), default=0)

    def _offsets(self, which: int) -> Offsets:
        partitions = Subscription((self._topic,)).required(self._cluster)
        return list_offsets(self._cluster, dict.fromkeys(partitions, which), READ_COMMITTED)
