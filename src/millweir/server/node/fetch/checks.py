"""Fetch: checks the batches of a reply before it goes out."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import PartitionData
from millweir.server.log.log import Log
from millweir.server.log.span import Span, is_intact
from millweir.server.node.storage.checked_reads import check_span
from millweir.server.ports import Clock
from millweir.server.tasks import Steps


class PartitionRead(NamedTuple):
    """What a reply is to hold of one partition."""

    data: PartitionData
    log: Log
    span: Span


async def check_reads(clock: Clock, reads: list[PartitionRead]) -> None:
    """Cut each partition's records at the first damaged batch, or put an error there."""
    steps = Steps(clock)
    for data, log, span in reads:
        try:
            result = await check_span(log, span, data.records, steps)
            if result.size < span.size:
                sound = span._replace(stop=span.position + result.size)
                held = data.records
                data.records = held[: sound.size] if type(held) is bytes else log.chunk(sound)
            if not isinstance(data.records, bytes):  # Its pages may be evicted as it waits.
                data.records.is_intact = partial(is_intact, span, result, log.contents.epochs)
        except (KafkaError, OSError):
            data.error_code, data.records = ErrorCode.KAFKA_STORAGE_ERROR, b""
        await steps.take()
