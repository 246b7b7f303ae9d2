"""Target assignment: recomputed when a consumer group's members or their topics change.

Whatever could change the assignment raises the group's epoch. The assignor then runs within a
heartbeat, and no more often than the group's assignment interval. For a large group it runs on a
thread, and its result is stored in steps. Until the last of them the members' targets may overlap,
which is safe: a partition is given out only when nobody holds it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from millweir.server.coordination import work_in_steps
from millweir.server.groups.consumer.assignors import ASSIGNORS, Subscriber
from millweir.server.groups.consumer.regex import Scan
from millweir.server.groups.consumer.state import ConsumerGroupState
from millweir.server.groups.context import GroupContext
from millweir.server.groups.stored import (
    MemberValue,
    RegexKey,
    RegexValue,
    Stored,
    TargetEpochKey,
    TargetEpochValue,
)
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.groups import (
    CONSUMER_ASSIGNORS,
    GROUP_ASSIGNMENT_INTERVAL_MS,
)

UNCHECKED = -1
MAX_INLINE_WORK = 2000
"""With more partitions and subscriptions than this, the assignor runs on another thread."""


class TargetAssigner:
    def __init__(
        self,
        context: GroupContext,
        stored: ConsumerGroupState,
        store: Callable[[Sequence[Stored]], None],
    ) -> None:
        self._context = context
        self._stored = stored
        self._store = store
        self._checked = (UNCHECKED, UNCHECKED)
        """The topics' version and the group's epoch when the topics were last compared."""
        self._scanned: dict[str, int] = {}
        """For each regular expression, the topics' version when its last scan began."""
        self._scans: dict[str, Scan] = {}
        self._is_assigning = False
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True
        self._context.journal.cancel(self)
        self._context.journal.cancel((self, "targets"))

    def assignor(self) -> str:
        """The assignor that most members ask for."""
        return self._winner(self._votes())

    def changes_assignor(self, old: MemberValue, new: MemberValue) -> bool:
        """Whether this change of a member, which is not stored yet, changes the assignor."""
        if old.assignor == new.assignor:
            return False
        votes = self._votes() - Counter([old.assignor]) + Counter([new.assignor])
        return self._winner(votes) != self.assignor()

    def _votes(self) -> Counter[str | None]:
        return Counter(member.assignor for member in self._stored.members.values())

    def _winner(self, votes: Counter[str | None]) -> str:
        offered = self._context.environment.settings[CONSUMER_ASSIGNORS] or ("uniform",)
        return max(offered, key=votes.__getitem__)

    def topic_ids(self, member: MemberValue) -> frozenset[bytes]:
        topics = self._context.environment.image.topics
        names = self._stored.topics_of(member)
        return frozenset(topics[name].id for name in names if name in topics)

    def refresh(self, *, at_once: bool = False) -> None:
        stored = self._stored
        if self._checked != (self._context.topics_version, stored.epoch):
            self.drop_unused_regexes()
            self._notice_topics()
            self._checked = (self._context.topics_version, stored.epoch)
        if stored.epoch > stored.target_epoch and not self._is_assigning:
            since_ms = self._context.journal.wall_ms() - stored.target_timestamp
            interval_ms = self._context.setting(stored.id, GROUP_ASSIGNMENT_INTERVAL_MS)
            if at_once or not stored.targets or not 0 <= since_ms < interval_ms:
                self._assign()

    def empty_target(self, epoch: int) -> Stored:
        """The record that says when the last member left, which starts the offsets' retention."""
        return self._target_epoch(epoch)

    def _notice_topics(self) -> None:
        import hashlib  # Only a broker with a consumer group pays for this import.

        stored, topics = self._stored, self._context.environment.image.topics
        digest = hashlib.blake2b(digest_size=8)
        for name in stored.topics():
            if name in topics:
                digest.update(topics[name].id + len(topics[name].partitions).to_bytes(4))
        topics_hash = int.from_bytes(digest.digest(), signed=True)
        if topics_hash != stored.topics_hash:
            self._store([self._outdate_target(topics_hash)])

    def _outdate_target(self, topics_hash: int | None = None) -> Stored:
        # An assignor that is running has not seen this change, so it needs an epoch of its own.
        return self._stored.next_epoch(topics_hash, if_assigned=not self._is_assigning)

    def _assign(self) -> None:
        stored, topics = self._stored, self._context.environment.image.topics
        ids = {name: topics[name].id for name in stored.topics() if name in topics}
        sizes = {topic_id: len(topics[name].partitions) for name, topic_id in ids.items()}
        # Stored values are replaced and never changed, so a thread can read shallow copies.
        members, targets = stored.members.copy(), stored.targets.copy()
        matches, assignor = stored.regex_topics.copy(), ASSIGNORS[self.assignor()]

        def assign() -> dict[str, list[PartitionKey]]:
            subscribers = []
            for member_id, member in members.items():
                names = member.topics + matches.get(member.regex or "", [])
                read = frozenset(ids[name] for name in names if name in ids)
                previous = targets.get(member_id, ())
                subscribers.append(Subscriber(member_id, member.instance_id, read, previous))
            assigned = assignor(subscribers, sizes)
            subscribed = set[bytes]().union(*(subscriber.topics for subscriber in subscribers))
            assert sum(map(len, assigned.values())) == sum(sizes[topic] for topic in subscribed), (
                "EVERY_PARTITION_HAS_ONE_TARGET"
            )
            return {key: sorted(target) for key, target in assigned.items()}

        if sum(sizes.values()) + len(members) * (1 + len(ids) // 4) <= MAX_INLINE_WORK:
            records = [
                stored.target_record(member_id, target)
                for member_id, target in assign().items()
                if target != targets.get(member_id)
            ]
            self._store([*records, self._target_epoch(stored.epoch)])
        else:
            self._is_assigning = True
            self._context.journal.compute(assign, partial(self._on_assigned, stored.epoch))

    def _on_assigned(self, epoch: int, targets: Mapping[str, list[PartitionKey]]) -> None:
        if not self._is_stopped:
            store = partial(self._store_targets, epoch, targets)
            work_in_steps(self._context.journal, (self, "targets"), store)

    def _store_targets(
        self, epoch: int, targets: Mapping[str, list[PartitionKey]]
    ) -> Iterator[int]:
        stored = self._stored
        for member_id, target in targets.items():
            if member_id in stored.members and target != stored.targets.get(member_id):
                self._store([stored.target_record(member_id, target)])
                yield 10
            yield 1 + len(target) // 4
        # A static member that came back under a new id has a stale target, in the same epoch.
        is_whole = stored.epoch > epoch or stored.members.keys() <= targets.keys()
        if is_whole and epoch > stored.target_epoch:
            self._store([self._target_epoch(epoch)])
        self._is_assigning = False

    def _target_epoch(self, epoch: int) -> Stored:
        done = TargetEpochValue(epoch, self._context.journal.wall_ms())
        return Stored(TargetEpochKey(self._stored.id), done)

    def drop_unused_regexes(self) -> None:
        stored = self._stored
        unused = [regex for regex in stored.regex_topics if regex not in stored.regex_subscribers]
        self._store([Stored(RegexKey(stored.id, regex)) for regex in unused])
        for regex in self._scanned.keys() - stored.regex_subscribers.keys():
            del self._scanned[regex]

    def resolve_regex(self, regex: str, may_describe: Callable[[str], bool]) -> None:
        """Match a member's expression against the topics, unless that is up to date.

        As in Kafka, the group keeps one list of matches for each expression, and it holds only
        the topics that the member whose heartbeat began the scan may describe.
        """
        stored, version = self._stored, self._context.topics_version
        if self._scanned.get(regex) != version and regex not in self._scans:
            self._scans[regex] = Scan(regex, self._context.environment.image.topics, may_describe)
            self._scanned[regex] = version
        if stored.topic_subscribers and self._scans.keys() - stored.regex_topics.keys():
            # As in Kafka, named topics are handed out before a new expression's matches.
            self._context.journal.schedule(self, 0, self._scan)
        else:
            self._scan()

    def _scan(self) -> None:
        """Go on with the oldest scan, and leave the rest for later turns."""
        if not self._scans:
            return
        stored, journal = self._stored, self._context.journal
        regex, scan = next(iter(self._scans.items()))
        if regex in stored.regex_subscribers and scan.advance():
            matches = sorted(scan.matches)
            if matches != stored.regex_topics.get(regex):
                value = RegexValue(
                    matches, self._context.environment.image.position, journal.wall_ms()
                )
                self._store([Stored(RegexKey(stored.id, regex), value), self._outdate_target()])
            del self._scans[regex]
        elif regex not in stored.regex_subscribers:
            del self._scans[regex]
        if self._scans:
            journal.schedule(self, 0, self._scan)
