"""Fetch: read batches, for consumers and for followers.

v5 adds the log's start, v7 sessions, v9 the leader epoch, v12 the check for divergence, v13 topic
ids, v15 the follower's broker epoch and v16 the new leader. v17 and v18 add fields for KRaft only.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.fetch import FetchRequest, FetchResponse
from millweir.server.node.call import Call, Hangup, serves
from millweir.server.node.fetch.service import FetchService
from millweir.server.node.fetch.serving import READ_COMMITTED, Fetch, follower_of
from millweir.server.pending import Pending
from millweir.server.tasks import Cancelled, spawn

MAX_ELEMENTS = 250_000
"""Topics and partitions together: more than the partitions that a session holds."""


@serves(FetchRequest, 4, 18, max_elements=MAX_ELEMENTS)
def handle(call: Call, request: FetchRequest) -> Pending[FetchResponse]:
    if not 0 <= request.isolation_level <= READ_COMMITTED:
        raise Hangup(f"there is no isolation level {request.isolation_level}")
    # Not a coroutine itself, which would cost every waiting fetch one more turn of the loop.
    opening = spawn(call.node.clock, _open(call, request))
    if opening.done:
        return opening.result()
    reply: Pending[FetchResponse] = Pending()

    def go_on(_: object) -> None:
        if opening.error is None:
            opening.result().then(reply.follow)
        elif isinstance(opening.error, Cancelled):
            reply.resolve(FetchResponse())
        else:
            reply.fail(opening.error)

    call.on_abandon(opening.cancel)
    opening.then(go_on)
    return reply


async def _open(call: Call, request: FetchRequest) -> Pending[FetchResponse]:
    service = call.node.service(FetchService)
    try:
        session = await service.sessions.open(
            request,
            call.connection,
            call.step,
            uses_ids=call.version >= 13,
            is_follower=follower_of(request) >= 0,
        )
    except KafkaError as error:
        return Pending.of(FetchResponse(error_code=error.code))
    return Fetch(call, request, session, service.leader_throttle, service.checks).serve()
