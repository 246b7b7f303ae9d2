"""CSV and TSV as JSON objects. A first pass settles each column's type and finds broken rows."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.files.cells import Column, Declared, Timestamps, proven_readings
from millweir.formats.files.json_text import as_bytes, objects, unique_names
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
    names = unique_names(table.header)
    if not names:
        return
    require_fields([*options.fields, *options.text_columns], names)
    for given, name in zip(table.header, names, strict=True):
        if given and given != name:
            say(f"the header repeats {given!r}, so that column is sent as {name!r}")
    allowed = {name: [k for k in Kind if kinds is None or kinds.get(name) is k] for name in names}
    allowed |= {name: [] for name in options.text_columns}
    columns, times = [Column(name, options, allowed[name]) for name in names], Timestamps(options)
    # A key is text, so 007 stays that whatever the schema makes of its field.
    key, total = next((each for each in columns if each.name == options.key_field), None), None
    if kinds:
        columns = [
            Declared(c.name, options, kinds[c.name]) if c.name in kinds else c for c in columns
        ]
    judged = columns + ([key] if key and key not in columns else [])
    used = {name for name, given in zip(names, table.header, strict=True) if given}
    for cells, place in table.chunks(names):
        for column in judged:
            column.add(cells[column.name], place)
        times.add(cells.get(options.timestamp_field), place)
        used |= {n for n in names if options.no_header or pc.not_equal(cells[n], "").true_count}
        total = _TOTAL.fullmatch(cells[names[0]][-1].as_py()) and place(-1)
    proven = proven_readings(columns, table.delimiter)
    for column in judged:
        column.settle(proven)
        if kinds is None and (odd := column.seen.get("odd")):
            say(f"{odd} is no plain number or date like the others, so the column stays text")
    if total:
        say(f"{total} looks like a row of totals, and is sent like any other row")
    for cells, place in table.chunks(names):
        fields = {c.name: c.convert(cells[c.name], as_json=True) for c in columns if c.name in used}
        keys = as_bytes(key.convert(cells[key.name])) if key else None
        rows = Rows(as_bytes(objects(fields)), place, keys, are_cells=True)
        yield times.stamp(rows._replace(time_cells=cells.get(options.timestamp_field)), proven)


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
        width = len(rows[0])
        if options.no_header and options.short_rows:
            width = max((max(map(len, chunk)) for chunk, _ in self._rows()), default=0)
        if options.header_line and not width:
            raise BadFile(f"it ends before line {options.header_line}, which --header-line names")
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

    def chunks(self, names: list[str]) -> Iterator[tuple[dict[str | None, pa.Array], Place]]:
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
            yield {name: cells[index::width] for index, name in enumerate(names)}, on_lines(lines)

    def _fit(self, cells: list[str], line: int) -> list[str]:
        width = len(self.header)
        if "".join(cells[width:]).strip() or (len(cells) < width and not self._options.short_rows):
            hint = "pass --short-rows if its last cells are empty"
            if len(cells) > width:
                hint = "check its quotes, --delimiter and --header-line"
            raise BadFile(f"line {line} has {len(cells)} cells, not {width}; {hint}")
        return cells[:width] + [""] * (width - len(cells))
