"""Which format a file has, and the reader for each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import msgspec

from millweir.formats.files import json_rows, text
from millweir.formats.files.delimited import read_delimited
from millweir.formats.files.envelope import Envelope
from millweir.formats.files.parquet import read_parquet
from millweir.formats.files.reading import BadFile, FileOptions, Format, Rows
from millweir.formats.files.source import Source

_BY_SUFFIX = {
    ".csv": Format.CSV,
    ".json": Format.JSON,
    ".jsonl": Format.JSONL,
    ".ndjson": Format.JSONL,
    ".parquet": Format.PARQUET,
    ".tab": Format.TSV,
    ".tsv": Format.TSV,
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OPENS_JSON = re.compile(rb'\s*(?:\[\s*(?:\{\s*(?:"|$)|$)|\{\s*(?:"|$))')


def read_rows(source: Source, options: FileOptions) -> Iterator[Rows]:
    """The records of a file, a bounded chunk at a time. Raises `BadFile`."""
    if source.head.startswith(_WORKBOOKS) and options.format is not Format.LINES:
        raise BadFile("it is a workbook or a zip archive; save or unpack it as CSV")
    chosen = options.format or _BY_SUFFIX.get(source.suffix)
    if chosen is Format.PARQUET or (not options.format and source.head.startswith(b"PAR1\x15")):
        return read_parquet(source, options)
    # The head is all that a pipe has given so far, so it may end inside a character.
    head = source.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    chosen = chosen or _guess(head, options)
    if chosen in (Format.CSV, Format.TSV):
        return read_delimited(source, replace(options, format=chosen))
    pieces = text.narrow(source.pieces(), options.encoding)
    if chosen is Format.LINES:
        _refuse_fields(options, "plain lines have no fields")
        return _read_lines(pieces)
    pieces = text.with_plain_line_ends(pieces, lone_returns=True)
    if options.format is None and chosen is Format.JSONL and _is_not_by_lines(head):
        chosen = Format.JSON
    if chosen is Format.JSONL or (head.startswith(b"{") and _is_json(head.partition(b"\n")[0])):
        chunks = json_rows.split_lines(text.as_utf8(text.blocks(pieces)))
    else:
        chunks = json_rows.split_values(text.as_utf8(text.blocks(pieces, cut_after=b",\n")))
    return _read_json(chunks, options)


def _guess(head: bytes, options: FileOptions) -> Format:
    if _OPENS_JSON.match(head):
        return Format.JSON
    if options.fields or options.delimiter or options.header_line or options.text_columns:
        return Format.CSV
    lines = head.splitlines()[:3]
    for delimiter in b",;\t" if len(lines) == 3 else b"":
        if {line.count(delimiter) for line in lines} == {max(lines[0].count(delimiter), 2)}:
            options.say("sending each line as it is; pass --format csv to send rows as JSON")
            break
    return Format.LINES


def _is_not_by_lines(head: bytes) -> bool:
    """Whether a file that is named as JSON Lines holds one array, or indented objects."""
    first, _, rest = head.replace(b"\r", b"\n").partition(b"\n")
    opens = head.startswith(b"[") and _OPENS_JSON.match(head) is not None
    return first.strip() == b"{" or (opens and not (rest.strip() and _is_json(first)))


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line.decode(errors="replace"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _refuse_fields(options: FileOptions, cause: str) -> None:
    if options.fields:
        raise BadFile(f"{cause}, so --key-field and --timestamp-field do not apply")


def _read_lines(pieces: Iterable[bytes]) -> Iterator[Rows]:
    for block in text.blocks(text.with_plain_line_ends(pieces, lone_returns=False)):
        values = block.text.removesuffix(b"\n").split(b"\n")
        yield Rows(values, json_rows.Values(values, range(block.line, 1 << 62)).place)


def _read_json(chunks: Iterator[json_rows.Values], options: FileOptions) -> Iterator[Rows]:
    first = next(chunks, None)
    if first is None:
        return
    chunks = chain([first], chunks)
    guessing = options.format is None and not options.fields
    if options.format is Format.RECORDS or (guessing and Envelope.describes(first.texts[0])):
        _refuse_fields(options, "whole records have their own keys and timestamps")
        yield from json_rows.as_envelopes(chunks)
    else:
        yield from json_rows.as_values(chunks, options)
