"""The replication throttle: limits copying to new replicas, so that a move leaves room for clients.

A replica in the ISR is never throttled: that would delay acknowledgements.
"""

from __future__ import annotations

from millweir.server.access.quotas import Allowance
from millweir.server.metadata.settings import Setting, Settings
from millweir.server.ports import Clock
from millweir.server.replica.replica import Replica


class ReplicationThrottle:
    def __init__(self, clock: Clock, settings: Settings, rate: Setting[int], node_id: int) -> None:
        self._clock = clock
        self._settings = settings
        self._setting = rate
        self._node_id = node_id
        self._allowance = Allowance()

    @property
    def rate(self) -> int:
        return self._settings[self._setting]

    def covers(self, replica: Replica, listed: tuple[str, ...], follower_id: int) -> bool:
        """`listed` is the topic's list of throttled replicas for this side of the copy."""
        if not listed or follower_id in replica.state.isr:
            return False
        return "*" in listed or f"{replica.index}:{self._node_id}" in listed

    def wait_ms(self) -> float:
        return self._allowance.wait_ms(self._clock.monotonic_ms())

    def spend(self, size: int) -> None:
        self._allowance.spend(size, self.rate, self._clock.monotonic_ms())
