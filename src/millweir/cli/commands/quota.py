"""`millweir quota`: byte rates for users and client ids."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import typer

from millweir.cli.confirmation import Yes, confirm
from millweir.cli.connecting import connect
from millweir.cli.options import DEFAULT_BOOTSTRAP, Bootstrap, ClientSettings, Output, OutputFormat
from millweir.cli.tables import print_rows
from millweir.cli.units import parse_limit
from millweir.client.cluster import Cluster
from millweir.client.errors import check
from millweir.failure import MillweirError
from millweir.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    OpData,
    RequestEntityData,
    RequestEntryData,
)
from millweir.protocol.messages.describe_client_quotas import DescribeClientQuotasRequest
from millweir.server.access.quotas import FETCH, PRODUCE

app = typer.Typer(help="List, describe, create, alter and delete quotas.")

_DEFAULT = "<default>"
_TYPES = ("user", "client-id")
_Entity: TypeAlias = tuple[str | None, ...]
"""A user and a client id. None is not part of the entity."""

User = Annotated[str | None, typer.Option("--user", metavar="NAME")]
ClientId = Annotated[str | None, typer.Option("--client-id", metavar="NAME")]
AnyUser = Annotated[bool, typer.Option("--default-user", help="Each user without a quota.")]
AnyClient = Annotated[bool, typer.Option("--default-client-id", help="Each id without a quota.")]
_RATE_HELP = "Bytes a second on each node, such as 500KB or 20MB; or none."
Produce = Annotated[str | None, typer.Option(metavar="RATE", help=_RATE_HELP)]
Consume = Annotated[str | None, typer.Option(metavar="RATE", help=_RATE_HELP)]


@app.command("list")
def list_quotas(
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """List the quotas, in bytes a second."""
    with connect(bootstrap, extra) as cluster:
        quotas = _quotas(cluster)
    entities = sorted(quotas, key=lambda entity: [name or "" for name in entity])
    print_rows([_row(entity, quotas[entity]) for entity in entities], output)


@app.command()
def describe(
    user: User = None,
    client_id: ClientId = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show the limits that a client gets, defaults included, and which quota sets each."""
    if not user and not client_id:
        raise MillweirError("name a --user, a --client-id or both")
    with connect(bootstrap, extra) as cluster:
        quotas = _quotas(cluster)
    by_precedence = [
        (by_user, by_client)
        for by_user in (user or "ANONYMOUS", _DEFAULT, None)
        for by_client in (client_id or _DEFAULT, _DEFAULT, None)
    ]
    rows = []
    for key in (PRODUCE, FETCH):
        source = next((each for each in by_precedence if key in quotas.get(each, {})), None)
        rate = None if source is None else int(quotas[source][key])
        rows.append({"quota": key, "rate": rate, "set_for": source and _in_words(source)})
    print_rows(rows, output)


@app.command()
@app.command("alter", help="Change a quota's rates, or set it if there is none.")
def create(
    user: User = None,
    client_id: ClientId = None,
    any_user: AnyUser = False,
    any_client: AnyClient = False,
    produce: Produce = None,
    consume: Consume = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Limit a user, a client id, or one user's client id."""
    entity = _entity(user, client_id, any_user, any_client)
    given = ((PRODUCE, "--produce", produce), (FETCH, "--consume", consume))
    rates = {key: _rate(text, flag) for key, flag, text in given if text is not None}
    if not rates:
        raise MillweirError("give a rate with --produce or --consume, such as 10MB")
    with connect(bootstrap, extra) as cluster:
        before = _quotas(cluster).get(entity, {})
        _set(cluster, entity, rates)
    print_rows([_row(entity, {**before, **rates})], output)


@app.command()
def delete(
    user: User = None,
    client_id: ClientId = None,
    any_user: AnyUser = False,
    any_client: AnyClient = False,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Delete a quota."""
    entity = _entity(user, client_id, any_user, any_client)
    with connect(bootstrap, extra) as cluster:
        limits = _quotas(cluster).get(entity)
        if not limits:
            raise MillweirError(f"there is no quota for {_in_words(entity)}")
        confirm(f"delete the quota for {_in_words(entity)}", yes)
        _set(cluster, entity, dict.fromkeys(limits))
    print_rows([_row(entity, limits)], output)


def _entity(user: str | None, client_id: str | None, any_user: bool, any_client: bool) -> _Entity:
    if (user is not None and any_user) or (client_id is not None and any_client):
        raise MillweirError("a quota is for a name or for the default, not for both")
    entity = (_DEFAULT if any_user else user, _DEFAULT if any_client else client_id)
    if entity == (None, None) or "" in entity:
        raise MillweirError("name a --user or a --client-id, or a --default-user or -client-id")
    return entity


def _rate(text: str, flag: str) -> int | None:
    return None if text.lower() == "none" else parse_limit(text, flag)


def _quotas(cluster: Cluster) -> dict[_Entity, dict[str, float]]:
    response = cluster.call_any(DescribeClientQuotasRequest([], False))
    check(response.error_code, "list the quotas", response.error_message)
    quotas: dict[_Entity, dict[str, float]] = {}
    for entry in response.entries or ():
        names = {part.entity_type: part.entity_name or _DEFAULT for part in entry.entity}
        if names.keys() <= set(_TYPES):
            quotas[tuple(map(names.get, _TYPES))] = {each.key: each.value for each in entry.values}
    return quotas


def _set(cluster: Cluster, entity: _Entity, rates: Mapping[str, int | None]) -> None:
    parts = [
        RequestEntityData(kind, None if name == _DEFAULT else name)
        for kind, name in zip(_TYPES, entity, strict=True)
        if name is not None
    ]
    changes = [OpData(key, float(rate or 0), rate is None) for key, rate in rates.items()]
    request = AlterClientQuotasRequest([RequestEntryData(parts, changes)])
    for result in cluster.call_any(request).entries:
        check(result.error_code, f"set the quota for {_in_words(entity)}", result.error_message)


def _in_words(entity: _Entity) -> str:
    named = zip(_TYPES, entity, strict=True)
    return " and ".join(f"{kind} {name}" for kind, name in named if name is not None)


def _row(entity: _Entity, limits: Mapping[str, float | None]) -> dict[str, object]:
    rates = {key: int(limits.get(key) or 0) or None for key in (PRODUCE, FETCH)}
    return {"user": entity[0], "client_id": entity[1], **rates}
