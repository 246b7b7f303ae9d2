"""Reads of a log that give out no damaged batch.

Every read is checked, even of what was just written: the kernel does not say when a page has been
to the disk and back. The scrub hears of any damage. If no sound batch precedes it, the read raises
`KafkaError`, as reads do until the offsets are repaired or given up.
"""

from __future__ import annotations

import errno
from functools import partial
from typing import TYPE_CHECKING

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.chunks import Bytes, Chunk
from millweir.server.log.span import WINDOW, CheckResult, Span, check
from millweir.server.node.storage.cold_reads import warmed
from millweir.server.ports import Disk
from millweir.server.tasks import Steps

if TYPE_CHECKING:
    from millweir.server.log.log import Log

_COLD_READ = 4 * WINDOW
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
            return data[: (await judge(log, span, data, steps)).size]
        except OSError as error:
            # Unless compaction or a repair has just replaced the segment.
            if error.errno != errno.EBADF or log.is_closed or span.segment in log.contents.segments:
                raise


async def judge(log: Log, span: Span, chunk: Chunk | None, steps: Steps) -> CheckResult:
    """Check a span, by its `chunk` if that is in memory, and else by what the file holds now."""
    checking, file = check(span, log.contents.epochs), span.segment.file
    held = memoryview(chunk if type(chunk) is bytes else b"")
    data: Bytes | None
    try:
        position, _ = next(checking)
        while True:
            at, size = position - span.position, span.window_at(position)
            if 0 <= at < len(held):
                data = held[at : at + size]
            elif (data := file.read_cached(position, size)) is None:
                ahead = max(size, min(_COLD_READ, span.stop - position))
                data = (await log.contents.disk.run(partial(file.read, position, ahead)))[:size]
            position, batches = checking.send(data)
            await steps.take(1 + len(data) // _BYTES_A_UNIT + batches // _BATCHES_A_UNIT)
    except StopIteration as end:
        verdict: CheckResult = end.value
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOENT):
            log.report_damage(span.offset)
        raise
    if verdict.size < span.size:
        log.report_damage(span.offset)
        if not verdict.size:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"offset {span.offset} is damaged")
    return verdict
