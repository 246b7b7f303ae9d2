"""Consumer group (KIP-848): admits members, moves them to their targets and removes the dead.

    Empty ──join──> Assigning ──the assignor has run──> Reconciling ──all at their targets──> Stable
                        ^──────a member, subscription or topic changes───┴───────────────────────┘

The state is not stored: it follows from three epochs. Any such change raises the group epoch, the
target epoch catches up when the assignor has run, and each member's epoch as it reconciles. When
the last member leaves, the group is Empty again. `member_assignment` has one member's transitions.

Invariants:
- ONE_OWNER_PER_PARTITION: no two members hold a partition at once (asserted in `reconcile`).
- EVERY_PARTITION_HAS_ONE_TARGET, if any member subscribes to it (asserted in `target_assigner`).
- EVERY_WRITE_LEAVES_A_VALID_GROUP, so an operation may be refused between two of its writes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.groups.classic.group import CONSUMER_PROTOCOL_TYPE, ClassicGroup
from millweir.server.groups.consumer.member_assignment import (
    MemberState,
    advance,
    awaits_acknowledgement,
    check_transition,
    unsubscribe,
)
from millweir.server.groups.consumer.migration import downgrade
from millweir.server.groups.consumer.state import ConsumerGroupState
from millweir.server.groups.consumer.target_assigner import TargetAssigner
from millweir.server.groups.context import Committer, GroupContext
from millweir.server.groups.stored import ClassicKey, MemberKey, MemberValue, Stored
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.groups import CONSUMER_MAX_SIZE, GROUP_SESSION_TIMEOUT_MS

STATIC_LEAVE_EPOCH = -2
"""The epoch of a static member that has left. Its place is kept until its session ends."""
MEMBER_EPOCH_COMMITS_SINCE = 9
DEADLINES = ("session", "rebalance")


class ConsumerGroup:
    type = "consumer"
    protocol_type = CONSUMER_PROTOCOL_TYPE

    def __init__(self, context: GroupContext, stored: ConsumerGroupState) -> None:
        self.context = context
        self.stored = stored
        self.id = stored.id
        self.assigner = TargetAssigner(context, stored, self.store)
        self._deadlines: dict[tuple[str, str], None] = {}

    # The `Group` protocol.

    @property
    def state(self) -> str:
        return self.stored.state

    @property
    def is_empty(self) -> bool:
        return not self.stored.members

    @property
    def member_count(self) -> int:
        return len(self.stored.members)

    @property
    def subscribed_topics(self) -> Collection[str]:
        return self.stored.topics()

    def start(self) -> None:
        for member_id in self.stored.members:
            self.keep_alive(member_id)
            if self.stored.assignment_of(member_id).state is MemberState.UNREVOKED:
                self.start_rebalance_deadline(member_id)

    def stop(self) -> None:
        self.assigner.stop()
        for kind, member_id in list(self._deadlines):
            self.cancel_deadline(kind, member_id)

    def tombstones(self) -> list[Stored]:
        return self.stored.tombstones()

    def validate_commit(
        self,
        committer: Committer,
        partitions: Iterable[tuple[bytes, int]],
        version: int,
        transactional: bool,
    ) -> None:
        if (committer.epoch < 0 and self.is_empty) or (transactional and committer == Committer()):
            return
        member = self.member(committer.member_id)
        if not transactional and member.classic is None and version < MEMBER_EPOCH_COMMITS_SINCE:
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
        current = self.stored.assignment_of(committer.member_id)
        if committer.epoch == current.epoch:
            return
        # A commit that crossed a heartbeat is good for the partitions held ever since (KIP-1251).
        held = current.held
        if committer.epoch > current.epoch or not all(
            partition in held and held[partition] <= committer.epoch for partition in partitions
        ):
            raise _stale(member)

    def validate_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.member(member_id or "")
            if epoch != self.stored.assignment_of(member_id or "").epoch:
                raise _stale(member)

    def validate_offset_deletion(self) -> None:
        """The offsets of any topic that nobody subscribes to may be deleted."""

    def is_subscribed_to(self, topic: str) -> bool:
        stored = self.stored
        return topic in stored.topic_subscribers or any(
            stored.matches(regex, topic) for regex in stored.regex_subscribers
        )

    def unused_since(self, commit_timestamp: int) -> int | None:
        # When a group has emptied, the time of its target assignment is when the last member left.
        return max(commit_timestamp, self.stored.target_timestamp if self.is_empty else 0)

    # Members.

    def store(self, records: Sequence[Stored]) -> None:
        self.context.store(records)
        for record in records:
            self.stored.apply(record)

    def member(self, member_id: str, instance_id: str | None = None) -> MemberValue:
        if instance_id is not None:
            owner = self.stored.instances.get(instance_id)
            if owner is None:
                message = f"Instance id {instance_id[:1000]} is unknown."
                raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
            if owner != member_id:
                raise KafkaError(
                    ErrorCode.FENCED_INSTANCE_ID,
                    f"Static member {member_id[:1000]} with instance id {instance_id[:1000]} was "
                    f"fenced by member {owner[:1000]}.",
                )
        member = self.stored.members.get(member_id)
        if member is None:
            message = f"Member {member_id[:1000]} is not a member of group {self.id[:1000]}."
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
        return member

    def check_room(self, member_id: str, instance_id: str | None) -> None:
        limit = self.context.environment.settings[CONSUMER_MAX_SIZE]
        known = member_id in self.stored.members or instance_id in self.stored.instances
        if not known and len(self.stored.members) >= limit:
            raise KafkaError(
                ErrorCode.GROUP_MAX_SIZE_REACHED,
                f"The consumer group has reached its maximum capacity of {limit} members.",
            )

    def update(self, member_id: str, member: MemberValue) -> bool:
        """Add or change a member. Returns whether what it subscribes to changed."""
        old = self.stored.members.get(member_id)
        resubscribed = old is None or (old.topics, old.regex) != (member.topics, member.regex)
        if resubscribed and member.regex:
            self.assigner.drop_unused_regexes()  # A departed member's matches are stale.
        if member != old:
            records = [Stored(MemberKey(self.id, member_id), member)]
            if resubscribed or (old is not None and self.assigner.changes_assignor(old, member)):
                records.append(self.stored.next_epoch())
            self.store(records)
        self.keep_alive(member_id)
        return resubscribed

    def replace_static_member(self, old_id: str, new_id: str) -> None:
        """Give a static member's place and partitions to its new incarnation."""
        stored = self.stored
        current = stored.assignment_of(old_id)
        current = current._replace(
            epoch=0, previous_epoch=0, assigned=dict.fromkeys(current.assigned, 0)
        )
        self.store(
            [
                *stored.member_tombstones(old_id),
                Stored(MemberKey(self.id, new_id), stored.members[old_id]),
                stored.target_record(new_id, stored.targets.get(old_id, ())),
                stored.assignment_record(new_id, current),
            ]
        )
        self._cancel_deadlines(old_id)
        self.keep_alive(new_id)

    def reconcile(
        self,
        member_id: str,
        owned: Collection[PartitionKey] | None,
        resubscribed: bool,
        *,
        is_join: bool,
    ) -> None:
        """Move the member one step towards its target."""
        stored = self.stored
        if stored.is_reconciled(member_id) and not resubscribed:
            return
        # The target may be older than the subscription.
        topics = self.assigner.topic_ids(stored.members[member_id])
        target = dict.fromkeys(
            partition for partition in stored.targets.get(member_id, ()) if partition[0] in topics
        )
        old = stored.assignment_of(member_id)
        if not is_join and awaits_acknowledgement(old, target, owned, topics):
            self.start_rebalance_deadline(member_id)
            return
        epoch, owners = stored.target_epoch, stored.owners
        new = advance(old, target, epoch, owned, lambda s: s not in owners, may_lag=not is_join)
        if resubscribed and new.revoking:
            new = unsubscribe(new, topics)
        if new != old:
            check_transition(old, new, epoch)
            assert all(owners.get(each, member_id) == member_id for each in new.held), (
                "ONE_OWNER_PER_PARTITION"
            )
            self.store([stored.assignment_record(member_id, new)])
            self.cancel_deadline("rebalance", member_id)
            if new.state is MemberState.UNREVOKED:
                self.start_rebalance_deadline(member_id)

    def leave_temporarily(self, member_id: str) -> None:
        current = self.stored.assignment_of(member_id)._replace(
            epoch=STATIC_LEAVE_EPOCH, revoking={}
        )
        self.store([self.stored.assignment_record(member_id, current)])
        self.cancel_deadline("rebalance", member_id)

    def remove(self, member_ids: Collection[str]) -> None:
        stored = self.stored
        if self.downgrade([member for member in stored.members if member not in member_ids]):
            return
        records = [record for member in member_ids for record in stored.member_tombstones(member)]
        records.append(stored.next_epoch())
        if len(member_ids) == len(stored.members):
            records.append(self.assigner.empty_target(stored.epoch + 1))
        self.store(records)
        for member_id in member_ids:
            self._cancel_deadlines(member_id)

    def downgrade(self, staying: list[str]) -> ClassicGroup | None:
        """Become a classic group that is rebalancing, if those who stay are all classic."""
        value = downgrade(self.context, self.stored, staying)
        if value is None:
            return None
        self.context.store([*self.tombstones(), Stored(ClassicKey(self.id), value)])
        classic = ClassicGroup(self.context, self.id, value)
        self.context.replace(classic)
        classic.start()
        classic.rebalance()
        return classic

    # Deadlines. A member that misses one is removed.

    def keep_alive(self, member_id: str) -> None:
        classic = self.stored.members[member_id].classic
        if classic is None:
            timeout_ms = self.context.setting(self.id, GROUP_SESSION_TIMEOUT_MS)
        else:
            timeout_ms = classic.session_timeout_ms
        self._set_deadline("session", member_id, timeout_ms)

    def start_rebalance_deadline(self, member_id: str) -> None:
        """Start the member's rebalance timeout, unless it is running already."""
        if ("rebalance", member_id) not in self._deadlines:
            timeout_ms = self.stored.members[member_id].rebalance_timeout_ms
            self._set_deadline("rebalance", member_id, timeout_ms)

    def cancel_deadline(self, kind: str, member_id: str) -> None:
        self._deadlines.pop((kind, member_id), None)
        self.context.journal.cancel((self, kind, member_id))

    def _set_deadline(self, kind: str, member_id: str, timeout_ms: int) -> None:
        self._deadlines[kind, member_id] = None
        expire = partial(self.remove, [member_id])
        self.context.journal.schedule((self, kind, member_id), max(timeout_ms, 0), expire)

    def _cancel_deadlines(self, member_id: str) -> None:
        for kind in DEADLINES:
            self.cancel_deadline(kind, member_id)


def _stale(member: MemberValue) -> KafkaError:
    classic = member.classic is not None
    return KafkaError(ErrorCode.ILLEGAL_GENERATION if classic else ErrorCode.STALE_MEMBER_EPOCH)
