"""Applies the acknowledgements that ride on a ShareFetch or come in a ShareAcknowledge."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.metadata.image import PartitionKey
from millweir.server.metadata.settings.shares import RENEW_ENABLE
from millweir.server.node.call import Call
from millweir.server.node.cluster_view import LeaderHints
from millweir.server.node.environment import Environment
from millweir.server.node.shares.service import ShareService
from millweir.server.node.shares.source import group_setting
from millweir.server.pending import Pending
from millweir.server.ports import Clock
from millweir.server.shares.sessions import ShareSession
from millweir.server.shares.window import Acknowledgement, AcknowledgeType, check_acknowledgements
from millweir.server.tasks import Steps, within

SAVE_TIMEOUT_MS = 10_000
MAX_ELEMENTS = 50_000
"""Partitions, ranges and acknowledge types in one request: more than any delivery can need."""

Outcome = tuple[ErrorCode, str | None]


class Acknowledging:
    """Once applied, they are stored in the background, until `outcomes` is asked."""

    def __init__(
        self, env: Environment, shares: ShareService, call: Call, session: ShareSession
    ) -> None:
        self._env = env
        self._shares = shares
        self._call = call
        self._session = session
        self._refused: dict[PartitionKey, Outcome] = {}
        self._saving: dict[PartitionKey, Pending[ErrorCode]] = {}

    async def apply(
        self, partitions: Iterable[tuple[PartitionKey, Sequence[Acknowledgement]]], *, renews: bool
    ) -> None:
        session = self._session
        for key, acknowledgements in partitions:
            work = 1
            try:
                queue = self._shares.queue(session.group_id, key)
                work = queue.work + sum(len(each.acknowledge_types) for each in acknowledgements)
                check_acknowledgements(acknowledgements, renews=renews)
                if renews:
                    self._check_renewals(session.group_id, acknowledgements)
                if acknowledgements:
                    self._saving[key] = queue.acknowledge(session.member_id, acknowledgements)
            except KafkaError as error:
                self._refused[key] = error.code, error.message
            await self._call.step(work)

    async def outcomes(self) -> dict[PartitionKey, Outcome]:
        codes = await stored(self._env.clock, list(self._saving.values()))
        saved = {key: (code, None) for key, code in zip(self._saving, codes, strict=True)}
        return {**saved, **self._refused}

    def _check_renewals(self, group_id: str, acknowledgements: Sequence[Acknowledgement]) -> None:
        renewing = any(AcknowledgeType.RENEW in each.acknowledge_types for each in acknowledgements)
        if renewing and not group_setting(self._env, group_id, RENEW_ENABLE):
            message = f"Locks cannot be renewed while the group's {RENEW_ENABLE.name} is false."
            raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)


async def stored(clock: Clock, saves: Sequence[Pending[ErrorCode]]) -> list[ErrorCode]:
    """How each write ended, as a code for the worker. One that is late may still happen."""
    deadline_ms = clock.monotonic_ms() + SAVE_TIMEOUT_MS
    codes = []
    steps = Steps(clock)
    for save in saves:
        await steps.take()
        try:
            code = await within(clock, max(0, deadline_ms - clock.monotonic_ms()), save)
        except TimeoutError:
            code = ErrorCode.COORDINATOR_NOT_AVAILABLE
        is_fenced = code == ErrorCode.FENCED_STATE_EPOCH
        codes.append(ErrorCode.NOT_LEADER_OR_FOLLOWER if is_fenced else code)
    return codes


def leader_hint(
    env: Environment, hints: LeaderHints, key: PartitionKey, code: int
) -> tuple[int, int]:
    """The leader to go to instead. Clients take (0, 0) for no hint here, as Kafka sends it."""
    topic = env.image.topics_by_id.get(key[0])
    if topic is None or code != ErrorCode.NOT_LEADER_OR_FOLLOWER:
        return 0, 0
    return hints.leader_of(topic.name, key[1], code)
