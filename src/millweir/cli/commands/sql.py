"""`millweir sql`: Spark SQL over topics."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from millweir.background import in_background
from millweir.cli.interrupt import INTERRUPTED, stop_on_signal
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    SchemaRegistryUrl,
    key_values,
)
from millweir.cli.spark_options import Master, SparkSettings
from millweir.cli.tables import print_table, printable
from millweir.cli.terminal import escaped
from millweir.failure import MillweirError
from millweir.paths import local_path

if TYPE_CHECKING:
    from millweir.pipelines.sql.output import Result

app = typer.Typer()
_ROWS_A_PAGE = 1000
_FIRST_CONTACT_S = 5
_T = TypeVar("_T")


def _option(metavar: str, help: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help)


@app.command()
def sql(
    query: Annotated[
        str | None,
        typer.Argument(metavar="[QUERY]", help="Spark SQL. Without it, a shell opens."),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Run it as a stream.")] = False,
    into: Annotated[
        str | None,
        _option(
            "SINK",
            "topic:NAME, parquet:DIR, delta:DIR, iceberg:NAMESPACE.TABLE or a postgresql:// URL."
            " A DIR may be in a bucket.",
        ),
    ] = None,
    table: Annotated[str | None, _option("NAME", "The table, in PostgreSQL.")] = None,
    key: Annotated[
        str | None, _option("COLUMNS", "A table's key to upsert by, or the key of each record.")
    ] = None,
    partition_by: Annotated[str | None, _option("COLUMNS", "A new table's partitions.")] = None,
    replace_where: Annotated[
        str | None, _option("CONDITION", "The table's rows that the result replaces.")
    ] = None,
    catalog: Annotated[str | None, _option("URL", "Iceberg's catalog, or its name.")] = None,
    warehouse: Annotated[str | None, _option("URL", "Where Iceberg puts new tables.")] = None,
    into_format: Annotated[
        Literal["json", "avro", "protobuf", "json-schema"] | None,
        typer.Option(help="For a topic. By default its registered schema's, or else json."),
    ] = None,
    schema: Annotated[
        list[str] | None, _option("TOPIC=COLUMNS", "As in orders='id bigint, total double'.")
    ] = None,
    latest: Annotated[
        list[str] | None, _option("TOPIC", "Read this topic as the latest value of each key.")
    ] = None,
    watermark: Annotated[
        list[str] | None, _option("TOPIC.COLUMN=DELAY", "As in orders.time='10 minutes'.")
    ] = None,
    dead_letter_topic: Annotated[
        str | None, _option("TOPIC", "For records that don't parse. Without it they are an error.")
    ] = None,
    start: Annotated[
        Literal["start", "end"], _option("start|end", "Where a new stream begins.", "--from")
    ] = "start",
    group: Annotated[str | None, _option("GROUP", "Show a stream's lag as this group's.")] = None,
    checkpoint: Annotated[
        str | None, _option("DIR", "Where a stream keeps its place. It may be in a bucket.")
    ] = None,
    skip_lost: Annotated[
        bool, typer.Option("--skip-lost", help="Go on if unread records were deleted or lost.")
    ] = False,
    remote_storage_url: Annotated[
        str | None, _option("URL", "The cluster's bucket, to read history straight from there.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    schema_registry_url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Annotated[
        Literal["text", "json", "csv"],
        typer.Option("--output", "-o", help="A table, JSON Lines or CSV."),
    ] = "text",
    master: Master = None,
    conf: SparkSettings = None,
) -> None:
    """Query topics and tables. A topic also has _key, _partition, _offset and _timestamp."""
    from millweir.pipelines import session
    from millweir.pipelines.requirements import require_pyspark

    require_pyspark()
    from millweir.cli.sql_shell import Shell
    from millweir.pipelines.failures import in_one_line
    from millweir.pipelines.sql.names import column_names, topic_names
    from millweir.pipelines.sql.output import Into, runs_here, state_home
    from millweir.pipelines.sql.query import cancel_jobs, run_query
    from millweir.pipelines.sql.tables import QueryOptions

    if not into and (table or key or into_format or partition_by or replace_where is not None):
        raise MillweirError(
            "--table, --key, --into-format, --partition-by and --replace-where describe a sink;"
            " name one with --into"
        )
    if follow and replace_where is not None:
        raise MillweirError("--replace-where is for a query that runs once; leave --follow out")
    iceberg = {k: v for k, v in {"catalog": catalog, "warehouse": warehouse}.items() if v}
    if iceberg and query is not None and "iceberg:" not in f"{into} {query}":
        raise MillweirError("--catalog and --warehouse are for Iceberg tables, and none is named")
    if not follow and (watermark or group or checkpoint or start == "end"):
        raise MillweirError("--watermark, --from, --group and --checkpoint need --follow")
    if query is None and (into or follow):
        raise MillweirError("--into and --follow are for one query; give it as an argument")
    place = _checkpoint_at(checkpoint) if checkpoint else None
    settings = {"bootstrap.servers": bootstrap, **key_values(extra)}
    if schema_registry_url:
        settings["schema.registry.url"] = schema_registry_url
    query_options = QueryOptions(
        client={f"kafka.{name}": value for name, value in settings.items()},
        follow=follow,
        from_end=start == "end",
        schemas=key_values(schema, "--schema"),
        latest=frozenset(latest or ()),
        watermarks=_watermarks(watermark),
        dead_letter_topic=dead_letter_topic,
        group=group,
        skip_lost=skip_lost,
        remote_storage_url=remote_storage_url,
        iceberg=iceberg,
        is_one_of_many=query is None,
    )
    sink = (
        Into(into, table, key, into_format, partition_by, replace_where, iceberg) if into else None
    )
    cluster_id = _cluster_id(query_options.client)
    spark = session("millweir sql", master=master, config=key_values(conf, "--conf"))
    if query and follow and sink and place is None:
        if runs_here(spark):  # the state of a cluster's executors can't be copied to a bucket
            place = sink.bucket_checkpoint_for(query, cluster_id, query_options.latest)
        place = place or sink.checkpoint_for(query, cluster_id, query_options.latest)
        print(f"The checkpoint is {place}", file=sys.stderr)

    def run(statement: str, stopping: threading.Event) -> None:
        target = sink or _Printer(output, follow, threading.Event() if follow else stopping).show
        with in_one_line():
            run_query(spark, statement, query_options, target, place, stopping)

    def columns(name: str) -> list[str]:
        with in_one_line():
            return column_names(spark, name, query_options)

    if query is None:
        shell = Shell(
            run, partial(cancel_jobs, spark), partial(topic_names, query_options), columns
        )
        if sys.stdin.isatty() and sys.stdout.isatty():
            shell.interact(state_home())
        else:
            shell.read_pipe()
        return
    stopping = stop_on_signal()
    running = in_background(run, query, stopping)
    while wait([running], 0.2).not_done and (follow or not stopping.is_set()):
        pass
    if stopping.is_set() and not follow:
        raise typer.Exit(INTERRUPTED)
    running.result()


def _checkpoint_at(place: str) -> Path | str:
    """A directory, or a bucket's URL."""
    from millweir.buckets.address import is_remote, parse_address

    if is_remote(place):
        return str(parse_address(place, "--checkpoint"))
    return local_path(place.removeprefix("file://"), "--checkpoint").absolute()


