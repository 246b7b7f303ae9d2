"""The scrub's service: checks this node's logs for damage, and repairs them from other replicas."""

from __future__ import annotations

import logging
from functools import partial

import msgspec

from millweir.protocol.messages.scrub import (
    SUSPECT,
    Damage,
    ReadCopyRequest,
    VerifyRequest,
    VerifyResponse,
)
from millweir.records.batch import headers
from millweir.server.log.holes import Hole, joined
from millweir.server.log.scrub import CopyStatus, ReplicaCopy, Scrub
from millweir.server.metadata.image import Changes
from millweir.server.metadata.settings.scrub import (
    LOG_SCRUB_BYTES_PER_SECOND,
    LOG_SCRUB_INTERVAL_MS,
)
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.service import Service
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import Task, sleep, spawn

_log = logging.getLogger(__name__)

_FIRST_PASS_MS = 10 * 60 * 1000
_RETRY_MS = 1000
_SUSPICION_REST_MS = 10_000
_COPY_TIMEOUT_MS = 10_000
_MAX_REPAIRS_REMEMBERED = 1000


class _Case(msgspec.Struct):
    """What is being done for one replica, and what came of it."""

    task: Task[None] | None = None
    checked: Pending[None] = msgspec.field(default_factory=lambda: Pending.of(None))
    must_check: bool = False
    hurried: bool = False
    trusted_until_ms: float = 0
    repaired: tuple[Hole, ...] = ()
    unmended: tuple[Hole, ...] = ()
    problem: str | None = None


