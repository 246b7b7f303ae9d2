"""One share group's state, and which partitions each member reads.

The assignment follows from the members and the topics alone, so it is not stored. Any change of
either raises the group's epoch.
"""

from __future__ import annotations

from bisect import bisect_left, insort

from millweir.server.metadata.image import ClusterImage
from millweir.server.shares.stored import KnownTopic, ProgressValue, ShareMemberValue


class ShareGroup:
    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = 0
        self.members: dict[str, ShareMemberValue] = {}
        self.topics: dict[bytes, KnownTopic] = {}
        """Those in which the group has, or is about to have, progress."""
        self.progress: dict[tuple[bytes, int], ProgressValue] = {}
        self.told_epochs: dict[str, int] = {}
        """The epoch that each member last heard from this coordinator."""
        self._readers: dict[str, list[str]] = {}
        """The ids of each topic's subscribers, sorted."""

    def set_member(self, member_id: str, member: ShareMemberValue | None) -> None:
        """None removes it."""
        for name in self.members.get(member_id, ShareMemberValue()).topics:
            readers = self._readers[name]
            del readers[bisect_left(readers, member_id)]
            if not readers:
                del self._readers[name]
        if member is None:
            self.members.pop(member_id, None)
            self.told_epochs.pop(member_id, None)
        else:
            self.members[member_id] = member
            for name in member.topics:
                insort(self._readers.setdefault(name, []), member_id)

    @property
    def state(self) -> str:
        return "Stable" if self.members else "Empty"

    def progress_in(self, topic: KnownTopic, index: int) -> ProgressValue:
        unread = ProgressValue() if index < topic.first_partitions else ProgressValue(end=0)
        return self.progress.get((topic.topic_id, index), unread)

    def assignment(self, member_id: str, image: ClusterImage) -> dict[bytes, range]:
        assigned = {}
        for name in self.members[member_id].topics:
            topic = image.topics.get(name)
            if topic is not None and topic.id in self.topics:
                readers = self._readers[name]
                partitions = self.topics[topic.id].partitions
                rank = bisect_left(readers, member_id)
                assigned[topic.id] = share_of(rank, len(readers), partitions)
        return assigned


def share_of(rank: int, readers: int, partitions: int) -> range:
    """The partitions under one of `readers` equal stretches of the topic.

    So every reader has a partition and every partition a reader, whichever there are more of.
    """
    return range(rank * partitions // readers, -(-(rank + 1) * partitions // readers))
