"""Committed offsets of one partition's groups, and the offsets in open transactions.

    (none) ──commit──────────────────────────────────────────> committed ──tombstone──> (none)
       └──commit in a transaction──> pending ──commit marker──────^
                                        └──abort marker, tombstone──> (none)

Invariants:
- THE_LATER_RECORD_WINS: of two commits for one key, the one later in the log counts, even if the
  earlier one's transaction ends after it. That is the one that compaction keeps.
- A_MARKER_ENDS_ALL_PENDING_OFFSETS of its producer (asserted).
- NO_EMPTY_ENTRY: a group is listed only while it has an offset, so that it can expire (asserted).
- EVERY_OFFSET_HAS_A_GROUP: a group is removed only after its offsets (asserted in `cleaning`).
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from millweir.server.coordination import NO_PRODUCER
from millweir.server.groups.stored import OffsetValue

TopicPartition: TypeAlias = tuple[str, int]


class CommittedOffset(NamedTuple):
    value: OffsetValue
    position: int
    """The offset of its record."""


Commits: TypeAlias = dict[TopicPartition, CommittedOffset]


class Offsets:
    def __init__(self) -> None:
        self.committed: dict[str, Commits] = {}
        self._open: dict[str, dict[int, Commits]] = {}
        self._groups_of_producer: dict[int, dict[str, None]] = {}

    def of(self, group_id: str) -> Commits:
        return self.committed.get(group_id, {})

    def pending(self, group_id: str, key: TopicPartition) -> list[CommittedOffset]:
        """What the group's open transactions would commit for the key."""
        return [each[key] for each in self._open.get(group_id, {}).values() if key in each]

    def has_any(self, group_id: str) -> bool:
        return group_id in self.committed or group_id in self._open

    def has(self, group_id: str, key: TopicPartition) -> bool:
        return key in self.of(group_id) or bool(self.pending(group_id, key))

    def keys(self, group_id: str) -> list[TopicPartition]:
        committed = self.of(group_id)
        transactions = self._open.get(group_id, {}).values()
        return [*committed, *{k: None for each in transactions for k in each if k not in committed}]

    def put(
        self, group_id: str, key: TopicPartition, commit: CommittedOffset, producer_id: int
    ) -> None:
        if producer_id == NO_PRODUCER:
            self.committed.setdefault(group_id, {})[key] = commit
        else:
            self._open.setdefault(group_id, {}).setdefault(producer_id, {})[key] = commit
            self._groups_of_producer.setdefault(producer_id, {})[group_id] = None

    def remove(self, group_id: str, key: TopicPartition) -> None:
        """Forget the key, in open transactions too."""
        commits = self.of(group_id)
        if commits.pop(key, None) is not None and not commits:
            del self.committed[group_id]
        for producer_id, pending in list(self._open.get(group_id, {}).items()):
            if pending.pop(key, None) is not None and not pending:
                self._close(group_id, producer_id)

    def end_transaction(self, producer_id: int, commit: bool) -> None:
        for group_id in list(self._groups_of_producer.get(producer_id, ())):
            pending = self._close(group_id, producer_id)
            assert pending, "NO_EMPTY_ENTRY"
            if not commit:
                continue
            commits = self.committed.setdefault(group_id, {})
            for key, new in pending.items():
                if key not in commits or commits[key].position < new.position:
                    commits[key] = new
        assert producer_id not in self._groups_of_producer, "A_MARKER_ENDS_ALL_PENDING_OFFSETS"

    def _close(self, group_id: str, producer_id: int) -> Commits:
        pending = self._open[group_id].pop(producer_id)
        if not self._open[group_id]:
            del self._open[group_id]
        del self._groups_of_producer[producer_id][group_id]
        if not self._groups_of_producer[producer_id]:
            del self._groups_of_producer[producer_id]
        return pending
