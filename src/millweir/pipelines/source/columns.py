"""The columns of Spark's own Kafka source, or with a `valueFormat` those of the values."""

from collections.abc import Callable

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from millweir.client.cluster import Cluster
from millweir.client.ranges.offsets import TopicIdPartition
from millweir.failure import MillweirError
from millweir.pipelines.source.settings import ReadSettings, ValueSettings

Rows = Callable[[TopicIdPartition, pa.RecordBatch], pa.RecordBatch]


def record_schema(include_headers: bool) -> types.StructType:
    schema = (
        types.StructType()
        .add("key", types.BinaryType())
        .add("value", types.BinaryType())
        .add("topic", types.StringType())
        .add("partition", types.IntegerType())
        .add("offset", types.LongType())
        .add("timestamp", types.TimestampType())
        .add("timestampType", types.IntegerType())
    )
    header = types.StructType().add("key", types.StringType()).add("value", types.BinaryType())
    return schema.add("headers", types.ArrayType(header)) if include_headers else schema


def record_column(name: str, partition: TopicIdPartition, records: pa.RecordBatch) -> pa.Array:
    if name == "topic":
        return pa.repeat(pa.scalar(partition.topic, pa.string()), records.num_rows)
    if name == "partition":
        return pa.repeat(pa.scalar(partition.index, pa.int32()), records.num_rows)
    return records[name]


def inferred_schema(settings: ReadSettings, values: ValueSettings) -> types.StructType:
    from millweir.pipelines.source.sample import Sample, with_record_columns

    sample = Sample(settings)
    if not (fields := sample.fields(values)):
        raise MillweirError(sample.why_no_fields(values))
    topics = settings.subscription.topics
    more = ["_topic"] * (len(topics) != 1) + ["_headers"] * settings.include_headers
    return from_arrow_schema(with_record_columns(fields, sample.key_type(values), *more))


class TypedColumns:
    """Turns fetched records into rows that have any schema."""

    def __init__(self, schema: types.StructType) -> None:
        for column in schema:
            if _has_variant(column.dataType):
                raise MillweirError(
                    f"the column {column.name} can't be read as a variant; read it as a string,"
                    " and use parse_json on that"
                )
        self._schema = to_arrow_schema(schema.toNullable(), timezone="UTC")

    def for_task(self, cluster: Cluster, settings: ReadSettings, topics: list[str]) -> Rows:
        from millweir.client.dead_letters import DeadLetterProducer
        from millweir.pipelines.source.typed_rows import TypedRows

        assert settings.values is not None
        topic = settings.values.dead_letter_topic
        dead_letters = DeadLetterProducer(cluster, settings.fetching, topic) if topic else None
        return TypedRows(self._schema, settings.values, topics, dead_letters).rows


def _has_variant(kind: types.DataType) -> bool:
    match kind:
        case types.StructType():
            return any(_has_variant(field.dataType) for field in kind)
        case types.ArrayType(elementType=inner) | types.MapType(valueType=inner):
            return _has_variant(inner)
    return isinstance(kind, types.VariantType)


class RecordColumns:
    """Turns fetched records into rows that have `record_schema`."""

    def __init__(self, schema: types.StructType, include_headers: bool) -> None:
        if schema != record_schema(include_headers):
            raise MillweirError("a schema needs the option valueFormat; set it, or give none")
        self._schema = to_arrow_schema(schema, timezone="UTC")

    def for_task(self, cluster: Cluster, settings: ReadSettings, topics: list[str]) -> Rows:
        return self._rows

    def _rows(self, partition: TopicIdPartition, records: pa.RecordBatch) -> pa.RecordBatch:
        columns = [record_column(name, partition, records) for name in self._schema.names]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)
