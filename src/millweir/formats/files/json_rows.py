"""JSON Lines, JSON arrays and runs of JSON values as records.

A value is sent as it was written, so its numbers keep their digits. Only a value that spans lines
or stands in an array loses its white space.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import msgspec
import pyarrow as pa

from millweir.formats.files.dates import OrderEvidence, to_millis
from millweir.formats.files.envelope import Envelope
from millweir.formats.files.reading import BadFile, FileOptions, Place, Rows, suggestion
from millweir.formats.files.text import MAX_RECORD_BYTES, Block

T = TypeVar("T")

_RAW = msgspec.json.Decoder(msgspec.Raw)
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_STRING = msgspec.json.Decoder(str)
_ENVELOPE = msgspec.json.Decoder(Envelope)
_SPACE = re.compile(r"[ \t\r\n]*")
_NULL = msgspec.Raw(b"null")


class Values(NamedTuple):
    """A chunk of JSON texts that may be yet to check."""

    texts: list[bytes]
    lines: Sequence[int]

    def place(self, index: int) -> str:
        return f"line {self.lines[index]}"

    def decode(self, decoder: msgspec.json.Decoder[T]) -> list[T]:
        decoded: list[T] = []
        try:
            decoded.extend(map(decoder.decode, self.texts))
        except msgspec.ValidationError as error:
            raise BadFile(f"on {self.place(len(decoded))}: {error}") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadFile(f"{self.place(len(decoded))} is not valid JSON: {error}") from None
        return decoded


def split_lines(blocks: Iterable[Block]) -> Iterator[Values]:
    for block in blocks:
        stripped = list(map(bytes.strip, block.text.removesuffix(b"\n").split(b"\n")))
        texts = list(filter(None, stripped))
        lines: Sequence[int] = range(block.line, block.line + len(texts))
        if len(texts) < len(stripped):
            lines = [line for line, text in enumerate(stripped, block.line) if text]
        if texts:
            yield Values(texts, lines)


def split_values(blocks: Iterable[Block]) -> Iterator[Values]:
    """The values in a stream of them. An array at the top gives its elements."""
    splitter = _Splitter()
    for block in chain(blocks, [None]):
        values = splitter.feed(block.text.decode() if block else "", final=block is None)
        if values.texts:
            yield values


class _Splitter:
    """Blocks end after a comma or a line, so only a string, array or object can be cut."""

    def __init__(self) -> None:
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str)
        self._held = ""
        self._line = 1
        self._previous = ""
        """Inside the top array, what came last: "[", "," or "value"."""

    def feed(self, more: str, *, final: bool) -> Values:
        text, at, counted = self._held + more, 0, 0
        texts: list[bytes] = []
        lines: list[int] = []
        while (at := _skip_space(text, at)) < len(text):
            self._line += text.count("\n", counted, at)
            counted = at
            if self._punctuation(text[at]):
                at += 1
                continue
            end = self._end_of_value(text, at, final=final)
            if end is None:
                break
            try:
                texts.append(msgspec.json.format(text[at:end].encode(), indent=-1))
            except msgspec.DecodeError as error:
                raise BadFile(f"line {self._line} is not valid JSON: {error}") from None
            lines.append(self._line)
            at, self._previous = end, self._previous and "value"
        self._line += text.count("\n", counted, at)
        self._held = text[at:]
        if final and self._previous:
            raise BadFile(f"the array is still open where the file ends, on line {self._line}")
        return Values(texts, lines)

    def _punctuation(self, character: str) -> bool:
        if (self._previous, character) in (("", "["), ("value", ",")):
            self._previous = character
        elif character == "]" and self._previous in ("[", "value"):
            self._previous = ""
        elif self._previous == "value":
            raise BadFile(f"line {self._line} is not valid JSON: a comma is missing")
        else:
            return False
        return True

    def _end_of_value(self, text: str, at: int, *, final: bool) -> int | None:
        try:
            return self._decoder.raw_decode(text, at)[1]
        except RecursionError:
            raise BadFile(f"the value on line {self._line} is nested too deeply") from None
        except json.JSONDecodeError as error:
            is_cut = error.pos == len(text) or error.msg.startswith("Unterminated")
            if final or not is_cut:
                line = self._line + text.count("\n", at, error.pos)
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                raise BadFile(f"line {line} is not valid JSON: {cause}") from None
        if len(text) - at > MAX_RECORD_BYTES:
            raise BadFile(f"the value on line {self._line} is over {MAX_RECORD_BYTES >> 20} MiB")
        return None


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def as_values(chunks: Iterable[Values], options: FileOptions) -> Iterator[Rows]:
    """Each JSON text as a record's value."""
    order, evidence, unseen_key = options.date_order, OrderEvidence(), options.key_field
    for chunk in chunks:
        if not options.fields:
            chunk.decode(_RAW)
            yield Rows(chunk.texts, chunk.place)
            continue
        objects = chunk.decode(_OBJECT)
        keys = timestamps = None
        if options.key_field is not None:
            if unseen_key:
                _require_field(objects, unseen_key, chunk.place)
            keys, unseen_key = _field(objects, options.key_field), None
        if (field := options.timestamp_field) is not None:
            _require_field(objects, field, chunk.place)
            cells = pa.array(_field(objects, field), pa.string())
            if options.date_order is None:
                evidence.add(cells, chunk.place)
                order = evidence.verdict(field, set())
            timestamps = to_millis(cells, order, field, chunk.place)
        yield Rows(chunk.texts, chunk.place, keys, timestamps)


def _require_field(objects: list[dict[str, msgspec.Raw]], name: str, place: Place) -> None:
    if not any(name in each for each in objects):
        hint = suggestion(name, list(objects[0]))
        raise BadFile(f"the object on {place(0)} has no field {name!r}; {hint}")


def _field(objects: list[dict[str, msgspec.Raw]], name: str) -> list[bytes | None]:
    """A string's contents, or any other value's JSON."""
    texts = [bytes(each.get(name, _NULL)) for each in objects]
    return [
        _STRING.decode(text).encode() if text[:1] == b'"' else None if text == b"null" else text
        for text in texts
    ]


def as_envelopes(chunks: Iterable[Values]) -> Iterator[Rows]:
    """Each JSON text as a whole record, the way `consume --output json` prints it."""
    for chunk in chunks:
        envelopes = chunk.decode(_ENVELOPE)
        times = [each.timestamp for each in envelopes]
        if 0 in times:
            raise BadFile(f"the timestamp on {chunk.place(times.index(0))} is 0, which means now")
        yield Rows(
            [each.value_bytes() for each in envelopes],
            chunk.place,
            [each.key_bytes() for each in envelopes],
            [max(time or 0, 0) for time in times],
            [each.header_pairs() for each in envelopes],
        )
