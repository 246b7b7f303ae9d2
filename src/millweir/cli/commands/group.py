"""`millweir group`: consumer groups and queues."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from millweir.cli.admin import lag
from millweir.cli.completion import Group, Groups, complete_topic
from millweir.cli.confirmation import Yes, confirm
from millweir.cli.connecting import connect
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
    Set,
    Unset,
    key_values,
    print_json,
)
from millweir.cli.tables import (
    counted,
    print_fields,
    print_outcome,
    print_rows,
    print_section,
    print_settings,
)
from millweir.client.admin import configs, groups, seeking, topics
from millweir.client.cluster import Cluster, TopicPartition
from millweir.client.points import Point
from millweir.connectors import jobs
from millweir.failure import MillweirError
from millweir.protocol.configs import Resource

app = typer.Typer(help="List, describe, move, alter and delete consumer groups and queues.")

OnlyTopics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic", "-t", help="Only this topic. May be repeated.", autocompletion=complete_topic
    ),
]


@app.command("list")
def list_groups(
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """List the groups and queues, with their lag."""
    with connect(bootstrap, extra) as cluster:
        print_rows(lag.summaries(cluster), output)


@app.command()
def describe(
    name: Group,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show a group's members, offsets, lag and settings."""
    with connect(bootstrap, extra) as cluster:
        found = lag.description(cluster, *lag.find(cluster, name))
        settings = configs.read_configs(cluster, Resource.GROUP, name)
    if output is OutputFormat.JSON:
        print_json(found | {"configs": settings})
        return
    sections = [found.pop("partitions"), found.pop("members")]
    print_fields({field: value for field, value in found.items() if value is not None})
    for rows in sections:
        print_section(rows)
    print_settings(settings)


@app.command()
def seek(
    name: Group,
    to: Annotated[
        str, typer.Option(metavar="start|end|OFFSET|TIME", help="-5 is five before the end.")
    ],
    only_topics: OnlyTopics = None,
    only_partitions: Annotated[
        list[int] | None,
        typer.Option("--partition", "-p", min=0, help="Only this partition. May be repeated."),
    ] = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="If there is no such group yet, make it a queue.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the moves.")] = False,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Set where a stopped group or queue reads next, by default in all the topics that it reads.

    A TIME is ISO 8601, in UTC unless it has a zone, or an age such as 30s, 15m, 2h or 7d.
    """
    point = Point.parse(to, "--to")
    with connect(bootstrap, extra) as cluster:
        if only_topics and name and name not in groups.list_groups(cluster):
            group = groups.Listed(name, groups.SHARE if queue else groups.CLASSIC, "Empty")
        else:
            group = groups.find(cluster, name)
            if queue and group.kind != groups.SHARE:
                raise MillweirError(f"{name!r} is a {group.kind} group, not a queue")
            if not dry_run:
                groups.require_empty(cluster, group)
        names = only_topics or [topic for topic, _ in groups.positions(cluster, group)]
        if not names:
            raise MillweirError(f"the group {name!r} has no offsets yet; name a --topic")
        moves = seeking.plan(cluster, group, _partitions(cluster, names, only_partitions), point)
        rows = [
            {"topic": m.topic, "partition": m.partition, "old_offset": m.old, "offset": m.new}
            for m in moves
        ]
        if not dry_run:
            if not yes and sys.stdin and sys.stdin.isatty():
                with redirect_stdout(sys.stderr):
                    print_rows(rows, OutputFormat.TEXT)
            confirm(f"move {name!r} to {to} in {counted(len(moves), 'partition')}", yes)
            seeking.carry_out(cluster, group, moves)
    print_rows(rows, output)


@app.command()
def alter(
    name: Group,
    settings: Set = None,
    unset: Unset = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Change the settings of a group or a queue, which need not exist yet."""
    values, unset = key_values(settings, "--set"), unset or []
    if not (values or unset):
        raise MillweirError("say what to change: pass --set or --unset")
    with connect(bootstrap, extra) as cluster:
        configs.alter_configs(cluster, Resource.GROUP, name, values, unset)
    print_outcome({"group": name, "set": values, "unset": unset}, f"Altered {name}", output)


@app.command()
def delete(
    names: Groups,
    only_topics: OnlyTopics = None,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Delete stopped groups or queues, or with --topic just their offsets there."""
    with connect(bootstrap, extra) as cluster:
        found = dict(lag.find(cluster, name) for name in dict.fromkeys(names))
        listed = ", ".join(repr(group.id) for group in found)
        before = {group: _offsets_in(cluster, group, only_topics) for group in found}

        def agree_to(action: str) -> None:
            confirm(action, yes)
            for group in () if yes else found:
                if _offsets_in(cluster, group, only_topics) != before[group]:
                    raise MillweirError(
                        f"the group {group.id!r} has committed since the question was asked, "
                        "so nothing was deleted; try again"
                    )

        if only_topics:
            partitions = _partitions(cluster, only_topics, None)
            where = ", ".join(only_topics)
            agree_to(f"delete the offsets of {listed} in {where}")
            for group in found:
                seeking.forget(cluster, group, partitions)
                row = {"group": group.id, "deleted_topics": only_topics}
                print_outcome(row, f"Deleted the offsets of {group.id} in {where}", output)
            return
        for group in found:
            if group.kind != jobs.KIND:
                groups.require_empty(cluster, group)
        agree_to(f"delete {listed} and every offset there")
        for group, job in found.items():
            if group.kind != jobs.KIND:
                groups.delete(cluster, group.id)
            if job:  # one that still runs reports again
                jobs.forget(cluster, job.name)
            print_outcome({"group": group.id, "deleted": True}, f"Deleted {group.id}", output)


def _offsets_in(
    cluster: Cluster, group: groups.Listed, only: list[str] | None
) -> dict[TopicPartition, int]:
    found = groups.positions(cluster, group).items()
    return {key: at.offset for key, at in found if not only or key[0] in only}


def _partitions(cluster: Cluster, names: list[str], only: list[int] | None) -> list[TopicPartition]:
    chosen = []
    for name in dict.fromkeys(names):
        count = len(topics.find(cluster, name).partitions)
        if only and max(only) >= count:
            raise MillweirError(f"the topic {name!r} has no partition {max(only)}")
        chosen += [(name, index) for index in sorted(set(only or range(count)))]
    return chosen
