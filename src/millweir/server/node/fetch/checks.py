"""Checks the batches of each Fetch reply before it goes out.

A reader that is catching up would wait for every check. So its next batches are checked while it
takes in the last ones. Such a check counts once, briefly, and only if the file has not changed.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import PartitionData
from millweir.server.log.log import Log
from millweir.server.log.segment import NotCached
from millweir.server.log.span import CheckResult, Span, is_intact
from millweir.server.node.storage.checked_reads import judge
from millweir.server.ports import Clock, Disk
from millweir.server.tasks import Steps, next_turn, spawn

MIN_AHEAD_BYTES = 128 << 10
"""A smaller read is checked so soon that its reader would gain nothing."""
MAX_AHEAD_MS = 500
MAX_AHEAD_SPANS = 256
_FILE_TIME_STEP_MS = 20
"""Two changes of a file that are closer than this may leave it with one time."""


class Read(NamedTuple):
    """What a reply is to hold of one partition, and what its reader asked for."""

    data: PartitionData
    log: Log
    span: Span
    max_bytes: int
    limit: int


class _Ahead(NamedTuple):
    verdict: CheckResult
    modified_ms: int
    until_ms: float


class Checks:
    def __init__(self, clock: Clock, disk: Disk) -> None:
        self._clock = clock
        self._disk = disk
        self._ahead: dict[Span, _Ahead] = {}

    async def apply(self, reads: list[Read]) -> None:
        """Cut each partition's records at the first damaged batch, or put an error there."""
        steps, following = Steps(self._clock), []
        for read in reads:
            data, log, span, _, limit = read
            try:
                verdict = self._recall(span) or await judge(log, span, data.records, steps)
                if verdict.size < span.size:
                    sound = span._replace(stop=span.position + verdict.size)
                    held = data.records
                    data.records = held[: sound.size] if type(held) is bytes else log.chunk(sound)
                elif span.size >= MIN_AHEAD_BYTES and verdict.next_offset < limit:
                    following.append((read, verdict.next_offset))
                if not isinstance(data.records, bytes):  # Its pages may be evicted as it waits.
                    data.records.is_intact = partial(is_intact, span, verdict, log.contents.epochs)
            except (KafkaError, OSError):
                data.error_code, data.records = ErrorCode.KAFKA_STORAGE_ERROR, b""
            await steps.take()
        if following:
            spawn(self._clock, self._check_ahead(following[:MAX_AHEAD_SPANS]))

    def _recall(self, span: Span) -> CheckResult | None:
        ahead = self._ahead.pop(span, None) if self._ahead else None
        if ahead is None or ahead.until_ms < self._clock.monotonic_ms():
            return None
        is_same = ahead.modified_ms == self._disk.modified_ms(span.segment.path())
        return ahead.verdict if is_same else None

    async def _check_ahead(self, following: list[tuple[Read, int]]) -> None:
        clock = self._clock
        await next_turn(clock)  # The reply leaves first.
        for (_, log, _, max_bytes, limit), offset in following:
            await next_turn(clock)
            if log.is_closed:
                continue
            with suppress(NotCached, KafkaError, OSError):  # The fetch will meet it again.
                span = log.locate(offset, max_bytes, limit, min_one=True, wait=False)
                if span is None:
                    continue
                modified_ms = self._disk.modified_ms(span.segment.path())
                if modified_ms < clock.wall_ms() - _FILE_TIME_STEP_MS:
                    until_ms = clock.monotonic_ms() + MAX_AHEAD_MS
                    verdict = await judge(log, span, None, Steps(clock))
                    self._ahead[span] = _Ahead(verdict, modified_ms, until_ms)
                    if len(self._ahead) > MAX_AHEAD_SPANS:
                        del self._ahead[next(iter(self._ahead))]
