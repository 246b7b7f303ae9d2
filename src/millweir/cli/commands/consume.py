"""`millweir consume`: a topic's records on standard output."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from functools import cache, partial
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
    SchemaRegistryUrl,
)
from millweir.cli.terminal import complain, escaped, give_up_output
from millweir.client.points import Point
from millweir.failure import MillweirError
from millweir.formats.files.envelope import Envelope, Header, to_content
from millweir.formats.registry.framing import seems_framed

if TYPE_CHECKING:
    from millweir.cli.decoding import RecordDecoder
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
    decode: Annotated[
        bool, typer.Option("--decode", help="Print what has a registered schema as JSON.")
    ] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    schema_registry_url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Print a topic's values, one a line, or with --output json its whole records.

    A TIME is ISO 8601, in UTC unless it has a zone, or an age such as 30s, 15m, 2h or 7d.
    """
    from millweir.cli.connecting import connect_registry, kafka_settings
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
    decoder = None
    if decode:
        from millweir.cli.decoding import RecordDecoder

        decoder = RecordDecoder(connect_registry(bootstrap, extra, schema_registry_url), topic)
    receiver = Receiver(selection, bootstrap, kafka_settings(extra), complain)
    # Either signal unwinds through the receiver, which commits and leaves its group.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if decoder:
            receiver.run(partial(_print_decoded, decoder, output, topic))
        elif output is OutputFormat.JSON:
            receiver.run(partial(_print_records, topic))
        else:
            receiver.run(partial(_print_values, cache(complain)))
    except KeyboardInterrupt:
        raise typer.Exit(0 if stop is None and count is None else INTERRUPTED) from None
    except OSError as error:
        give_up_output(error)


def _print_records(topic: str, partition: int, records: list[Record]) -> None:
    _write(_ENCODER.encode_lines([_envelope(topic, partition, each) for each in records]))


def _print_values(say_once: Callable[[str], None], _: int, records: list[Record]) -> None:
    _write(b"\n".join([record.value or b"" for record in records]) + b"\n")
    if any(seems_framed(record.value, record.headers) for record in records[:1]):
        say_once("these values seem to name a registered schema; --decode prints them as JSON")


def _print_decoded(
    decoder: RecordDecoder, output: OutputFormat, topic: str, partition: int, records: list[Record]
) -> None:
    lines = []
    try:
        for record in records:
            if output is OutputFormat.JSON:
                envelope = msgspec.structs.asdict(_envelope(topic, partition, record))
                lines.append(_ENCODER.encode(envelope | decoder.fields(partition, record)))
            else:
                lines.append(decoder.value(partition, record) or b"")
    finally:  # also those before one that can't be decoded
        _write(b"\n".join([*lines, b""]))


def _write(text: bytes) -> None:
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
