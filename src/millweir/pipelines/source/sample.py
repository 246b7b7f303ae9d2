"""Finds a topic's formats and columns in its first and last records, and in those being read."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import pyarrow as pa

from millweir.client.cluster import EARLIEST, LATEST
from millweir.client.ranges.offsets import Range, list_offsets
from millweir.client.ranges.span import spread
from millweir.client.registry import NoRegistry
from millweir.failure import MillweirError
from millweir.formats.choice import DEFAULT_FORMAT, detect_format
from millweir.formats.registry.framing import Part, subject_for
from millweir.pipelines.source.selection import Selection
from millweir.pipelines.source.settings import ReadSettings, ValueSettings
from millweir.pipelines.source.spark_types import for_spark
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS, column_for, framing_of
from millweir.schemas.captured import EPOCH_HEADER
from millweir.schemas.schema import Registry

FIRST_LOOK = 100
"""How many records tell a topic's formats."""


class Sample:
    def __init__(self, settings: ReadSettings) -> None:
        self._settings = settings
        self._selections = [Selection()]

    def take_from(self, *selections: Selection) -> None:
        """In place of the whole topic. The few records of the first look always count."""
        self._selections = list(selections)

    def format(self, part: Part, registry: Registry) -> str:
        return format_in(self._first_look, self._topics, registry, part)

    def fields(self, values: ValueSettings) -> list[pa.Field]:
        """Empty if no value in the sample has a field."""
        return list(map(column_for, self._inferred(values, "value")))

    def key_type(self, values: ValueSettings) -> pa.DataType:
        if not values.has_typed_key:
            return RECORD_COLUMNS["_key"]
        if not (fields := self._inferred(values, "key")):
            raise MillweirError("no key names a schema of the registry; leave keyFormat out")
        return (
            fields[0].type if [field.name for field in fields] == ["value"] else pa.struct(fields)
        )

    def framing(self) -> str | None:
        """How the first value that seems to name a schema does so."""
        records = [] if self._first_look is None else self._first_look.to_pylist()
        plain = (each for each in records if not _is_captured(each["headers"] or []))
        return next(filter(None, map(framing_of, plain)), None)

    def may_hold_changes(self) -> bool:
        """Whether the values are in the JSON envelope of change data capture, or none is there."""
        values = (
            [] if self._first_look is None else self._first_look["value"].drop_null().to_pylist()
        )
        return not values or any(b'"source":' in each and b'"op":' in each for each in values)

    def why_no_fields(self, values: ValueSettings) -> str:
        framing = self.framing()
        if values.format == "registry" and framing:
            return (
                f"a value {framing}, which the registry does not have; name the topic's registry"
                " with the option schemaRegistryUrl"
            )
        if values.format == "registry":
            return "no value names a schema yet, and none is registered; give schema(...)"
        if framing:
            return f"a value {framing}, and is not JSON; set the option valueFormat to registry"
        return "there is no JSON object yet to infer columns from; give schema(...)"

    def _inferred(self, values: ValueSettings, part: Part) -> list[pa.Field]:
        format = values.format_of(part, self._topics)
        inference = format.inference()
        parts = [self._records(values.sample_size, each) for each in self._selections]
        if Selection() not in self._selections and self._first_look is not None:
            parts.insert(0, iter(self._first_look.to_batches()))
        for column in map(format.values, chain(*parts)):
            inference.add(column)
        return list(map(for_spark, inference.fields))

    @cached_property
    def _topics(self) -> list[str]:
        with self._settings.brokers.connect() as cluster:
            return sorted({each.topic for each in self._settings.subscription.required(cluster)})

    @cached_property
    def _first_look(self) -> pa.Table | None:
        batches = list(self._records(FIRST_LOOK, Selection()))
        return pa.Table.from_batches(batches) if batches else None

    def _records(self, size: int, selection: Selection) -> Iterator[pa.RecordBatch]:
        settings = self._settings
        # The read itself stops at lost records, if they are in its range.
        fetching = replace(settings.fetching, skips_damage=True, include_headers=True)
        with settings.brokers.connect() as cluster:
            partitions = settings.subscription.required(cluster)
            first = list_offsets(cluster, dict.fromkeys(partitions, EARLIEST), settings.isolation)
            last = list_offsets(cluster, dict.fromkeys(partitions, LATEST), settings.isolation)
            whole = [Range(each, first[each], last[each], True) for each in partitions]
            ranges = selection.narrowed(cluster, whole, settings.isolation)
            if selection.limit is None or selection.limit > size:
                ranges = spread(ranges, size, places=2)
            yield from chain(*selection.records(cluster, ranges, fetching))


def format_in(records: pa.Table | None, topics: list[str], registry: Registry, part: Part) -> str:
    """The format of these topics' keys or values. Without records, a subject makes them typed."""
    try:
        if records is not None:
            return detect_format(records, registry, part=part, topics=topics)
        is_typed = any(registry.versions(subject_for(topic, part)) for topic in topics)
    except NoRegistry:
        is_typed = False
    return "registry" if is_typed else DEFAULT_FORMAT


def _is_captured(headers: list[dict[str, object]]) -> bool:
    """Such a record is plain JSON or a tombstone, though a header names its table's schema."""
    return any(each["key"] == EPOCH_HEADER for each in headers)


def with_record_columns(fields: list[pa.Field], key: pa.DataType, *more: str) -> pa.Schema:
    names = ("_partition", "_offset", "_timestamp", *more)
    return pa.schema([*fields, ("_key", key), *((name, RECORD_COLUMNS[name]) for name in names)])
