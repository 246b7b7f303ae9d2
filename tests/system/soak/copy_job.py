"""The soak's Spark job: a topic into a Parquet table. Arguments: the topic and a directory."""

import os
import sys

from pyspark.sql import SparkSession

topic, directory = sys.argv[1:]
(
    SparkSession.builder.getOrCreate()
    .readStream.format("millweir")
    .option("kafka.bootstrap.servers", os.environ["MILLWEIR_BOOTSTRAP"])
    .option("kafka.isolation.level", "read_committed")
    .option("subscribe", topic)
    .option("startingOffsets", "earliest")
    .load()
    .select("partition", "offset", "value")
    .writeStream.format("millweir")
    .option("into", f"parquet:{directory}/table")
    .option("checkpointLocation", f"{directory}/checkpoint")
    .trigger(processingTime="15 seconds")
    .start()
)
