"""A consumer group's stored state. It changes only by `apply`, both when live and when loading.

Records of different keys may come in any order, as compaction leaves them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from millweir.server.groups.consumer.member_assignment import (
    NO_ASSIGNMENT,
    MemberAssignment,
    MemberState,
    by_topic,
)
from millweir.server.groups.stored import (
    CurrentAssignmentKey,
    CurrentAssignmentValue,
    EpochKey,
    EpochValue,
    MemberKey,
    MemberValue,
    RegexKey,
    RegexValue,
    Stored,
    TargetEpochKey,
    TargetEpochValue,
    TargetKey,
    TargetPartitions,
    TargetValue,
)
from millweir.server.metadata.image import PartitionKey

FIRST_EPOCH = 1
"""The epoch of a new group, whose empty assignment is up to date."""


class ConsumerGroupState:
    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = FIRST_EPOCH
        self.topics_hash = 0
        self.target_epoch = FIRST_EPOCH
        self.target_timestamp = 0
        self.members: dict[str, MemberValue] = {}
        self.instances: dict[str, str] = {}
        self.targets: dict[str, list[PartitionKey]] = {}
        self.assignments: dict[str, MemberAssignment] = {}
        self.owners: dict[PartitionKey, str] = {}
        self.regex_topics: dict[str, list[str]] = {}
        self.topic_subscribers: Counter[str] = Counter()
        self.regex_subscribers: Counter[str] = Counter()

    @property
    def state(self) -> str:
        if not self.members:
            return "Empty"
        if self.epoch > self.target_epoch:
            return "Assigning"
        return "Stable" if all(map(self.is_reconciled, self.members)) else "Reconciling"

    def is_reconciled(self, member_id: str) -> bool:
        current = self.assignment_of(member_id)
        return current.state is MemberState.STABLE and current.epoch == self.target_epoch

    def assignment_of(self, member_id: str) -> MemberAssignment:
        return self.assignments.get(member_id, NO_ASSIGNMENT)

    def topics_of(self, member: MemberValue) -> list[str]:
        return member.topics + self.regex_topics.get(member.regex or "", [])

    def matches(self, regex: str, topic: str) -> bool:
        names = self.regex_topics.get(regex, [])
        place = bisect_left(names, topic)
        return names[place : place + 1] == [topic]

    def topics(self) -> list[str]:
        """All the topics that its members subscribe to, sorted."""
        return sorted(set(self.topic_subscribers).union(*self.regex_topics.values()))

    def next_epoch(self, topics_hash: int | None = None, *, if_assigned: bool = False) -> Stored:
        """The record that puts the target assignment out of date.

        With `if_assigned`, the epoch stays if the assignment is out of date already.
        """
        epoch = self.epoch if if_assigned and self.epoch > self.target_epoch else self.epoch + 1
        topics_hash = self.topics_hash if topics_hash is None else topics_hash
        return Stored(EpochKey(self.id), EpochValue(epoch, topics_hash))

    def target_record(self, member_id: str, partitions: Iterable[PartitionKey]) -> Stored:
        topics = [TargetPartitions(*topic) for topic in by_topic(partitions)]
        return Stored(TargetKey(self.id, member_id), TargetValue(topics))

    def assignment_record(self, member_id: str, current: MemberAssignment) -> Stored:
        return Stored(CurrentAssignmentKey(self.id, member_id), current.stored())

    def member_tombstones(self, member_id: str) -> list[Stored]:
        return [
            Stored(key(self.id, member_id)) for key in (CurrentAssignmentKey, TargetKey, MemberKey)
        ]

    def tombstones(self) -> list[Stored]:
        records = [record for member in self.members for record in self.member_tombstones(member)]
        records += [Stored(RegexKey(self.id, regex)) for regex in self.regex_topics]
        return [*records, Stored(TargetEpochKey(self.id)), Stored(EpochKey(self.id))]

    def apply(self, record: Stored) -> None:
        match record:
            case CurrentAssignmentKey(member_id=member_id), (
                CurrentAssignmentValue() | None
            ) as current:
                self._set_assignment(member_id, current)
            case MemberKey(member_id=member_id), (MemberValue() | None) as member:
                self._set_member(member_id, member)
            case TargetKey(member_id=member_id), TargetValue(topics=topics):
                self.targets[member_id] = [
                    (topic.topic_id, index) for topic in topics for index in topic.partitions
                ]
            case TargetKey(member_id=member_id), None:
                self.targets.pop(member_id, None)
            case RegexKey(regex=regex), RegexValue(topics=names):
                self.regex_topics[regex] = names
            case RegexKey(regex=regex), None:
                self.regex_topics.pop(regex, None)
            case _, EpochValue(epoch=epoch, topics_hash=topics_hash):
                self.epoch, self.topics_hash = epoch, topics_hash
            case _, TargetEpochValue(epoch=epoch, timestamp=timestamp):
                self.target_epoch, self.target_timestamp = epoch, timestamp

    def _set_assignment(self, member_id: str, value: CurrentAssignmentValue | None) -> None:
        for partition in self.assignments.pop(member_id, NO_ASSIGNMENT).held:
            if self.owners.get(partition) == member_id:
                del self.owners[partition]
        if value is not None:
            current = self.assignments[member_id] = MemberAssignment.restore(value)
            self.owners.update(dict.fromkeys(current.held, member_id))

    def _set_member(self, member_id: str, member: MemberValue | None) -> None:
        old = self.members.pop(member_id, None)
        if old is not None:
            self._count(old, -1)
            if old.instance_id is not None and self.instances.get(old.instance_id) == member_id:
                del self.instances[old.instance_id]
        if member is not None:
            self.members[member_id] = member
            self._count(member, 1)
            if member.instance_id is not None:
                self.instances[member.instance_id] = member_id

    def _count(self, member: MemberValue, change: int) -> None:
        regexes = [member.regex] if member.regex else []
        for subscribers, names in (
            (self.topic_subscribers, member.topics),
            (self.regex_subscribers, regexes),
        ):
            for name in names:
                subscribers[name] += change
                if not subscribers[name]:
                    del subscribers[name]
