"""The statistics in Delta's log, by which readers pass over files: written, and read back.

A bound may be wider than the values and never narrower. One that cannot be spelled so that every
reader takes it rightly is left out, and the file is then always read.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.tables.data_files import Bounds, DataFile, column_bounds
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import Json
from millweir.tables.pruning import may_meet, named_in

_JSON = msgspec.json.Encoder(decimal_format="number")
_MAX_CHARACTERS = 32
_DIGITS_OF_A_DOUBLE = 15
_MILLISECOND = timedelta(milliseconds=1)
_LAST_PLAIN_CHARACTER = "\ud7fe"  # the one after its successor is a surrogate

Path = tuple[str, ...]


def floats_with_nan(rows: pa.RecordBatch | pa.StructArray, path: Path = ()) -> Iterator[Path]:
    """The float columns that have NaN. Parquet's bounds leave it out, but SQL sorts it last."""
    values = rows.to_struct_array() if isinstance(rows, pa.RecordBatch) else rows
    for field, column in zip(values.type, values.flatten(), strict=True):
        if pa.types.is_struct(field.type):
            yield from floats_with_nan(column, (*path, field.name))
        elif pa.types.is_floating(field.type) and pc.any(pc.is_nan(column)).as_py():
            yield (*path, field.name)


def statistics(file: DataFile, columns: pa.Schema, with_nan: set[Path]) -> str:
    known = column_bounds(file.footer)
    found: Json = {"numRecords": file.rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    for path, kind in _leaves(list(columns)):
        bounds = known.get(".".join(path), Bounds())
        values = {"nullCount": bounds.null_count}
        if bounds.least is not None and path not in with_nan:
            with suppress(OverflowError):  # the last millisecond of the year 9999
                least, greatest = (
                    _spelled(bounds.least, kind, -1),
                    _spelled(bounds.greatest, kind, 1),
                )
                if least is not None and greatest is not None:
                    values |= {"minValues": least, "maxValues": greatest}
        for name, value in values.items():
            if value is not None:
                place = found[name]
                for part in path[:-1]:
                    place = place.setdefault(part, {})
                place[path[-1]] = value
    return _JSON.encode(found).decode()


def row_count(file: Json) -> int | None:
    """Including those that a deletion vector hides."""
    count: int | None = json.loads(file.get("stats") or "{}").get("numRecords")
    return count


def file_bounds(file: Json, layout: Layout, names: Sequence[str]) -> dict[str, Bounds]:
    """Of these columns, as far as any writer's statistics can be trusted."""
    found = json.loads(file.get("stats") or "{}", parse_float=Decimal)
    partition, bounds = layout.partition(file), {}
    for name in names:
        if name in partition:
            bounds[name] = Bounds.exactly(partition[name].as_py())
        elif (field := layout.stored.get(name)) and not pa.types.is_nested(field.type):
            least, greatest, nulls = (
                (found.get(each) or {}).get(field.name)
                for each in ("minValues", "maxValues", "nullCount")
            )
            if (rows := found.get("numRecords")) is None or file.get("deletionVector"):
                nulls = None
            bounds[name] = Bounds.counted(*_trusted(least, greatest, field.type), nulls, rows or 0)
    return bounds


def pruned(files: list[Json], layout: Layout, where: pc.Expression) -> list[Json]:
    """Those that may have a row that meets the condition."""
    names = named_in(where, layout.columns)
    bounds = [file_bounds(file, layout, names) for file in files]
    return [files[number] for number in may_meet(bounds, layout.columns, where)]


def _leaves(fields: list[pa.Field], path: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(list(field.type), (*path, field.name))
        elif not pa.types.is_nested(field.type):
            yield (*path, field.name), field.type


def _spelled(value: Any, kind: pa.DataType, outwards: int) -> Any:
    """A bound for JSON, rounded outwards: `outwards` is -1 for the least, 1 for the greatest."""
    if isinstance(value, datetime):  # readers expect milliseconds
        rounded = value + timedelta(microseconds=999 if outwards > 0 else 0)
        return rounded.replace(tzinfo=None).isoformat("T", "milliseconds") + "Z" * bool(kind.tz)
    if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
        return value[:_MAX_CHARACTERS] if outwards < 0 else _past(value[:_MAX_CHARACTERS])
    if isinstance(value, Decimal):
        return msgspec.Raw(f"{value:f}".encode())
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def _past(prefix: str) -> str | None:
    """A short text that is greater than every text with this prefix."""
    for end in reversed(range(len(prefix))):
        if prefix[end] <= _LAST_PLAIN_CHARACTER:
            return prefix[:end] + chr(ord(prefix[end]) + 1)
    return None


def _trusted(least: Any, greatest: Any, kind: pa.DataType) -> tuple[Any, Any]:
    """Bounds from the log, widened or dropped so that they hold whoever wrote them.

    Writers cut times to milliseconds and text to a prefix, round decimals as doubles, and differ on
    NaN.
    """
    if least is None or greatest is None:
        return None, None
    with suppress(ValueError, TypeError, OverflowError):
        if pa.types.is_timestamp(kind):
            ends = datetime.fromisoformat(least), datetime.fromisoformat(greatest) + _MILLISECOND
            return pa.scalar(ends[0], kind).as_py(), pa.scalar(ends[1], kind).as_py()
        if pa.types.is_date(kind):
            return date.fromisoformat(least), date.fromisoformat(greatest)
        if pa.types.is_string(kind):
            return least, greatest + "\U0010ffff" * (len(greatest) >= _MAX_CHARACTERS)
        is_exact = pa.types.is_decimal(kind) and kind.precision <= _DIGITS_OF_A_DOUBLE
        if is_exact or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return pa.scalar(least, kind).as_py(), pa.scalar(greatest, kind).as_py()
    return None, None
