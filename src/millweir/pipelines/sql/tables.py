"""Makes a view of each topic and table that a query names, when Spark first misses it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import TimestampNTZType
from pyspark.sql.utils import is_remote

from millweir.failure import MillweirError
from millweir.pipelines.credentials import credentials_of
from millweir.pipelines.late import is_late
from millweir.pipelines.source.selection import Selection
from millweir.pipelines.source.settings import REMOTE_STORAGE_URL, SELECTION
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS
from millweir.pipelines.sql.columns import Columns, columns_of, first_look
from millweir.pipelines.sql.lake import LakeTable, is_address
from millweir.pipelines.sql.latest import current_changes, latest_of_each_key, with_envelope
from millweir.pipelines.sql.plan import Plan
from millweir.pipelines.sql.usage import Usage, quoted

LATE_ROWS = "late rows of "
"""Before a topic's name, the observed metric that counts them."""
_RECORDS_A_BATCH = 500_000
_EXPLAINED = re.compile(r"(?is)\s*EXPLAIN\s+(?:(?:EXTENDED|CODEGEN|COST|FORMATTED)\s+)?(.*)")
_T = TypeVar("_T")


@dataclass(frozen=True)
class QueryOptions:
    """How topics are read. The mappings are by topic."""

    client: Mapping[str, str]
    """The `kafka.` options."""
    follow: bool = False
    from_end: bool = False
    schemas: Mapping[str, str] = field(default_factory=dict)
    latest: frozenset[str] = frozenset()
    watermarks: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """A column, and how late it may be."""
    dead_letter_topic: str | None = None
    group: str | None = None
    skip_lost: bool = False
    remote_storage_url: str | None = None
    iceberg: Mapping[str, str] = field(default_factory=dict)
    """The options `catalog` and `warehouse`, for Iceberg tables that are read or written."""
    is_stored: bool = False
    """Whether the rows are kept, so that their columns should not depend on which were read."""
    is_one_of_many: bool = False
    """Whether the flags are also for other queries, as in the shell."""


def analyzed(
    spark: SparkSession,
    query: str,
    query_options: QueryOptions,
    checkpoint: Path,
    key: Sequence[str] | None = None,
    cleanup: ExitStack | None = None,
) -> DataFrame:
    """With a `key`, its rows keep their order, if the query allows. An empty one means `_key`.

    `cleanup` is to be closed once the rows have been used, if the session goes on.
    """
    _drop_views(spark, query_options.latest)  # those of an earlier run
    sources = _Sources(spark, query, query_options, checkpoint)
    rows, made = _with_topics(spark, partial(_sql, spark, query), sources.table, keeps=is_remote())
    if cleanup and is_remote():
        cleanup.callback(_drop_views, spark, made)
    if not query_options.is_one_of_many:
        flagged = {*query_options.schemas, *query_options.latest, *query_options.watermarks}
        for topic in sorted(flagged - made):
            raise MillweirError(f"a flag names the topic {topic!r}, which the query does not read")
    has_key = key is not None and (key or "_key" in rows.columns)
    if has_key and made > query_options.latest and not Plan(rows).aggregates:
        _drop_views(spark, made)
        in_order = partial(sources.in_order, merges="true" if key else "auto")
        rows, _ = _with_topics(spark, partial(spark.sql, query), in_order, keeps=is_remote())
    return rows


def _sql(spark: SparkSession, query: str) -> DataFrame:
    if explained := _EXPLAINED.fullmatch(query):  # which would print a missing table's error
        spark.sql(f"DESCRIBE QUERY {explained[1]}")
    return spark.sql(query)


