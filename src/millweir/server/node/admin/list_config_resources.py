"""ListConfigResources: what has configs.

v0 lists subscriptions to client metrics, of which there are none here. v1: any type of resource.
"""

from __future__ import annotations

from millweir.protocol.configs import Resource
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.list_config_resources import (
    ConfigResource,
    ListConfigResourcesRequest,
    ListConfigResourcesResponse,
)
from millweir.server.node.call import MAX_FILTERS, MAX_INLINE_FRAME, Call, serves

BROKER_LOGGER, CLIENT_METRICS = 8, 16


@serves(ListConfigResourcesRequest, 0, 1, max_elements=MAX_FILTERS, max_bytes=MAX_INLINE_FRAME)
async def handle(call: Call, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse:
    image = call.node.image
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
