"""CreateAcls and DeleteAcls.

DENY entries are written first and removed last, so that no prefix of a change allows too much.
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
    DeleteAclsMatchingAcl,
    DeleteAclsRequest,
    DeleteAclsResponse,
)
from millweir.security.acls import CLUSTER_NAME, Acl, Permission, ResourceType
from millweir.server.controller.decision import DecisionContext
from millweir.server.metadata.acl_filter import AclFilter, check_numbers
from millweir.server.metadata.records import AclChanged, Record

MAX_CHANGES = 10_000
MAX_COMPARISONS = 2_000_000
"""The limit on filters times ACLs in one request, which the controller serves in one turn."""


def create_acls(
    context: DecisionContext, request: CreateAclsRequest
) -> tuple[list[Record], CreateAclsResponse]:
    if len(request.creations) > MAX_CHANGES:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, f"Create at most {MAX_CHANGES} ACLs at once.")
    new: dict[Acl, None] = {}
    response = CreateAclsResponse()
    for creation in request.creations:
        acl = Acl(*astuple(creation))
        try:
            _check(acl)
        except KafkaError as error:
            response.results.append(AclCreationResult(error.code, error.message))
            continue
        response.results.append(AclCreationResult())
        if acl not in context.image.acls:
            new[acl] = None
    ordered = sorted(new, key=lambda acl: acl.permission != Permission.DENY)
    return [AclChanged(acl, True) for acl in ordered], response


def delete_acls(
    context: DecisionContext, request: DeleteAclsRequest
) -> tuple[list[Record], DeleteAclsResponse]:
    acls, filters = context.image.acls, request.filters
    if len(filters) > 1 and len(filters) * len(acls) > MAX_COMPARISONS:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, "Send fewer filters in one request.")
    gone: dict[Acl, None] = {}
    response = DeleteAclsResponse()
    for asked in filters:
        wanted = AclFilter(*astuple(asked))
        try:
            check_numbers(wanted)
        except KafkaError as error:
            response.filter_results.append(DeleteAclsFilterResult(error.code, error.message))
            continue
        found = list(filter(wanted.selects, acls))
        gone |= dict.fromkeys(found)
        matching = [DeleteAclsMatchingAcl(0, None, *astuple(acl)) for acl in found]
        response.filter_results.append(DeleteAclsFilterResult(0, None, matching))
    ordered = sorted(gone, key=lambda acl: acl.permission == Permission.DENY)
    return [AclChanged(acl, False) for acl in ordered], response


def _is_range(text: str) -> bool:
    import ipaddress  # Only a range pays for this import.

    try:
        ipaddress.ip_network(text)
    except ValueError:
        return False
    return True


def _check(acl: Acl) -> None:
    check_numbers(acl)
    if not acl.name:
        problem = "Invalid empty resource name"
    elif acl.resource_type == ResourceType.CLUSTER and acl.name != CLUSTER_NAME:
        problem = f"The only valid name for the CLUSTER resource is {CLUSTER_NAME}"
    elif ":" not in acl.principal:
        problem = f"The principal {acl.principal[:200]!r} has no type; write it as User:NAME"
    elif "/" in acl.host and not _is_range(acl.host):
        # As a DENY it would seem to protect, and match nobody.
        problem = f"The host {acl.host[:200]!r} is not a range such as 10.0.0.0/8"
    else:
        return
    raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