class _Sources:
    """What one query reads, each narrowed to the columns and the records that it uses.

    Planning needs the columns, and they are inferred from the records that the plan selects. So
    the first plan has the columns of a first look, and is made again if the sample changes them.
    """

    def __init__(
        self, spark: SparkSession, query: str, query_options: QueryOptions, checkpoint: Path
    ) -> None:
        self._spark, self._options, self._checkpoint = spark, query_options, checkpoint
        reading, credentials = dict(query_options.client), ""
        if (url := query_options.remote_storage_url) is not None:
            reading[REMOTE_STORAGE_URL], credentials = url, credentials_of(spark)
        self._look = cache(partial(first_look, reading=reading, credentials=credentials))
        self._lake = cache(partial(LakeTable, spark, iceberg=query_options.iceberg))
        self._columns: dict[str, Columns] = {}
        self._is_first_plan = True
        self._plan(query)
        self._is_first_plan, guessed = False, dict(self._columns)
        for topic in filter(self._may_narrow, guessed):
            self._infer(topic)
        if self._columns != guessed:
            self._plan(query)

    def table(self, topic: str, merges: str = "false") -> DataFrame:
        if is_address(topic):
            return self._lake(topic).rows(self._usage.used(topic, self._lake(topic).schema))
        columns, query_options = self._columns_of(topic), self._options
        needed = [query_options.watermarks.get(topic, ("", ""))[0]]
        needed += columns.described.earlier_names if columns.described else ()
        if topic in query_options.latest or query_options.dead_letter_topic:
            needed += RECORD_COLUMNS
        options = columns.options | {"mergeByTimestamp": merges}
        # With dead letters, a value that does not fit takes its row out of the answer.
        if columns.inferred is not None or not query_options.dead_letter_topic:
            options |= self._usage.options(topic, columns, " ".join(needed))
        if (selection := self._selection(topic)).limit is None or merges == "false":
            options[SELECTION] = selection.as_text()
        return _table(self._spark, topic, columns, options, query_options, self._checkpoint)

    def in_order(self, topic: str, merges: str) -> DataFrame:
        """A join with a table that is broadcast shuffles nothing."""
        if topic in self._options.latest or (is_address(topic) and self._options.follow):
            return f.broadcast(self.table(topic))
        return self.table(topic, merges)

    def _plan(self, query: str) -> None:
        self._usage = Usage(self._spark)
        if len(query.split()) == 1:  # `DESCRIBE QUERY SET` would look for a table named QUERY
            return
        with suppress(PySparkException):  # a mistake in the query is named when it runs
            _with_topics(self._spark, partial(self._usage.plan, query), self._stand_in)

    def _stand_in(self, topic: str) -> DataFrame:
        if is_address(topic):
            return self._usage.stand_in(topic, self._lake(topic).schema)
        columns = self._columns_of(topic)
        schema = columns.schema
        if columns.described:
            empty = self._spark.read.schema(with_envelope(schema)).parquet()
            schema = _typed(empty, columns).select(*map(quoted, schema.names)).schema
        return self._usage.stand_in(topic, schema)

    def _may_narrow(self, topic: str) -> bool:
        """`--latest` needs all of a key's records, and a stream has no last one."""
        return not self._options.follow and topic not in self._options.latest

    def _selection(self, topic: str) -> Selection:
        selection = self._usage.selection(topic) if self._may_narrow(topic) else Selection()
        # A limit takes each record with a value for one row, and each tombstone for none.
        has_tombstones = "_deleted" in self._options.schemas.get(topic, "")
        is_countable = not self._options.dead_letter_topic and not has_tombstones
        return selection if is_countable else replace(selection, limit=None)

    def _columns_of(self, topic: str) -> Columns:
        if topic not in self._columns:
            self._infer(topic)
        return self._columns[topic]

    def _infer(self, topic: str) -> None:
        sample, options = self._look(topic)
        if self._may_narrow(topic) and self._is_first_plan:
            sample.take_from()
        else:
            whole = [Selection()] * self._options.is_stored
            sample.take_from(*dict.fromkeys([*whole, self._selection(topic)]))
        ddl, is_latest = self._options.schemas.get(topic), topic in self._options.latest
        columns = columns_of(sample, options, self._checkpoint, ddl, is_latest=is_latest)
        self._columns[topic] = columns


