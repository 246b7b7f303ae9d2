"""For an `async` rule that goes through a long response in steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from millweir.protocol.fields import Request, ResponseT
from millweir.server.node.security.guard import Guard
from millweir.server.pending import Pending

T = TypeVar("T")


def response_to(guard: Guard, request: Request[ResponseT]) -> Pending[ResponseT]:
    reply = guard.serve(request)
    return reply if isinstance(reply, Pending) else Pending.of(cast("ResponseT", reply))


async def allowed_of(guard: Guard, entries: list[T], is_allowed: Callable[[T], bool]) -> list[T]:
    allowed = []
    for entry in entries:
        await guard.call.step()
        if is_allowed(entry):
            allowed.append(entry)
    return allowed
