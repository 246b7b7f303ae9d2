"""What a batch and a stream of a table share: its columns in Spark's types, and their tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.credentials import table_address
from millweir.pipelines.options import TIME_ZONE, Options
from millweir.pipelines.source.spark_types import for_spark
from millweir.tables.columns import converted
from millweir.tables.condition import Condition
from millweir.tables.condition_parser import parse_condition
from millweir.tables.kinds import table_source
from millweir.tables.source import TableSource

_TASK_BYTES = 32 * 2**20
_BYTES_TO_OPEN = 2**20
"""A request for a small file takes as long as this many bytes of a large one."""


@dataclass(frozen=True)
class Reading:
    """How to read a table's parts. It is pickled for each task, with current credentials."""

    source: TableSource[Any]
    stored: pa.Schema
    """The columns to read, in the table's types."""
    wanted: pa.Schema
    where: Condition | None

    def parts(self, at: str) -> list[Any]:
        return self.source.parts(at, self.where.expression if self.where else None)

    def tasks(self, parts: Sequence[Any]) -> list[InputPartition]:
        """In the parts' order, so that of two rows with one key the later wins in a sink."""
        tasks: list[list[Any]] = []
        load = _TASK_BYTES
        for part in parts:
            if load >= _TASK_BYTES:
                tasks.append([])
                load = 0
            tasks[-1].append(part)
            load += self.source.size(part) + _BYTES_TO_OPEN
        return [InputPartition((self, task)) for task in tasks]

    def rows(self, parts: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        for part in parts:
            for rows in self.source.read(part, self.stored):
                kept = pa.Table.from_batches([rows])
                for some in (
                    kept.filter(self.where.expression) if self.where else kept
                ).to_batches():
                    columns = [converted(some[field.name], field) for field in self.wanted]
                    yield pa.RecordBatch.from_arrays(columns, schema=self.wanted)


class TableRows:
    def __init__(self, options: Options) -> None:
        self.address = table_address(options, options.text("from") or "")
        self.source = table_source(self.address)
        self._where = options.text("where")
        self._time_zone = options.text(TIME_ZONE) or "UTC"

    def spark_schema(self) -> StructType:
        columns = self.source.columns(self.source.now())
        return from_arrow_schema(pa.schema(map(for_spark, columns)), True).toNullable()

    def reading(self, schema: StructType, columns: pa.Schema) -> Reading:
        if missing := [name for name in schema.names if name not in columns.names]:
            raise MillweirError(
                f"the table {self.address.place} has no column {missing[0]}, only"
                f" {', '.join(columns.names)}; read it again without that column"
            )
        where = None
        if self._where is not None:
            try:
                where = parse_condition(self._where, columns, self._time_zone)
            except MillweirError as error:
                raise MillweirError(str(error).replace("replaceWhere", "where", 1)) from None
        names = {*schema.names, *(where.columns if where else ())}
        stored = pa.schema(field for field in columns if field.name in names)
        return Reading(self.source, stored, arrow_schema(schema), where)


def arrow_schema(schema: StructType) -> pa.Schema:
    return to_arrow_schema(schema.toNullable(), timezone="UTC")
