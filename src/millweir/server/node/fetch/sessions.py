"""Fetch sessions (KIP-227): the partitions that a reader follows, remembered between its fetches.

A session watches its replicas and notes those that moved in `changed`, so an idle partition costs
nothing. A fetch without a session gets one that lasts for that fetch.

Invariants:
- A session has an id exactly while it is kept, and no two kept sessions share one.
- A kept session's epoch moves on by one with each fetch.
- A connection keeps a bounded number of sessions, and they end with it.
- Ending a session ends its watch on every replica.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from random import Random
from typing import TypeAlias

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.fetch import FetchPartition, FetchRequest
from millweir.server.node.call import Caller
from millweir.server.replica.replica import Replica

OPENING_EPOCH = 0
NO_SESSION_EPOCH = -1

_MAX_PARTITIONS = 200_000
_MAX_PER_CONNECTION = 16

Step: TypeAlias = Callable[[], Awaitable[None]]
_Key: TypeAlias = tuple[str, bytes, int]


def next_epoch(epoch: int) -> int:
    return epoch % (2**31 - 1) + 1


class SessionPartition:
    """One partition in a session. Of `topic` and `topic_id`, the version uses one."""

    __slots__ = ("replica", "told", "topic", "topic_id", "wanted")

    def __init__(self, topic: str, topic_id: bytes, wanted: FetchPartition) -> None:
        self.topic = topic
        self.topic_id = topic_id
        self.wanted = wanted
        self.replica: Replica | None = None
        self.told: tuple[int, int, int] | None = None
        """The high watermark, last stable offset and start offset in the last reply."""


class FetchSession:
    __slots__ = (
        "_watched",
        "changed",
        "epoch",
        "id",
        "on_change",
        "owner",
        "partitions",
        "uses_ids",
    )

    def __init__(self, owner: Caller, uses_ids: bool) -> None:
        self.id = 0
        self.epoch = OPENING_EPOCH
        self.owner = owner
        self.uses_ids = uses_ids
        self.partitions: dict[_Key, SessionPartition] = {}
        self.changed: dict[SessionPartition, None] = {}
        """The partitions that may have news, the longest unserved first."""
        self.on_change: Callable[[SessionPartition, Replica], object] | None = None
        self._watched: dict[Replica, SessionPartition] = {}

    async def update(self, request: FetchRequest, step: Step) -> None:
        for topic in request.topics:
            await step()
            for wanted in topic.partitions:
                await step()
                key = (topic.topic, topic.topic_id, wanted.partition)
                entry = self.partitions.get(key)
                if entry is None:
                    entry = self.partitions[key] = SessionPartition(
                        topic.topic, topic.topic_id, wanted
                    )
                if wanted.current_leader_epoch < -1:  # In a Fetch, Kafka takes these for none too.
                    wanted.current_leader_epoch = -1
                entry.wanted = wanted
                self.changed[entry] = None

    async def forget(self, request: FetchRequest, step: Step) -> None:
        for topic in request.forgotten_topics_data:
            await step()
            for index in topic.partitions:
                await step()
                entry = self.partitions.pop((topic.topic, topic.topic_id, index), None)
                if entry is not None:
                    self.changed.pop(entry, None)
                    self.bind(entry, None)

    def bind(self, entry: SessionPartition, replica: Replica | None) -> None:
        if entry.replica is not None:
            entry.replica.unwatch(self._note_change)
            self._watched.pop(entry.replica, None)
        entry.replica = replica
        if replica is not None:
            self._watched[replica] = entry
            replica.watch(self._note_change)

    def close(self) -> None:
        for replica in self._watched:
            replica.unwatch(self._note_change)
        self._watched.clear()
        self.changed.clear()
        self.on_change = None

    def _note_change(self, replica: Replica) -> None:
        entry = self._watched.get(replica)
        if entry is not None:
            self.changed[entry] = None
            if self.on_change is not None:
                self.on_change(entry, replica)


class FetchSessions:
    def __init__(self, random: Random, capacity: int) -> None:
        self._random = random
        self._capacity = capacity
        self._sessions: dict[int, FetchSession] = {}
        self._by_owner: dict[Caller, list[FetchSession]] = {}

    async def open(
        self,
        request: FetchRequest,
        caller: Caller,
        step: Step,
        *,
        uses_ids: bool,
        is_follower: bool,
    ) -> FetchSession:
        """The session for this fetch, brought up to date. Its id is 0 if it is not kept."""
        if request.session_epoch not in (OPENING_EPOCH, NO_SESSION_EPOCH):
            return await self._go_on(request, uses_ids, step)
        if request.session_id in self._sessions:
            self._drop(self._sessions[request.session_id])
        session = FetchSession(caller, uses_ids)
        await session.update(request, step)
        has_room = is_follower or len(self._sessions) < self._capacity
        if request.session_epoch == OPENING_EPOCH and has_room and _is_worth_keeping(session):
            self._keep(session)
        return session

    async def _go_on(self, request: FetchRequest, uses_ids: bool, step: Step) -> FetchSession:
        session = self._sessions.get(request.session_id)
        if session is None:
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if request.session_epoch != next_epoch(session.epoch):
            raise KafkaError(ErrorCode.INVALID_FETCH_SESSION_EPOCH)
        if session.uses_ids != uses_ids:
            raise KafkaError(ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR)
        session.epoch = request.session_epoch
        await session.update(request, step)
        await session.forget(request, step)
        if not session.id:  # It was dropped in a pause.
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if not _is_worth_keeping(session):
            self._drop(session)
            if session.partitions:
                raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        return session

    def _keep(self, session: FetchSession) -> None:
        assert not session.id, "a session is kept only once"
        while not session.id or session.id in self._sessions:
            session.id = self._random.randrange(1, 2**31)
        self._sessions[session.id] = session
        owner = session.owner
        if owner not in self._by_owner:
            self._by_owner[owner] = []
            owner.on_close(lambda: self._drop_all_of(owner))
        owned = self._by_owner[owner]
        owned.append(session)
        if len(owned) > _MAX_PER_CONNECTION:
            self._drop(owned[0])
        assert len(owned) <= _MAX_PER_CONNECTION

    def _drop(self, session: FetchSession) -> None:
        assert self._sessions[session.id] is session, "two sessions share an id"
        del self._sessions[session.id]
        self._by_owner[session.owner].remove(session)
        session.id = 0
        session.close()

    def _drop_all_of(self, owner: Caller) -> None:
        for session in list(self._by_owner[owner]):
            self._drop(session)
        del self._by_owner[owner]


def _is_worth_keeping(session: FetchSession) -> bool:
    return 0 < len(session.partitions) <= _MAX_PARTITIONS
