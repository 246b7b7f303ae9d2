"""JSON Lines, JSON arrays and runs of JSON values as records.

A value is sent as it was written, NaN included. Only one that spans lines or stands in an array
loses its white space.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, count
from typing import TypeVar, cast

import msgspec
import pyarrow as pa

from millweir.formats.files.envelope import Envelope, as_rows
from millweir.formats.files.reading import BadFile, FileOptions, Rows, on_lines, require_fields
from millweir.formats.files.source import MAX_RECORD_BYTES, Source

T = TypeVar("T")

OPENS_JSON = re.compile(r'\[\s*(?:\{\s*(?:"|$)|$)|\{\s*(?:"|$)')
_STRING = msgspec.json.Decoder(str).decode
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|(NaN|-?Infinity)(?!\s*:)')
_TOKEN = re.compile(r"[^ \t\r\n]")


def read_json(source: Source, options: FileOptions, head: str, named: str) -> Iterator[Rows]:
    first, rest = re.split(r"[\r\n]", head + "\n", maxsplit=1)
    is_array = first.startswith("[") and not (rest.strip() and first.rstrip().endswith("]"))
    is_document = first.strip() == "{" or (is_array and OPENS_JSON.match(head))
    source.record_ends = '\r\n}]" '
    if (
        _names(first.encode())
        or options.format == "jsonl"
        or (named == "jsonl" and not is_document)
    ):
        chunks = _lines(source.blocks(options.encoding, "\r\n"))
    else:
        chunks = _values(source.blocks(options.encoding, ",\n"))
    are_records = options.format == "records"
    for number, rows in enumerate(chunks):
        if number == 0 and not (options.format or options.fields):
            are_records = _names(rows.values[0]) == set(Envelope.__struct_fields__)
        if are_records:
            yield as_rows(_decode(Envelope, rows), rows.place)
        elif options.fields:
            objects = _decode(dict[str, msgspec.Raw], rows)
            if number == 0:
                require_fields(options.fields, list(dict.fromkeys(chain.from_iterable(objects))))
            cells = {name: _field(objects, name) for name in options.fields}
            keys, times = map(cells.get, (options.key_field or "", options.timestamp_field or ""))
            yield rows._replace(keys=keys, time_cells=times and pa.array(times, pa.string()))
        else:
            _decode(msgspec.Raw, rows)
            yield rows


def _names(text: bytes | None) -> set[str]:
    """Those of an object's fields. Empty for anything else."""
    with suppress(BadFile):
        return set(_decode(dict[str, msgspec.Raw], Rows([text], str))[0])
    return set()


def _field(objects: list[dict[str, msgspec.Raw]], name: str) -> list[bytes | None]:
    """A string's contents, or any other value's JSON."""
    texts = (bytes(each.get(name, b"null")) for each in objects)
    return [_STRING(t).encode() if t[:1] == b'"' else None if t == b"null" else t for t in texts]


def _decode(kind: type[T], rows: Rows) -> list[T]:
    decode, texts = msgspec.json.Decoder(kind).decode, cast(list[bytes], rows.values)
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(decode, texts))
    decoded: list[T] = []
    try:
        finite = (_NOT_FINITE.sub(lambda m: m[1] or b'"%s"' % m[2], text) for text in texts)
        decoded.extend(map(decode, finite))
    except msgspec.ValidationError as error:
        raise BadFile(f"on {rows.place(len(decoded))}: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise _invalid(rows.place(len(decoded)), error) from None
    return decoded


def _invalid(place: str, cause: object) -> BadFile:
    return BadFile(f"{place} is not valid JSON: {cause}; --format lines sends any line as it is")


def _lines(blocks: Iterable[str]) -> Iterator[Rows]:
    line = 1
    for block in blocks:
        texts = list(map(bytes.strip, block.encode().splitlines()))
        if any(texts):
            yield Rows(list(filter(None, texts)), on_lines(list(compress(count(line), texts))))
        line += len(texts)


def _values(blocks: Iterable[str]) -> Iterator[Rows]:
    """A top-level array gives its elements. No block ends inside a number or a word."""
    text, line, previous = "", 1, ""  # In the top array, what came last: "[", "," or "value".
    for block in chain(blocks, [""]):
        text, at, counted, values, lines = text + block, 0, 0, [], []
        while token := _TOKEN.search(text, at):
            at = token.start()
            line, counted = line + text.count("\n", counted, at), at
            if (previous, token[0]) in (("", "["), ("value", ","), ("[", "]"), ("value", "]")):
                at, previous = at + 1, token[0].strip("]")
                continue
            if previous == "value":
                raise _invalid(f"line {line}", "a comma is missing")
            try:
                value = text[at : (at := _SCANNER.raw_decode(text, at)[1])].encode()
            except RecursionError:
                raise BadFile(f"the value on line {line} is nested too deeply") from None
            except json.JSONDecodeError as error:
                if block and (error.pos == len(text) or error.msg.startswith("Unterminated")):
                    break
                line += text.count("\n", at, error.pos)
                raise _invalid(f"line {line}", error.msg.removesuffix(" at").lower()) from None
            with suppress(msgspec.DecodeError):  # NaN
                value = msgspec.json.format(value, indent=-1)
            values.append(value)
            lines.append(line)
            previous = previous and "value"
        line, text = line + text.count("\n", counted, at), text[at:]
        if len(text) > MAX_RECORD_BYTES:
            raise BadFile(f"the value on line {line} is over {MAX_RECORD_BYTES >> 20} MiB")
        yield from [Rows(values, on_lines(lines))] if values else []
    if previous:
        raise BadFile(f"the array is still open where the file ends, on line {line}")
