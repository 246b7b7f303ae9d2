"""Measures a PostgreSQL source's replication slot, whether the source runs, fails or is paused."""

from __future__ import annotations

import logging
import threading
import time
from typing import TYPE_CHECKING

from millweir.connectors import ledger, orders
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.status import READINGS, Reading, log_position_key
from millweir.failure import MillweirError, require_extra

if TYPE_CHECKING:
    from millweir.connectors.postgres.slot import SlotState

_log = logging.getLogger(__name__)

_INTERVAL_S = 5.0
_SHARE_OF_CAP = 0.8
"""Of `max_slot_wal_keep_size`, past which PostgreSQL gives the slot up."""
_CLEARS_AT = 0.8
"""Of the limit, so that a slot which hovers there raises one alert."""
_MAX_SAMPLES = 1000


class SlotWatch:
    def __init__(self, source: PostgresSource, name: str, tail: ledger.Tail) -> None:
        last = tail.get(READINGS + name, Reading)  # the lag in seconds goes on from it
        self._tail = tail
        self._untaken: list[Reading] = []
        self._source = source
        self._name = name
        self._is_high = last is not None and last.is_high
        self._ends: list[tuple[int, float]] = []
        """Where the log ended at which time, for the ends that the source has not got past."""
        if last and last.lag_bytes:
            oldest = last.end_lsn - last.lag_bytes + 1, last.measured - (last.lag_seconds or 0)
            self._ends = [oldest, (last.end_lsn, last.measured)]

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            was_high = self._is_high
            try:
                if not self._is_removed():
                    self._untaken = [self.measure()]
            except MillweirError as error:  # the reading grows old, which raises the alert
                _log.debug("can't measure the slot of %s: %s", self._name, error)
            if self._is_high and not was_high:
                _log.warning("the slot of %s holds back much of PostgreSQL's log", self._name)
            stopping.wait(_INTERVAL_S)

    def take(self) -> Reading | None:
        """The reading that `run` made last, once."""
        return self._untaken.pop() if self._untaken else None

    def measure(self) -> Reading:
        require_extra("psycopg", "postgres", "a PostgreSQL source")
        had_slot = self._has_slot()
        slot, now = self._source.slot_state(self._name), time.time()
        if slot is None or slot.is_lost:
            self._ends, self._is_high = [], False
            return Reading(measured=now, is_lost=bool(slot) or (had_slot and self._has_slot()))
        limit: float = self._source.slot_warning_bytes
        if slot.spare_bytes is not None:
            limit = min(limit, _SHARE_OF_CAP * (slot.retained_bytes + slot.spare_bytes))
        self._is_high = slot.retained_bytes >= limit * (_CLEARS_AT if self._is_high else 1)
        # A slot that is being made has confirmed nothing yet.
        lag_bytes = max(slot.lag_bytes, 0) if slot.confirmed_lsn else None
        return Reading(
            measured=now,
            end_lsn=slot.confirmed_lsn + slot.lag_bytes,
            lag_bytes=lag_bytes,
            lag_seconds=None if lag_bytes is None else self._lag_seconds(slot, now),
            retained_bytes=slot.retained_bytes,
            spare_bytes=slot.spare_bytes,
            is_high=self._is_high,
        )

    def _has_slot(self) -> bool:
        """By the source's position."""
        from millweir.connectors.postgres.position import LogPosition

        self._tail.poll()
        position = self._tail.get(log_position_key(self._name), LogPosition)
        return position is not None and position.lsn > 0

    def _is_removed(self) -> bool:
        order = self._tail.get(orders.PREFIX + self._name, orders.Order)
        return order is not None and order.is_removal

    def _lag_seconds(self, slot: SlotState, now: float) -> float:
        """PostgreSQL's own figure is there only while the source streams."""
        end = slot.confirmed_lsn + slot.lag_bytes
        ends = [each for each in (*self._ends, (end, now)) if slot.confirmed_lsn < each[0] <= end]
        self._ends = ends[::2] if len(ends) > _MAX_SAMPLES else ends
        return round(max(now - ends[0][1], 0), 1) if ends else 0
