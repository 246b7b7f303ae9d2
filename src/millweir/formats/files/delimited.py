"""CSV and other delimited files as JSON objects.

The file is read twice. The first pass settles each column's kind and finds broken rows, so a
file that cannot be read sends nothing. Arrow parses each block that is plainly well formed; any
other goes through Python's stricter and slower reader, which knows the lines.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from millweir.formats.files import json_text, text
from millweir.formats.files.cells import Survey, choose_kinds
from millweir.formats.files.dates import to_millis
from millweir.formats.files.layout import Layout, find_layout
from millweir.formats.files.reading import BadFile, FileOptions, Place, Rows, require_columns
from millweir.formats.files.source import Source
from millweir.formats.files.text import MAX_RECORD_BYTES, Block

_HEAD_BYTES = 64 << 10
_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum):?\s*", re.IGNORECASE)


class _Chunk(NamedTuple):
    columns: list[pa.Array]
    place: Place


def read_delimited(source: Source, options: FileOptions) -> Iterator[Rows]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    source.whole()
    layout = find_layout(_head(_blocks(source, options)), options)
    if layout is None:
        return
    names = _name_the_unnamed(layout.names)
    require_columns([*options.fields, *options.text_columns], names)
    surveys = list(map(Survey, names))
    chunk = None
    for chunk in _chunks(_blocks(source, options), layout):
        for survey, cells in zip(surveys, chunk.columns, strict=True):
            survey.add(cells, chunk.place)
    if chunk is not None and _TOTAL.fullmatch(chunk.columns[0][-1].as_py()):
        last = chunk.place(len(chunk.columns[0]) - 1)
        options.say(f"{last} looks like a row of totals, and is sent like any other row")
    kinds = choose_kinds(surveys, options, layout.delimiter)
    shown = [
        name
        for name, given, survey in zip(names, layout.names, surveys, strict=True)
        if given or not survey.is_empty
    ]
    for columns, place in _chunks(_blocks(source, options), layout):
        plain, json = {}, {}
        for name, kind, cells in zip(names, kinds, columns, strict=True):
            plain[name], json[name] = kind.convert(cells)
        keys = timestamps = None
        if options.key_field is not None:
            keys = plain[options.key_field].cast(pa.binary()).to_pylist()
        if (field := options.timestamp_field) is not None:
            timestamps = to_millis(plain[field], options.date_order, field, place)
        yield Rows(
            json_text.objects(shown, [json[name] for name in shown]), place, keys, timestamps
        )


def _head(blocks: Iterable[Block]) -> str:
    """The first lines, with enough text in them to show the layout."""
    head, filled = b"", 0
    for block in blocks:
        head += block.text
        if (filled := filled + len(block.text.strip())) >= _HEAD_BYTES:
            break
    return head.decode()


def _name_the_unnamed(given: list[str]) -> list[str]:
    names = list(given)
    for index, name in enumerate(given):
        while not name or (name in names and not given[index]):
            name = f"{name}_" if name else f"column_{index + 1}"
        names[index] = name
    return names


def _blocks(source: Source, options: FileOptions) -> Iterator[Block]:
    pieces = text.narrow(source.pieces(), options.encoding)
    return text.as_utf8(text.blocks(text.with_plain_line_ends(pieces, lone_returns=True)))


def _chunks(blocks: Iterable[Block], layout: Layout) -> Iterator[_Chunk]:
    """The rows below the header that are not empty."""
    held: Block | None = None
    for block in chain(blocks, [None]):
        if block is None:
            if held:
                raise BadFile(f"a quote in the row on line {held.line} is never closed")
            return
        if held:
            block = Block(held.line, held.text + block.text)
        elif block.line < layout.first_line:
            *_, rest = parts = block.text.split(b"\n", layout.first_line - block.line)
            if len(parts) <= layout.first_line - block.line:
                continue
            block = Block(layout.first_line, rest)
        columns, held = None if layout.padded else _parse_quickly(block, layout), None
        if columns is None:
            rows, _, held = _parse_strictly(block, layout)
            columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
        if held and len(held.text) > MAX_RECORD_BYTES:
            raise BadFile(f"a quote in the row on line {held.line} is never closed")
        if columns and len(columns[0]):
            yield _Chunk(columns, partial(_place, block, layout))


def _place(block: Block, layout: Layout, index: int) -> str:
    return f"line {_parse_strictly(block, layout)[1][index]}"


def _parse_quickly(block: Block, layout: Layout) -> list[pa.Array] | None:
    # Arrow lets an unclosed quote swallow the rows after it, so the quotes are checked first.
    ends = re.escape(layout.delimiter) + r"\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
    if b'"' in block.text:
        whole = pa.array([block.text], pa.binary())
        if not pc.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z").true_count:
            return None
    names = [str(index) for index in range(len(layout.names))]
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.text),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block.text) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        filled = (pc.not_equal(pc.ascii_trim_whitespace(cells), "") for cells in table.columns)
        return [cells.combine_chunks() for cells in table.filter(reduce(pc.or_, filled)).columns]
    return None


def _parse_strictly(
    block: Block, layout: Layout
) -> tuple[list[list[str]], list[int], Block | None]:
    """The rows, their lines, and the last row's text if it is still inside quotes."""
    width = len(layout.names)
    lines = io.StringIO(block.text.decode()).readlines()
    reader = csv.reader(
        lines, delimiter=layout.delimiter, skipinitialspace=layout.padded, strict=True
    )
    rows: list[list[str]] = []
    numbers: list[int] = []
    done = 0
    try:
        for cells in reader:
            if any(cell.strip(" \t\n\v\f") for cell in cells):
                if len(cells) < width or any(cells[width:]):
                    raise BadFile(
                        f"line {block.line + done} has {len(cells)} cells, and the header {width}"
                    )
                rows.append(cells[:width])
                numbers.append(block.line + done)
            done = reader.line_num
    except csv.Error as error:
        if "end of data" not in str(error):
            raise BadFile(f"the quotes on line {block.line + done} are broken: {error}") from None
        return rows, numbers, Block(block.line + done, "".join(lines[done:]).encode())
    return rows, numbers, None
