"""DescribeCluster: the cluster's id and brokers.

v1 lets a client ask for KRaft's controllers instead, which we lack; v2 can include fenced brokers.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.describe_cluster import (
    DescribeClusterBroker,
    DescribeClusterRequest,
    DescribeClusterResponse,
)
from millweir.server.access.operations import CLUSTER_OPERATIONS
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster_view import admin_node_id

_BROKERS, _CONTROLLERS = 1, 2


@serves(DescribeClusterRequest, 0, 2)
def handle(call: Call, request: DescribeClusterRequest) -> DescribeClusterResponse:
    if request.endpoint_type != _BROKERS:
        known = request.endpoint_type == _CONTROLLERS
        return DescribeClusterResponse(
            error_code=(
                ErrorCode.MISMATCHED_ENDPOINT_TYPE if known else ErrorCode.UNSUPPORTED_ENDPOINT_TYPE
            ),
            error_message="This endpoint is a broker's; use a bootstrap server.",
        )
    image = call.node.image
    response = DescribeClusterResponse(
        cluster_id=image.cluster_id or "",
        controller_id=admin_node_id(call.node),
        brokers=[
            DescribeClusterBroker(broker.id, *call.address_of(broker), broker.rack, broker.fenced)
            for _, broker in sorted(image.brokers.items())
            if request.include_fenced_brokers or not broker.fenced
        ],
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = CLUSTER_OPERATIONS
    return response
