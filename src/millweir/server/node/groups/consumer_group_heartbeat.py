"""ConsumerGroupHeartbeat: all that a member does on the consumer protocol (KIP-848).

v1 adds subscription by regular expression, and has the member make up its own id.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.consumer_group_heartbeat import (
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
)
from millweir.server.groups.consumer.requests import validate
from millweir.server.node.call import Call
from millweir.server.node.endpoint import MAX_INLINE_FRAME, Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.groups.authorization import authorize_heartbeat
from millweir.server.node.groups.service import GroupService, client_of
from millweir.server.pending import Pending

MAX_ELEMENTS = 25_000
"""Mostly the partitions that one member holds."""


def endpoint(env: Environment, groups: GroupService) -> Endpoint:
    return Endpoint(
        ConsumerGroupHeartbeatRequest,
        0,
        1,
        partial(handle, env, groups),
        authorize_heartbeat,
        max_elements=MAX_ELEMENTS,
        max_bytes=MAX_INLINE_FRAME,
    )


def handle(
    env: Environment, groups: GroupService, call: Call, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse | Pending[ConsumerGroupHeartbeatResponse]:
    try:
        validate(request, call.version, env.settings)
    except KafkaError as error:
        return _refuse(error)
    return groups.ask(
        request.group_id,
        lambda coordinator: coordinator.consumer_heartbeat(request, client_of(call)),
        _refuse,
    )


def _refuse(error: KafkaError) -> ConsumerGroupHeartbeatResponse:
    return ConsumerGroupHeartbeatResponse(error_code=error.code, error_message=error.message)
