"""The jars of Spark's own Kafka connector and Avro functions, for the installed pyspark."""

from importlib.metadata import version
from pathlib import Path

from tools.peer.jars import download

# Spark brings the connector's other dependencies itself.
_NEEDED = ("spark-sql-kafka", "spark-token-provider-kafka", "kafka-clients", "commons-pool2")


def connector_jars() -> list[Path]:
    connector = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{version('pyspark')}"
    directory = download("spark-kafka", [connector])
    return sorted(jar for jar in directory.glob("*.jar") if jar.name.startswith(_NEEDED))


def avro_jars() -> list[Path]:
    directory = download("spark-avro", [f"org.apache.spark:spark-avro_2.13:{version('pyspark')}"])
    return sorted(directory.glob("spark-avro*.jar"))
