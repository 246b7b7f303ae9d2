"""A CDC topic's rows by its source's descriptions of the table, which inference can't replace.

A `numeric` travels as a string, which Spark would sort as text and add up as a double. And a record
has the names that the columns had at its time.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DecimalType,
    DoubleType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from millweir.client.registry import NoRegistry, RegistryRefused
from millweir.formats.changes.captured import arrow_type
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import prefix_for, subject_for
from millweir.schemas import captured
from millweir.schemas.schema import Registry

_IMAGES = ("before", "after")
_MAX_DIGITS = 38


@dataclass(frozen=True)
class Described:
    topic: str
    tables: dict[bytes, captured.Table]
    """By the header that names them, newest first."""
    is_latest: bool

    @classmethod
    def find(cls, topic: str, registry: Registry, *, is_latest: bool) -> Described | None:
        tables = {}
        with suppress(NoRegistry, RegistryRefused):
            for each in Catalog(registry, "value", ()).versions_of(subject_for(topic, "value")):
                if not each.guid or not (table := captured.from_schema(each.linked.schema.text)):
                    break
                tables[prefix_for(each.guid)] = table
        return cls(topic, tables, is_latest) if tables else None

    def to_read(self, schema: StructType) -> StructType:
        """With every name that a column has had. What the catalog types is read as text."""
        if not self.is_latest:
            return schema
        inferred: dict[str, DataType] = {}
        for image in _images(schema).values():
            inferred |= {each.name: each.dataType for each in image}
        for column in self._now.columns:
            for name in filter(None, (column.name, *self._other_names(column).values())):
                if name not in inferred or _exact_type(column):
                    inferred[name] = StringType()
        row = StructType([StructField(*each) for each in inferred.items()])
        return StructType([StructField(c.name, row) if c.name in _IMAGES else c for c in schema])

    @property
    def earlier_names(self) -> set[str]:
        """A query uses these without naming them."""
        columns = self._now.columns if self.is_latest else ()
        return {name for each in columns for name in self._other_names(each).values() if name}

    def typed(self, rows: DataFrame) -> DataFrame:
        """For `--latest`, the rows need `_headers`."""
        convert = self._as_now if self.is_latest else self._with_decimals
        for name, kind in _images(rows.schema).items():
            rows = rows.withColumn(name, convert(rows[name], kind))
        return rows

    @property
    def _now(self) -> captured.Table:
        return next(iter(self.tables.values()))

    def _other_names(self, column: captured.Column) -> dict[bytes, str | None]:
        """By header, where the column had another name, or its name was another column's."""
        found = {}
        for header, table in self.tables.items():
            ids = {each.name: each.id for each in table.columns}
            name = next((name for name, id in ids.items() if id == column.id), None)
            if table.id == self._now.id and name != column.name and (name or column.name in ids):
                found[header] = name
        return found

    def _as_now(self, image: Column, kind: StructType) -> Column:
        header = f.get(f.filter("_headers", lambda each: each["key"] == captured.SCHEMA_HEADER), 0)
        columns = []
        for column in self._now.columns:
            others = self._other_names(column)
            kinds = [kind[name].dataType for name in (column.name, *others.values()) if name]
            common = next((each for each in kinds if each != StringType()), StringType())
            value = _converted(image, kind[column.name], common)
            for named, name in others.items():
                old = _converted(image, kind[name], common) if name else f.lit(None)
                value = f.when(header["value"] == f.lit(named), old).otherwise(value)
            if exact := _exact_type(column):
                value = self._parsed(value, column.name, exact)
            columns.append(value.alias(column.name))
        return f.when(image.isNotNull(), f.struct(*columns))

    def _with_decimals(self, image: Column, kind: StructType) -> Column:
        """A log has every version's rows, so a column gets a type that holds them all, if any."""
        typed, every = image, [each for table in self.tables.values() for each in table.columns]
        for field in kind:
            kinds = [_exact_type(each) for each in every if each.name == field.name]
            decimals = [each for each in kinds if isinstance(each, DecimalType)]
            if field.dataType != StringType() or not kinds or len(decimals) < len(kinds):
                continue
            scale = max(each.scale for each in decimals)
            digits = scale + max(each.precision - each.scale for each in decimals)
            if digits <= _MAX_DIGITS:
                value = self._parsed(image[field.name], field.name, DecimalType(digits, scale))
                typed = typed.withField("`" + field.name.replace("`", "``") + "`", value)
        return typed

    def _parsed(self, text: Column, name: str, kind: DataType) -> Column:
        if not isinstance(kind, DecimalType):
            return text.cast(kind)
        number = text.try_cast(kind)
        is_rounded = text.rlike(rf"\.\d{{{kind.scale},}}[1-9]")
        problem = f.concat(
            f.lit(f"the column {name} of {self.topic} is "),
            text,
            f.lit(
                f", which does not fit {kind.simpleString()}; start the query again if the column"
                " was widened, or else read it as a string with --schema"
            ),
        )
        misfits = text.isNotNull() & (number.isNull() | is_rounded)
        return f.when(misfits, f.raise_error(problem)).otherwise(number)


def _images(schema: StructType) -> dict[str, StructType]:
    kinds = {each.name: each.dataType for each in schema if each.name in _IMAGES}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, StructType)}


def _exact_type(column: captured.Column) -> DataType | None:
    """None where it is left to inference, which makes text of a time that is `infinity`."""
    kind = arrow_type(column.type)
    if pa.types.is_integer(kind):
        return LongType()
    if pa.types.is_floating(kind):
        return DoubleType()
    is_exact = pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.string())
    return from_arrow_type(kind) if is_exact else None


def _converted(image: Column, field: StructField, kind: DataType) -> Column:
    """Each of a column's names was inferred apart, and one that had only nulls is a string."""
    value = image[field.name]
    if isinstance(kind, ArrayType) and field.dataType == StringType():
        return f.from_json(value, kind, {"mode": "FAILFAST"})
    return value.cast(kind)
