"""`spark.read` of a table: its rows when Spark plans the query.

There is no `pushFilters`. Spark 4.3 keeps a pruned plan for the DataFrame's next action and for the
other side of a self-join, which then miss rows. The option `where` prunes instead.

Spark also plans only once where a stream joins the table in every micro-batch. So within a stream,
the first task reads all of the table as it is then: several could not agree on a moment.
"""

from collections.abc import Iterator

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from millweir.pipelines.from_table.rows import TableRows
from millweir.pipelines.options import Options


class _FirstTask(InputPartition):
    pass


class TableReader(DataSourceReader):
    def __init__(self, options: Options, schema: StructType) -> None:
        self._table, self._schema = TableRows(options), schema
        options.choice("unknownFields", "ignore", "fail")  # a table has no row beyond its columns
        options.refuse_unknown()

    def partitions(self) -> list[InputPartition]:
        at = self._table.source.now()
        reading = self._table.reading(self._schema, self._table.source.columns(at))
        first, *others = reading.tasks(reading.parts(at)) or [InputPartition((reading, []))]
        return [_FirstTask(first.value), *others]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        (reading, parts), task = partition.value, TaskContext.get()
        if task and task.getLocalProperty("sql.streaming.queryId"):
            parts = reading.parts(reading.source.now()) if isinstance(partition, _FirstTask) else []
        yield from reading.rows(parts)
