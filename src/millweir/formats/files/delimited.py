"""CSV and TSV as JSON objects. A first pass settles each column's type and finds broken rows."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files import json_text
from millweir.formats.files.cells import Column, Timestamps, proven_readings
from millweir.formats.files.layout import find_layout
from millweir.formats.files.reading import (
    BadFile,
    FileOptions,
    Kind,
    Place,
    Rows,
    Say,
    on_lines,
    require_fields,
)
from millweir.formats.files.source import MAX_RECORD_BYTES, Source

MAX_COLUMNS = 16_384
_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum):?\s*", re.IGNORECASE)
_QUOTED_BY_A_SPREADSHEET = r'^"(?:[^"]|"")*(?:,|"")(?:[^"]|"")*"$'
_TSV_OR_CSV = "pass --format csv if quotes enclose cells, or --format tsv if they are data"


def read_delimited(
    source: Source, options: FileOptions, say: Say, kinds: Mapping[str, Kind] | None
) -> Iterator[Rows]:
    source.make_rereadable()
    table = _Table(source, options, say)
    names = json_text.unique_names(table.header)
    if not names:
        return
    require_fields([*options.fields, *options.text_columns], names)
    for given, name in zip(table.header, names, strict=True):
        if given and given != name:
            say(f"the header repeats {given!r}, so that column is sent as {name!r}")
    columns = []
    for name in names:
        allowed = [kind for kind in Kind if kinds is None or kinds.get(name) is kind]
        columns.append(Column(name, options, () if name in options.text_columns else allowed))
    times = Timestamps(options)
    used = {name for name, given in zip(names, table.header, strict=True) if given}
    last = None
    for chunk, place in table.chunks():
        for column, cells in zip(columns, chunk, strict=True):
            column.add(cells, place)
            if column.name == options.timestamp_field:
                times.add(cells, place)
            if options.no_header or pc.not_equal(cells, "").true_count:
                used.add(column.name)
        last = _TOTAL.fullmatch(chunk[0][-1].as_py()) and place(-1)
    proven = proven_readings(columns, table.delimiter)
    for column in (*columns, times):
        column.settle(proven)
    for odd in (column.seen["odd"] for column in columns if "odd" in column.seen):
        say(f"{odd} is no plain number or date like the others, so the column stays text")
    if last:
        say(f"{last} looks like a row of totals, and is sent like any other row")
    for chunk, place in table.chunks():
        fields, keys, timestamps = {}, None, None
        for column, cells in zip(columns, chunk, strict=True):
            if column.name in used:
                fields[column.name] = column.convert(cells, as_json=True)
            if column.name == options.key_field:
                keys = column.convert(cells).cast(pa.binary()).to_pylist()
            if column.name == options.timestamp_field:
                timestamps = times.convert(cells).to_pylist()
        values = json_text.objects(fields).cast(pa.binary()).to_pylist()
        yield Rows(values, place, keys, timestamps, are_cells=True)


class _Table:
    """A file's header and rows, with each cell as it was written."""

    def __init__(self, source: Source, options: FileOptions, say: Say) -> None:
        csv.field_size_limit(MAX_RECORD_BYTES)
        self._source, self._options, self._unread = source, options, 0
        head = self._head()
        is_tsv = options.format == "tsv" or (
            not options.format and source.suffix in (".tsv", ".tab")
        )
        known = options.delimiter or ("\t" if is_tsv else None)
        self.delimiter, self._first = find_layout(head or [""], known, options, say)
        self._is_tsv = self.delimiter == "\t" and (options.format or source.suffix[1:]) != "csv"
        line = "".join(head[self._first - 1 : self._first])
        self._is_padded = 0 < line.count(self.delimiter) == line.count(f"{self.delimiter} ")
        rows, _ = next(self._rows(), ([[]], []))
        width = max(map(len, rows)) if options.no_header and options.short_rows else len(rows[0])
        self.header = [""] * width if options.no_header else [name.strip() for name in rows[0]]
        if width > MAX_COLUMNS:
            raise BadFile(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
        if self._is_tsv and not options.format and line.startswith('"'):
            raise BadFile(f"line {self._first} begins with a quote; {_TSV_OR_CSV}")

    def _lines(self) -> Iterator[list[str]]:
        for block in self._source.blocks(self._options.encoding, "\r\n"):
            if self._unread > MAX_RECORD_BYTES:
                raise csv.Error(f"the row is over {MAX_RECORD_BYTES >> 20} MiB")
            self._unread += len(block)
            yield io.StringIO(block, newline="").readlines()

    def _head(self) -> list[str]:
        """The lines up to the 200th that is not blank, or those in the first blocks."""
        head, wanted = [], (self._options.header_line or 0) + 200
        for line in chain.from_iterable(self._lines()):
            head.append(line)
            wanted -= not line.isspace()
            if not wanted or self._unread > 4 << 20:
                break
        return head

    def _rows(self) -> Iterator[tuple[list[list[str]], list[int]]]:
        """Chunks of the rows that are not empty, and their lines."""
        reader = csv.reader(
            islice(chain.from_iterable(self._lines()), self._first - 1, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self._is_tsv else csv.QUOTE_MINIMAL,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        rows, lines, line, self._unread = [], [], self._first, 0
        try:
            for cells in reader:
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    rows.append(cells)
                    lines.append(line)
                line = self._first + reader.line_num
                if self._unread:  # A new block has begun.
                    yield from [(rows, lines)] if rows else []
                    rows, lines, self._unread = [], [], 0
        except csv.Error as error:
            cause = "a quote is never closed" if "end of data" in str(error) else error
            raise BadFile(f"the row or the quotes on line {line} are broken: {cause}") from None
        yield from [(rows, lines)] if rows else []

    def chunks(self) -> Iterator[tuple[list[pa.Array], Place]]:
        width = len(self.header)
        for number, (rows, lines) in enumerate(self._rows()):
            if number == 0 and not self._options.no_header:
                del rows[0], lines[0]
            if set(map(len, rows)) - {width}:
                rows = list(map(self._fit, rows, lines))
            if not rows:
                continue
            cells = pa.array(list(chain.from_iterable(rows)), pa.string())
            if self._is_tsv and not self._options.format:
                at = pc.index(pc.match_substring_regex(cells, _QUOTED_BY_A_SPREADSHEET), True)
                if at.as_py() >= 0:
                    line = lines[at.as_py() // width]
                    raise BadFile(f"line {line} has a cell in quotes; {_TSV_OR_CSV}")
            yield [cells[index::width] for index in range(width)], on_lines(lines)

    def _fit(self, cells: list[str], line: int) -> list[str]:
        width = len(self.header)
        if "".join(cells[width:]).strip() or (len(cells) < width and not self._options.short_rows):
            hint = "pass --short-rows if its last cells are empty"
            if len(cells) > width:
                hint = "check its quotes, --delimiter and --header-line"
            raise BadFile(f"line {line} has {len(cells)} cells, not {width}; {hint}")
        return cells[:width] + [""] * (width - len(cells))
