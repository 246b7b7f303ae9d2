"""Finds a delimited file's delimiter and its header, or says which option would settle them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from millweir.formats.files.reading import BadFile, FileOptions, Say

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')
_DATA = re.compile(r"\W{0,2}\d[\d\W]*(?:T\d[\d\W]*Z?| ?[AP]M)?|\S+@\S+\.\w+")


class _Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at its end."""
    width: int


def find_layout(
    head: list[str], delimiter: str | None, options: FileOptions, say: Say
) -> tuple[str, int]:
    """The delimiter, and the line of the header, or with none of the first row."""
    first = options.header_line or 1
    if hint := _EXCEL_HINT.match(head[0]):
        delimiter, first = options.delimiter or hint[1], max(first, 2)
    samples = {each: _sample(head[first - 1 :], each, first) for each in delimiter or ",;\t|"}
    is_given = bool(options.header_line or options.no_header)
    scores = {each: _regular_rows(rows, is_given) for each, rows in samples.items()}
    delimiter, *rivals = (each for each in scores if scores[each] == max(scores.values()))
    if rivals and scores[delimiter]:
        raise BadFile(f"{delimiter!r} or {rivals[0]!r} could part its cells; pass --delimiter")
    rows = samples[delimiter]
    if is_given or not rows:
        return delimiter, rows[0].line if rows else first
    # A title fills only a cell or two at the left, and the header spans the table.
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    at = next(at for at, row in enumerate(rows) if len(row.cells) >= width)
    header, below = rows[at], rows[at + 1 :]
    recurs = any(
        a == b != "" for row in below for a, b in zip(header.cells, row.cells, strict=False)
    )
    has_data = recurs or any(map(_DATA.fullmatch, header.cells))
    is_title = at and (len(rows[at - 1].cells) == 1 or rows[at - 1].line < header.line - 1)
    if is_title and not has_data and any(map(_DATA.fullmatch, below[0].cells if below else ())):
        say(f"took line {header.line} as the header, and skipped what is above it")
    elif at or has_data:
        cause = "has a cell that recurs below it" if recurs else "looks like data"
        cause = f"has fewer cells than line {header.line}" if at else cause
        raise BadFile(
            f"line {rows[0].line} {cause}, so it may not be the header; "
            "pass --header-line with the header's line, or --no-header"
        )
    return delimiter, header.line


def _sample(lines: Iterable[str], delimiter: str, first: int) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, line = [], first
    with suppress(csv.Error):
        for cells in reader:
            filled = [cell.strip() for cell in cells]
            while filled and not filled[-1]:
                filled.pop()
            rows += [_Row(line, filled, len(cells))] if filled else []
            line = first + reader.line_num
    return rows


def _regular_rows(rows: list[_Row], is_header_first: bool) -> int:
    """How many rows the delimiter cuts into the same number of cells."""
    most = max(Counter(row.width for row in rows if row.width > 1).values(), default=0)
    return most if most and (rows[0].width > 1 or (most > 1 and not is_header_first)) else 0
