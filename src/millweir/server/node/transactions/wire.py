"""What the transaction APIs share: the error for a fenced producer, and the timeout of a call."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode

CALL_TIMEOUT_MS = 8000
"""For a call to another node. Longer than that node itself waits for a commit."""


def fence_code(code: ErrorCode, *, knows_fenced: bool) -> ErrorCode:
    """PRODUCER_FENCED came with KIP-588. Older requests know it by another name."""
    if code == ErrorCode.PRODUCER_FENCED and not knows_fenced:
        return ErrorCode.INVALID_PRODUCER_EPOCH
    return code
