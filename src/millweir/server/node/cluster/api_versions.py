"""ApiVersions: the APIs and features that work here.

v3 adds the client's name and the features, v4 allows feature level 0, and v5 lets a client check
that it reached the cluster and node it meant to. `Connection` answers versions that we lack.
"""

from __future__ import annotations

import re

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.api_versions import (
    ApiVersion,
    ApiVersionsRequest,
    ApiVersionsResponse,
    FinalizedFeatureKey,
    SupportedFeatureKey,
)
from millweir.protocol.messages.commit_sink import SINK_SOFTWARE, CommitSinkRequest
from millweir.server.node.call import FIRST_OWN_API, Call, endpoints, serves
from millweir.server.node.service import service_classes

_SOFTWARE = re.compile(r"[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?")


@serves(ApiVersionsRequest, 0, 5)
def handle(call: Call, request: ApiVersionsRequest) -> ApiVersionsResponse:
    problem = _problem(call, request)
    if problem:
        return ApiVersionsResponse(problem)
    is_sink = request.client_software_name == SINK_SOFTWARE
    features = {name: level for cls in service_classes() for name, level in cls.FEATURES.items()}
    return ApiVersionsResponse(
        api_keys=[
            ApiVersion(key, endpoint.low, endpoint.high)
            for key, endpoint in endpoints().items()
            if key < FIRST_OWN_API or (is_sink and key == CommitSinkRequest.API_KEY)
        ],
        supported_features=[SupportedFeatureKey(name, n, n) for name, n in features.items()],
        finalized_features_epoch=call.node.image.position,
        finalized_features=[FinalizedFeatureKey(name, n, n) for name, n in features.items()],
    )


def _problem(call: Call, request: ApiVersionsRequest) -> ErrorCode:
    software = (request.client_software_name, request.client_software_version)
    if call.version >= 3 and not all(_SOFTWARE.fullmatch(text) for text in software):
        return ErrorCode.INVALID_REQUEST
    if (request.cluster_id is None) != (request.node_id == -1):
        return ErrorCode.INVALID_REQUEST
    meant = (request.cluster_id, request.node_id)
    if request.cluster_id is not None and meant != (call.node.image.cluster_id, call.node.id):
        return ErrorCode.REBOOTSTRAP_REQUIRED
    return ErrorCode.NONE
