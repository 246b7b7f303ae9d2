"""ListConfigResources: what has configs.

v0 lists subscriptions to client metrics, of which there are none here. v1: any type of resource.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.list_config_resources import (
    ConfigResource,
    ListConfigResourcesRequest,
    ListConfigResourcesResponse,
)
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.endpoint import MAX_FILTERS, MAX_INLINE_FRAME, Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import needs_cluster

BROKER_LOGGER, CLIENT_METRICS = 8, 16


def endpoint(env: Environment) -> Endpoint:
    return Endpoint(
        ListConfigResourcesRequest,
        0,
        1,
        partial(handle, env),
        needs_cluster(Operation.DESCRIBE_CONFIGS),
        max_elements=MAX_FILTERS,
        max_bytes=MAX_INLINE_FRAME,
    )


async def handle(
    env: Environment, call: Call, request: ListConfigResourcesRequest
) -> ListConfigResourcesResponse:
    image = env.image
    names: dict[int, list[str]] = {
        Resource.GROUP: list(image.group_configs),
        Resource.BROKER: [str(broker.id) for broker in image.brokers.values() if not broker.fenced],
        Resource.TOPIC: list(image.topics),
        BROKER_LOGGER: [],
        CLIENT_METRICS: [],
    }
    wanted = {CLIENT_METRICS} if call.version == 0 else set(request.resource_types or names)
    if not wanted.issubset(names):
        return ListConfigResourcesResponse(error_code=ErrorCode.UNSUPPORTED_VERSION)
    response = ListConfigResourcesResponse()
    for kind in filter(wanted.__contains__, names):
        for name in names[kind]:
            await call.step()
            response.config_resources.append(ConfigResource(name, kind))
    return response
