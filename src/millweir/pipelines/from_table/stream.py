"""`spark.readStream` of a table: first all its rows, and then those that each commit adds."""

import time
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.datasource import ReadLimit, SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from millweir.client.ranges.offsets import Json
from millweir.failure import MillweirError
from millweir.pipelines.from_table.offset import VERSION, TableOffset
from millweir.pipelines.from_table.rows import TableRows
from millweir.pipelines.options import Options
from millweir.pipelines.source.spark_types import for_spark
from millweir.tables.kinds import is_directory
from millweir.tables.source import RowsChanged

_IDLE_POLL_S = 0.5
"""Spark would ask up to a hundred times a second, and a store charges for each request."""


class TableStreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: Options, schema: StructType) -> None:
        self._table, self._schema = TableRows(options), schema
        self._source, self._place = self._table.source, self._table.address.place
        self._skips_changes = options.flag("skipChangeCommits", default=False)
        self._max_bytes = options.size("maxBytesPerTrigger")
        self._max_parts = options.number("maxFilesPerTrigger")
        self._wants_all_columns = options.choice("unknownFields", "ignore", "fail") == "fail"
        options.refuse_unknown()
        self._target: str | None = None
        self._next_poll = 0.0
        self._listed: tuple[object, list[Any]] = None, []

    def initialOffset(self) -> Json:
        address = self._table.address
        name = address.bucket().url if is_directory(address.text) else address.text
        return TableOffset(VERSION, uuid.uuid5(uuid.NAMESPACE_URL, name).hex).encoded()

    def prepareForTriggerAvailableNow(self) -> None:
        self._target = self._source.now()

    def latestOffset(self, start: Json, limit: ReadLimit) -> Json:
        offset = TableOffset.of(start)
        if offset.taken == offset.parts:
            time.sleep(max(0, self._next_poll - time.monotonic()))
            if (now := self._target or self._source.now()) == offset.until:
                self._next_poll = time.monotonic() + _IDLE_POLL_S
                return start
            offset = replace(offset, after=offset.until, until=now, taken=0)
            offset = replace(offset, skips_changes=self._skips_changes)
            parts = self._list(offset)
            offset = replace(offset, parts=len(parts), digest=self._digest(parts))
            self._require_same_columns(self._source.columns(now))
        taken = size = 0
        for part in self._parts(offset)[offset.taken :][: self._max_parts]:
            if taken and self._max_bytes and size + self._source.size(part) > self._max_bytes:
                break
            taken, size = taken + 1, size + self._source.size(part)
        offset = replace(offset, taken=offset.taken + taken, bytes_read=offset.bytes_read + size)
        return offset.encoded()

    def partitions(self, start: Json, end: Json) -> list[InputPartition]:
        first, last = TableOffset.of(start), TableOffset.of(end)
        if first == last:  # a batch that only moves the watermark, or reads another source
            return []
        goes_on = (first.after, first.until) == (last.after, last.until)
        parts = self._parts(last)[first.taken if goes_on else 0 : last.taken]
        # After a restart, the query may have columns that are newer than the batch.
        columns = self._source.columns(self._source.now())
        return self._table.reading(self._schema, columns).tasks(parts)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        reading, parts = partition.value
        yield from reading.rows(parts)

    def _parts(self, offset: TableOffset) -> list[Any]:
        parts = self._list(offset)
        if (len(parts), self._digest(parts)) != (offset.parts, offset.digest):
            raise MillweirError(
                f"the table {self._place} no longer has the files that the stream was reading;"
                " start over with a new checkpoint and a new target"
            )
        return parts

    def _list(self, offset: TableOffset) -> list[Any]:
        after, until, skips = span = offset.after, offset.until, offset.skips_changes
        assert until is not None
        if self._listed[0] == span:
            return self._listed[1]
        try:
            if after is None:
                parts = self._source.parts(until)
            else:
                parts = self._source.added(after, until, skip_changes=skips)
        except RowsChanged as error:
            if "skipChangeCommits" in str(error):
                raise
            raise RowsChanged(
                f"{error}; to pass over such commits, set the option skipChangeCommits to true"
            ) from None
        self._listed = span, parts
        return parts

    def _digest(self, parts: list[Any]) -> int:
        return zlib.crc32(str([self._source.size(part) for part in parts]).encode())

    def _require_same_columns(self, columns: pa.Schema) -> None:
        """A query's columns are fixed while it runs, and a new one must not vanish unnoticed."""
        if not self._wants_all_columns:
            return
        ours = self._schema.toNullable()
        for field in from_arrow_schema(pa.schema(map(for_spark, columns)), True).toNullable():
            if field.name not in ours.names or ours[field.name].dataType != field.dataType:
                raise MillweirError(
                    f"the table {self._place} now has the column {field.name} as"
                    f" {field.dataType.simpleString()}; start the job again, and it goes on with"
                    " that column. To go on without new columns, set unknownFields to ignore"
                )
