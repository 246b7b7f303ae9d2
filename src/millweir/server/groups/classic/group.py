"""Classic group: its members, and the rebalance that moves it from one generation to the next.

    Empty ──join──> PreparingRebalance ──all joined, or timeout──> CompletingRebalance
      ^               │      ^    ^                                    │        │
      └──no members───┘      │    └──────a member comes or goes────────┘   leader syncs
                             └───────────a member comes or goes─────────── Stable

The group is stored when it becomes Stable or Empty, and when a static member changes its id. A
new coordinator starts from that record, and members of a later generation join again.

Invariants, asserted on each of the `TRANSITIONS`:
- A_GROUP_IS_EMPTY_ONLY_WITHOUT_MEMBERS.
- THE_LEADER_IS_A_MEMBER, once the members have joined.
- A_REQUEST_WAITS_ONLY_IN_ITS_PHASE: a JoinGroup while preparing, a SyncGroup while completing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError, MalformedMessage
from millweir.protocol.framing import decode_body
from millweir.protocol.messages.consumer_protocol import ConsumerProtocolSubscription
from millweir.protocol.messages.join_group import JoinGroupResponse, JoinGroupResponseMember
from millweir.protocol.messages.sync_group import SyncGroupResponse
from millweir.server.coordination import work_in_steps
from millweir.server.groups.classic.member import ClassicMember, join_refusal, stored_size
from millweir.server.groups.context import Committer, GroupContext
from millweir.server.groups.stored import ClassicKey, ClassicValue, Stored, StoredClassicMember
from millweir.server.metadata.settings.groups import INITIAL_REBALANCE_DELAY_MS, MAX_SIZE

EMPTY = "Empty"
PREPARING = "PreparingRebalance"
COMPLETING = "CompletingRebalance"
STABLE = "Stable"
TRANSITIONS = {
    EMPTY: (PREPARING,),
    PREPARING: (COMPLETING, EMPTY),
    COMPLETING: (STABLE, PREPARING),
    STABLE: (PREPARING,),
}

CONSUMER_PROTOCOL_TYPE = "consumer"
NEW_MEMBER_TIMEOUT_MS = 5 * 60 * 1000
"""A member's first join may wait this long. It cannot heartbeat until it is answered."""
MAX_PENDING_MEMBERS = 10_000
MAX_TOPICS_READ = 30_000
"""A member that names more topics counts as subscribed to all of them."""


