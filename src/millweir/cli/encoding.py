"""`produce --schema`: a file's rows in a registered schema. If any does not fit, none is sent."""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import types

from millweir.client.registry import RegistryClient
from millweir.client.registry.files import SchemaFiles
from millweir.formats.files.formats import read_rows
from millweir.formats.files.reading import BadFile, FileOptions, Kind, Rows, Say
from millweir.formats.files.source import Source
from millweir.formats.registry.codec import Codec, codec
from millweir.formats.registry.framing import HEADERS, prefix_for, subject_for
from millweir.formats.value_format import BadValue
from millweir.schemas.schema import Registered

LATEST = "latest"
_NOT_FINITE = ("Infinity", "-Infinity")
_SPREADSHEET_DIGITS = 11
"""A spreadsheet saves a number of more digits as it shows it: 1.23457E+11."""
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9:.]+)\s?([AP]M)?")
_WITHOUT_ZONE = re.compile(r"(\d{4}-\d\d-\d\d)(T[\d:.]+)?")
_DECODED_RECORD = {"offset", "key_schema", "value_schema"}
_from_json = partial(json.loads, parse_float=Decimal)


class RowEncoder:
    def __init__(self, registry: RegistryClient, topic: str, schema: str) -> None:
        """`schema` is a file, or `LATEST` for the subject's."""
        subject = subject_for(topic, "value")
        self._register: Callable[[], Registered]
        if schema == LATEST:
            latest = registry.version(subject)
            linked, self._register = latest.linked, lambda: latest
        else:
            files = SchemaFiles(registry, subject, Path(schema))
            linked, self._register = files.linked, files.register
        self._codec = codec(linked)
        self._types = {field.name: field.type for field in self._codec.fields}
        self._refused_empty: Counter[str] = Counter()
        self._registry, self._key_subject = registry, subject_for(topic, "key")

    def read(self, source: Source, options: FileOptions, say: Say) -> Iterator[Rows]:
        """The schema is registered once all rows are known to fit."""
        source.make_rereadable()
        deque(self._encoded(source, options, say, b""), maxlen=0)
        return self._encoded(source, options, lambda _: None, prefix_for(self._register().id))

    def _encoded(
        self, source: Source, options: FileOptions, say: Say, prefix: bytes
    ) -> Iterator[Rows]:
        kinds = {name: kind for name, each in self._types.items() if (kind := _kind(each))}
        for rows in read_rows(source, options, say, kinds):
            values: list[bytes | None] = []
            keys = list(rows.keys or ())
            try:
                for at, text in enumerate(rows.values):
                    if text is None:
                        values.append(None)
                        continue
                    row = self._row(text, rows.are_cells)
                    data = (self._encode_cells if rows.are_cells else self._codec.from_object)(row)
                    if options.key_field and keys and (key := keys[at]) is not None:
                        keys[at] = self._key(row, options.key_field, key)
                    values.append(prefix + data)
            except BadValue as error:
                raise BadFile(
                    f"{rows.place(len(values))} does not fit the schema: {error}"
                ) from None
            headers = rows.headers and [
                [each for each in own if each[0] != HEADERS["value"]] for own in rows.headers
            ]
            yield rows._replace(values=values, keys=keys or None, headers=headers)

    def _row(self, text: bytes, are_cells: bool) -> Any:
        try:
            value = _from_json(text)
        except (ValueError, RecursionError):
            raise BadValue("is not JSON; for a table, pass --format csv") from None
        if not are_cells:
            if isinstance(value, dict) and value.keys() - self._types.keys() >= _DECODED_RECORD:
                raise BadValue(
                    "is a whole record from consume --decode --output json; leave out --decode "
                    "to copy records, or --output json to get their values"
                )
            return value
        for name in value.keys() & self._types.keys():
            try:
                value[name] = _from_cell(value[name], self._types[name])
            except BadValue as error:
                error.path.insert(0, name)
                raise
        return value

    @cached_property
    def _key_schema(self) -> tuple[bytes, Codec] | None:
        if not self._registry.versions(self._key_subject):
            return None
        latest = self._registry.version(self._key_subject)
        return prefix_for(latest.id), codec(latest.linked)

    def _key(self, row: dict[str, Any], field: str, key: bytes) -> bytes:
        """A key that is a record is in the field, or else takes its fields from the row."""
        is_number = field in self._types and _is_whole(self._types[field])
        if is_number and isinstance(row.get(field), int | Decimal) and not key.isdigit():
            key = b"%d" % int(row[field])  # 17850.0 belongs in the partition of 17850
        if self._key_schema is None:
            return key
        prefix, key_codec = self._key_schema
        names = [each.name for each in key_codec.fields]
        spellings = [{n: row[n] for n in names if n in row}] if field in names else []
        problems = []
        for spelling in (*spellings, row[field], key.decode()):
            try:
                return prefix + key_codec.from_object(spelling)
            except BadValue as error:
                problems.append(error)
        raise BadValue(f"has a key that does not fit {self._key_subject}: {problems[0]}")

    def _encode_cells(self, cells: dict[str, Any]) -> bytes:
        """An empty cell is null if its field may be, or else empty text, or else the default."""
        while True:
            row = dict(cells)
            for name, tries in self._refused_empty.items():
                if cells.get(name, "") is None:
                    del row[name]
                    if tries == 1 and types.is_string(self._types[name]):
                        row[name] = ""
            try:
                return self._codec.from_object(row)
            except BadValue as error:
                name = error.path[0] if error.path else ""
                if name not in self._types or cells.get(name, "") is not None:
                    raise
                if name not in row:
                    empty = BadValue("is empty, but may not be null and has no default")
                    empty.path.append(name)
                    raise empty from None
                self._refused_empty[name] += 1


def _kind(kind: pa.DataType) -> Kind | None:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return Kind.NUMBER
    if types.is_date(kind) or types.is_timestamp(kind):
        return Kind.DATE
    return Kind.TRUTH if types.is_boolean(kind) else None


def _is_whole(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or (types.is_decimal(kind) and kind.scale == 0))


def _from_cell(cell: object, kind: pa.DataType) -> object:
    """What can't be converted stays text, for the codec to refuse."""
    if _is_whole(kind) and isinstance(cell, Decimal) and _is_cut_short(cell):
        raise BadValue(
            f"is {cell}, which a spreadsheet has cut short; format the column to show all its "
            "digits, and save the file again"
        )
    if not isinstance(cell, str):
        return cell
    if _kind(kind) is Kind.NUMBER and cell not in _NOT_FINITE:
        raise BadValue(f"is {cell[:40]!r}, which is no plain number with the file's decimal mark")
    if types.is_timestamp(kind) and kind.tz and (local := _WITHOUT_ZONE.fullmatch(cell)):
        return f"{local[1]}{local[2] or 'T00:00:00'}Z"  # in UTC, as for --timestamp-field
    if types.is_date(kind):
        return cell.removesuffix("T00:00:00")
    if types.is_time(kind) and (clock := _CLOCK.fullmatch(cell.strip().upper())):
        hour, rest, half = int(clock[1]), clock[2], clock[3]
        if not half or hour <= 12:
            return f"{hour % 12 + 12 * (half == 'PM') if half else hour:02}{rest}"
    if types.is_nested(kind):
        with suppress(ValueError, RecursionError):
            return _from_json(cell)
    return cell


def _is_cut_short(number: Decimal) -> bool:
    return number.adjusted() >= max(_SPREADSHEET_DIGITS, len(number.as_tuple().digits))
