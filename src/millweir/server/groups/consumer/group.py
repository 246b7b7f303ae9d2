"""A live consumer group: admits members, moves them to their targets and removes the dead.

Each write leaves a group that is whole, so an operation may be refused between two of them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.groups.classic.group import CONSUMER_PROTOCOL_TYPE, ClassicGroup
from millweir.server.groups.consumer.member_assignment import (
    MemberState,
    Slot,
    advance,
    must_take_up_first,
    unsubscribe,
)
from millweir.server.groups.consumer.migration import downgrade
from millweir.server.groups.consumer.state import ConsumerGroupState
from millweir.server.groups.consumer.target_assigner import TargetAssigner
from millweir.server.groups.context import Committer, GroupContext
from millweir.server.groups.stored import ClassicKey, MemberKey, MemberValue, Stored
from millweir.server.metadata.settings.groups import CONSUMER_MAX_SIZE, GROUP_SESSION_TIMEOUT_MS

AWAY_EPOCH = -2
"""That of a static member which has left and whose place is kept until its session ends."""
MEMBER_EPOCH_COMMITS_SINCE = 9
DEADLINES = ("session", "rebalance")


class ConsumerGroup:
    type = "consumer"
    protocol_type = CONSUMER_PROTOCOL_TYPE

    def __init__(self, context: GroupContext, roster: ConsumerGroupState) -> None:
        self.context = context
        self.roster = roster
        self.id = roster.id
        self.planner = TargetAssigner(context, roster, self.store)
        self._deadlines: dict[tuple[str, str], None] = {}

    # As a group of any kind.

    @property
    def state(self) -> str:
        return self.roster.state

    @property
    def is_empty(self) -> bool:
        return not self.roster.members

    @property
    def member_count(self) -> int:
        return len(self.roster.members)

    @property
    def subscribed_topics(self) -> Collection[str]:
        return self.roster.topics()

    def start(self) -> None:
        for member_id in self.roster.members:
            self.keep_alive(member_id)
            if self.roster.holding(member_id).phase is MemberState.UNREVOKED:
                self.expect_rebalance(member_id)

    def retire(self) -> None:
        self.planner.stop()
        for kind, member_id in list(self._deadlines):
            self.lift_deadline(kind, member_id)

    def tombstones(self) -> list[Stored]:
        return self.roster.tombstones()

    def admit_commit(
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
        holding = self.roster.holding(committer.member_id)
        if committer.epoch == holding.epoch:
            return
        # A commit that crossed a heartbeat is good for the partitions held ever since (KIP-1251).
        held = holding.held
        if committer.epoch > holding.epoch or not all(
            slot in held and held[slot] <= committer.epoch for slot in partitions
        ):
            raise _stale(member)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.member(member_id or "")
            if epoch != self.roster.holding(member_id or "").epoch:
                raise _stale(member)

    def admit_offset_deletion(self) -> None:
        """The offsets of any topic that it does not read may go."""

    def reads(self, topic: str) -> bool:
        roster = self.roster
        return topic in roster.topic_readers or any(
            roster.matches(regex, topic) for regex in roster.regex_readers
        )

    def unused_since(self, commit_timestamp: int) -> int | None:
        # When a group has emptied, the time of its target assignment is when the last member left.
        return max(commit_timestamp, self.roster.target_timestamp if self.is_empty else 0)

    # Members.

    def store(self, records: Sequence[Stored]) -> None:
        self.context.store(records)
        for record in records:
            self.roster.apply(record)

    def member(self, member_id: str, instance_id: str | None = None) -> MemberValue:
        if instance_id is not None:
            owner = self.roster.instances.get(instance_id)
            if owner is None:
                message = f"Instance id {instance_id[:1000]} is unknown."
                raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
            if owner != member_id:
                raise KafkaError(
                    ErrorCode.FENCED_INSTANCE_ID,
                    f"Static member {member_id[:1000]} with instance id {instance_id[:1000]} was "
                    f"fenced by member {owner[:1000]}.",
                )
        member = self.roster.members.get(member_id)
        if member is None:
            message = f"Member {member_id[:1000]} is not a member of group {self.id[:1000]}."
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
        return member

    def check_room(self, member_id: str, instance_id: str | None) -> None:
        limit = self.context.host.settings[CONSUMER_MAX_SIZE]
        known = member_id in self.roster.members or instance_id in self.roster.instances
        if not known and len(self.roster.members) >= limit:
            raise KafkaError(
                ErrorCode.GROUP_MAX_SIZE_REACHED,
                f"The consumer group has reached its maximum capacity of {limit} members.",
            )

    def update(self, member_id: str, member: MemberValue) -> bool:
        """Add or change a member. Returns whether what it subscribes to changed."""
        old = self.roster.members.get(member_id)
        resubscribed = old is None or (old.topics, old.regex) != (member.topics, member.regex)
        if resubscribed and member.regex:
            self.planner.drop_unused_regexes()  # What a member that has left matched is stale.
        if member != old:
            records = [Stored(MemberKey(self.id, member_id), member)]
            if resubscribed or (old is not None and self.planner.is_swayed(old, member)):
                records.append(self.roster.next_epoch())
            self.store(records)
        self.keep_alive(member_id)
        return resubscribed

    def succeed(self, old_id: str, new_id: str) -> None:
        """Give a static member's place and partitions to its new incarnation."""
        roster = self.roster
        holding = roster.holding(old_id)
        holding = holding._replace(
            epoch=0, previous_epoch=0, assigned=dict.fromkeys(holding.assigned, 0)
        )
        self.store(
            [
                *roster.member_tombstones(old_id),
                Stored(MemberKey(self.id, new_id), roster.members[old_id]),
                roster.target_record(new_id, roster.targets.get(old_id, ())),
                roster.holding_record(new_id, holding),
            ]
        )
        self._forget(old_id)
        self.keep_alive(new_id)

    def reconcile(
        self, member_id: str, owned: Collection[Slot] | None, resubscribed: bool, *, is_join: bool
    ) -> None:
        """Move the member one step towards its target."""
        roster = self.roster
        if roster.is_settled(member_id) and not resubscribed:
            return
        # The target may be older than the subscription.
        topics = self.planner.topic_ids(roster.members[member_id])
        target = dict.fromkeys(
            slot for slot in roster.targets.get(member_id, ()) if slot[0] in topics
        )
        old = roster.holding(member_id)
        if not is_join and must_take_up_first(old, target, owned, topics):
            self.expect_rebalance(member_id)
            return
        epoch, holders = roster.target_epoch, roster.holders
        new = advance(old, target, epoch, owned, lambda s: s not in holders, may_lag=not is_join)
        if resubscribed and new.revoking:
            new = unsubscribe(new, topics)
        if new != old:
            self.store([roster.holding_record(member_id, new)])
            self.lift_deadline("rebalance", member_id)
            if new.phase is MemberState.UNREVOKED:
                self.expect_rebalance(member_id)

    def step_away(self, member_id: str) -> None:
        holding = self.roster.holding(member_id)._replace(epoch=AWAY_EPOCH, revoking={})
        self.store([self.roster.holding_record(member_id, holding)])
        self.lift_deadline("rebalance", member_id)

    def remove(self, member_ids: Collection[str]) -> None:
        roster = self.roster
        if self.downgrade([member for member in roster.members if member not in member_ids]):
            return
        records = [record for member in member_ids for record in roster.member_tombstones(member)]
        records.append(roster.next_epoch())
        if len(member_ids) == len(roster.members):
            records.append(self.planner.empty_target(roster.epoch + 1))
        self.store(records)
        for member_id in member_ids:
            self._forget(member_id)

    def downgrade(self, staying: list[str]) -> ClassicGroup | None:
        """Become a classic group that is rebalancing, if those who stay are all classic."""
        value = downgrade(self.context, self.roster, staying)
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
        classic = self.roster.members[member_id].classic
        if classic is None:
            timeout_ms = self.context.setting(self.id, GROUP_SESSION_TIMEOUT_MS)
        else:
            timeout_ms = classic.session_timeout_ms
        self._set_deadline("session", member_id, timeout_ms)

    def expect_rebalance(self, member_id: str) -> None:
        """Start the time that the member has for its next step, unless that is running."""
        if ("rebalance", member_id) not in self._deadlines:
            timeout_ms = self.roster.members[member_id].rebalance_timeout_ms
            self._set_deadline("rebalance", member_id, timeout_ms)

    def lift_deadline(self, kind: str, member_id: str) -> None:
        self._deadlines.pop((kind, member_id), None)
        self.context.journal.cancel((self, kind, member_id))

    def _set_deadline(self, kind: str, member_id: str, timeout_ms: int) -> None:
        self._deadlines[kind, member_id] = None
        expire = partial(self.remove, [member_id])
        self.context.journal.schedule((self, kind, member_id), max(timeout_ms, 0), expire)

    def _forget(self, member_id: str) -> None:
        for kind in DEADLINES:
            self.lift_deadline(kind, member_id)


def _stale(member: MemberValue) -> KafkaError:
    classic = member.classic is not None
    return KafkaError(ErrorCode.ILLEGAL_GENERATION if classic else ErrorCode.STALE_MEMBER_EPOCH)