class ScrubService(Service):
    def __init__(self, env: Environment, replicas: Replicas, peers: Peers) -> None:
        self._env = env
        self._replicas = replicas
        self._peers = peers
        self._cases: dict[Replica, _Case] = {}
        self._passes: Task[None] | None = None

    def start(self) -> None:
        if self._env.settings[LOG_SCRUB_INTERVAL_MS] >= 0:
            self._passes = spawn(self._env.clock, self._scrub_for_ever())

    def stop(self) -> None:
        for task in (self._passes, *(case.task for case in self._cases.values())):
            if task is not None:
                task.cancel()

    def on_image(self, changes: Changes) -> None:
        for key in changes.partitions:
            if replica := self._replicas.by_id(*key):
                replica.log.on_damage = partial(self.suspect, replica)
                if replica.log.contents.awaits_repair:
                    self._attend(replica)
        if changes.deleted_topics or changes.partitions:
            self._cases = {key: case for key, case in self._cases.items() if key.state.replicas}

    def check(self, replica: Replica, *, hurried: bool = True) -> None:
        case = self._cases.setdefault(replica, _Case())
        if case.checked.done:
            case.checked = Pending()
        case.must_check = True
        case.hurried |= hurried
        self._attend(replica)

    def checked(self, replica: Replica) -> Pending[None]:
        """Resolves once the checks asked for have ended, and each repair has been tried."""
        return self._cases.get(replica, _Case()).checked

    def suspect(self, replica: Replica) -> None:
        """Someone has met bytes that are no batch, here or, as a follower, at the leader."""
        case = self._cases.setdefault(replica, _Case())
        if self._env.clock.monotonic_ms() < case.trusted_until_ms:
            return
        case.hurried = True
        if case.checked.done:
            case.trusted_until_ms = self._env.clock.monotonic_ms() + _SUSPICION_REST_MS
            self.check(replica)
            if not replica.is_leader:
                request = VerifyRequest(replica.topic_id, replica.index, SUSPECT)
                self._peers.call(replica.state.leader, request, 0, _COPY_TIMEOUT_MS)

    def report(self, replica: Replica) -> VerifyResponse:
        """The repairs since the last report, and the damage that remains."""
        case, log = self._cases.get(replica, _Case()), replica.log
        if not case.checked.done:
            return VerifyResponse(done=False)
        repaired, case.repaired = case.repaired, ()
        found = [(hole, "repaired") for hole in repaired]
        found += [(hole, "lost" if hole.lost else "waiting") for hole in log.contents.holes]
        found += [(hole, "damaged") for hole in case.unmended]
        damage = [Damage(hole.first, hole.end - 1, state) for hole, state in sorted(found)]
        return VerifyResponse(True, log.size, case.problem, damage)

    async def _scrub_for_ever(self) -> None:
        interval_ms = max(self._env.settings[LOG_SCRUB_INTERVAL_MS], 1)
        await sleep(self._env.clock, min(interval_ms, _FIRST_PASS_MS))
        while True:
            for replica in self._replicas:
                if replica.log.end_offset and replica.state.replicas:
                    self.check(replica, hurried=False)
                    await self.checked(replica)
            await sleep(self._env.clock, interval_ms)

    def _attend(self, replica: Replica) -> None:
        case = self._cases.setdefault(replica, _Case())
        if case.task is None or case.task.done:
            case.task = spawn(self._env.clock, self._work_on(replica, case))

    async def _work_on(self, replica: Replica, case: _Case) -> None:
        log, clock = replica.log, self._env.clock
        await sleep(clock, 0)  # not inside the read that raised the suspicion
        while not log.is_closed and (case.must_check or log.contents.awaits_repair):
            await self._attempt(replica, case)
            if not case.must_check:
                case.hurried = False
                case.checked.resolve(None)
                if log.contents.awaits_repair:
                    await sleep(clock, _RETRY_MS * (30 if case.problem else 1))
        case.checked.resolve(None)

    async def _attempt(self, replica: Replica, case: _Case) -> None:
        scrub = Scrub(replica.log, partial(self._ask_others, replica))
        must_check, case.must_check = case.must_check, False
        try:
            if must_check:
                await scrub.check(partial(self._pause, case))
            await scrub.fill_holes()
            case.problem = None
        except OSError as error:
            case.problem = str(error)
            if not replica.log.is_closed:
                _log.error("can't check or repair %s: %s", replica, error)
        case.repaired = joined([*case.repaired, *scrub.repaired])[-_MAX_REPAIRS_REMEMBERED:]
        if scrub.repaired:
            case.trusted_until_ms = 0  # The suspicion was right, so the next is heard at once.
        if must_check:
            case.unmended = tuple(scrub.unmended)

    async def _pause(self, case: _Case, size: int) -> None:
        if not case.hurried:
            rate = self._env.settings[LOG_SCRUB_BYTES_PER_SECOND]
            await sleep(self._env.clock, size / rate * 1000)

    async def _ask_others(self, replica: Replica, first: int, end: int) -> ReplicaCopy:
        lacking_until, undecided = end, not replica.state.replicas
        for broker_id in replica.state.replicas:
            if broker_id != self._env.node_id:
                copy = await self._ask(broker_id, replica, first, end)
                if copy.answer is CopyStatus.HELD:
                    return copy
                undecided |= copy.answer is CopyStatus.LATER
                lacking_until = min(lacking_until, copy.end)
        # The others may have left these records to the bucket, or never have had them.
        copy = await replica.history.copy(replica, first, end)
        if copy.answer is not CopyStatus.LACKING:
            return copy
        return (
            ReplicaCopy(CopyStatus.LATER)
            if undecided
            else ReplicaCopy(CopyStatus.LACKING, min(lacking_until, copy.end))
        )

    async def _ask(self, broker_id: int, replica: Replica, first: int, end: int) -> ReplicaCopy:
        request = ReadCopyRequest(replica.topic_id, replica.index, first, end)
        try:
            reply = await self._peers.call(broker_id, request, 0, _COPY_TIMEOUT_MS)
        except (ConnectionError, TimeoutError):
            return ReplicaCopy(CopyStatus.LATER)
        copy = ReplicaCopy(CopyStatus(reply.answer), reply.end_offset, reply.batches, reply.aborted)
        if copy.answer is not CopyStatus.HELD:
            return copy
        # Two logs hold the same records where both are committed, or where one leader wrote them.
        if copy.end <= min(reply.high_watermark, replica.high_watermark) or (
            copy.batches
            and all(
                header.leader_epoch == replica.log.epoch_at(header.base_offset)
                for _, header in headers(copy.batches)
            )
        ):
            return copy
        return ReplicaCopy(CopyStatus.LATER)
