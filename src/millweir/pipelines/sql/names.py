"""What there is to query: for `SHOW TABLES`, and for the shell's completion."""

import re
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from millweir.client.ranges.subscription import Subscription
from millweir.pipelines.options import Options, brokers_of
from millweir.pipelines.sql.statements import without_comments
from millweir.pipelines.sql.tables import QueryOptions, analyzed
from millweir.pipelines.sql.usage import quoted

_SHOW_TABLES = re.compile(r"(?i)\s*SHOW\s+(?:TABLES|TOPICS)\s*(?:(?:LIKE\s*)?'([^']*)')?[\s;]*")


def topic_names(query_options: QueryOptions) -> list[str]:
    with brokers_of(Options(query_options.client)).connect() as cluster:
        return sorted(
            {each.topic for each in Subscription(pattern=re.compile(".*")).existing(cluster)}
        )


def shown_tables(spark: SparkSession, query: str, query_options: QueryOptions) -> DataFrame | None:
    """None unless the query is `SHOW TABLES`, which Spark would answer without the topics."""
    if not (found := _SHOW_TABLES.fullmatch(without_comments(query))):
        return None
    views = [row["viewName"] for row in spark.sql("SHOW VIEWS").collect()]
    kinds = dict.fromkeys(topic_names(query_options), "topic") | dict.fromkeys(views, "view")
    patterns = (found[1] or "*").lower().split("|")
    names = [name for name in sorted(kinds) if any(fnmatchcase(name.lower(), p) for p in patterns)]
    columns = pa.schema({"name": pa.string(), "kind": pa.string()})
    return spark.createDataFrame(pa.table([names, [kinds[name] for name in names]], schema=columns))


def column_names(spark: SparkSession, table: str, query_options: QueryOptions) -> list[str]:
    """With those of its structs' fields."""
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory()))
        query = f"SELECT * FROM {quoted(table)} LIMIT 1"
        schema = analyzed(spark, query, query_options, scratch, cleanup=cleanup).schema
    structs = (each.dataType for each in schema if isinstance(each.dataType, StructType))
    return [*schema.names, *(name for each in structs for name in each.names)]
