"""What a node and its registry process say to each other about one request.

    node: Question      process: RightsWanted      node: Rights      ...      process: Answer

The process never learns who asks. The node, which has the ACLs, says what they may do.
"""

from __future__ import annotations

from struct import Struct as Layout

import msgspec
from msgspec import Struct

from millweir.security.acls import Operation

HEAD = Layout(">QI")
"""Before each message: the number of its request, and its size."""


class Question(Struct, tag=True):
    method: str
    target: bytes
    body: bytes
    is_restricted: bool
    """False for a super user, and where no ACLs apply."""


class RightsWanted(Struct, tag=True):
    operation: Operation
    topics: list[str] | None
    """None asks about the cluster."""
    quiet: bool


class Rights(Struct, tag=True):
    allowed: list[bool]


class Answer(Struct, tag=True):
    status: int
    body: bytes


def frame(number: int, message: Question | RightsWanted | Rights | Answer) -> bytes:
    encoded = msgspec.msgpack.encode(message)
    return HEAD.pack(number, len(encoded)) + encoded


def error_answer(code: int, message: str) -> Answer:
    """As Confluent's registry has it. The code's first three digits are the HTTP status."""
    body = msgspec.json.encode({"error_code": code, "message": message})
    return Answer(int(str(code)[:3]), body)