class ClassicGroup:
    type = "classic"

    def __init__(
        self, context: GroupContext, group_id: str, stored: ClassicValue | None = None
    ) -> None:
        self.context = context
        self.id = group_id
        self.stored = stored
        value = stored or ClassicValue(state_timestamp=context.journal.wall_ms())
        self.protocol_type = value.protocol_type
        self.protocol = value.protocol
        self.generation = value.generation
        self.leader = value.leader
        self.state = STABLE if value.members else EMPTY
        self.state_timestamp = value.state_timestamp
        self.members: dict[str, ClassicMember] = {}
        self.instances: dict[str, ClassicMember] = {}
        self.pending_members: dict[str, None] = {}
        """Member ids that were sent with MEMBER_ID_REQUIRED, and have yet to join."""
        self.supported_protocols: Counter[str] = Counter()
        """How many members support each protocol."""
        self.size = 0
        """The sum of its members' `stored_size`."""
        self._unsynced: dict[str, None] = {}
        self._topics: frozenset[str] | None = None
        self._in_initial_delay = False
        self._has_new_members = False
        for member in value.members:
            self._add(_restore(member, value.protocol or ""))
        if not self.members and self.protocol_type == CONSUMER_PROTOCOL_TYPE:
            self._topics = frozenset()

    # The `Group` protocol.

    @property
    def is_empty(self) -> bool:
        return self.state == EMPTY

    @property
    def member_count(self) -> int:
        return len(self.members)

    @property
    def subscribed_topics(self) -> Collection[str]:
        return self._topics or ()

    def start(self) -> None:
        self._read_subscriptions()
        for member in self.members.values():
            if not member.is_new:
                self.keep_alive(member)
        if len(self.members) > self.context.environment.settings[MAX_SIZE]:
            self.rebalance()

    def stop(self) -> None:
        for member in self.members.values():
            member.refuse(ErrorCode.REBALANCE_IN_PROGRESS)
        for member_id in (*self.members, *self.pending_members):
            self.context.journal.cancel((self, "session", member_id))
        for timer in ("join", "sync", "store", "topics"):
            self.context.journal.cancel((self, timer))

    def tombstones(self) -> list[Stored]:
        return [Stored(ClassicKey(self.id))]

    def validate_commit(
        self,
        committer: Committer,
        partitions: Iterable[tuple[bytes, int]],
        version: int,
        transactional: bool,
    ) -> None:
        member_id, instance_id, generation = committer
        if generation < 0 and self.state == EMPTY:
            return
        if generation < 0 and not member_id and instance_id is None:
            # Transactional commits before version 3 cannot name a member.
            if not transactional:
                raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
            return
        member = self.current_member(member_id, instance_id, generation)
        if not transactional:
            if self.state == COMPLETING:
                raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
            self.keep_alive(member)

    def validate_fetch(self, member_id: str | None, epoch: int) -> None:
        """Anyone may read a classic group's offsets."""

    def validate_offset_deletion(self) -> None:
        if self.state != EMPTY and self.protocol_type != CONSUMER_PROTOCOL_TYPE:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)

    def is_subscribed_to(self, topic: str) -> bool:
        if self._topics is None:
            return self.protocol_type == CONSUMER_PROTOCOL_TYPE
        return topic in self._topics

    def unused_since(self, commit_timestamp: int) -> int | None:
        if not self.protocol_type:
            return commit_timestamp
        if self.state == EMPTY:
            # An admin tool may have committed since the last member left.
            return max(self.state_timestamp, commit_timestamp)
        return commit_timestamp if self.state == STABLE and self._topics is not None else None

    # Members.

    def member(self, member_id: str, instance_id: str | None) -> ClassicMember:
        found = self.members.get(member_id)
        if instance_id is not None:
            found = self.instances.get(instance_id)
            if found is not None and found.id != member_id:
                raise KafkaError(ErrorCode.FENCED_INSTANCE_ID)
        if found is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        return found

    def current_member(
        self, member_id: str, instance_id: str | None, generation: int
    ) -> ClassicMember:
        member = self.member(member_id, instance_id)
        if generation != self.generation:
            raise KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return member

    def add_pending(self, member_id: str, timeout_ms: int) -> None:
        if len(self.pending_members) >= MAX_PENDING_MEMBERS:
            self.remove_pending(next(iter(self.pending_members)))
        self.pending_members[member_id] = None
        expire = partial(self.remove_pending, member_id)
        self.context.journal.schedule((self, "session", member_id), timeout_ms, expire)

    def remove_pending(self, member_id: str) -> None:
        del self.pending_members[member_id]
        self.context.journal.cancel((self, "session", member_id))
        self._complete_join_if_ready()

    def add(self, member: ClassicMember, protocol_type: str) -> None:
        if not self.members:
            self.protocol_type = protocol_type
        self.leader = self.leader or member.id
        self.pending_members.pop(member.id, None)
        self._has_new_members = True
        self._add(member)
        self.keep_alive(member, NEW_MEMBER_TIMEOUT_MS)

    def set_protocols(self, member: ClassicMember, protocols: dict[str, bytes]) -> None:
        self.supported_protocols -= Counter(member.protocols.keys())
        self.supported_protocols.update(protocols.keys())
        self.size += stored_size(protocols) - stored_size(member.protocols)
        member.protocols = protocols

    def rename(self, member: ClassicMember, member_id: str) -> None:
        """Give a static member's place to its new incarnation, and fence the old one."""
        member.refuse(ErrorCode.FENCED_INSTANCE_ID)
        self.context.journal.cancel((self, "session", member.id))
        self._unsynced.pop(member.id, None)
        if self.leader == member.id:
            self.leader = member_id
        del self.members[member.id]
        member.id = member_id
        self.members[member_id] = member
        self.keep_alive(member)

    def remove(self, member: ClassicMember) -> None:
        member.answer_join(join_refusal(ErrorCode.UNKNOWN_MEMBER_ID, ""))
        member.refuse(ErrorCode.UNKNOWN_MEMBER_ID)
        self.context.journal.cancel((self, "session", member.id))
        self.set_protocols(member, {})
        self._unsynced.pop(member.id, None)
        del self.members[member.id]
        if member.instance_id is not None:
            del self.instances[member.instance_id]
        if self.leader == member.id:
            self.leader = next(iter(self.members), None)

    def keep_alive(self, member: ClassicMember, timeout_ms: int | None = None) -> None:
        self.context.journal.schedule(
            (self, "session", member.id),
            member.session_timeout_ms if timeout_ms is None else timeout_ms,
            partial(self._expire_session, member),
        )

    def _add(self, member: ClassicMember) -> None:
        self.members[member.id] = member
        self.supported_protocols.update(member.protocols.keys())
        self.size += stored_size(member.protocols)
        if member.instance_id is not None:
            self.instances[member.instance_id] = member

    def _expire_session(self, member: ClassicMember) -> None:
        # A member that waits for us cannot heartbeat. Its session starts again with our answer.
        if member.is_new or (member.joining is None and member.syncing is None):
            self.remove(member)
            self.rebalance()

    # The join phase.

    def rebalance(self) -> None:
        """Start a rebalance, or see whether the one under way is ready."""
        if self.state != PREPARING:
            self._prepare()
        self._complete_join_if_ready()

    def join_answer(self, member: ClassicMember) -> JoinGroupResponse:
        listed = self.members.values() if member.id == self.leader else ()
        return JoinGroupResponse(
            generation_id=self.generation,
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            leader=self.leader or "",
            member_id=member.id,
            members=[
                JoinGroupResponseMember(other.id, other.instance_id, self.subscription(other))
                for other in listed
            ],
        )

    def subscription(self, member: ClassicMember) -> bytes:
        return member.protocols.get(self.protocol or "", b"")

    def _rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.members.values()), default=0)

    def _enter(self, state: str) -> None:
        assert state in TRANSITIONS[self.state], f"TRANSITIONS has no {self.state} to {state}"
        if state == EMPTY:
            assert not (self.members or self.size), "A_GROUP_IS_EMPTY_ONLY_WITHOUT_MEMBERS"
        elif state != PREPARING:
            assert self.leader in self.members, "THE_LEADER_IS_A_MEMBER"
        if state != COMPLETING:
            assert not any(
                member.syncing if state == PREPARING else member.joining
                for member in self.members.values()
            ), "A_REQUEST_WAITS_ONLY_IN_ITS_PHASE"
        self.state = state
        self.state_timestamp = self.context.journal.wall_ms()

    def _prepare(self) -> None:
        journal = self.context.journal
        self._answer_syncs(ErrorCode.REBALANCE_IN_PROGRESS)
        journal.cancel((self, "sync"))
        self._in_initial_delay = self.state == EMPTY
        self._enter(PREPARING)
        if self._in_initial_delay:
            self._delay_first_rebalance(self._rebalance_timeout_ms())
        else:
            journal.schedule((self, "join"), self._rebalance_timeout_ms(), self._complete_join)

    def _delay_first_rebalance(self, remaining_ms: int) -> None:
        """Hold an empty group's first rebalance for as long as more members keep coming."""
        delay_ms = min(self.context.environment.settings[INITIAL_REBALANCE_DELAY_MS], remaining_ms)
        self._has_new_members = False

        def decide() -> None:
            if self._has_new_members and 0 < delay_ms < remaining_ms:
                self._delay_first_rebalance(remaining_ms - delay_ms)
            else:
                self._complete_join()

        self.context.journal.schedule((self, "join"), max(delay_ms, 0), decide)

    def _complete_join_if_ready(self) -> None:
        if self.state != PREPARING or self._in_initial_delay or self.pending_members:
            return
        if all(member.joining is not None for member in self.members.values()):
            self._complete_join()

    def _complete_join(self) -> None:
        journal = self.context.journal
        journal.cancel((self, "join"))
        self._in_initial_delay = False
        # A static member keeps its place until its session ends.
        for member in list(self.members.values()):
            if member.joining is None and member.instance_id is None:
                self.remove(member)
        joined = [member for member in self.members.values() if member.joining is not None]
        if self.members and not joined:
            delay_ms = max(self._rebalance_timeout_ms(), 1000)
            journal.schedule((self, "join"), delay_ms, self._complete_join)
            return
        self.generation += 1
        if joined:
            self._start_generation(joined)
        else:
            self.protocol = None
            self._enter(EMPTY)
            self._read_subscriptions()
            self._store_empty()

    def _start_generation(self, joined: list[ClassicMember]) -> None:
        if not any(member.id == self.leader for member in joined):
            self.leader = joined[0].id
        self.protocol = elect_protocol(member.protocols for member in self.members.values())
        self._enter(COMPLETING)
        self._read_subscriptions()
        self._unsynced = dict.fromkeys(self.members)
        for member in self.members.values():
            member.is_new = False
            member.answer_join(self.join_answer(member))
            self.keep_alive(member)
        timeout_ms = self._rebalance_timeout_ms()
        self.context.journal.schedule((self, "sync"), timeout_ms, self._expire_sync)

    def _read_subscriptions(self) -> None:
        self._topics = None
        work_in_steps(self.context.journal, (self, "topics"), self._collect_topics)

    def _collect_topics(self) -> Iterator[int]:
        if self.protocol_type != CONSUMER_PROTOCOL_TYPE:
            return
        topics: set[str] = set()
        for subscription in [self.subscription(member) for member in self.members.values()]:
            # Every version opens with the topics, and version 0 holds little else.
            if int.from_bytes(subscription[2:6]) > MAX_TOPICS_READ:
                return
            try:
                named = decode_body(ConsumerProtocolSubscription, 0, subscription[2:]).topics
            except MalformedMessage:
                return
            topics.update(named)
            yield 1 + len(named) // 10
        self._topics = frozenset(topics)

    # The sync phase.

    def note_sync(self, member: ClassicMember) -> None:
        self._unsynced.pop(member.id, None)
        if not self._unsynced:
            self.context.journal.cancel((self, "sync"))

    def assign(self, assignments: Mapping[str, bytes]) -> None:
        """Store the leader's assignment and answer the members that wait for theirs."""
        value = self.snapshot()
        for stored in value.members:
            stored.assignment = assignments.get(stored.member_id, b"")
        try:
            self.store(value)
        except KafkaError as error:
            self._answer_syncs(error.code)
            self.rebalance()
            return
        for member in self.members.values():
            member.assignment = assignments.get(member.id, b"")
        self._enter(STABLE)
        self._answer_syncs(ErrorCode.NONE)

    def sync_answer(self, member: ClassicMember) -> SyncGroupResponse:
        return SyncGroupResponse(
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            assignment=member.assignment,
        )

    def _answer_syncs(self, code: ErrorCode) -> None:
        for member in self.members.values():
            if member.syncing is not None:
                refusal = SyncGroupResponse(error_code=code)
                member.answer_sync(refusal if code else self.sync_answer(member))
                self.keep_alive(member)

    def _expire_sync(self) -> None:
        if self._unsynced:
            for member_id in list(self._unsynced):
                self.remove(self.members[member_id])
            self.rebalance()

    # Storage.

    def snapshot(self) -> ClassicValue:
        members = [
            StoredClassicMember(
                member.id,
                member.instance_id,
                member.client_id,
                member.client_host,
                member.rebalance_timeout_ms,
                member.session_timeout_ms,
                self.subscription(member),
                member.assignment,
            )
            for member in self.members.values()
        ]
        now = self.context.journal.wall_ms()
        return ClassicValue(
            self.protocol_type, self.generation, self.protocol, self.leader, now, members
        )

    def store(self, value: ClassicValue) -> None:
        self.context.store([Stored(ClassicKey(self.id), value)])
        self.stored = value

    def _store_empty(self) -> None:
        def store() -> None:
            if self.state == EMPTY:
                self.store(self.snapshot())

        try:
            store()
        except KafkaError:
            # The members are gone even if the write is refused, so it is retried.
            self.context.journal.schedule((self, "store"), 0, store)


def elect_protocol(preferences: Iterable[Iterable[str]]) -> str | None:
    """Of the protocols that all members support, the one that most of them prefer."""
    lists = [list(names) for names in preferences]
    common = set.intersection(*map(set, lists))
    votes = Counter(next(name for name in names if name in common) for names in lists if common)
    return max(votes, key=votes.__getitem__, default=None)


def _restore(stored: StoredClassicMember, protocol: str) -> ClassicMember:
    return ClassicMember(
        stored.member_id,
        stored.instance_id,
        stored.client_id,
        stored.client_host,
        stored.rebalance_timeout_ms,
        stored.session_timeout_ms,
        {protocol: stored.subscription},
        stored.assignment,
    )
