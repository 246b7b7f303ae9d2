"""Keeps a client that fails again and again from filling the log."""

from __future__ import annotations

import math
from collections.abc import Hashable

_PERIOD_MS = 60_000
_MAX_PER_PERIOD = 200


class LogThrottle:
    def __init__(self) -> None:
        self._logged: set[int] = set()
        self._since_ms = -math.inf

    def is_news(self, event: Hashable, now_ms: float) -> bool:
        """True once a minute for each event, and for a bounded number of events."""
        if now_ms - self._since_ms > _PERIOD_MS:
            self._logged.clear()
            self._since_ms = now_ms
        if hash(event) in self._logged or len(self._logged) >= _MAX_PER_PERIOD:
            return False
        self._logged.add(hash(event))
        return True
