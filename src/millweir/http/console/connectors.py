"""How each connector is doing, read as the visitor from the connectors' own topic."""

from __future__ import annotations

import msgspec

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.client.errors import NoSuchPartition
from millweir.http.console.queries import Nothing


def list_connectors(cluster: Cluster, query: Nothing) -> list[dict[str, object]]:
    from millweir.connectors import ledger, status  # They bring librdkafka with them.

    try:
        entries = records.latest_by_key(cluster, ledger.TOPIC)
    except NoSuchPartition:
        return []
    found = status.visible(cluster, ledger.decode_all(entries, status.PREFIX, status.Status))
    found = status.as_of_now(found)
    return [{"name": name, **msgspec.structs.asdict(each)} for name, each in found.items()]
