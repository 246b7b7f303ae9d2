"""The Spark jobs: silver from bronze, a backfill of silver, and gold."""

from dataclasses import dataclass
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

ORDERS = "iceberg:bronze.shop__orders"
CUSTOMERS = "iceberg:bronze.shop__public__customers"
SILVER = "iceberg:silver.orders"
GOLD = "iceberg:gold.revenue"


@dataclass
class Lake:
    spark: SparkSession
    catalog: str
    warehouse: str

    @property
    def options(self) -> dict[str, str]:
        return {"catalog": self.catalog, "warehouse": self.warehouse}

    def read(self, table: str) -> DataFrame:
        return (
            self.spark.read.format("millweir").options(**self.options).option("from", table).load()
        )


def cleaned(orders: DataFrame) -> DataFrame:
    """The stream and the backfill share these rules. A new column passes through."""
    return (
        orders.where("amount > 0")
        .dropDuplicates(["order_id", "placed_at"])
        .withColumn("item", f.lower(f.trim("item")))
        .withColumn("day", f.to_date("placed_at"))
    )


def stream_silver(lake: Lake) -> None:
    """Takes what bronze has gained since the last run. Without the trigger, it would keep going."""
    bronze = lake.spark.readStream.format("millweir").options(**lake.options).option("from", ORDERS)
    # Spark remembers an order for a day, to know its duplicates. It drops those that come later.
    orders = cleaned(bronze.load().withWatermark("placed_at", "1 day"))
    (
        orders.writeStream.format("millweir")
        .queryName("silver")
        .options(into=SILVER, checkpointLocation=f"{lake.warehouse}/checkpoints/silver")
        .options(**lake.options)
        .partitionBy("day")
        .trigger(availableNow=True)
        .start()
        .awaitTermination()
    )


def backfill_silver(lake: Lake, day: date) -> None:
    """Replaces one day in one commit. The stream may be running meanwhile."""
    that_day = f"day = '{day}'"
    orders = cleaned(lake.read(ORDERS)).where(that_day)
    writer = orders.write.format("millweir").mode("overwrite").options(**lake.options)
    writer.save(into=SILVER, replaceWhere=that_day)


def build_gold(lake: Lake) -> None:
    """Revenue by the country that a customer is in now, so a move also changes earlier days."""
    customers = lake.read(CUSTOMERS).select(
        f.col("id").alias("customer_id"), "country", "is_member"
    )
    revenue = (
        lake.read(SILVER)
        .join(customers, "customer_id", "left")
        .groupBy("day", "country", "channel")
        .agg(
            f.count("*").alias("orders"),
            f.count_if("is_member").alias("by_members"),
            f.sum("amount").alias("revenue"),
        )
    )
    revenue.write.format("millweir").mode("overwrite").options(**lake.options).save(into=GOLD)
