"""DescribeAcls, from this node's image, and CreateAcls and DeleteAcls, decided by the controller.

v1 adds prefixes, v2 is flexible, and v3 knows the resource type USER. A node where no ACLs apply
refuses all three, since an ACL would protect nothing there.
"""

from __future__ import annotations

from msgspec.structs import astuple

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.create_acls import (
    AclCreationResult,
    CreateAclsRequest,
    CreateAclsResponse,
)
from millweir.protocol.messages.delete_acls import (
    DeleteAclsFilterResult,
    DeleteAclsRequest,
    DeleteAclsResponse,
)
from millweir.protocol.messages.describe_acls import (
    AclDescription,
    DescribeAclsRequest,
    DescribeAclsResource,
    DescribeAclsResponse,
)
from millweir.security.acls import AclFilter, check_numbers
from millweir.server.node.call import Call, serves
from millweir.server.node.cluster.forwarding import forward


@serves(DescribeAclsRequest, 1, 3)
async def describe(call: Call, request: DescribeAclsRequest) -> DescribeAclsResponse:
    wanted = AclFilter(*astuple(request))
    try:
        _require_acls(call)
        check_numbers(wanted)
    except KafkaError as error:
        return DescribeAclsResponse(0, error.code, error.message)
    by_resource: dict[tuple[int, str, int], list[AclDescription]] = {}
    for acl in list(call.node.image.acls):
        await call.step()
        if not wanted.selects(acl):
            continue
        entry = AclDescription(acl.principal, acl.host, acl.operation, acl.permission)
        by_resource.setdefault((acl.resource_type, acl.name, acl.pattern), []).append(entry)
    resources = [DescribeAclsResource(*key, entries) for key, entries in by_resource.items()]
    return DescribeAclsResponse(resources=resources)


@serves(CreateAclsRequest, 1, 3)
async def create(call: Call, request: CreateAclsRequest) -> CreateAclsResponse:
    try:
        _require_acls(call)
        return await forward(call, request)
    except KafkaError as error:
        refusal = AclCreationResult(error.code, error.message)
        return CreateAclsResponse(results=[refusal] * len(request.creations))


@serves(DeleteAclsRequest, 1, 3)
async def delete(call: Call, request: DeleteAclsRequest) -> DeleteAclsResponse:
    try:
        _require_acls(call)
        return await forward(call, request)
    except KafkaError as error:
        refusal = DeleteAclsFilterResult(error.code, error.message)
        return DeleteAclsResponse(filter_results=[refusal] * len(request.filters))


def _require_acls(call: Call) -> None:
    if call.node.realm is None:
        raise KafkaError(
            ErrorCode.SECURITY_DISABLED,
            "ACLs are off: start the nodes with SASL, ssl.client.auth=required or "
            "authorizer.class.name.",
        )
