"""Reads of a log that give out no damaged batch.

A read is checked unless its bytes are fresh (`File.is_fresh`): they were validated on their way in.
The scrub hears of any damage. If no sound batch precedes it, the read raises `KafkaError`, as reads
do until the offsets are repaired or given up.
"""

from __future__ import annotations

import errno
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.chunks import Bytes, Chunk
from millweir.server.log.log import Log
from millweir.server.log.span import CheckResult, Span, check, if_fresh
from millweir.server.node.storage.cold_reads import warmed
from millweir.server.ports import Disk
from millweir.server.tasks import Steps

_COLD_READ = 2 << 20
_BYTES_A_UNIT = 64 << 10
_BATCHES_A_UNIT = 10
"""Of work, as `Steps` counts it."""


async def read_sound(
    disk: Disk, log: Log, offset: int, size: int, limit: int, *, min_one: bool
) -> bytes:
    """As `Log.read`, up to the first damaged batch."""
    steps = Steps(log.contents.clock)
    while True:
        span = await warmed(
            disk, lambda wait: log.locate(offset, size, limit, min_one=min_one, wait=wait)
        )
        if span is None:
            return b""
        try:
            chunk = log.chunk(span)
            data = chunk if isinstance(chunk, bytes) else await disk.run(chunk.read)
            return data[: (await check_span(log, span, data, steps)).size]
        except OSError as error:
            # Unless compaction or a repair has just replaced the segment.
            if error.errno != errno.EBADF or log.is_closed or span.segment in log.contents.segments:
                raise


async def check_span(log: Log, span: Span, chunk: Chunk, steps: Steps) -> CheckResult:
    """Check a span, by its `chunk` if that is in memory, and else by what the file holds now."""
    if fresh := if_fresh(span):
        return fresh
    checking, file = check(span, log.contents.epochs), span.segment.file
    held = memoryview(chunk if type(chunk) is bytes else b"")
    data: Bytes | None
    try:
        position, _ = next(checking)
        while True:
            at, size = position - span.position, span.window_at(position)
            if 0 <= at < len(held):
                data = held[at : at + size]
            elif (data := file.peek(position, size)) is None:
                ahead = max(size, min(_COLD_READ, span.stop - position))
                data = await log.contents.disk.run(partial(file.read, position, ahead))
            position, batches = checking.send(data)
            await steps.take(1 + len(data) // _BYTES_A_UNIT + batches // _BATCHES_A_UNIT)
    except StopIteration as end:
        result: CheckResult = end.value
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOENT):
            log.report_damage(span.offset)
        raise
    if result.size < span.size:
        log.report_damage(span.offset)
        if not result.size:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"offset {span.offset} is damaged")
    return result
