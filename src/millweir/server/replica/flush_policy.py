"""Flush policy: when a replica's records must be on its disk before they count as replicated.

`flush.on.ack=auto` asks for that only while the whole ISR shares one host, where replication is no
protection from a power loss. Flushes run off the loop, one at a time; each covers every append
that came before it, so writers that arrive together share one.
"""

from __future__ import annotations

from collections.abc import Callable

from millweir.server.log.config import NEVER
from millweir.server.log.log import Log
from millweir.server.pending import Pending
from millweir.server.ports import Clock, Timer


class FlushPolicy:
    __slots__ = (
        "_clock",
        "_flushing",
        "_log",
        "_must_flush_to",
        "_on_failure",
        "_on_flushed",
        "_timer",
        "one_host",
    )

    def __init__(
        self,
        clock: Clock,
        log: Log,
        on_flushed: Callable[[], object],
        on_failure: Callable[[BaseException], object],
    ) -> None:
        self.one_host = False
        self._clock = clock
        self._log = log
        self._on_flushed = on_flushed
        self._on_failure = on_failure
        self._must_flush_to = 0  # records below this offset count only once they are flushed
        self._flushing = False
        self._timer: Timer | None = None

    def held_offset(self) -> int:
        """The end of what this replica may claim to hold."""
        if self._must_flush_to and (flushed := self._log.flushed_offset) < self._must_flush_to:
            return flushed
        return self._log.end_offset

    @property
    def delays_every_ack(self) -> bool:
        """Whether even `acks=1` waits for `held_offset`."""
        config = self._log.config
        return config.flush_on_ack == "always" or config.flush_messages != NEVER

    def after_append(self, must_last: bool) -> None:
        log = self._log
        config = log.config
        mode = config.flush_on_ack
        if (
            mode == "always"
            or (must_last and self.one_host and mode == "auto")
            or (
                config.flush_messages != NEVER
                and log.end_offset - max(log.flushed_offset, self._must_flush_to)
                >= config.flush_messages
            )
        ):
            self._must_flush_to = log.end_offset
            self._flush_if_needed()
        elif config.flush_ms != NEVER and self._timer is None:
            self._timer = self._clock.call_later(config.flush_ms, self._flush_on_time)

    def flush(self) -> Pending[None]:
        flush = self._log.flush()
        flush.then(self._report)
        return flush

    def after_truncation(self) -> None:
        self._must_flush_to = min(self._must_flush_to, self._log.end_offset)

    def stop(self) -> None:
        self._must_flush_to = 0
        if self._timer is not None:
            self._timer.cancel()

    def _flush_on_time(self) -> None:
        self._timer = None
        self.flush()

    def _flush_if_needed(self) -> None:
        if not self._flushing and self._log.flushed_offset < self._must_flush_to:
            self._flushing = True
            self._log.flush().then(self._on_flush_done)

    def _on_flush_done(self, flush: Pending[None]) -> None:
        if flush.error is None:
            self._flushing = False
            self._flush_if_needed()
        self._report(flush)

    def _report(self, flush: Pending[None]) -> None:
        # After a failed fsync the kernel may have dropped the pages, so a retry proves nothing.
        if flush.error is None:
            self._on_flushed()
        else:
            self._on_failure(flush.error)
