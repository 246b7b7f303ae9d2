"""DescribeQuorum, answered by the controller: how far the metadata log and each node have come.

v1 adds the times of replicas' fetches, and v2 their directories and the voters' addresses.
"""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.protocol.messages.describe_quorum import DescribeQuorumRequest, DescribeQuorumResponse
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import forward


@serves(DescribeQuorumRequest, 0, 2)
async def handle(call: Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse:
    try:
        response = await forward(call, request)
    except KafkaError as error:
        return DescribeQuorumResponse(error.code, error.message)
    for node in response.nodes:
        if broker := call.node.image.brokers.get(node.node_id):
            [listener] = node.listeners
            listener.host, listener.port = call.address_of(broker)
    return response
