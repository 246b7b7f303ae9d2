"""Compaction drops a tombstone after a time, and a reader that was away keeps its key for ever."""

from millweir.client.admin.configs import read_configs
from millweir.client.cluster import Cluster
from millweir.client.ranges.offsets import Range, TopicIdPartition
from millweir.client.records import has_gap
from millweir.protocol.configs import Resource


def missed_deletes(cluster: Cluster, unread: list[Range], away_ms: int) -> TopicIdPartition | None:
    """A partition that may have lost some since its reader was last at the end, `away_ms` ago."""
    for topic in sorted({each.partition.topic for each in unread if each.size > 0}):
        configs = read_configs(cluster, Resource.TOPIC, topic, defaults=True) or {}
        is_compacted = "compact" in (configs.get("cleanup.policy") or "")
        if not is_compacted or away_ms <= int(configs.get("delete.retention.ms") or 0):
            continue
        for each in unread:
            partition, offsets = each.partition, range(each.start, each.end)
            if partition.topic == topic and has_gap(cluster, topic, partition.index, offsets):
                return partition
    return None
