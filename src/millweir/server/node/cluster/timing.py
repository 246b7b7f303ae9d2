"""The cluster's intervals, all derived from two settings."""

from __future__ import annotations

from millweir.backoff import delay_after
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.cluster import (
    BROKER_HEARTBEAT_INTERVAL_MS,
    BROKER_SESSION_TIMEOUT_MS,
)


class Timing:
    def __init__(self, settings: Settings) -> None:
        self.session_ms = settings[BROKER_SESSION_TIMEOUT_MS]
        self.heartbeat_ms = min(settings[BROKER_HEARTBEAT_INTERVAL_MS], self.session_ms / 4)
        self.lease_ms = max(self.session_ms // 2, 1)
        """Short enough to have lapsed by the time that the nodes give up on its holder."""
        self.poll_ms = self.heartbeat_ms / 4

    def backoff_ms(self, failures: int) -> float:
        """The wait before another try: almost none at first, since failover hangs on it."""
        return delay_after(failures + 1, 1.0, self.poll_ms)
