"""Members that join, leave and vanish from one group, by the classic protocol or by KIP-848.

The group must never give one partition to two members, and must settle once the faults stop.
"""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.consumer_group_heartbeat import (
    ConsumerGroupHeartbeatRequest,
    RequestTopicPartitions,
)
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from millweir.protocol.messages.join_group import JoinGroupRequest, JoinGroupRequestProtocol
from millweir.protocol.messages.sync_group import SyncGroupRequest, SyncGroupRequestAssignment
from millweir.server.tasks import sleep
from tests.system.simulation import requests
from tests.system.simulation.requests import NONE
from tests.system.simulation.violation import Invariant
from tests.system.simulation.workloads import Workload

TOPIC = GROUP = "shared"
PARTITIONS = 3
MEMBERS = 3
SESSION_MS = 2000
HEARTBEAT_MS = 400
JOIN_TIMEOUT_MS = SESSION_MS + 2000

_REJOIN = (ErrorCode.REBALANCE_IN_PROGRESS, ErrorCode.ILLEGAL_GENERATION)
_EVICTED = (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH)


class _Member:
    def __init__(self, client):
        self.client = client
        self.id = ""
        self.epoch = 0
        """Or the generation; 0 while it is not in the group."""
        self.owned = ()
        self.confirmed_at = -1.0
        """When it sent the last heartbeat that was accepted."""
        self.lives = 0


class Groups(Workload):
    def configure(self):
        self.settings |= requests.SMALL_OFFSETS_TOPIC | {
            "group.initial.rebalance.delay.ms": "50",
            "group.min.session.timeout.ms": str(SESSION_MS),
            "group.consumer.min.session.timeout.ms": str(SESSION_MS),
            "group.consumer.session.timeout.ms": str(SESSION_MS),
            "group.consumer.min.heartbeat.interval.ms": str(HEARTBEAT_MS),
            "group.consumer.heartbeat.interval.ms": str(HEARTBEAT_MS),
        }
        self._step = self.random.choice((self._step_classic, self._step_consumer))
        self._members = [_Member(self.client()) for _ in range(MEMBERS)]
        self._owners = {}
        self._last_fault_at = 0.0

    async def prepare(self):
        client = self.client()
        await requests.create_topic(client, TOPIC, PARTITIONS)
        await client.coordinator(GROUP)

    async def work(self):
        await self.together(*map(self._take_part, self._members))

    async def _take_part(self, member):
        clock = self.world.clock
        while not self._has_settled():
            if not self.world.calm:
                self._last_fault_at = clock.now
                if self.random.random() < 0.03:
                    member.client.disconnect()
                    member.id, member.epoch, member.owned = "", 0, ()
            await self._step(member)
            await member.client.rest(HEARTBEAT_MS) if member.epoch else await sleep(clock, 10)

    def _has_settled(self):
        owned = sorted(index for member in self._members for index in member.owned)
        return (
            self.world.calm
            and owned == list(range(PARTITIONS))
            and all(
                each.owned and each.confirmed_at > self._last_fault_at for each in self._members
            )
        )

    def _own(self, member, indexes):
        member.owned = tuple(indexes)
        for index in member.owned:
            owner = self._owners.setdefault((member.epoch, index), member.id)
            Invariant.A_PARTITION_HAS_ONE_OWNER.require(
                owner == member.id,
                f"{TOPIC}-{index} went to {owner} and to {member.id} in epoch {member.epoch}",
            )

    async def _ask(self, member, request, version, *expected, timeout_ms=1500):
        """The reply if it has no error. After any other, the member is ready to try again."""
        client = member.client
        node_id, sent_at = await client.coordinator(GROUP), self.world.clock.now
        response = await client.send(node_id, request, version, timeout_ms)
        code = response and response.error_code
        if not await client.accepts(code, NONE, *_REJOIN, *_EVICTED, *expected):
            return None
        if code in _REJOIN + _EVICTED:
            member.epoch, member.owned = 0, ()
            member.id = "" if code == ErrorCode.UNKNOWN_MEMBER_ID else member.id
            return None
        member.confirmed_at = sent_at
        return response

    async def _step_classic(self, member):
        if member.epoch:
            await self._ask(member, HeartbeatRequest(GROUP, member.epoch, member.id), 4)
            return
        protocols = [JoinGroupRequestProtocol("dealt", b"")]
        join = JoinGroupRequest(GROUP, SESSION_MS, SESSION_MS, member.id, None, "cards", protocols)
        required = ErrorCode.MEMBER_ID_REQUIRED
        joined = await self._ask(member, join, 7, required, timeout_ms=JOIN_TIMEOUT_MS)
        if joined is None:
            return
        member.id = joined.member_id
        if joined.error_code == required:
            return
        hands = [
            SyncGroupRequestAssignment(
                each.member_id, bytes(range(seat, PARTITIONS, len(joined.members)))
            )
            for seat, each in enumerate(joined.members)
        ]
        sync = SyncGroupRequest(GROUP, joined.generation_id, member.id, assignments=hands)
        if synced := await self._ask(member, sync, 4, timeout_ms=JOIN_TIMEOUT_MS):
            member.epoch = joined.generation_id
            self._own(member, synced.assignment)

    async def _step_consumer(self, member):
        if not member.id:
            member.lives += 1
            member.id = f"{member.client.name}-{member.lives}"
        topic_id = self.world.observer.image.topics[TOPIC].id
        owned = [RequestTopicPartitions(topic_id, list(member.owned))] if member.owned else []
        request = ConsumerGroupHeartbeatRequest(
            GROUP, member.id, member.epoch, None, None, SESSION_MS, [TOPIC], topic_partitions=owned
        )
        if response := await self._ask(member, request, 1):
            member.epoch = response.member_epoch
            if (assignment := response.assignment) is not None:
                self._own(
                    member, (i for each in assignment.topic_partitions for i in each.partitions)
                )
