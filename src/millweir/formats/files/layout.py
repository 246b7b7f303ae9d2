"""Finds a delimited file's header line and its delimiter."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from millweir.formats.files.reading import BadFile, FileOptions, Format

_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_NUMBER = re.compile(r"-?\d+")
_DATA = re.compile(r"-?\d+[.,]\d+|\d+[-/.]\d+[-/.]\d+[ T]\d+:.*")


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    """With "" for a column that has none."""
    first_line: int
    """Where the rows start."""
    padded: bool
    """Whether a space follows each delimiter, and is no part of the cell."""


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def find_layout(head: str, options: FileOptions) -> Layout | None:
    """From the first lines of the file. None if they are all empty."""
    first = options.header_line or 1
    delimiter = options.delimiter or ("\t" if options.format is Format.TSV else None)
    if hint := _EXCEL_HINT.match(head):
        delimiter, first = options.delimiter or hint[1], max(first, 2)
    samples = {each: _sample(head, each, first) for each in delimiter or _DELIMITERS}
    if delimiter is None:
        delimiter = max(samples, key=lambda each: _regularity(samples[each]))
        if not _regularity(samples[delimiter]):
            delimiter = ","
    rows = samples[delimiter]
    if not rows:
        return None
    header = rows[0] if options.header_line else _header(rows)
    if header is not rows[0]:
        options.say(f"took line {header.line} as the header, and skipped what is above it")
    names = [cell.strip() for cell in header.cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise BadFile(f"the header on line {header.line} has {count} columns named {name!r}")
    line = head.split("\n", header.line)[header.line - 1]
    padded = 0 < line.count(delimiter) == line.count(f"{delimiter} ")
    return Layout(delimiter, names, header.next_line, padded)


def _sample(head: str, delimiter: str, first: int) -> list[_Row]:
    """The first rows that are not empty, from line `first` on."""
    lines = islice(io.StringIO(head), first - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, line = [], first
    with suppress(csv.Error):
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(_Row(line, first + reader.line_num, cells))
            line = first + reader.line_num
            if len(rows) == _SAMPLE_ROWS:
                break
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it. One cell counts only alone."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _regularity(rows: Sequence[_Row]) -> int:
    width, count = _usual_width(rows)
    if count == 0:
        return 0
    # Titles aside, a delimiter that most rows lack is a character of the data.
    below = rows[next(at for at, row in enumerate(rows) if len(row.cells) == width) :]
    return count if 2 * sum(len(row.cells) > 1 for row in below) > len(below) else 0


def _filled(row: _Row) -> list[int]:
    return [index for index, cell in enumerate(row.cells) if cell.strip()]


def _header(rows: Sequence[_Row]) -> _Row:
    """The first row that spans the table. A title fills only a cell or two at the left."""
    width, _ = _usual_width(rows)
    ends = Counter(_filled(row)[-1] for row in rows if len(row.cells) == width)
    last = ends.most_common(1)[0][0] if ends else 0
    at = next(
        (
            at
            for at, row in enumerate(rows)
            if _filled(row)[-1] >= last and 2 * len(_filled(row)) > last
        ),
        0,
    )
    cells = [rows[at].cells[index].strip() for index in _filled(rows[at])]
    numbers = sum(1 for cell in cells if _NUMBER.fullmatch(cell))
    is_data = numbers == len(cells) or any(map(_DATA.fullmatch, cells))
    above = rows[at - 1] if at else None
    if above and (is_data or numbers) and (len(_filled(above)) > 1 or len(above.cells) < width):
        # Rows with more cells than the header must be reported, not taken for a new header.
        return above
    if is_data:
        line = rows[at].line
        raise BadFile(
            f"line {line} looks like data, not like the names of columns; "
            f"add a header, or pass --header-line {line}"
        )
    return rows[at]
