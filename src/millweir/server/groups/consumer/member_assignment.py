"""The partitions that one member holds, and its next step towards its target.

    STABLE ──must give some up──> UNREVOKED ──has given them up──> STABLE, or
       └─────others still hold some of its target──> UNRELEASED ──they let go──> STABLE

A member keeps its epoch until it has given up what is no longer its own, and gets a partition only
once nobody else holds it. So no partition is ever held twice.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from millweir.server.groups.stored import CurrentAssignmentValue, HeldPartitions

Slot: TypeAlias = tuple[bytes, int]
"""A topic's id and a partition's index."""


class MemberState(IntEnum):
    STABLE = 0
    UNREVOKED = 1
    UNRELEASED = 2


class MemberAssignment(NamedTuple):
    epoch: int
    previous_epoch: int
    phase: MemberState
    assigned: Mapping[Slot, int]
    """With the epoch at which the member got each. Its commits since then are good."""
    revoking: Mapping[Slot, int]

    @property
    def held(self) -> dict[Slot, int]:
        return {**self.assigned, **self.revoking}

    def stored(self) -> CurrentAssignmentValue:
        return CurrentAssignmentValue(
            self.epoch,
            self.previous_epoch,
            self.phase,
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


NOTHING = MemberAssignment(0, -1, MemberState.STABLE, {}, {})


def by_topic(slots: Iterable[Slot]) -> list[tuple[bytes, list[int]]]:
    topics: dict[bytes, list[int]] = {}
    for topic_id, index in sorted(slots):
        topics.setdefault(topic_id, []).append(index)
    return list(topics.items())


def advance(
    holding: MemberAssignment,
    target: Collection[Slot],
    target_epoch: int,
    owned: Collection[Slot] | None,
    is_free: Callable[[Slot], bool],
    *,
    may_lag: bool,
) -> MemberAssignment:
    """The next step. `owned` is what the member says that it still reads; None if it did not.

    `may_lag`: it may be taking up its last assignment while it says so.
    """
    if holding.revoking and (owned is None or any(slot in owned for slot in holding.revoking)):
        return holding
    kept = {slot: epoch for slot, epoch in holding.assigned.items() if slot in target}
    lost = {slot: epoch for slot, epoch in holding.assigned.items() if slot not in target}
    # One that lacks some of what it keeps may be about to start on what it loses, too.
    lags = may_lag and owned is not None and any(slot not in owned for slot in kept)
    if lost and (owned is None or lags or any(slot in owned for slot in lost)):
        return MemberAssignment(holding.epoch, holding.epoch, MemberState.UNREVOKED, kept, lost)
    missing = [slot for slot in target if slot not in kept]
    gained = {slot: target_epoch for slot in missing if slot in holding.revoking or is_free(slot)}
    phase = MemberState.STABLE if len(gained) == len(missing) else MemberState.UNRELEASED
    # The previous epoch lets in a member that missed the answer which raised its epoch.
    previous = holding.previous_epoch if holding.epoch == target_epoch else holding.epoch
    return MemberAssignment(target_epoch, previous, phase, kept | gained, {})


def must_take_up_first(
    holding: MemberAssignment,
    target: Collection[Slot],
    owned: Collection[Slot] | None,
    topics: Collection[bytes],
) -> bool:
    """Whether a member that is to lose all its partitions has yet to say that it has any.

    It may be about to start on them, so they can't move. Nor can they be taken back, since a
    client that has nothing does not answer an empty assignment. So it gets them first.
    """
    return (
        owned is not None
        and not holding.revoking
        and any(slot[0] in topics for slot in holding.assigned)
        and not any(slot in target or slot in owned for slot in holding.assigned)
    )


def unsubscribe(holding: MemberAssignment, topics: Collection[bytes]) -> MemberAssignment:
    """Add the partitions of other topics to those that the member is already giving up."""
    kept = {slot: epoch for slot, epoch in holding.assigned.items() if slot[0] in topics}
    lost = {slot: epoch for slot, epoch in holding.held.items() if slot not in kept}
    return holding._replace(assigned=kept, revoking=lost)


def _store(epochs: Mapping[Slot, int]) -> list[HeldPartitions]:
    return [
        HeldPartitions(topic_id, indexes, [epochs[topic_id, index] for index in indexes])
        for topic_id, indexes in by_topic(epochs)
    ]


def _restore(topics: list[HeldPartitions], member_epoch: int) -> dict[Slot, int]:
    return {
        (topic.topic_id, index): topic.epochs[at] if topic.epochs else max(member_epoch, 0)
        for topic in topics
        for at, index in enumerate(topic.partitions)
    }
