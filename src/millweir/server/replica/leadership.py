"""Leadership: a leader's view of its followers in one leader epoch, and the ISR that it asks for.

    follower:  out of the ISR ──reaches the high watermark──> proposed ──the controller agrees──> in
               in ──misses `LAG_CHECKS` checks──> proposed ──the controller agrees──> out

A follower is in sync if it keeps reaching, within `LAG_CHECKS` checks, what the leader held at an
earlier check. Counting checks and not milliseconds means that a leader that was itself stalled
blames no one, and that a fetch never needs the clock.

Invariants:
- THE_LEADER_IS_IN_ITS_ISR, in every proposal too (asserted).
- A_COMMIT_WAITS_FOR_BOTH_ISRS: the stored one and the proposed one, until the controller answers.
"""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from millweir.server.metadata.records import Partition

LAG_CHECKS = 4
"""How many checks there are in one `replica.lag.time.max.ms`."""


class Follower(msgspec.Struct):
    id: int
    target: int
    """The leader's end offset when this follower last was, or was first asked to be, in sync."""
    broker_epoch: int = -1
    start_offset: int = -1
    end_offset: int = -1
    missed_checks: int = 0


class Leadership:
    __slots__ = ("_awaited", "_node_id", "_state", "epoch_start", "followers", "proposed")

    def __init__(self, node_id: int, state: Partition, epoch_start: int) -> None:
        self.epoch_start = epoch_start
        self.followers: dict[int, Follower] = {}
        self.proposed: tuple[int, ...] | None = None
        """The ISR that the controller was asked for and may already have stored."""
        self._node_id = node_id
        self.update(state, epoch_start)

    def update(self, state: Partition, end_offset: int) -> None:
        self._state = state
        self.followers = {
            replica: self.followers.get(replica) or Follower(replica, end_offset)
            for replica in state.replicas
            if replica != self._node_id
        }
        self.propose(self.proposed)

    def propose(self, isr: tuple[int, ...] | None) -> None:
        assert isr is None or self._node_id in isr, "THE_LEADER_IS_IN_ITS_ISR"
        # Until the answer, anyone in the old or the new ISR could be elected: wait for them all.
        self.proposed = isr
        self._awaited = [
            follower
            for follower in self.followers.values()
            if follower.id in self._state.isr or follower.id in (isr or ())
        ]

    def replicated(self, own_offset: int) -> int:
        """The offset below which every replica that could be elected has the records."""
        for follower in self._awaited:
            if follower.end_offset < own_offset:
                own_offset = follower.end_offset
        return own_offset

    def check_lag(self, end_offset: int) -> None:
        for follower in self.followers.values():
            if follower.end_offset >= follower.target:
                follower.target = end_offset
                follower.missed_checks = 0
            else:
                follower.missed_checks += 1

    def wanted_isr(
        self, high_watermark: int, is_eligible: Callable[[int, int], bool]
    ) -> tuple[int, ...]:
        """The ISR as it should be. A member that restarted is the controller's to remove."""
        isr = self._state.isr
        floor = max(high_watermark, self.epoch_start)
        lagging = [
            follower.id
            for follower in self.followers.values()
            if follower.missed_checks >= LAG_CHECKS and follower.end_offset < follower.target
        ]
        joining = [
            follower.id
            for follower in self.followers.values()
            if follower.id not in isr
            and follower.id not in lagging
            and follower.end_offset >= floor
            and is_eligible(follower.id, follower.broker_epoch)
        ]
        return (*(member for member in isr if member not in lagging), *joining)
