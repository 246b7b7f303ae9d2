"""How much disk a trim frees. A node gives space back only in whole segments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from millweir.cli.units import size
from millweir.client.admin.trimming import Cut
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.http.vitals import is_millweir, node_reports
from millweir.server.node.monitoring.reports import ReadNode, SegmentReport

Segments: TypeAlias = dict[tuple[int, int, int], SegmentReport]
"""By node, partition and base offset."""

_UNKNOWN = "The brokers do not say how much disk that frees; space comes back in whole segments"


def segments_of(cluster: Cluster, topic: str) -> Segments | None:
    """None from Apache Kafka, from an older node, and without Describe on the cluster."""
    if not is_millweir(cluster):
        return None
    try:
        reports = node_reports(cluster, ReadNode(sizes_of=topic, segments=True)).values()
    except Refused:
        return None
    if any(report.segments is None for report in reports):
        return None
    return {
        (report.id, each.partition, each.base): each
        for report in reports
        for each in report.segments or ()
    }


def forecast(segments: Segments | None, cuts: Iterable[Cut]) -> str:
    if segments is None:
        return _UNKNOWN
    starts = {cut.partition: cut.start_offset for cut in cuts}
    kept = {key: s for key, s in segments.items() if s.end > starts.get(s.partition, -1)}
    return _account("This frees", segments, kept, starts)


def outcome(before: Segments | None, after: Segments | None, cuts: Iterable[Cut]) -> str:
    if before is None or after is None:
        return _UNKNOWN
    answering = {node for node, _, _ in after}  # One that has gone meanwhile has not shrunk.
    before = {key: segment for key, segment in before.items() if key[0] in answering}
    return _account("That freed", before, after, {cut.partition: cut.start_offset for cut in cuts})


def _account(opening: str, before: Segments, after: Segments, starts: dict[int, int]) -> str:
    freed = sum(segment.size for key, segment in before.items() if key not in after)
    text = f"{opening} {size(freed) if freed else 'no space'} on disk"
    shared = [s for s in after.values() if s.base < starts.get(s.partition, -1) < s.end]
    if not shared:
        return text
    largest = max(shared, key=lambda segment: segment.size)
    return (
        f"{text}: space comes back in whole segments, and one of {size(largest.size)} also holds "
        f"records that stay. To delete those too, pass --partition {largest.partition} "
        f"--before {largest.end}, or --all"
    )
