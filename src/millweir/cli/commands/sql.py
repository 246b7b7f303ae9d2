"""`millweir sql`: Spark SQL over topics."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from millweir.background import in_background
from millweir.cli.interrupt import INTERRUPTED, stop_on_signal
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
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


def _option(metavar: str, help: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help)


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="Spark SQL. Topics are tables.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Run it as a stream.")] = False,
    into: Annotated[
        str | None, _option("SINK", "topic:NAME, parquet:DIR, delta:DIR or a postgresql:// URL.")
    ] = None,
    table: Annotated[str | None, _option("NAME", "The table, in PostgreSQL.")] = None,
    key: Annotated[
        str | None, _option("COLUMNS", "A table's key to upsert by, or the key of each record.")
    ] = None,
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
    checkpoint: Annotated[Path | None, _option("DIR", "Where a stream keeps its place.")] = None,
    skip_lost: Annotated[
        bool, typer.Option("--skip-lost", help="Go on if unread records were deleted or lost.")
    ] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    schema_registry_url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
    master: Master = None,
    conf: SparkSettings = None,
) -> None:
    """Query topics: fields are columns, beside _key, _partition, _offset and _timestamp."""
    from millweir.pipelines import session
    from millweir.pipelines.requirements import require_pyspark

    require_pyspark()
    from millweir.pipelines.failures import in_one_line
    from millweir.pipelines.sql.output import Into
    from millweir.pipelines.sql.query import run_query
    from millweir.pipelines.sql.tables import QueryOptions

    if not into and (table or key or into_format):
        raise MillweirError(
            "--table, --key and --into-format describe a sink; name one with --into"
        )
    if not follow and (watermark or group or checkpoint or start == "end"):
        raise MillweirError("--watermark, --from, --group and --checkpoint need --follow")
    checkpoint = checkpoint and local_path(checkpoint, "--checkpoint").absolute()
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
    )
    shown = partial(_print, output=output, follow=follow)
    target = Into(into, table, key, into_format) if into else shown
    cluster_id = _cluster_id(query_options.client)
    if follow and isinstance(target, Into) and checkpoint is None:
        checkpoint = target.checkpoint_for(query, cluster_id, query_options.latest)
        print(f"The checkpoint is {checkpoint}", file=sys.stderr)
    spark = session("millweir sql", master=master, config=key_values(conf, "--conf"))
    stopping = stop_on_signal()
    running = in_background(
        partial(run_query, spark, query, query_options, target, checkpoint, stopping)
    )
    while wait([running], 0.2).not_done:
        if stopping.is_set() and not follow:
            raise typer.Exit(INTERRUPTED)
    with in_one_line():
        running.result()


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


def _print(rows: Result, *, output: OutputFormat, follow: bool) -> None:
    from millweir.pipelines.sql.output import json_lines, text_rows

    if output is OutputFormat.JSON:
        for line in json_lines(rows):
            print(escaped(line))
    else:
        cells, is_first = text_rows(rows), not follow
        while (page := list(islice(cells, _ROWS_A_PAGE))) or is_first:
            print_table([printable(name) for name in rows.columns], page)
            is_first = False
    sys.stdout.flush()
