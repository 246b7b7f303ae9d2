"""For `topic describe`: which of a partition's offsets are on disk, and which in the bucket."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.http.vitals import is_millweir, node_reports, stored_partitions
from millweir.server.node.monitoring.reports import ReadNode


def add_to(rows: list[dict[str, Any]], cluster: Cluster, topic: str) -> None:
    """Nothing if the cluster has no bucket, or without Describe on it, which sizes need anyway."""
    stored = None
    with suppress(Refused):
        if is_millweir(cluster):
            stored = stored_partitions(node_reports(cluster, ReadNode(sizes_of=topic)))
    if stored is not None:
        for row in rows:
            found = stored.get(row["partition"])
            row["local_start_offset"] = found and found.local_start
            row["bucket_end_offset"] = found and found.end
            row["bucket_bytes"] = found and found.size
