"""`produce --schema`: a file's rows in a registered schema. If any does not fit, none is sent."""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import types

from millweir.client.registry import RegistryClient
from millweir.client.registry.files import SchemaFiles
from millweir.formats.files.formats import read_rows
from millweir.formats.files.reading import BadFile, FileOptions, Kind, Rows, Say
from millweir.formats.files.source import Source
from millweir.formats.registry.codec import codec
from millweir.formats.registry.framing import HEADERS, prefix_for, subject_for
from millweir.formats.value_format import BadValue
from millweir.schemas.schema import Registered

LATEST = "latest"
_NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
_WITHOUT_ZONE = re.compile(r"(\d{4}-\d\d-\d\d)(T[\d:.]+)?")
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
            try:
                for text in rows.values:
                    values.append(
                        None if text is None else prefix + self._encode(text, rows, options)
                    )
            except BadValue as error:
                raise BadFile(
                    f"{rows.place(len(values))} does not fit the schema: {error}"
                ) from None
            headers = rows.headers and [
                [each for each in own if each[0] != HEADERS["value"]] for own in rows.headers
            ]
            yield rows._replace(values=values, headers=headers)

    def _encode(self, text: bytes, rows: Rows, options: FileOptions) -> bytes:
        try:
            value = _from_json(text)
        except (ValueError, RecursionError):
            raise BadValue("is not JSON; for a table, pass --format csv") from None
        if not rows.are_cells:
            return self._codec.from_object(value)
        has_comma = options.decimal == "comma"
        return self._encode_cells(
            {
                name: _from_text(cell, self._types[name], has_comma)
                if isinstance(cell, str) and name in self._types
                else cell
                for name, cell in value.items()
            }
        )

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
                if name not in self._types or name not in row or cells[name] is not None:
                    raise
                self._refused_empty[name] += 1


def _kind(kind: pa.DataType) -> Kind | None:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return Kind.NUMBER
    if types.is_date(kind) or types.is_timestamp(kind):
        return Kind.DATE
    return Kind.TRUTH if types.is_boolean(kind) else None


def _from_text(cell: str, kind: pa.DataType, has_comma: bool) -> object:
    """What can't be converted stays text, for the codec to refuse."""
    if _kind(kind) is Kind.NUMBER:
        number = cell.strip().translate(str.maketrans(".,", ",.") if has_comma else {})
        if _NUMBER.fullmatch(number):
            return int(number) if number.lstrip("+-").isdigit() else Decimal(number)
    elif types.is_timestamp(kind) and kind.tz and (local := _WITHOUT_ZONE.fullmatch(cell)):
        return f"{local[1]}{local[2] or 'T00:00:00'}Z"  # in UTC, as for --timestamp-field
    elif types.is_nested(kind):
        with suppress(ValueError, RecursionError):
            return _from_json(cell)
    return cell
