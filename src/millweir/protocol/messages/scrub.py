"""Verify and ReadCopy, APIs 10011 and 10012: our own, to find damaged records and replace them."""

# ruff: noqa: RUF012
from __future__ import annotations

from millweir.protocol.fields import NO_UUID, Int8, Int32, Int64, Request, Response, Struct, Uuid

BEGIN, AWAIT, SUSPECT = range(3)
"""BEGIN checks the replica now, AWAIT waits for that, SUSPECT asks for a check unless recent."""


class Damage(Struct):
    first_offset: Int64 = 0
    last_offset: Int64 = 0
    state: str = ""


class VerifyResponse(Response):
    API_KEY = 10011

    done: bool = True
    size: Int64 = 0
    problem: str | None = None
    """Why the check or a repair did not finish."""
    damage: list[Damage] = []


class VerifyRequest(Request[VerifyResponse]):
    API_KEY = 10011
    RESPONSE = VerifyResponse

    topic_id: Uuid = NO_UUID
    partition: Int32 = 0
    action: Int8 = BEGIN


class ReadCopyResponse(Response):
    API_KEY = 10012

    answer: Int8 = 0
    end_offset: Int64 = 0
    batches: bytes = b""
    aborted: bytes = b""
    high_watermark: Int64 = 0


class ReadCopyRequest(Request[ReadCopyResponse]):
    API_KEY = 10012
    RESPONSE = ReadCopyResponse

    topic_id: Uuid = NO_UUID
    partition: Int32 = 0
    first_offset: Int64 = 0
    end_offset: Int64 = 0
