"""Producer snapshots: producer state as of an offset, in Kafka's `.snapshot` format.

Kafka writes one entry for a producer, and so forgets all but its last batch on a restart. We
write one for each batch kept, oldest first, which Kafka's tools read just as well.
"""

from __future__ import annotations

from struct import Struct

from millweir.records.checksum import crc32c
from millweir.server.log.producers import NEVER_KNOWN, SEQUENCE_MASK, ProducerEntry, Producers

VERSION = 1
_HEAD = Struct(">hI")
_COUNT = Struct(">i")
_ENTRY = Struct(">qhiqiqiq")
"""Producer id, epoch, last sequence number, last offset, offset delta, timestamp, coordinator
epoch, and the first offset of its open transaction."""
_STARTS_AT_ZERO = -1
"""As the delta of an entry without a batch. With Kafka's 0, the next sequence number is unknown."""


def encode(producers: Producers) -> bytes:
    entries = []
    for producer_id, producer in producers:
        rows = [
            ((first + delta) & SEQUENCE_MASK, last_offset, delta, time)
            for first, delta, last_offset, time in producer.batches
        ]
        if not producers.knows_sequence(producer_id):
            rows.append((-1, -1, 0, 0))
        elif not rows:
            rows.append((-1, -1, _STARTS_AT_ZERO, 0))
        # A marker after the last batch shows only in the last entry's time.
        rows[-1] = (*rows[-1][:3], producer.seen_ms)
        tail = (producer.coordinator_epoch, producers.open.get(producer_id, -1))
        entries += [_ENTRY.pack(producer_id, producer.epoch, *row, *tail) for row in rows]
    body = _COUNT.pack(len(entries)) + b"".join(entries)
    return _HEAD.pack(VERSION, crc32c(body)) + body


def is_whole(data: bytes | None) -> bool:
    """Not if the file is missing, damaged or of another version, which its CRC does not cover."""
    if data is None or len(data) < _HEAD.size + _COUNT.size:
        return False
    return _HEAD.unpack_from(data) == (VERSION, crc32c(data[_HEAD.size :]))


def decode(data: bytes | None) -> Producers | None:
    if data is None or not is_whole(data):
        return None
    producers, opened = Producers(), {}
    for entry in _ENTRY.iter_unpack(data[_HEAD.size + _COUNT.size :]):
        producer_id, epoch, sequence, last_offset, delta, time, coordinator_epoch, first = entry
        producer = producers.by_id.setdefault(
            producer_id, ProducerEntry(epoch, time, coordinator_epoch)
        )
        producer.seen_ms = time
        producer.known_at = NEVER_KNOWN if (last_offset, delta) == (-1, 0) else 0
        if last_offset >= 0:
            producer.batches.append(((sequence - delta) & SEQUENCE_MASK, delta, last_offset, time))
        if first >= 0:
            opened[first] = producer_id
    producers.open = {opened[first]: first for first in sorted(opened)}
    return producers
