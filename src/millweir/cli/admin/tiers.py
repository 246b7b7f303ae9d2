"""For `topic describe` and `trim`: which offsets are on disk, and which in the bucket."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from millweir.client.admin.trimming import Cut
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.http.vitals import is_millweir, node_reports, stored_partitions
from millweir.server.node.monitoring.reports import ReadNode, StoredPartition


def add_to(rows: list[dict[str, Any]], cluster: Cluster, topic: str) -> None:
    if (stored := _stored(cluster, topic)) is not None:
        for row in rows:
            found = stored.get(row["partition"])
            row["local_start_offset"] = found and found.local_start
            row["bucket_end_offset"] = found and found.end
            row["bucket_bytes"] = found and found.size


def trim_note(cluster: Cluster, topic: str, cuts: list[Cut]) -> str:
    """A further line for a trim that reaches records in the bucket, or else nothing."""
    stored = _stored(cluster, topic) or {}
    ends = {partition: each.end or 0 for partition, each in stored.items()}
    if not any(cut.removed and cut.old_start_offset < ends.get(cut.partition, 0) for cut in cuts):
        return ""
    return (
        "\nThe records leave the bucket and the backup too, in whole pieces, after "
        "remote.storage.delete.delay.ms"
    )


def _stored(cluster: Cluster, topic: str) -> dict[int, StoredPartition] | None:
    """None if the cluster has no bucket, or without Describe on it, which sizes need anyway."""
    with suppress(Refused):
        if is_millweir(cluster):
            return stored_partitions(node_reports(cluster, ReadNode(sizes_of=topic)))
    return None
