"""One micro-batch of records as a table's rows. The same records and layout give the same rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from millweir.connectors.sinks import changes
from millweir.connectors.sinks.changes import RowChange
from millweir.connectors.sinks.settings import SinkSettings
from millweir.formats.choice import DEFAULT_FORMAT
from millweir.formats.json.format import JSON, JsonFormat
from millweir.formats.value_format import BadValue, Parsed
from millweir.tables.spec import TableSpec

DELETES = "_millweir_deletes"


class SinkState(msgspec.Struct, frozen=True):
    """What earlier batches have decided. It is stored in the ledger."""

    is_envelope: bool | None = None
    key: tuple[str, ...] = ()
    columns: bytes = b""
    """An Arrow schema, serialized. A column keeps the type that it was first given."""
    truncated_at: int = -1
    """A truncation is in every partition. It counts once, and older changes no longer do."""
    format: str = DEFAULT_FORMAT
    """Of the values. It is settled with the first columns."""


@dataclass(frozen=True)
class BatchRows:
    layout: SinkState
    spec: TableSpec
    rows: pa.RecordBatch
    problems: dict[int, str]
    """By a record's position, why it is not among the rows."""


def rows_of(
    records: pa.Table, sink: SinkSettings, layout: SinkState, types: Mapping[str, pa.DataType]
) -> BatchRows:
    keys, values = records["key"].to_pylist(), records["value"].to_pylist()
    is_envelope = layout.is_envelope if sink.envelope == "auto" else sink.envelope == "debezium"
    if is_envelope is None and any(values):
        is_envelope = any(map(changes.is_event, filter(None, values)))
    key = sink.key or layout.key
    if is_envelope and not key:
        key = changes.key_fields(next(filter(None, keys), None))
    read = changes.event_change if is_envelope else changes.plain_change
    found, problems = _changes(read, keys, values, key)
    found, truncated_at, overwrite = _after_truncation(found, layout.truncated_at)
    texts = pa.array([change.row for change in found], pa.binary())
    columns, parsed = _parse(JSON, texts, layout.columns, types, sink.columns.keys())
    problems |= parsed.problems
    for name in key:
        column = parsed.rows.field(name) if name in columns.names else pa.nulls(len(found))
        keyless = pc.and_(parsed.rows.is_valid(), column.is_null())
        for position in pc.indices_nonzero(keyless).to_pylist():
            problems[position] = f"the field {name}, which is in the table's key, has no value"
    kept = [change.row is not None and at not in problems for at, change in enumerate(found)]
    rows = pa.RecordBatch.from_arrays(
        [*parsed.rows.flatten(), pa.array([change.deletes for change in found], pa.bool_())],
        [*columns.names, DELETES],
    )
    return BatchRows(
        SinkState(is_envelope, key, columns.serialize().to_pybytes(), truncated_at),
        TableSpec(columns, key, DELETES if key else None, overwrite),
        rows.filter(pa.array(kept, pa.bool_())),
        dict(sorted(problems.items())),
    )


def _changes(
    read: Callable[[bytes | None, bytes | None, tuple[str, ...]], RowChange],
    keys: list[bytes | None],
    values: list[bytes | None],
    columns: tuple[str, ...],
) -> tuple[list[RowChange], dict[int, str]]:
    found, problems = [], {}
    for position, (key, value) in enumerate(zip(keys, values, strict=True)):
        try:
            found.append(read(key, value, columns))
        except BadValue as error:
            found.append(RowChange(None))
            problems[position] = str(error)
    return found, problems


def _stored_columns(stored: bytes) -> list[pa.Field]:
    return list(pa.ipc.read_schema(pa.py_buffer(stored))) if stored else []


def _after_truncation(found: list[RowChange], known: int) -> tuple[list[RowChange], int, bool]:
    """The changes that still count, the latest truncation, and whether it is new."""
    latest = max([known, *(change.lsn or 0 for change in found if change.truncates)])
    unplaced = [at for at, change in enumerate(found) if change.truncates and change.lsn is None]
    first = unplaced[-1] if unplaced else 0  # other databases give no place but the record's own
    return (
        [
            RowChange(None) if at < first or (each.lsn is not None and each.lsn < latest) else each
            for at, each in enumerate(found)
        ],
        latest,
        latest > known or bool(unplaced),
    )


def _parse(
    format: JsonFormat,
    texts: pa.BinaryArray,
    stored: bytes,
    types: Mapping[str, pa.DataType],
    declared: Collection[str],
) -> tuple[pa.Schema, Parsed]:
    """A declared column is there even before a record has it."""
    fields = {field.name: types.get(field.name, field.type) for field in _stored_columns(stored)}
    is_settled = fields.keys() >= set(declared)
    parser = format.parser(pa.schema(fields), strict=True)
    if is_settled and (rows := parser.parse_natively(texts)) is not None:
        return pa.schema(fields), Parsed(rows, {})
    inference = format.inference()
    inference.add(texts)
    for field in inference.fields:
        fields.setdefault(field.name, types.get(field.name, field.type))
    fields |= {name: types[name] for name in declared}
    return pa.schema(fields), format.parser(pa.schema(fields), strict=True).parse(texts)
