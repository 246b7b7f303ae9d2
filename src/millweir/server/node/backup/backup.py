"""Backup, our own API: one step of a backup point, which the controller asks of every node."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from millweir.protocol.messages.backup import MAX_PARTITIONS, BackupRequest, BackupResponse
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import nodes_only

if TYPE_CHECKING:
    from millweir.server.node.backup.service import BackupService


def endpoint(backups: BackupService | None) -> Endpoint:
    """A node without a bucket has no `backups`, and answers for no partition."""
    handler = partial(handle, backups)
    return Endpoint(BackupRequest, 0, 0, handler, nodes_only, max_elements=2 * MAX_PARTITIONS)


def handle(backups: BackupService | None, call: Call, request: BackupRequest) -> BackupResponse:
    return BackupResponse(backups.partitions.answer(request) if backups else [])
