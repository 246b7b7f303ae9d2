"""`millweir acl`: who may do what."""

import ipaddress
import sys
from contextlib import redirect_stdout
from enum import IntEnum
from itertools import product
from typing import Annotated, Any

import typer
from msgspec.structs import astuple

from millweir.cli.confirmation import Yes, confirm
from millweir.cli.connecting import connect
from millweir.cli.options import DEFAULT_BOOTSTRAP, Bootstrap, ClientSettings, Output, OutputFormat
from millweir.cli.tables import counted, print_rows
from millweir.client.cluster import Cluster
from millweir.client.errors import check
from millweir.failure import MillweirError
from millweir.protocol.messages.create_acls import AclCreation, CreateAclsRequest
from millweir.protocol.messages.delete_acls import DeleteAclsFilter, DeleteAclsRequest
from millweir.protocol.messages.describe_acls import DescribeAclsRequest
from millweir.security.acls import (
    CLUSTER_NAME,
    USER_PREFIX,
    WILDCARD,
    Acl,
    Operation,
    Pattern,
    Permission,
    ResourceType,
)

app = typer.Typer(help="List, describe, create and delete ACLs.")


def _names(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{help} May be repeated.")


Users = Annotated[list[str] | None, _names("--user", "A user, or * for all of them.")]
Topics = Annotated[list[str] | None, _names("--topic", "A topic, or * for all of them.")]
Groups = Annotated[list[str] | None, _names("--group", "A consumer or share group, or *.")]
Transactions = Annotated[list[str] | None, _names("--transactional-id", "A producer's id, or *.")]
Operations = Annotated[list[str] | None, _names("--operation", "Such as read, write or all.")]
WholeCluster = Annotated[bool, typer.Option("--cluster", help="The cluster itself.")]
Prefix = Annotated[bool, typer.Option("--prefix", help="The names are beginnings of names.")]
Deny = Annotated[bool, typer.Option("--deny", help="Entries that forbid, and beat all others.")]
Host = Annotated[
    str | None,
    typer.Option(metavar="IP", help="The client's address, or a range such as 10.0.0.0/8."),
]

_A_RESOURCE = "a --topic, --group, --transactional-id or --cluster"
_O = Operation
_MEANINGFUL = {
    ResourceType.TOPIC: (
        _O.READ,
        _O.WRITE,
        _O.CREATE,
        _O.DELETE,
        _O.ALTER,
        _O.DESCRIBE,
        _O.DESCRIBE_CONFIGS,
        _O.ALTER_CONFIGS,
    ),
    ResourceType.GROUP: (_O.READ, _O.DELETE, _O.DESCRIBE, _O.DESCRIBE_CONFIGS, _O.ALTER_CONFIGS),
    ResourceType.TRANSACTIONAL_ID: (_O.WRITE, _O.DESCRIBE),
    ResourceType.CLUSTER: (
        _O.CREATE,
        _O.ALTER,
        _O.DESCRIBE,
        _O.CLUSTER_ACTION,
        _O.DESCRIBE_CONFIGS,
        _O.ALTER_CONFIGS,
        _O.IDEMPOTENT_WRITE,
    ),
}
_PRODUCER = {ResourceType.TOPIC: [_O.WRITE, _O.CREATE], ResourceType.TRANSACTIONAL_ID: [_O.WRITE]}
_CONSUMER = {ResourceType.TOPIC: [_O.READ], ResourceType.GROUP: [_O.READ]}


@app.command("list")
def list_acls(
    users: Users = None,
    topics: Topics = None,
    groups: Groups = None,
    transactions: Transactions = None,
    whole: WholeCluster = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """List the ACLs: all, or those that have exactly these names."""
    resources = _resources(topics, groups, transactions, whole)
    with connect(bootstrap, extra) as cluster:
        found = _find(cluster, resources, Pattern.ANY, _principals(users))
    _print(found, output)


@app.command()
def describe(
    users: Users = None,
    topics: Topics = None,
    groups: Groups = None,
    transactions: Transactions = None,
    whole: WholeCluster = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show every ACL that bears on a user or a resource, by way of a prefix or * too."""
    resources = _resources(topics, groups, transactions, whole)
    if not resources and not users:
        raise MillweirError(f"name a --user, or {_A_RESOURCE}")
    principals = _principals(users and [*users, WILDCARD])
    with connect(bootstrap, extra) as cluster:
        found = _find(cluster, resources, Pattern.MATCH, principals)
    _print(found, output)


@app.command()
def create(
    users: Users = None,
    topics: Topics = None,
    groups: Groups = None,
    transactions: Transactions = None,
    whole: WholeCluster = False,
    operations: Operations = None,
    producer: Annotated[
        bool, typer.Option("--producer", help="Write and create the topics; use the ids.")
    ] = False,
    consumer: Annotated[
        bool, typer.Option("--consumer", help="Read the topics, in the groups.")
    ] = False,
    prefix: Prefix = False,
    deny: Deny = False,
    host: Host = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Allow users something, or with --deny forbid it. Read and write include describe."""
    resources = _resources(topics, groups, transactions, whole)
    if not users or not resources:
        raise MillweirError(f"an ACL needs a --user, and {_A_RESOURCE}")
    if not (operations or producer or consumer):
        raise MillweirError("say what it is for: --producer, --consumer or --operation NAME")
    address = _address(host or WILDCARD)
    permission = Permission.DENY if deny else Permission.ALLOW
    acls = set()
    for kind, name in resources:
        wanted = _operations(operations)
        wanted += _PRODUCER.get(kind, []) * producer + _CONSUMER.get(kind, []) * consumer
        _check_meaning(kind, name, wanted, prefix)
        pattern = Pattern.PREFIXED if prefix and kind != ResourceType.CLUSTER else Pattern.LITERAL
        for principal, operation in product(_principals(users), wanted):
            acls.add(Acl(kind, name, pattern, principal, address, operation, permission))
    with connect(bootstrap, extra) as cluster:
        request = CreateAclsRequest([AclCreation(*astuple(acl)) for acl in acls])
        for result in cluster.call_any(request).results:
            check(result.error_code, "create the ACLs", result.error_message)
    _print(acls, output)


@app.command()
def delete(
    users: Users = None,
    topics: Topics = None,
    groups: Groups = None,
    transactions: Transactions = None,
    whole: WholeCluster = False,
    operations: Operations = None,
    prefix: Prefix = False,
    deny: Deny = False,
    host: Host = None,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Delete the ACLs that fit every option given. Those that forbid go only with --deny."""
    resources = _resources(topics, groups, transactions, whole)
    if not resources and not users:
        raise MillweirError(f"name a --user, or {_A_RESOURCE}")
    pattern = Pattern.PREFIXED if prefix else Pattern.LITERAL if resources else Pattern.ANY
    wanted = _operations(operations)
    with connect(bootstrap, extra) as cluster:
        found = {
            acl
            for acl in _find(cluster, resources, pattern, _principals(users))
            if (acl.permission == Permission.DENY) == deny
            and (not wanted or acl.operation in wanted)
            and (host is None or acl.host == host)
        }
        if not found:
            raise MillweirError("no ACL fits; some need --prefix or --deny, as `acl list` shows")
        if not yes:
            with redirect_stdout(sys.stderr):
                _print(found, OutputFormat.TEXT)
        confirm(f"delete {counted(len(found), 'ACL')}", yes)
        request = DeleteAclsRequest([DeleteAclsFilter(*astuple(acl)) for acl in sorted(found)])
        for result in cluster.call_any(request).filter_results:
            check(result.error_code, "delete the ACLs", result.error_message)
    _print(found, output)


def _resources(
    topics: list[str] | None, groups: list[str] | None, transactions: list[str] | None, whole: bool
) -> list[tuple[ResourceType, str]]:
    named = {
        ResourceType.TOPIC: topics,
        ResourceType.GROUP: groups,
        ResourceType.TRANSACTIONAL_ID: transactions,
        ResourceType.CLUSTER: [CLUSTER_NAME] * whole,
    }
    return [(kind, name) for kind, names in named.items() for name in names or ()]


def _principals(users: list[str] | None) -> list[str]:
    if "" in (users or ()):
        raise MillweirError("--user needs a name")
    return [USER_PREFIX + user.removeprefix(USER_PREFIX) for user in users or ()]


def _operations(texts: list[str] | None) -> list[Operation]:
    """Also in Kafka's spelling, and with commas between."""
    known = {each.name.replace("_", ""): each for each in Operation if each is not Operation.ANY}
    operations: list[Operation] = []
    for name in ",".join(texts).split(",") if texts else ():
        operation = known.get(name.strip().upper().replace("-", "").replace("_", ""))
        if operation is None:
            usual = sorted({_word(each) for kind in _MEANINGFUL.values() for each in kind})
            raise MillweirError(f"--operation is all or one of {', '.join(usual)}; not {name!r}")
        operations.append(operation)
    return operations


def _check_meaning(
    kind: ResourceType, name: str, operations: list[Operation], prefix: bool
) -> None:
    """Refuse an entry that can match nothing, since the broker would store it in silence."""
    if WILDCARD in name and (prefix or (name != WILDCARD and name.endswith(WILDCARD))):
        raise MillweirError(
            f"* is a wildcard only on its own; for {name!r}, use --prefix without it"
        )
    if not operations:
        raise MillweirError(f"--{_word(kind)} is of no use to that role; add an --operation")
    for operation in operations:
        if operation not in (Operation.ALL, *_MEANINGFUL[kind]):
            choices = ", ".join(map(_word, _MEANINGFUL[kind]))
            raise MillweirError(f"a {_word(kind)} has no {_word(operation)}; it has {choices}")


def _address(host: str) -> str:
    try:
        if host != WILDCARD:
            ipaddress.ip_network(host)
    except ValueError:
        raise MillweirError(f"--host takes an IP address or a range, not {host!r}") from None
    return host


def _find(
    cluster: Cluster,
    resources: list[tuple[ResourceType, str]],
    pattern: Pattern,
    principals: list[str],
) -> set[Acl]:
    everything: list[tuple[ResourceType, str | None]] = [(ResourceType.ANY, None)]
    found = set()
    for kind, name in resources or everything:
        request = DescribeAclsRequest(
            kind, name, pattern, None, None, Operation.ANY, Permission.ANY
        )
        response = cluster.call_any(request)
        check(response.error_code, "list the ACLs", response.error_message)
        found |= {
            Acl(each.resource_type, each.resource_name, each.pattern_type, *astuple(entry))
            for each in response.resources
            for entry in each.acls
            if not principals or entry.principal in principals
        }
    return found


def _word(member: IntEnum) -> str:
    return member.name.lower().replace("_", "-")


def _print(acls: set[Acl], output: OutputFormat) -> None:
    rows = [
        {
            "principal": acl.principal,
            "permission": _word(Permission(acl.permission)),
            "operation": _word(Operation(acl.operation)),
            "resource": _word(ResourceType(acl.resource_type)),
            "name": acl.name,
            "pattern": _word(Pattern(acl.pattern)),
            "host": acl.host,
        }
        for acl in sorted(acls, key=lambda acl: (acl.principal, acl))
    ]
    print_rows(rows, output)
