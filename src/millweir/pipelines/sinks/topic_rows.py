"""Which columns make a record: those of Spark's own Kafka sink. Any others are left out."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.pipelines.sinks.typed_values import TypedValues
from millweir.protocol.names import topic_name_problem
from millweir.records.arrow import HEADERS_TYPE

_BYTES = (pa.string(), pa.binary(), pa.null()), "a string or binary; cast it, or use to_json"
_TEXT_HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.string())]))
_KINDS = {
    "key": _BYTES,
    "value": _BYTES,
    "headers": ((HEADERS_TYPE, _TEXT_HEADERS), "an array<struct<key:string,value:binary>>"),
    "partition": ((pa.int8(), pa.int16(), pa.int32(), pa.int64()), "a whole number"),
    "topic": ((pa.string(),), "a string"),
}


@dataclass(frozen=True)
class TopicRows:
    topic: str | None
    """None where each row names its own."""
    columns: dict[str, str]
    """For each part of a record, the column that holds it."""
    typed: TypedValues | None

    @classmethod
    def of(cls, options: Options, rows: pa.Schema) -> "TopicRows":
        topic, time_column = options.text("topic"), options.text("timestampColumn")
        if topic is None and "topic" not in rows.names:
            raise MillweirError("name a topic with the option topic, or a table with into")
        if topic is not None and (problem := topic_name_problem(topic)):
            raise MillweirError(problem)
        columns = {}
        if time_column is not None:
            index = rows.get_field_index(time_column)
            if index < 0 or not pa.types.is_timestamp(rows.types[index]):
                raise options.bad("timestampColumn", "the name of a timestamp column")
            columns["timestamp"] = time_column
        if (typed := TypedValues.of(options, rows)) is None:
            columns |= _record_columns(rows, has_topic=topic is not None)
        return cls(topic, columns, typed)

    def records(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        parts = {part: rows[name] for part, name in self.columns.items()}
        return pa.record_batch(parts | (self.typed.records(rows) if self.typed else {}))

    def by_topic(self, records: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        if self.topic is not None:
            yield self.topic, records
            return
        for topic in records["topic"].unique().to_pylist():
            if topic is None:
                raise MillweirError("a row's topic is null; filter it out, or set the option topic")
            if problem := topic_name_problem(topic):
                raise MillweirError(problem)
            yield topic, records.filter(pc.equal(records["topic"], topic))


def _record_columns(rows: pa.Schema, *, has_topic: bool) -> dict[str, str]:
    if "value" not in rows.names:
        raise MillweirError(
            f"a topic needs a column named value, and the rows have {', '.join(rows.names)};"
            " to write them as its fields, set the option valueFormat to json or registry"
        )
    columns = {name: name for name in _KINDS if name in rows.names}
    if has_topic:
        columns.pop("topic", None)
    for name in columns:
        kinds, wanted = _KINDS[name]
        if (kind := rows.field(name).type) not in kinds:
            raise MillweirError(f"the column {name} is {kind}, and must be {wanted}")
    return columns
