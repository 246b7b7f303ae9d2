"""Classic group member: its protocols, and the JoinGroup or SyncGroup that it waits for."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.join_group import JoinGroupResponse
from millweir.protocol.messages.sync_group import SyncGroupResponse
from millweir.server.pending import Pending

MEMBER_BYTES = 2048
"""Counted for each member's ids. It also bounds the members, so that a rebalance is quick."""


def join_refusal(code: ErrorCode, member_id: str) -> JoinGroupResponse:
    return JoinGroupResponse(error_code=code, member_id=member_id, protocol_name=None)


def stored_size(protocols: Mapping[str, bytes]) -> int:
    """The bytes that a member with these subscriptions adds to its group's record."""
    return MEMBER_BYTES + max(map(len, protocols.values())) if protocols else 0


class ClassicMember(msgspec.Struct, eq=False):
    id: str
    instance_id: str | None
    client_id: str
    client_host: str
    rebalance_timeout_ms: int
    session_timeout_ms: int
    protocols: dict[str, bytes]
    """Each assignor that it supports, the preferred one first, with its subscription."""
    assignment: bytes = b""
    is_new: bool = False
    """It has yet to complete its first join."""
    joining: Pending[JoinGroupResponse] | None = None
    syncing: Pending[SyncGroupResponse] | None = None

    def answer_join(self, response: JoinGroupResponse) -> None:
        joining, self.joining = self.joining, None
        if joining is not None:
            joining.resolve(response)

    def answer_sync(self, response: SyncGroupResponse) -> None:
        syncing, self.syncing = self.syncing, None
        if syncing is not None:
            syncing.resolve(response)

    def refuse(self, code: ErrorCode) -> None:
        """Answer whatever it waits for with an error."""
        self.answer_join(join_refusal(code, self.id))
        self.answer_sync(SyncGroupResponse(error_code=code))
