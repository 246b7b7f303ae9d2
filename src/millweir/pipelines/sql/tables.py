"""Makes a table of each topic that a query names, when Spark first misses it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as f
from pyspark.sql.types import TimestampNTZType

from millweir.failure import MillweirError
from millweir.pipelines.late import is_late
from millweir.pipelines.sql.columns import columns_of
from millweir.protocol.names import topic_name_problem

LATE_ROWS = "late rows of "
"""Before a topic's name, the observed metric that counts them."""
_RECORDS_A_BATCH = 500_000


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
    spark: SparkSession, query: str, query_options: QueryOptions, checkpoint: Path
) -> DataFrame:
    made: set[str] = set()
    try:
        while True:
            try:
                rows = spark.sql(query)
                break
            except AnalysisException as error:
                topic = _missing_table(error)
                if topic in made:
                    raise
                made.add(topic)
                _table(spark, topic, query_options, checkpoint).createOrReplaceTempView(
                    quoted(topic)
                )
    finally:
        for topic in made:  # the plan holds what it needs
            spark.catalog.dropTempView(quoted(topic))
    for topic in sorted(
        {*query_options.schemas, *query_options.latest, *query_options.watermarks} - made
    ):
        raise MillweirError(f"a flag names the topic {topic!r}, which the query does not read")
    return rows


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
    spark: SparkSession, topic: str, query_options: QueryOptions, checkpoint: Path
) -> DataFrame:
    if problem := topic_name_problem(topic):
        raise MillweirError(problem)
    options = {**query_options.client, "subscribe": topic}
    is_latest = topic in query_options.latest
    schema = columns_of(
        topic, options, checkpoint, query_options.schemas.get(topic), is_latest=is_latest
    )
    options["failOnDataLoss"] = str(not query_options.skip_lost)
    if query_options.dead_letter_topic:
        options["deadLetterTopic"] = query_options.dead_letter_topic
    if is_latest or not query_options.follow:
        rows = spark.read.format("millweir").schema(schema).options(**options).load()
        return _latest_of_each_key(rows) if is_latest else rows
    options["startingOffsets"] = "latest" if query_options.from_end else "earliest"
    options["maxOffsetsPerTrigger"] = str(_RECORDS_A_BATCH)
    if query_options.group:
        options["group"] = query_options.group
    rows = spark.readStream.format("millweir").schema(schema).options(**options).load()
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


def _latest_of_each_key(rows: DataFrame) -> DataFrame:
    """A key moves when partitions are added, and only its time can then tell which is later."""
    for keys, order in ((("_key", "_partition"), "_offset"), (("_key",), "_timestamp")):
        rank = f.row_number().over(Window.partitionBy(*keys).orderBy(f.desc(order)))
        rows = rows.withColumn("_rank", rank).where("_rank = 1")
    return rows.where("NOT _deleted").drop("_rank", "_deleted")