def _watermarks(flags: list[str] | None) -> dict[str, tuple[str, str]]:
    found = {}
    for name, delay in key_values(flags, "--watermark").items():
        topic, _, column = name.rpartition(".")
        if not topic:
            raise MillweirError(f"--watermark takes TOPIC.COLUMN=DELAY, and {name} has no topic")
        found[topic] = column, delay
    return found


def _cluster_id(client: Mapping[str, str]) -> str:
    """Also the first contact, so that a wrong address fails before Spark starts."""
    from millweir.pipelines.options import Options, brokers_of

    with replace(brokers_of(Options(client)), timeout_s=_FIRST_CONTACT_S).connect() as cluster:
        return cluster.metadata([]).cluster_id or ""


@dataclass
class _Printer:
    """Of one query. A stream calls `show` for each batch."""

    output: str
    follow: bool
    stopping: threading.Event
    has_header: bool = False

    def show(self, rows: Result) -> None:
        from millweir.pipelines.sql.output import json_lines, text_rows

        if not rows.columns:  # a statement such as CREATE VIEW
            return
        if self.output == "csv":
            self._show_csv(rows)
        elif self.output == "json":
            for line in self._until_stopped(json_lines(rows)):
                print(escaped(line))
        else:
            cells, is_first = self._until_stopped(text_rows(rows)), not self.follow
            while (page := list(islice(cells, _ROWS_A_PAGE))) or is_first:
                print_table([printable(name) for name in rows.columns], page)
                is_first = False
        sys.stdout.flush()

    def _show_csv(self, rows: Result) -> None:
        """The header waits for the first rows, so that a query that fails prints nothing."""
        from millweir.pipelines.sql.csv_text import csv_chunks, csv_header

        chunks = self._until_stopped(csv_chunks(rows))
        first = (b"" if self.has_header else csv_header(rows)) + next(chunks, b"")
        self.has_header = True
        for chunk in chain([first], chunks):
            if sys.stdout.isatty():
                sys.stdout.write(escaped(chunk.decode(errors="replace")))
            else:
                sys.stdout.buffer.write(chunk)

    def _until_stopped(self, items: Iterable[_T]) -> Iterator[_T]:
        return takewhile(lambda _: not self.stopping.is_set(), items)
