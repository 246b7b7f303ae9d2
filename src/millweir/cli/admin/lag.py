"""How far groups are behind. Seconds and the status are a millweir broker's, and null on Kafka."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from millweir.client.admin import groups
from millweir.client.admin.groups import Listed
from millweir.client.cluster import EARLIEST, LATEST, Cluster, TopicPartition
from millweir.connectors import jobs
from millweir.http.vitals import is_millweir, measure_group
from millweir.server.node.monitoring.reports import NO_OFFSET, GroupLag


def summaries(cluster: Cluster) -> list[dict[str, Any]]:
    listed, found = groups.list_groups(cluster).values(), []
    has_measurements = is_millweir(cluster)
    for group in listed:
        measured = measure_group(cluster, group.id) if has_measurements else None
        found.append(_summary(group, measured, _partitions(cluster, group, (), measured)))
    kept = jobs.by_group(jobs.read(cluster), [group.id for group in listed])
    for name in sorted(kept.keys() - {group.id for group in listed}):
        found.append(_summary(jobs.stand_in(name), None, []))
    return [row | _of_job(kept.get(row["group"])) for row in found] if kept else found


def find(cluster: Cluster, name: str) -> tuple[Listed, jobs.Job | None]:
    """A group and its job. A job that has yet to commit stands in for its group."""
    listed = groups.list_groups(cluster)
    job = jobs.by_group(jobs.read(cluster), listed).get(name)
    if job and name not in listed:
        return jobs.stand_in(name), job
    return listed.get(name) or groups.find(cluster, name), job


def description(cluster: Cluster, group: Listed, job: jobs.Job | None = None) -> dict[str, Any]:
    members = [] if group.kind == jobs.KIND else groups.members(cluster, group)
    measured = measure_group(cluster, group.id) if is_millweir(cluster) else None
    rows = _partitions(cluster, group, members, measured)
    about_job = {}
    if job:
        failed = job.failed and datetime.fromtimestamp(job.failed, UTC).isoformat("T", "seconds")
        about_job = {"job_host": job.host, **_of_job(job), "failed_at": failed}
    return _summary(group, measured, rows) | {
        **about_job,
        "clears_in_seconds": measured and _rounded(measured.clears_in),
        "members": [
            {
                "member": each.id,
                "instance": each.instance_id,
                "client": each.client_id,
                "host": each.host,
                "partitions": len(each.partitions),
            }
            for each in members
        ],
        "partitions": rows,
    }


def _of_job(job: jobs.Job | None) -> dict[str, Any]:
    values = (job.state, job.restarts, job.last_error) if job else (None, None, None)
    return dict(zip(("job_state", "restarts", "last_error"), values, strict=True))


def _summary(
    group: Listed, measured: GroupLag | None, rows: list[dict[str, Any]]
) -> dict[str, Any]:
    known = [row["lag"] for row in rows if row["lag"] is not None]
    return {
        "group": group.id,
        "type": group.kind,
        "state": group.state,
        "lag": sum(known) if known else None,
        "lag_seconds": measured and _rounded(measured.seconds),
        "status": measured and measured.status,
        "retention": measured and measured.retention,
    }


def _partitions(
    cluster: Cluster, group: Listed, members: Iterable[groups.Member], measured: GroupLag | None
) -> list[dict[str, Any]]:
    owners: dict[TopicPartition, list[str]] = {}
    for member in members:
        for key in member.partitions:
            owners.setdefault(key, []).append(member.id)
    rows = _measured(measured) if measured else _counted(cluster, group, owners)
    if measured:  # a partition whose leader is away may never have been measured
        for key, at in groups.positions(cluster, group).items():
            rows.setdefault(key, {"offset": at.offset})
    unknown = dict.fromkeys(("offset", "end_offset", "lag", "lag_seconds"))
    return [
        {"topic": key[0], "partition": key[1], **unknown, **rows.get(key, {})}
        | {"members": owners.get(key, [])}
        for key in sorted({*rows, *owners})
    ]


def _measured(lag: GroupLag) -> dict[TopicPartition, dict[str, Any]]:
    return {
        (each.topic, each.partition): {
            "offset": None if each.offset == NO_OFFSET else each.offset,
            "end_offset": each.end,
            "lag": each.records,
            "lag_seconds": _rounded(each.seconds),
        }
        for each in lag.partitions
    }


def _counted(
    cluster: Cluster, group: Listed, assigned: Iterable[TopicPartition]
) -> dict[TopicPartition, dict[str, Any]]:
    """From the offsets alone: on Apache Kafka, and for a user who sees only some of its topics."""
    positions = groups.positions(cluster, group)
    topics = cluster.metadata({topic for topic, _ in (*positions, *assigned)}).topics
    leaders = {(t.name or "", p.partition_index): p.leader_id for t in topics for p in t.partitions}
    online = [key for key, leader in leaders.items() if leader >= 0]
    starts, ends = (cluster.list_offsets(dict.fromkeys(online, at)) for at in (EARLIEST, LATEST))

    def row(key: TopicPartition) -> dict[str, Any]:
        offset, lag = positions.get(key, (None, None))
        # Where a queue starts is up to a setting of its own.
        if lag is None and key in ends and (offset is not None or group.kind != groups.SHARE):
            lag = max(ends[key] - max(offset or 0, starts[key]), 0)
        return {"offset": offset, "end_offset": ends.get(key), "lag": lag}

    return {key: row(key) for key in {*positions, *leaders}}


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)