def arrivals(spark: SparkSession, query_options: QueryOptions) -> DataFrame:
    """A stream that has a batch whenever one of the `--latest` topics has new records."""
    options = {
        **query_options.client,
        "subscribe": ",".join(sorted(query_options.latest)),
        "valueFormat": "json",
        "startingOffsets": "latest",
        "mergeByTimestamp": "false",
        "failOnDataLoss": str(not query_options.skip_lost),
    }
    if query_options.group:
        options["group"] = query_options.group
    return spark.readStream.format("millweir").schema("_offset bigint").options(**options).load()


def _with_topics(
    spark: SparkSession,
    analyze: Callable[[], _T],
    table: Callable[[str], DataFrame],
    *,
    keeps: bool = False,
) -> tuple[_T, set[str]]:
    """What `analyze` gives once it misses no table, and the topics that it took.

    A plan holds what it needs, but through Spark Connect each use of it looks the views up again.
    """
    made: set[str] = set()
    try:
        while True:
            try:
                return analyze(), made
            except AnalysisException as error:
                topic = _missing_table(error)
                if topic in made:
                    raise
                made.add(topic)
                table(topic).createOrReplaceTempView(quoted(topic))
    finally:
        if not keeps:
            _drop_views(spark, made)


def _drop_views(spark: SparkSession, topics: Iterable[str]) -> None:
    for topic in topics:
        spark.catalog.dropTempView(topic)  # which takes no backquotes


def _missing_table(error: AnalysisException) -> str:
    parameters = error.getMessageParameters() or {}
    if error.getCondition() != "TABLE_OR_VIEW_NOT_FOUND":
        raise error
    *before, last = parameters["relationName"].strip("`").split("`.`")
    if before:
        name = ".".join([*before, last])
        raise MillweirError(f"a topic with dots in its name needs backquotes: `{name}`")
    return last


def _table(
    spark: SparkSession,
    topic: str,
    columns: Columns,
    options: dict[str, str],
    query_options: QueryOptions,
    checkpoint: Path,
) -> DataFrame:
    schema, is_latest = columns.schema, topic in query_options.latest
    options["failOnDataLoss"] = str(not query_options.skip_lost)
    if query_options.dead_letter_topic:
        options["deadLetterTopic"] = query_options.dead_letter_topic
    if is_latest or not query_options.follow:
        reader = spark.read.format("millweir").options(**options)
        if is_latest:
            return _latest(reader, topic, columns)
        return _typed(reader.schema(schema).load(), columns)
    options["startingOffsets"] = "latest" if query_options.from_end else "earliest"
    options["maxOffsetsPerTrigger"] = str(_RECORDS_A_BATCH)
    if query_options.group:
        options["group"] = query_options.group
    rows = spark.readStream.format("millweir").schema(schema).options(**options).load()
    rows = _typed(rows, columns)
    if topic not in query_options.watermarks:
        return rows
    column, delay = query_options.watermarks[topic]
    if isinstance(rows.select(column).schema[0].dataType, TimestampNTZType):
        rows = _with_zone(rows, column)
    marked = rows.withColumn("_late", is_late(f.col(column), checkpoint))
    counted = marked.observe(LATE_ROWS + topic, f.count_if("_late").alias("rows"))
    return counted.where(~f.col("_late")).drop("_late").withWatermark(column, delay)


def _with_zone(rows: DataFrame, column: str) -> DataFrame:
    """Spark keeps a watermark only on times that have one. It is the session's."""
    [name] = rows.select(column).columns
    return rows.withColumn(name, f.col(column).cast("timestamp"))


def _latest(reader: DataFrameReader, topic: str, columns: Columns) -> DataFrame:
    if not columns.may_hold_changes:
        return latest_of_each_key(reader.schema(columns.schema).load())
    changes = current_changes(reader.schema(with_envelope(columns.schema)).load(), topic)
    names = [each for each in columns.schema.names if each != "_deleted"]
    return _typed(latest_of_each_key(changes), columns).select(*map(quoted, names))


def _typed(rows: DataFrame, columns: Columns) -> DataFrame:
    return columns.described.typed(rows) if columns.described else rows
