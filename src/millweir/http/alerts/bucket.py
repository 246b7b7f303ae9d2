"""The webhook's events about uploads and the backup: one status for the whole cluster."""

from __future__ import annotations

import time

from millweir.client.cluster import Cluster
from millweir.http.vitals import BucketHealth, bucket_health, node_reports
from millweir.server.node.monitoring.reports import ReadNode

_NO_BUCKET = BucketHealth("ok", [], 0, 0, None, None, 0)


class BucketAlert:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._failing_since: float | None = None

    def event(self, posted: str) -> dict[str, object] | None:
        """None unless the status is news. A failure is, once it has lasted for the allowed lag."""
        if not (reports := node_reports(self._cluster, ReadNode())):
            return None
        health = bucket_health(reports) or _NO_BUCKET
        if health.status != "failing":
            self._failing_since = None
        else:
            self._failing_since = self._failing_since or time.monotonic()
            if time.monotonic() - self._failing_since < health.max_lag_s:
                return None
        if health.status == posted:
            return None
        return {
            # Without the error, whose words may be the store's: chat services read this as markup.
            "text": f"The bucket is {health.status}: {health.summary}",
            "bucket": health.status,
            "previous_bucket": posted,
            "nodes": health.nodes,
            "lag_bytes": health.lag_bytes,
            "lag_seconds": health.lag_seconds,
            "backup_age_seconds": health.backup_age_seconds,
            "error": health.error,
        }
