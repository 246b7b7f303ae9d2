"""Tiered storage and the backup as Prometheus metrics. A node without a bucket has none."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from millweir.http.metrics.exposition import family
from millweir.server.node.monitoring.reports import BUCKET_STATUSES, NodeReport

_PREFIX = "millweir_bucket"
_COUNTERS = {
    "failed_requests": "Requests to the bucket that were given up, after their retries.",
    "served_bytes": "Bytes that were read from history that is only in the bucket.",
    "downloaded_bytes": "Bytes that were downloaded for those reads.",
    "cache_misses": "Those reads that had to wait for a download.",
}


def bucket_metrics(node: NodeReport) -> Iterator[Metric]:
    if (bucket := node.bucket) is None:
        return
    statuses = (([each], bucket.status == each) for each in BUCKET_STATUSES)
    yield family(Gauge, f"{_PREFIX}_status", "1 for the node's status now.", "status", statuses)
    topics = [([name], each.bucket) for name, each in node.topics.items() if each.bucket]
    sizes = ((name, each.size) for name, each in topics if each.size is not None)
    yield family(Gauge, f"{_PREFIX}_size_bytes", "Of the partitions led here.", "topic", sizes)
    unsent = ((name, each.unsent_bytes) for name, each in topics)
    yield family(Gauge, f"{_PREFIX}_lag_bytes", "Not yet uploaded.", "topic", unsent)
    waits = ((name, each.unsent_ms / 1000) for name, each in topics)
    doc = "How long the oldest record that is not yet uploaded has waited."
    yield family(Gauge, f"{_PREFIX}_lag_seconds", doc, "topic", waits)
    for name, doc in _COUNTERS.items():
        yield Counter(f"{_PREFIX}_{name}", doc, getattr(bucket, name))
    yield Gauge(f"{_PREFIX}_cache_bytes", "Of downloads in memory.", bucket.cached_bytes)
    if bucket.backup_age_ms is not None:
        doc = "How far back a restore would go."
        yield Gauge("millweir_backup_age_seconds", doc, bucket.backup_age_ms / 1000)
