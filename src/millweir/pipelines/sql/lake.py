"""Parquet, Delta and Iceberg tables in a query, which names one as `delta:s3://lake/orders`."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.sql.usage import quoted
from millweir.tables.kinds import TABLE_KINDS, address_forms, kind_of


def is_address(name: str) -> bool:
    """No topic's name has a colon."""
    return ":" in name


def catalog_options(address: str, iceberg: Mapping[str, str]) -> Mapping[str, str]:
    return iceberg if kind_of(address) == "iceberg" else {}


class LakeTable:
    def __init__(self, spark: SparkSession, address: str, iceberg: Mapping[str, str]) -> None:
        if (kind := kind_of(address)) is None or not TABLE_KINDS[kind].source:
            # The address may hold a password, so it is not repeated.
            raise MillweirError(f"a query reads topics, {address_forms(readable=True)}")
        self._spark = spark
        self._options = {"from": address, **catalog_options(address, iceberg)}
        self.schema = self._reader().load().schema

    def rows(self, used: Sequence[str]) -> DataFrame:
        """The columns that are not `used` are null."""
        read = StructType([self.schema[name] for name in used or self.schema.names[:1]])
        columns = (
            f.col(quoted(c.name)) if c in read else f.lit(None).cast(c.dataType).alias(c.name)
            for c in self.schema
        )
        return self._reader().schema(read).load().select(*columns)

    def _reader(self) -> DataFrameReader:
        return self._spark.read.format("millweir").options(**self._options)
