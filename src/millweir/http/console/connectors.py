"""How each connector is doing, read as the visitor from the connectors' own topic."""

from __future__ import annotations

import msgspec

from millweir.client.cluster import Cluster
from millweir.client.errors import NoSuchPartition
from millweir.http.console.queries import Nothing


def list_connectors(cluster: Cluster, query: Nothing) -> list[dict[str, object]]:
    from millweir.connectors import status  # It brings librdkafka with it.

    try:
        found = status.read_as_visitor(cluster)
    except NoSuchPartition:
        return []
    return [{"name": name, **msgspec.structs.asdict(each)} for name, each in found.items()]
