"""Debezium's and Kafka Connect's semantic types, such as `MicroTimestamp`, as what they mean."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Context, Decimal
from hashlib import md5
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.captured import ARROW_TYPES
from millweir.formats.durations import iso_text
from millweir.formats.exact import convert
from millweir.formats.nested import put_together, shape_of, taken_apart
from millweir.formats.value_format import BadValue
from millweir.schemas.captured import UNAVAILABLE, Type

Converted = tuple[pa.Array, dict[int, BadValue]]


class ConnectSchema(msgspec.Struct):
    type: str = ""
    name: str = ""
    field: str = ""
    parameters: dict[str, str] = {}
    fields: list[ConnectSchema] = []
    items: ConnectSchema | None = None
    keys: ConnectSchema | None = None
    values: ConnectSchema | None = None

    @property
    def meaning(self) -> str:
        is_known = self.name.startswith(("io.debezium.", "org.apache.kafka.connect.data."))
        return self.name.rpartition(".")[2] if is_known else ""


_COUNTS = {
    "Date": pa.date32(),
    "Time": pa.time32("ms"),
    "MicroTime": pa.time64("us"),
    "NanoTime": pa.time64("ns"),
    "Timestamp": pa.timestamp("ms"),
    "MicroTimestamp": pa.timestamp("us"),
    "NanoTimestamp": pa.timestamp("ns"),
}
_TEXTS = {
    "ZonedTimestamp": pa.timestamp("us", "UTC"),
    "IsoTimestamp": pa.timestamp("us"),
    "IsoDate": pa.date32(),
    "IsoTime": pa.time64("us"),
    "Uuid": pa.uuid(),
}
_IN_POSTGRES = {
    "ZonedTimestamp": "timestamptz",
    "Timestamp": "timestamp",
    "MicroTimestamp": "timestamp",
    "MicroTime": "time",
    "ZonedTime": "timetz",
    "MicroDuration": "interval",
    "Interval": "interval",
    "VariableScaleDecimal": "numeric",
    "Bits": "varbit",
    "Json": "json",
    "Xml": "xml",
}
"""These reach a PostgreSQL table as text, which also has a spelling for `_SPECIAL`."""
_SPECIAL = {
    9223372036825200000: "infinity",
    -9223372036832400000: "-infinity",
    86_400_000_000: "24:00:00",
}
_ANY_LENGTH = 2**31 - 1
_WITHHELD_UUID = str(
    UUID(bytes=md5(UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3)
)


def meant(values: pa.Array, schema: ConnectSchema, *, as_text: bool) -> Converted:
    meaning, kind = schema.meaning, values.type
    if schema.items is not None and shape_of(kind) == "list":
        elements, problems = meant(taken_apart(values)["element"], schema.items, as_text=as_text)
        owners = pc.list_parent_indices(values)
        lists = put_together(values, pa.list_(elements.type), [elements])
        return lists, {owners[at].as_py(): problem for at, problem in problems.items()}
    if meaning in _COUNTS:
        return _counted(values, meaning, as_text=as_text and meaning in _IN_POSTGRES)
    if meaning in _TEXTS and not (as_text and meaning in _IN_POSTGRES):
        texts = pc.utf8_rtrim(values, "Z") if meaning.startswith("Iso") else values
        return convert(texts, _TEXTS[meaning])
    if meaning == "MicroDuration" and kind == pa.int64():
        return iso_text(values.view(pa.duration("us"))), {}
    if meaning == "Decimal" and "connect.decimal.precision" not in schema.parameters:
        return convert(values, pa.decimal128(38, kind.scale))
    if meaning == "VariableScaleDecimal":
        return _each(values, _decimal_text), {}
    if meaning == "Bits":
        length = int(schema.parameters.get("length", _ANY_LENGTH)) % _ANY_LENGTH
        return _each(values, lambda data: f"{int.from_bytes(data, 'little'):0{length}b}"), {}
    return values, {}


def postgres_type(schema: ConnectSchema, kind: pa.DataType) -> Type | None:
    """Where the Arrow type that `meant` gives does not say it."""
    if schema.items is not None and pa.types.is_list(kind):
        element = postgres_type(schema.items, kind.value_type) or _plain(kind.value_type)
        return element and Type("array", "pg_catalog", f"_{element.name}", "", of=element)
    name = _IN_POSTGRES.get(schema.meaning)
    return Type("base", "pg_catalog", name, name) if name else None


def withheld(values: pa.Array) -> pa.BooleanArray | None:
    """Where Debezium has its placeholder, which it spells in the column's own type."""
    kind, data = values.type, UNAVAILABLE.encode()
    if kind in (pa.string(), pa.binary()):
        texts = [data, f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}'.encode()]  # the second for an hstore
        return pc.is_in(values.cast(pa.binary()), pa.array(texts))
    if pa.types.is_map(kind) and kind.key_type == pa.string():
        return pc.map_lookup(values, pa.scalar(UNAVAILABLE), "first").is_valid()
    if not pa.types.is_list(kind):
        return None
    element = kind.value_type
    if element in (pa.string(), pa.binary()):
        texts = [data, _WITHHELD_UUID.encode()]
    elif pa.types.is_integer(element) or pa.types.is_floating(element):
        texts, values = [",".join(map(str, data)).encode()], values.cast(pa.list_(pa.string()))
    else:
        return None
    return pc.is_in(pc.binary_join(values.cast(pa.list_(pa.binary())), b","), pa.array(texts))


def _counted(values: pa.Array, meaning: str, *, as_text: bool) -> Converted:
    """Text holds only the times of the years 0 to 9999, and so shows those that are none."""
    kind = _COUNTS[meaning]
    counts = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    times = counts.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).view(kind)
    texts, problems = convert(times, pa.string())
    if as_text:
        spelled = pa.array(_SPECIAL.values()).take(pc.index_in(counts, pa.array(_SPECIAL)))
        texts = pc.coalesce(texts, spelled)
        return texts, {at: why for at, why in problems.items() if not texts[at].is_valid}
    times = pc.if_else(texts.is_valid(), times, None)
    finer = {pa.time32("ms"): pa.time64("us"), pa.timestamp("ms"): pa.timestamp("us")}
    return times.cast(finer.get(kind, kind)), problems


def _plain(kind: pa.DataType) -> Type | None:
    if pa.types.is_decimal(kind):
        return Type("base", "pg_catalog", "numeric", f"numeric({kind.precision},{kind.scale})")
    name = next((name for name, each in ARROW_TYPES.items() if each == kind), None)
    return Type("base", "pg_catalog", name, name) if name else None


def _each(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    return pa.array([None if v is None else spell(v) for v in values.to_pylist()], pa.string())


def _decimal_text(value: dict[str, Any]) -> str:
    digits = Decimal(int.from_bytes(value["value"], signed=True))
    return f"{digits.scaleb(-value['scale'], Context(prec=3 * len(value['value']) + 1)):f}"
