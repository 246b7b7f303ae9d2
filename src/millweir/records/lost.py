"""Lost records on the wire: how a reader tells offsets that damage took from any other gap.

A log holds a stand-in there: an empty batch with a mark, which Kafka's clients step over and our
own client sees. librdkafka hides empty batches from an app, so a broker sends a notice in their
place to a client that calls itself `NOTICE_SOFTWARE`. A notice is never stored.
"""

from __future__ import annotations

from millweir.records.batch import HEADER_SIZE, BatchHeader, assemble, read_header
from millweir.records.build import Record, build_batch

STAND_IN_EPOCH = -2
"""In place of the producer's epoch, in a batch with no producer and no record."""
NOTICE_SOFTWARE = "millweir-apps"
NOTICE_HEADER = "millweir.lost.from"


def is_stand_in(header: BatchHeader) -> bool:
    return header.producer_epoch == STAND_IN_EPOCH and not header.count


def notice(lost: range) -> bytes:
    """One record at the last lost offset, whose header holds the first.

    It has no leader epoch. Every stored batch has one, so no producer can forge a notice.
    """
    record = Record(None, None, [(NOTICE_HEADER, b"%d" % lost.start)])
    batch = build_batch([record], timestamp=0)
    header = read_header(batch)._replace(base_offset=lost[-1], leader_epoch=-1)
    return bytes(assemble(header, batch[HEADER_SIZE:]))


def describe_lost(topic: str, partition: int, lost: range) -> str:
    return (
        f"any records at offsets {lost.start} to {lost[-1]} of {topic}-{partition} were lost to "
        "a disk fault, and no replica has them"
    )
