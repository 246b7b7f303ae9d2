"""Which format a file has, and the reader for each."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import webencodings

from millweir.formats.files.cells import Timestamps
from millweir.formats.files.delimited import read_delimited
from millweir.formats.files.json_rows import OPENS_JSON, read_json
from millweir.formats.files.parquet import read_parquet
from millweir.formats.files.reading import BadFile, FileOptions, Kind, Rows, Say, on_lines
from millweir.formats.files.source import Source, codec

_BY_SUFFIX = {".ndjson": "jsonl", ".tab": "tsv"} | {
    f".{name}": name for name in ("csv", "tsv", "json", "jsonl", "parquet")
}
_OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or a zip archive; save or unpack it as CSV",
    (b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"\x1f\x9d"): "compressed, but not "
    "with gzip, bzip2 or xz; unpack it first",
    (b"ARROW1\0", b"Obj\x01", b"ORC\n", b"%PDF-"): "in another format; save it as CSV or Parquet",
}


def read_rows(
    source: Source, options: FileOptions, say: Say, kinds: Mapping[str, Kind] | None = None
) -> Iterator[Rows]:
    """The records of a file, a bounded chunk at a time. Only a pipe gives some before `BadFile`.

    With `kinds`, no CSV column's type is inferred, and those that it leaves out are text.
    """
    chosen = options.format or _BY_SUFFIX.get(source.suffix)
    for magic, what in _OTHER_FORMATS.items():
        if source.head.startswith(magic) and chosen != "lines":
            raise BadFile(f"it is {what}")
    if chosen == "parquet" or (not options.format and source.head.startswith(b"PAR1\x15")):
        source.make_rereadable(unpacked=True)
        return _checked_first(source, options, partial(read_parquet, source, options))
    head = webencodings.decode(source.head, codec(options.encoding))[0].lstrip()
    if "\0" in (head.partition("\n")[0] if chosen else head) and chosen != "lines":
        raise BadFile(
            "it has NUL bytes; if it is text, name its encoding, such as --encoding utf-16-le, "
            "or pass --format lines to send its bytes"
        )
    chosen = chosen or _guess(head, options, say)
    if chosen in ("csv", "tsv"):
        return read_delimited(source, options, say, kinds)
    if chosen in ("lines", "records") and options.fields:
        raise BadFile(f"--format {chosen} has no fields for --key-field and --timestamp-field")
    if chosen == "lines":
        return _checked_first(source, options, lambda _: _read_lines(source, options.encoding))
    return _checked_first(source, options, lambda _: read_json(source, options, head, chosen))


def _checked_first(
    source: Source, options: FileOptions, read: Callable[[bool], Iterator[Rows]]
) -> Iterator[Rows]:
    """Reads all but a pipe twice. `read` is told when its rows are only checked."""
    times, is_pipe = Timestamps(options), source.progress is None
    for rows in () if is_pipe else read(True):
        times.add(rows.time_cells, rows.place)
    for rows in read(False):
        if is_pipe:
            times.add(rows.time_cells, rows.place)
        yield times.stamp(rows)


def _guess(head: str, options: FileOptions, say: Say) -> str:
    if OPENS_JSON.match(head):
        return "json"
    layout = (options.delimiter, options.header_line, options.no_header, options.short_rows)
    if options.fields or options.text_columns or any(layout):
        return "csv"
    if re.match(r"(?:[^\n,;\t]*[,;\t][^\n,;\t]*[,;\t].*\n){3}", head):
        say("sending each line as it is; pass --format csv to send rows as JSON")
    return "lines"


def _read_lines(source: Source, encoding: str | None) -> Iterator[Rows]:
    errors = "strict" if encoding else "surrogateescape"  # Any bytes pass as they are.
    line = 1
    for block in source.blocks(encoding, "\n", errors):
        text = block.encode(errors="surrogateescape").replace(b"\r\n", b"\n")
        values = text.removesuffix(b"\n").split(b"\n")
        yield Rows(values, on_lines(range(line, line + len(values))))
        line += len(values)
