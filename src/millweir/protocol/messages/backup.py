"""Backup, API 10060: our own, by which the controller takes a backup point. See `BackupStep`."""

# ruff: noqa: RUF012
from __future__ import annotations

from enum import IntEnum

from millweir.protocol.fields import NO_UUID, Int8, Int32, Int64, Request, Response, Struct, Uuid

MAX_PARTITIONS = 500
"""In each array of a request."""


class BackupStep(IntEnum):
    HOLD = 0
    """Hold transactions' markers back, and give each coordinator's log end."""
    READ = 1
    """Give each partition's high watermark and last stable offset."""
    RELEASE = 2
    """End the hold. Only one that lasted until now has its partitions in the response."""
    LAST_COMMIT = 3
    """For each coordinator, give the offset of its last commit to any of the `absent` as `end`,
    or -1, and that partition's place among them as `stable`."""
    STORE = 4
    """Upload up to `end`. The response has those that are stored, and -1 for one that can't be."""
    PUBLISHED = 5
    """The newest point, of `time_ms`, has these partitions' `stable` offsets."""


class BackupPartition(Struct):
    topic_id: Uuid = NO_UUID
    partition: Int32 = 0
    leader_epoch: Int32 = -1
    end: Int64 = 0
    stable: Int64 = 0
    last_epoch: Int32 = -1
    """The leader epoch of the record before `end`."""


class BackupResponse(Response):
    """Leaves out a partition that the node does not lead in that epoch."""

    API_KEY = 10060

    partitions: list[BackupPartition] = []


class BackupRequest(Request[BackupResponse]):
    API_KEY = 10060
    RESPONSE = BackupResponse

    controller: bytes = b""
    """The sender's incarnation. A node that knows another controller does nothing."""
    step: Int8 = 0
    cut: Int64 = 0
    """Counts the controller's attempts."""
    time_ms: Int64 = -1
    partitions: list[BackupPartition] = []
    absent: list[BackupPartition] = []
    token: str = ""
    """The token that the controller read in the bucket's `cluster.json`, if it says."""
