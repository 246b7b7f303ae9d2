"""AppendSchemas, our own API: compare-and-append on `_schemas`.

Every node's registry writes, and none leads. A write goes in only if the log still ends where its
writer stopped reading, so each was decided with all the earlier ones in view.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.registry import AppendSchemasRequest, AppendSchemasResponse
from millweir.protocol.names import SCHEMAS_TOPIC
from millweir.records.batch import HEADER_SIZE
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.delayed_replies import delayed_reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import needs_cluster
from millweir.server.node.produce import appends
from millweir.server.replica.replicas import Replicas

MAX_APPEND_BYTES = 8 << 20


def endpoint(replicas: Replicas) -> Endpoint:
    rule = needs_cluster(Operation.CLUSTER_ACTION)
    handler = partial(handle, replicas)
    return Endpoint(AppendSchemasRequest, 0, 0, handler, rule, max_bytes=MAX_APPEND_BYTES)


def handle(replicas: Replicas, call: Call, request: AppendSchemasRequest) -> Reply:
    response = AppendSchemasResponse()
    try:
        if len(request.batch) < HEADER_SIZE:
            raise KafkaError(ErrorCode.INVALID_RECORD)
        replica = replicas.leader(SCHEMAS_TOPIC, 0)
        if (replica.topic_id, replica.log.end_offset) != (request.topic_id, request.end_offset):
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
        first, last, *_ = replica.append(bytearray(request.batch), from_client=True)
    except KafkaError as error:
        return AppendSchemasResponse(error.code)
    committed = appends.account(replica, first, last + 1, len(request.batch), -1)
    if committed is None:
        return response
    return delayed_reply(call.clock, request.timeout_ms, [(response, committed)], lambda: response)
