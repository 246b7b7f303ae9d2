"""One node's measurements as Prometheus metrics.

A node reports the partitions that it leads and the groups that it coordinates, so sums over the
nodes count nothing twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from millweir.server.node.monitoring.meters import BUCKETS_MS
from millweir.server.node.monitoring.reports import (
    NO_OFFSET,
    RETENTIONS,
    STATUSES,
    GroupLag,
    NodeReport,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Rows = Iterable[tuple[Sequence[object], float]]

_NODE_GAUGES = {
    "ready": ("is_ready", "1 while the cluster sends this node clients."),
    "active_controller": ("is_controller", "1 on the cluster's controller."),
    "connections": ("connections", "Open connections to the Kafka port."),
    "replicas": ("replicas", "Partitions that have a replica here."),
    "leaders": ("leaders", "Partitions that are led here."),
    "under_replicated_partitions": ("under_replicated", "Led here, with a replica out of sync."),
    "under_min_isr_partitions": ("under_min_isr", "Led here, and refusing acks=all."),
    "offline_partitions": ("offline_partitions", "Partitions in the cluster with no leader."),
    "disk_size_bytes": ("disk_bytes", "The size of the data directory's volume."),
    "disk_free_bytes": ("disk_free_bytes", "What can still be written to that volume."),
}
_TOPIC_COUNTERS = {
    "records_in": ("records_in", "Records that producers wrote."),
    "bytes_in": ("bytes_in", "Bytes that producers wrote."),
    "bytes_out": ("bytes_out", "Bytes that consumers read."),
    "replicated_bytes": ("replicated_bytes", "Bytes copied here from leaders."),
    "isr_shrinks": ("isr_shrinks", "Replicas that left the ISR of a partition led here."),
    "isr_expands": ("isr_expands", "Replicas that joined the ISR of a partition led here."),
}


class _Snapshot(Collector):
    def __init__(
        self,
        cluster_id: str,
        node: NodeReport,
        lags: list[GroupLag],
        others: list[Metric],
    ) -> None:
        self._cluster_id = cluster_id
        self._node = node
        self._lags = lags
        self._others = others

    def collect(self) -> Iterator[Metric]:
        yield from _node_metrics(self._cluster_id, self._node)
        yield from _request_metrics(self._node)
        yield from _exporter_metrics(self._cluster_id, self._lags)
        yield from _trend_metrics(self._lags)
        yield from self._others


def exposition(
    cluster_id: str, node: NodeReport, lags: list[GroupLag], others: list[Metric]
) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Snapshot(cluster_id, node, lags, others))
    return generate_latest(registry)


def family(kind: type[Counter | Gauge], name: str, doc: str, labels: str, rows: Rows) -> Metric:
    made = kind(name, doc, labels=labels.split())
    for values, number in rows:
        made.add_metric([str(value) for value in values], number)
    return made


def _node_metrics(cluster_id: str, node: NodeReport) -> Iterator[Metric]:
    identity = [((cluster_id, node.id, node.version), 1)]
    yield family(Gauge, "millweir_node_info", "Which node.", "cluster node version", identity)
    yield Gauge("millweir_start_time_seconds", "When the node started.", node.started_ms / 1000)
    down = sum(not live for live in node.nodes.values())
    yield Gauge("millweir_nodes_down", "Registered nodes that are not live.", down)
    for name, (field, doc) in _NODE_GAUGES.items():
        yield Gauge(f"millweir_{name}", doc, getattr(node, field))
    topics = node.topics.items()
    for name, (field, doc) in _TOPIC_COUNTERS.items():
        counts = (([topic], getattr(report.traffic, field)) for topic, report in topics)
        yield family(Counter, f"millweir_{name}", doc, "topic", counts)
    sizes = (([topic], report.size) for topic, report in topics)
    yield family(Gauge, "millweir_log_size_bytes", "Of the replicas here.", "topic", sizes)
    lost = (([topic], report.lost_offsets) for topic, report in topics)
    doc = "Led here, and lost to damage on every replica."
    yield family(Gauge, "millweir_lost_offsets", doc, "topic", lost)


def _request_metrics(node: NodeReport) -> Iterator[Metric]:
    counts = (([api], report.requests) for api, report in node.apis.items())
    yield family(Counter, "millweir_requests", "Requests served.", "api", counts)
    durations = HistogramMetricFamily(
        "millweir_request_duration_seconds",
        "Until the reply is ready, waits included. One Produce or Fetch in 16 is timed.",
        labels=["api"],
    )
    limits = [*(str(limit / 1000) for limit in BUCKETS_MS), "+Inf"]
    for api, report in node.apis.items():
        buckets = list(zip(limits, accumulate(report.buckets), strict=True))
        durations.add_metric([api], buckets, report.total_ms / 1000)
    yield durations
    quotas = {"producer_byte_rate": (0, 0), "consumer_byte_rate": (0, 0)} | node.throttled
    held = (([quota], count) for quota, (count, _) in quotas.items())
    yield family(Counter, "millweir_throttled_requests", "Over a quota.", "quota", held)
    times = (([quota], total_ms / 1000) for quota, (_, total_ms) in quotas.items())
    yield family(Counter, "millweir_throttle_seconds", "Imposed by quotas.", "quota", times)


def _exporter_metrics(cluster_id: str, lags: list[GroupLag]) -> Iterator[Metric]:
    """Lag metrics, under the names that kafka-lag-exporter gives them."""
    prefix = "kafka_consumergroup_group"
    for name, field, doc in (
        ("lag", "records", "Records that wait in a partition."),
        ("lag_seconds", "seconds", "How long the oldest of them has waited."),
        ("offset", "offset", "The group's committed offset."),
    ):
        rows = (
            ((cluster_id, lag.group, each.topic, each.partition), getattr(each, field))
            for lag in lags
            for each in lag.partitions
            if field != "offset" or each.offset != NO_OFFSET
        )
        yield family(Gauge, f"{prefix}_{name}", doc, "cluster_name group topic partition", rows)
    for name, doc, numbers in (
        ("sum_lag", "Records that wait in all.", [lag.records for lag in lags]),
        ("max_lag_seconds", "The longest wait.", [lag.seconds for lag in lags]),
        (
            "max_lag",
            "Records that wait in the worst partition.",
            [max(each.records for each in lag.partitions) for lag in lags],
        ),
    ):
        totals = zip(((cluster_id, lag.group) for lag in lags), numbers, strict=True)
        yield family(Gauge, f"{prefix}_{name}", doc, "cluster_name group", totals)


def _trend_metrics(lags: list[GroupLag]) -> Iterator[Metric]:
    for field, values in (("status", STATUSES), ("retention", RETENTIONS)):
        rows = (((lag.group, each), getattr(lag, field) == each) for lag in lags for each in values)
        doc = f"1 for the group's {field} now."
        yield family(Gauge, f"millweir_group_{field}", doc, f"group {field}", rows)
    clearing = (
        ([lag.group], float("inf") if lag.clears_in is None else lag.clears_in) for lag in lags
    )
    doc = "Until the lag clears at the present pace."
    yield family(Gauge, "millweir_group_clears_in_seconds", doc, "group", clearing)
