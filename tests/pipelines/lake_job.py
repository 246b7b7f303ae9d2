"""A plain Spark program for test_credentials.py. It prints all that Spark shows of its queries."""

import json
import os
import site
import sys
from urllib.request import urlopen

source, master, lake, events, right = sys.argv[1:]
site.addsitedir(source)  # as site-packages is, where millweir is installed

from pyspark.sql import SparkSession  # noqa: E402

settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.ui.port": "0",
    "spark.log.level": "DEBUG",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.dir": events,
}
spark = SparkSession.builder.master(master).config(map=settings).getOrCreate()
with open(right) as file:
    os.environ.update(json.load(file))

rows = spark.range(0, 4, 1, 2).selectExpr("id AS n", "string(id % 2) AS day")
rows.write.format("millweir").mode("append").save(into=f"delta:{lake}/bronze")
bronze = spark.readStream.format("millweir").option("from", f"delta:{lake}/bronze").load()
writer = bronze.writeStream.format("millweir").partitionBy("day").trigger(availableNow=True)
query = writer.start(into=f"delta:{lake}/silver", checkpointLocation=f"{lake}/checkpoint")
query.awaitTermination()

query.explain(True)
print([progress.json for progress in query.recentProgress])
ui, application = spark.sparkContext.uiWebUrl, spark.sparkContext.applicationId
for page in ("sql?details=true&planDescription=true", "environment", "jobs", "stages"):
    print(urlopen(f"{ui}/api/v1/applications/{application}/{page}").read())
print(urlopen(f"{ui}/StreamingQuery/").read())
spark.stop()
