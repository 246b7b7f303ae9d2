"""Log compaction across replicas: how far each has come, and so which tombstones may go.

A tombstone or marker may go only below the floor: the offset that every replica, in sync or not,
has compacted to. Below it no copy of a deleted or aborted record is left to come back, so a
replica that is away holds the floor where it is. The copy in a bucket counts as a replica.

The leader takes the lowest report of two complete rounds in a row. One is not enough: a replica
could report, lose its disk, and copy old records from another that compacts and reports later.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from millweir.server.log.compaction import checkpoint
from millweir.server.log.compaction.checkpoint import CleanerCheckpoint
from millweir.server.log.compaction.plan import Consensus, Plan, make_plan, wanted_offset
from millweir.server.log.config import NEVER
from millweir.server.log.log import Log
from millweir.server.ports import Disk


class Report(NamedTuple):
    cleaned: int
    wanted: int


class CompactionState:
    """Call `refresh` before any other use, in each turn of the loop."""

    def __init__(self, disk: Disk, log: Log) -> None:
        self.checkpoint = CleanerCheckpoint()
        self.consensus = Consensus()
        self._disk = disk
        self._log = log
        self._history: object = None
        self._replicas: Sequence[int] = ()
        self._leader_epoch = -1
        self._last_round = 0
        self._in_bucket = NEVER

    def refresh(self, leader_epoch: int, replicas: Sequence[int], in_bucket: int = NEVER) -> None:
        """Forget what a truncation, an election or a reassignment has outdated."""
        log, self._in_bucket = self._log, in_bucket
        was_cut = log.history != self._history
        if was_cut:
            stored = checkpoint.read(self._disk, log.directory)
            self.checkpoint = stored if stored.cleaned <= log.end_offset else CleanerCheckpoint()
        if was_cut or (leader_epoch, replicas) != (self._leader_epoch, self._replicas):
            self.consensus, self._last_round = Consensus(), 0
        self._history, self._leader_epoch, self._replicas = log.history, leader_epoch, replicas

    @property
    def term(self) -> object:
        """A round counts only if this is the same at its start and at its end."""
        return self._history, self._leader_epoch, self._replicas

    def report(self, now_ms: int) -> Report:
        log = self._log
        cleaned = max(self.checkpoint.cleaned, log.start_offset)
        return Report(cleaned, wanted_offset(log, self.checkpoint, now_ms))

    def end_round(self, reports: Mapping[int, Report]) -> None:
        """As the leader, take in the replicas' answers, its own among them."""
        floor = self.consensus.floor
        if all(replica in reports for replica in self._replicas):
            lowest = min(self._in_bucket, *(report.cleaned for report in reports.values()))
            floor, self._last_round = max(floor, min(lowest, self._last_round)), lowest
        floor = min(floor, self._in_bucket)  # which falls if its copy is begun afresh
        self.consensus = Consensus(floor, max(report.wanted for report in reports.values()))

    def plan(self, stable_offset: int, now_ms: int) -> Plan | None:
        alone = len(self._replicas) == 1
        own_floor = min(self.checkpoint.cleaned, self._in_bucket)
        consensus = Consensus(floor=own_floor) if alone else self.consensus
        return make_plan(self._log, self.checkpoint, stable_offset, consensus, now_ms)

    def record(self, cleaned: int, first_leftover: int | None, now_ms: int) -> None:
        """A clean has ended, and all its swaps are durable."""
        self.checkpoint = self.checkpoint.advanced(cleaned, first_leftover, now_ms)
        checkpoint.write(self._disk, self._log.directory, self.checkpoint)
