"""Makes a table of each topic that a query names, when Spark first misses it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import TimestampNTZType
from pyspark.sql.utils import is_remote

from millweir.failure import MillweirError
from millweir.pipelines.late import is_late
from millweir.pipelines.sql.columns import Columns, columns_of
from millweir.pipelines.sql.latest import current_changes, latest_of_each_key, with_envelope
from millweir.pipelines.sql.plan import Plan
from millweir.pipelines.sql.usage import Usage
from millweir.protocol.names import topic_name_problem

LATE_ROWS = "late rows of "
"""Before a topic's name, the observed metric that counts them."""
_RECORDS_A_BATCH = 500_000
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


def analyzed(
    spark: SparkSession,
    query: str,
    query_options: QueryOptions,
    checkpoint: Path,
    key: Sequence[str] | None = None,
) -> DataFrame:
    """With a `key`, its rows keep their order, if the query allows. An empty one means `_key`."""

    @cache
    def columns(topic: str) -> Columns:
        if problem := topic_name_problem(topic):
            raise MillweirError(problem)
        ddl, is_latest = query_options.schemas.get(topic), topic in query_options.latest
        return columns_of(topic, query_options.client, checkpoint, ddl, is_latest=is_latest)

    def table(topic: str, merges: str = "false") -> DataFrame:
        needed, _ = query_options.watermarks.get(topic, ("", ""))
        if described := columns(topic).described:
            needed = " ".join([needed, *described.earlier_names])
        options = columns(topic).options | usage.options(topic, columns(topic), needed)
        options["mergeByTimestamp"] = merges
        return _table(spark, topic, columns(topic), options, query_options, checkpoint)

    def in_order(topic: str) -> DataFrame:
        """A join with a table that is broadcast shuffles nothing."""
        if topic in query_options.latest:
            return f.broadcast(table(topic))
        return table(topic, "true" if key else "auto")

    def stand_in(topic: str) -> DataFrame:
        shown = columns(topic)
        if shown.described:
            empty = spark.read.schema(with_envelope(shown.schema)).parquet()
            rows = _typed(empty, shown).select(*map(quoted, shown.schema.names))
            shown = shown._replace(schema=rows.schema)
        return usage.stand_in(topic, shown)

    usage = Usage(spark)
    _drop_views(spark, query_options.latest)  # those of an earlier run
    with suppress(PySparkException):  # a mistake in the query is named below
        _with_topics(spark, partial(usage.plan, query), stand_in)
    rows, made = _with_topics(spark, partial(spark.sql, query), table, keeps=is_remote())
    for topic in sorted(
        {*query_options.schemas, *query_options.latest, *query_options.watermarks} - made
    ):
        raise MillweirError(f"a flag names the topic {topic!r}, which the query does not read")
    has_key = key is not None and (key or "_key" in rows.columns)
    if has_key and made > query_options.latest and not Plan(rows).aggregates:
        _drop_views(spark, made)
        rows, _ = _with_topics(spark, partial(spark.sql, query), in_order, keeps=is_remote())
    return rows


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


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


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
