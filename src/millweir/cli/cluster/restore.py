"""`millweir cluster restore`: build a cluster from the backup in its bucket."""

from __future__ import annotations

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from millweir.cli.cluster import plans
from millweir.cli.confirmation import Yes, confirm
from millweir.cli.options import Output, OutputFormat, print_json
from millweir.cli.tables import counted, print_fields, print_section, print_settings
from millweir.failure import MillweirError
from millweir.protocol.names import is_internal

if TYPE_CHECKING:
    from millweir.server.node.backup.restore import Restore
    from millweir.server.node.backup.takeover import Backup, Part

_THREADS = 16
_OPEN_FILES = 64
_PATIENCE_S = 20


def restore(
    url: Annotated[
        str, typer.Option("--from", metavar="URL", help="The cluster's remote.storage.url.")
    ],
    directory: Annotated[
        Path | None, typer.Option("--data-dir", metavar="DIR", help="Empty, or new.")
    ] = None,
    metadata: Annotated[
        str | None, typer.Option(metavar="URL", help="An empty store, as for serve --metadata.")
    ] = None,
    node_id: Annotated[
        int, typer.Option(min=0, max=2**31 - 65, metavar="N", help="As for serve.")
    ] = 1,
    workers: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="As for serve.")] = 1,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what the backup holds, and change nothing.")
    ] = False,
    leave_in_bucket: Annotated[
        bool,
        typer.Option(
            "--leave-in-bucket", help="Download only compacted topics, not untiered ones."
        ),
    ] = False,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Go on if the bucket has lost some records.")
    ] = False,
    rehearse: Annotated[
        bool,
        typer.Option("--rehearse", help="Build a separate cluster, and only read the bucket."),
    ] = False,
    yes: Yes = False,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Build a cluster from its bucket, and shut what is left of the old one out of it."""
    from millweir.buckets.opening import open_bucket
    from millweir.cli.cluster.old_cluster import still_runs
    from millweir.cli.cluster.rehearsal import RehearsalBucket
    from millweir.server.node.backup import takeover
    from millweir.server.node.backup.restore import Restore
    from millweir.server.runtime.disk import LocalDisk
    from millweir.server.runtime.restore_target import RestoreTarget

    if directory is None and not dry_run:
        raise MillweirError("say where the cluster is to be: pass --data-dir DIR, or --dry-run")
    if rehearse and leave_in_bucket:
        raise MillweirError("a rehearsal's cluster has no bucket; leave out --leave-in-bucket")
    plan = partial(Restore, leave_in_bucket=leave_in_bucket, is_rehearsal=rehearse)
    bucket = open_bucket(url, "--from", patience_s=_PATIENCE_S)
    target = directory and RestoreTarget(directory, metadata, range(node_id, node_id + workers))
    with ExitStack() as cleanup:
        threads = ThreadPoolExecutor(_THREADS)
        cleanup.callback(threads.shutdown, cancel_futures=True)
        if target:
            target.check()
        backup = takeover.look(bucket, threads.map)
        if dry_run or not target:
            return _report(plan(backup), None, output)
        _require_whole(backup, allow_missing)
        if not (yes or rehearse) and still_runs(bucket, backup):
            confirm(
                f"take {bucket.url} from cluster {backup.point.cluster_id}, which still runs and "
                "would lose its backup and its tiered records (--rehearse leaves it alone)",
                yes,
            )
        try:
            cleanup.enter_context(closing(target))
            target.begin()
            if rehearse:
                scratch = cleanup.enter_context(TemporaryDirectory(dir=directory))
                bucket = RehearsalBucket(bucket, Path(scratch))
            backup = takeover.take_over(bucket, Random(), threads.map)
            _require_whole(backup, allow_missing)
            job = plan(backup)
            plans.say(f"restoring {counted(len(backup.parts), 'partition')}")
            disks = {
                each: LocalDisk(path, lambda _: None, _OPEN_FILES)
                for each, path in target.node_dirs.items()
            }
            for disk in disks.values():
                cleanup.callback(disk.close)
            cleanup.callback(threads.shutdown, cancel_futures=True)  # before their disks close
            restored = job.build(disks, time.time_ns() // 1_000_000, Random(), threads.map)
            takeover.require_still_taken(bucket, backup.point)
            target.finish(restored.metadata)
        except OSError as error:
            raise MillweirError(
                f"can't write to {directory}: {error.strerror}; mend that, and run this again"
            ) from None
    _report(job, restored.aborted, output)
    url = url if "://" in url else f"file://{bucket.url}"
    flags = {
        "--data-dir": directory,
        "--metadata": metadata,
        "--node-id": node_id if node_id != 1 or metadata else None,
        "--workers": workers if workers > 1 else None,
        "--set": None if rehearse else f"remote.storage.url={url}",
    }
    given = (f"{flag} {shlex.quote(str(each))}" for flag, each in flags.items() if each is not None)
    but = " but no remote.storage.url" if rehearse else ""
    plans.say(f"start it with the old nodes' settings{but}: millweir serve {' '.join(given)}")


def _require_whole(backup: Backup, allow_missing: bool) -> None:
    short = [part for part in backup.parts if part.is_short]
    if short and not allow_missing:
        first = short[0]
        wanted = backup.point.reach(first.topic.id, first.folder.partition).end
        raise MillweirError(
            f"the bucket lacks records of {counted(len(short), 'partition')}: {first.name} reaches "
            f"offset {first.end}, not {wanted}; put its objects back, or pass --allow-missing and "
            "accept that transactions may be there in part"
        )


def _report(job: Restore, aborted: dict[str, int] | None, output: OutputFormat) -> None:
    point, image, parts = job.backup
    summary: dict[str, Any] = {
        "cluster_id": point.cluster_id,
        "time": _time(point.taken_ms),
        "generation": point.generation,
        "topics": len(image.topics),
        "users": len(image.users),
        "acls": len(image.acls),
    }
    rows: list[dict[str, Any]] = [
        {
            "topic": part.topic.name,
            "partition": part.folder.partition,
            "start": part.manifest.start,
            "end": part.end,
            "restored_to": "bucket" if job.stays_in_bucket(part) else "disk",
            **({} if aborted is None else {"aborted": aborted[part.name]}),
            "note": _note(part),
        }
        for part in sorted(parts, key=lambda part: (part.topic.name, part.folder.partition))
    ]
    if output is OutputFormat.JSON:
        return print_json(summary | {"settings": job.defaults, "partitions": rows})
    print_fields(summary)
    print_settings(job.defaults)
    print_section([row for row in rows if row["end"] or not is_internal(row["topic"])])


def _note(part: Part) -> str | None:
    if part.is_short:
        return "the bucket lacks its last records"
    if not part.is_copied:
        return "not copied: remote.log.copy.disable"
    if part.stale_ms > 0:
        return f"was offline, and is as of {_time(part.stale_ms)}"
    return "was offline" if part.stale_ms == 0 else None


def _time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="seconds")
