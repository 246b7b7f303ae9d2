"""Infers a topic's columns from its first and last records."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from millweir.client.cluster import EARLIEST, LATEST
from millweir.client.ranges.fetching import fetch
from millweir.client.ranges.offsets import Range, list_offsets
from millweir.formats.json.format import JSON
from millweir.pipelines.source.settings import ReadSettings
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS, column_for

_FIRST_LOOK = 100


def inferred_fields(settings: ReadSettings, format: str, size: int) -> list[pa.Field]:
    """Empty if no value in the sample has a field."""
    inference = JSON.inference()
    for values in _sample(settings, size):
        # A few one by one first, so that the rest can be checked natively.
        inference.add(values[:_FIRST_LOOK])
        inference.add(values[_FIRST_LOOK:])
    return [column_for(field) for field in inference.fields]


def _sample(settings: ReadSettings, size: int) -> Iterator[pa.BinaryArray]:
    # The read itself stops at lost records, if they are in its range.
    fetching = replace(settings.fetching, skips_damage=True)
    with settings.brokers.connect() as cluster:
        partitions = settings.subscription.required(cluster)
        first = list_offsets(cluster, dict.fromkeys(partitions, EARLIEST), settings.isolation)
        last = list_offsets(cluster, dict.fromkeys(partitions, LATEST), settings.isolation)
        filled = [each for each in partitions if first[each] < last[each]]
        for partition in filled:
            share = -(-size // (2 * len(filled)))
            start, end = first[partition], last[partition]
            head = Range(partition, start, min(start + share, end), from_earliest=True)
            tail = Range(partition, max(head.end, end - share), end, from_earliest=True)
            for part in (head, tail):
                for records in fetch(cluster, part, fetching):
                    yield records["value"]


def with_record_columns(fields: list[pa.Field], *more: str) -> pa.Schema:
    names = ("_key", "_partition", "_offset", "_timestamp", *more)
    return pa.schema([*fields, *((name, RECORD_COLUMNS[name]) for name in names)])
