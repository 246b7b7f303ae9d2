"""Member assignment: the partitions that one member holds, and its next step towards its target.

    STABLE ──must give some up──> UNREVOKED ──has given them up──> STABLE, or
       └─────others still hold some of its target──> UNRELEASED ──they let go──> STABLE

A member gets a partition only once nobody else holds it. Invariants, in `check_transition`:
- A_MEMBER_REVOKES_BEFORE_IT_ADVANCES: until then it keeps its epoch and gains no partition.
- A_MEMBER_ADVANCES_TO_THE_TARGET_EPOCH, and to no other.
- A_PARTITION_IS_ASSIGNED_OR_REVOKING, never both.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from millweir.server.groups.stored import AssignedPartitions, CurrentAssignmentValue
from millweir.server.metadata.image import PartitionKey


class MemberState(IntEnum):
    STABLE = 0
    UNREVOKED = 1
    UNRELEASED = 2


class MemberAssignment(NamedTuple):
    epoch: int
    previous_epoch: int
    state: MemberState
    assigned: Mapping[PartitionKey, int]
    """Each with the epoch at which the member got it. Commits from that epoch on are valid."""
    revoking: Mapping[PartitionKey, int]

    @property
    def held(self) -> dict[PartitionKey, int]:
        return {**self.assigned, **self.revoking}

    def stored(self) -> CurrentAssignmentValue:
        return CurrentAssignmentValue(
            self.epoch,
            self.previous_epoch,
            self.state,
            _store(self.assigned),
            _store(self.revoking),
        )

    @staticmethod
    def restore(value: CurrentAssignmentValue) -> MemberAssignment:
        return MemberAssignment(
            value.epoch,
            value.previous_epoch,
            MemberState(value.state),
            _restore(value.assigned, value.epoch),
            _restore(value.revoking, value.epoch),
        )


NO_ASSIGNMENT = MemberAssignment(0, -1, MemberState.STABLE, {}, {})


def by_topic(partitions: Iterable[PartitionKey]) -> list[tuple[bytes, list[int]]]:
    topics: dict[bytes, list[int]] = {}
    for topic_id, index in sorted(partitions):
        topics.setdefault(topic_id, []).append(index)
    return list(topics.items())


def advance(
    current: MemberAssignment,
    target: Collection[PartitionKey],
    target_epoch: int,
    owned: Collection[PartitionKey] | None,
    is_free: Callable[[PartitionKey], bool],
    *,
    may_lag: bool,
) -> MemberAssignment:
    """The next step. `owned` is what the member says that it still reads; None if it did not.

    `may_lag`: the member may still be applying its last assignment, so `owned` may be incomplete.
    """
    if current.revoking and (
        owned is None or any(partition in owned for partition in current.revoking)
    ):
        return current
    kept = {
        partition: epoch for partition, epoch in current.assigned.items() if partition in target
    }
    lost = {
        partition: epoch for partition, epoch in current.assigned.items() if partition not in target
    }
    # A member that does not report all it keeps may not have reported all it loses, either.
    lags = may_lag and owned is not None and any(partition not in owned for partition in kept)
    if lost and (owned is None or lags or any(partition in owned for partition in lost)):
        return MemberAssignment(current.epoch, current.epoch, MemberState.UNREVOKED, kept, lost)
    missing = [partition for partition in target if partition not in kept]
    gained = {
        partition: target_epoch
        for partition in missing
        if partition in current.revoking or is_free(partition)
    }
    state = MemberState.STABLE if len(gained) == len(missing) else MemberState.UNRELEASED
    # The previous epoch lets in a member that missed the answer which raised its epoch.
    previous = current.previous_epoch if current.epoch == target_epoch else current.epoch
    return MemberAssignment(target_epoch, previous, state, kept | gained, {})


def check_transition(old: MemberAssignment, new: MemberAssignment, target_epoch: int) -> None:
    if new.revoking:
        assert new.epoch == old.epoch and new.held.keys() <= old.held.keys(), (
            "A_MEMBER_REVOKES_BEFORE_IT_ADVANCES"
        )
        assert new.assigned.keys().isdisjoint(new.revoking), "A_PARTITION_IS_ASSIGNED_OR_REVOKING"
    else:
        assert new.epoch == target_epoch, "A_MEMBER_ADVANCES_TO_THE_TARGET_EPOCH"


def awaits_acknowledgement(
    current: MemberAssignment,
    target: Collection[PartitionKey],
    owned: Collection[PartitionKey] | None,
    topics: Collection[bytes],
) -> bool:
    """Whether a member that is to lose all its partitions has yet to report any as its own.

    It may be about to start on them, so they can't move. Nor can they be taken back, since a
    client that has nothing does not answer an empty assignment. So it keeps them for now.
    """
    return (
        owned is not None
        and not current.revoking
        and any(partition[0] in topics for partition in current.assigned)
        and not any(partition in target or partition in owned for partition in current.assigned)
    )


def unsubscribe(current: MemberAssignment, topics: Collection[bytes]) -> MemberAssignment:
    """Add the partitions of other topics to those that the member is already giving up."""
    kept = {
        partition: epoch for partition, epoch in current.assigned.items() if partition[0] in topics
    }
    lost = {partition: epoch for partition, epoch in current.held.items() if partition not in kept}
    return current._replace(assigned=kept, revoking=lost)


def _store(epochs: Mapping[PartitionKey, int]) -> list[AssignedPartitions]:
    return [
        AssignedPartitions(topic_id, indexes, [epochs[topic_id, index] for index in indexes])
        for topic_id, indexes in by_topic(epochs)
    ]


def _restore(topics: list[AssignedPartitions], member_epoch: int) -> dict[PartitionKey, int]:
    return {
        (topic.topic_id, index): topic.epochs[at] if topic.epochs else max(member_epoch, 0)
        for topic in topics
        for at, index in enumerate(topic.partitions)
    }
