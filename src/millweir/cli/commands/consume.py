"""`millweir consume`: a topic's records on standard output."""

from __future__ import annotations

import signal
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from millweir.cli.completion import Topic
from millweir.cli.interrupt import INTERRUPTED
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
    key_values,
)
from millweir.cli.terminal import complain, escaped, give_up_output
from millweir.client.points import Point
from millweir.failure import MillweirError
from millweir.formats.files.envelope import Envelope, Header, to_content

if TYPE_CHECKING:
    from millweir.records.build import Record

app = typer.Typer()

_ENCODER = msgspec.json.Encoder()


@app.command()
def consume(
    topic: Topic,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="start|end|OFFSET|TIME",
            help="By default the group's offsets, or the start. -5 is five before the end.",
        ),
    ] = None,
    stop: Annotated[
        str | None,
        typer.Option("--to", metavar="end|OFFSET|TIME", help="Stop before this, or else follow."),
    ] = None,
    group: Annotated[
        str | None, typer.Option("--group", "-g", help="Join this group, and commit to it.")
    ] = None,
    partition: Annotated[
        list[int] | None,
        typer.Option("--partition", "-p", min=0, help="Only this partition. May be repeated."),
    ] = None,
    count: Annotated[
        int | None, typer.Option("--count", "-n", min=0, help="Stop after this many records.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Print a topic's values, one a line, or with --output json its whole records.

    A TIME is ISO 8601, in UTC unless it has a zone, or an age such as 30s, 15m, 2h or 7d.
    """
    from millweir.cli.receiving import Receiver, Selection

    if group is not None and (partition or not group):
        raise MillweirError("--group needs a name, and picks its own partitions: drop --partition")
    selection = Selection(
        topic,
        None if start is None else Point.parse(start, "--from"),
        None if stop is None else Point.parse(stop, "--to"),
        group,
        partition,
        count,
    )
    receiver = Receiver(selection, bootstrap, key_values(extra), complain)
    # Either signal unwinds through the receiver, which commits and leaves its group.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        receiver.run(partial(_print, output, topic))
    except KeyboardInterrupt:
        raise typer.Exit(0 if stop is None and count is None else INTERRUPTED) from None
    except OSError as error:
        give_up_output(error)


def _print(output: OutputFormat, topic: str, partition: int, records: list[Record]) -> None:
    if output is OutputFormat.JSON:
        text = _ENCODER.encode_lines([_envelope(topic, partition, each) for each in records])
    else:
        text = b"\n".join([record.value or b"" for record in records]) + b"\n"
    if sys.stdout.isatty():
        text = escaped(text.decode(errors="backslashreplace")).encode()
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def _envelope(topic: str, partition: int, record: Record) -> Envelope:
    headers = record.headers
    if any("\N{REPLACEMENT CHARACTER}" in name for name, _ in headers):
        place = f"offset {record.offset} of {topic}-{partition}"
        complain(f"the headers at {place} are left out, since a name among them is not UTF-8")
        headers = ()
    return Envelope(
        topic=topic,
        partition=partition,
        offset=record.offset,
        timestamp=record.timestamp if record.timestamp >= 0 else None,
        key=to_content(record.key),
        value=to_content(record.value),
        headers=[Header(name, to_content(value)) for name, value in headers],
    )
