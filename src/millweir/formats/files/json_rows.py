"""JSON Lines, JSON arrays and runs of JSON values as records.

A value is sent as it was written, NaN included. Only one that spans lines or stands in an array
loses its white space.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, count
from typing import Any, TypeAlias, TypeVar

import msgspec
import pyarrow as pa

from millweir.formats.files.cells import Timestamps
from millweir.formats.files.envelope import Envelope, as_rows
from millweir.formats.files.reading import (
    BadFile,
    FileOptions,
    Place,
    Rows,
    on_lines,
    require_fields,
)
from millweir.formats.files.source import MAX_RECORD_BYTES, Source

T = TypeVar("T")
_Chunk: TypeAlias = tuple[list[bytes], Place]

OPENS_JSON = re.compile(r'\[\s*(?:\{\s*(?:"|$)|$)|\{\s*(?:"|$)')
_RAW, _OBJECT = msgspec.json.Decoder(msgspec.Raw), msgspec.json.Decoder(dict[str, msgspec.Raw])
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|(NaN|-?Infinity)(?!\s*:)')
_TOKEN = re.compile(r"[^ \t\r\n]")


def read_json(
    source: Source, options: FileOptions, head: str, *, named_as_lines: bool
) -> Iterator[Rows]:
    first, rest = re.split(r"[\r\n]", head + "\n", maxsplit=1)
    fields: dict[str, Any] = {}
    with suppress(BadFile):
        [fields] = _decode(_OBJECT, ([first.encode()], str))
    is_array = first.startswith("[") and not (rest.strip() and first.rstrip().endswith("]"))
    is_document = first.strip() == "{" or (is_array and OPENS_JSON.match(head))
    by_lines = fields or options.format == "jsonl" or (named_as_lines and not is_document)
    times = Timestamps(options)
    source.record_ends += '}]" '
    for is_sending in (True,) if source.progress is None else (False, True):
        blocks = source.blocks(options.encoding, "\r\n" if by_lines else ",\n")
        for number, chunk in enumerate(_lines(blocks) if by_lines else _values(blocks)):
            if number == 0:
                with suppress(BadFile):
                    [fields] = _decode(_OBJECT, (chunk[0][:1], str))
                is_printed = fields.keys() == set(Envelope.__struct_fields__)
            if options.format == "records" or (
                is_printed and not (options.format or options.fields)
            ):
                if options.fields:
                    raise BadFile("whole records have no fields for a key or a timestamp")
                rows = as_rows(_decode(msgspec.json.Decoder(Envelope), chunk), chunk[1])
            else:
                rows = _rows(chunk, options, times, is_first=number == 0, is_sending=is_sending)
            yield from [rows] if is_sending else []


def _rows(
    chunk: _Chunk, options: FileOptions, times: Timestamps, *, is_first: bool, is_sending: bool
) -> Rows:
    if not options.fields:
        _decode(_RAW, chunk)
        return Rows(*chunk)
    objects = _decode(_OBJECT, chunk)
    if is_first:
        require_fields(options.fields, list(dict.fromkeys(chain.from_iterable(objects))))
    keys = None if options.key_field is None else _field(objects, options.key_field)
    if options.timestamp_field is None:
        return Rows(*chunk, keys)
    times.add(cells := pa.array(_field(objects, options.timestamp_field), pa.string()), chunk[1])
    if not is_sending:
        return Rows(*chunk)
    times.settle(())
    return Rows(*chunk, keys, times.convert(cells).to_pylist())


def _field(objects: list[dict[str, msgspec.Raw]], name: str) -> list[bytes | None]:
    """A string's contents, or any other value's JSON."""
    texts = [bytes(each.get(name, b"null")) for each in objects]
    return [
        msgspec.json.decode(text).encode()
        if text[:1] == b'"'
        else None
        if text == b"null"
        else text
        for text in texts
    ]


def _decode(decoder: msgspec.json.Decoder[T], chunk: _Chunk) -> list[T]:
    texts, place = chunk
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(decoder.decode, texts))
    decoded: list[T] = []
    try:
        finite = (_NOT_FINITE.sub(lambda m: m[1] or b'"%s"' % m[2], text) for text in texts)
        decoded.extend(map(decoder.decode, finite))
    except msgspec.ValidationError as error:
        raise BadFile(f"on {place(len(decoded))}: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise _invalid(place(len(decoded)), error) from None
    return decoded


def _invalid(place: str, cause: object) -> BadFile:
    return BadFile(f"{place} is not valid JSON: {cause}; --format lines sends any line as it is")


def _lines(blocks: Iterable[str]) -> Iterator[_Chunk]:
    line = 1
    for block in blocks:
        texts = list(map(bytes.strip, block.encode().splitlines()))
        if any(texts):
            yield list(filter(None, texts)), on_lines(list(compress(count(line), texts)))
        line += len(texts)


def _values(blocks: Iterable[str]) -> Iterator[_Chunk]:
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
        yield from [(values, on_lines(lines))] if values else []
    if previous:
        raise BadFile(f"the array is still open where the file ends, on line {line}")
