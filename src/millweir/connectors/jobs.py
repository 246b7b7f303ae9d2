"""The status of the Spark jobs that `millweir run --restart` keeps alive, as the ledger has it."""

import time
from collections.abc import Collection, Mapping
from enum import StrEnum

from millweir.client import records
from millweir.client.admin import rights
from millweir.client.admin.groups import Listed
from millweir.client.cluster import Cluster
from millweir.client.errors import NoSuchPartition, Refused
from millweir.connectors import ledger

KIND = "job"
_KEYS = "job/"
_GROUPS = "job."
"""So that a job never commits for an application that has the same name."""


class JobState(StrEnum):
    RUNNING = "running"
    RESTARTING = "restarting"
    STOPPED = "stopped"
    FINISHED = "finished"
    LOST = "lost"
    """`millweir run` fell silent without stopping it."""


class Job(ledger.Entry, kw_only=True):
    name: str
    host: str
    state: JobState = JobState.RUNNING
    restarts: int = 0
    last_error: str | None = None
    failed: float | None = None
    """When, in seconds since 1970, as is `updated`."""
    updated: float = 0.0
    groups: tuple[str, ...] = ()
    """Those that show its streams' lag."""

    @property
    def has_ended(self) -> bool:
        return self.state in (JobState.STOPPED, JobState.FINISHED)


def own_group(name: str) -> str:
    """For the job's streams that name none."""
    return _GROUPS + name


def stand_in(group: str) -> Listed:
    """For a group that `by_group` names, and that does not exist yet."""
    return Listed(group, KIND, "Empty")


def write(cluster: Cluster, job: Job) -> None:
    job.updated = time.time()
    ledger.write(cluster, {_KEYS + job.name: job})


def forget(cluster: Cluster, name: str) -> None:
    ledger.write(cluster, {_KEYS + name: None})


def read(cluster: Cluster) -> list[Job]:
    """Those that this user may see, if any."""
    try:
        return visible(cluster, records.latest_by_key(cluster, ledger.TOPIC))
    except (Refused, NoSuchPartition):
        return []


def visible(cluster: Cluster, entries: Mapping[str, bytes]) -> list[Job]:
    """Of the ledger's latest entries, the jobs whose groups this user may describe."""
    found = list(ledger.decode_all(entries, _KEYS, Job).values())
    if not found:
        return []
    groups = {job.name: job.groups or (own_group(job.name),) for job in found}
    denied = rights.denied_groups(cluster, (name for each in groups.values() for name in each))
    sees_errors = rights.may_alter_cluster(cluster)  # An error may quote any topic or record.
    for job in found:
        job.last_error = job.last_error if sees_errors else None
        if not job.has_ended and time.time() - job.updated > ledger.LOST_AFTER_S:
            job.state = JobState.LOST
    return [job for job in found if denied.isdisjoint(groups[job.name])]


def by_group(jobs: list[Job], groups: Collection[str]) -> dict[str, Job]:
    """A job that should be running and has none of these `groups` stands under its own's name."""
    found: dict[str, Job] = {}
    for job in sorted(jobs, key=lambda job: job.updated):
        names = [name for name in (*job.groups, own_group(job.name)) if name in groups]
        found |= dict.fromkeys(names or ([] if job.has_ended else [own_group(job.name)]), job)
    return found
