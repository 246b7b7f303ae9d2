"""`--latest`: a topic as the last value of each key, and a CDC topic as its table is now."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as f
from pyspark.sql.types import StructType

from millweir.pipelines.source.columns import record_schema
from millweir.schemas.captured import EPOCH_HEADER

_CHANGE, _LAST = "_millweir_change", "_millweir_last"
_ENVELOPE = "op string, source struct<lsn: bigint, unavailable: string>"


def latest_of_each_key(rows: DataFrame) -> DataFrame:
    """A key moves when partitions are added, and only its time can then tell which is later."""
    within = ("_key", "_partition"), (f.desc("_offset"),)
    across = ("_key",), (f.desc("_timestamp"), f.desc("_partition"))
    for keys, order in (within, across):
        rank = f.row_number().over(Window.partitionBy(*keys).orderBy(*order))
        rows = rows.withColumn("_rank", rank).where("_rank = 1")
    return rows.where("NOT _deleted").drop("_rank", "_deleted")


def with_envelope(schema: StructType) -> StructType:
    """The columns that `current_changes` needs."""
    more = (
        StructType()
        .add("_value", "string")
        .add("_headers", record_schema(True)["headers"].dataType)
    )
    return StructType([*schema, *(each for each in more if each.name not in schema.names)])


def current_changes(records: DataFrame, topic: str) -> DataFrame:
    """Those since the table was last truncated or snapshotted, by `formats.changes.generation`'s
    rules: of the highest epoch, and without epochs, not before the last truncation in the log.
    """
    header = f.get(f.filter("_headers", lambda each: each["key"] == EPOCH_HEADER), 0)
    epoch = f.coalesce(header["value"].cast("string").try_cast("bigint"), f.lit(0))
    envelope = f.from_json(f.col("_value").cast("string"), _ENVELOPE)
    lsn, lacks_values = envelope["source"]["lsn"], envelope["source"]["unavailable"].isNotNull()
    op = f.when(lsn.isNotNull() | (epoch > 0), envelope["op"])  # others may have such a field too
    parts = {"epoch": epoch, "op": op, "lsn": lsn, "is_skipped": lacks_values & (epoch > 0)}
    changes = records.withColumn(_CHANGE, f.struct(*(v.alias(k) for k, v in parts.items())))
    epoch, op, lsn, is_skipped = (f.col(_CHANGE)[name] for name in parts)

    truncates = op.eqNullSafe("t")
    truncation = f.max(f.when(truncates, f.struct("_timestamp", lsn.alias("lsn"))))
    summary = f.struct(f.max(epoch).alias("epoch"), truncation.alias("truncation"))
    changes = changes.crossJoin(f.broadcast(changes.agg(summary.alias(_LAST))))
    last_epoch, truncation = f.col(_LAST)["epoch"], f.col(_LAST)["truncation"]
    is_before = (lsn < truncation["lsn"]) & (f.col("_timestamp") <= truncation["_timestamp"])
    is_outdated = (epoch < last_epoch) | ((epoch == 0) & is_before.eqNullSafe(True))

    is_keyless = f.col("_key").isNull() & op.isNotNull()
    deletes = f.when(is_keyless, _refusal(topic)).otherwise(f.col("_deleted") | op.eqNullSafe("d"))
    return changes.where(~(is_outdated | truncates | is_skipped)).withColumn("_deleted", deletes)


def _refusal(topic: str) -> Column:
    return f.raise_error(
        f"{topic} has the changes of a table without a key, so --latest cannot tell its rows"
        " apart; give the table a primary key, or copy it with a sink connector"
    )
