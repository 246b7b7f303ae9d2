"""`millweir.read`: a topic as typed Arrow batches, with no JVM."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millweir.client.dead_letters import Misfit
from millweir.client.ranges.history import History
from millweir.client.ranges.loss import DataLoss
from millweir.client.ranges.offsets import TopicIdPartition
from millweir.client.ranges.span import Limit, Span
from millweir.failure import MillweirError, suggestion
from millweir.formats.json.rules import Rule, with_rule
from millweir.formats.registry.framing import Part
from millweir.pipelines.options import Options, brokers_of, registry_in
from millweir.pipelines.source.sample import FIRST_LOOK, format_in
from millweir.pipelines.source.settings import ValueSettings
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS, TypedRows, column_for, framing_of

_USUAL_COLUMNS = ("_key", "_partition", "_offset", "_timestamp")
_MAX_THREADS = 8


def read(
    topic: str,
    start: Limit = None,
    end: Limit = None,
    bootstrap_servers: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    schema: pa.Schema | None = None,
    sample_size: int | None = 50_000,
    settings: Mapping[str, Any] | None = None,
    schema_registry_url: str | None = None,
    skip_lost: bool = False,
    remote_storage_url: str | None = None,
) -> pa.RecordBatchReader:
    """The topic's committed records from `start` up to `end`, one partition after another.

    `start` and `end` take a time, an age such as "15m", or an offset. The values' fields become
    columns: those of `schema`, or else of the registry, or else those that `sample_size` records
    show (None looks at all). `columns` picks some. `settings` are a client's, such as for TLS.
    With the cluster's `remote_storage_url`, history is read straight from its bucket.
    """
    if sample_size is not None and sample_size < 1:
        raise MillweirError(f"sample_size takes a number of records or None, not {sample_size}")
    if isinstance(columns, str) or (columns is not None and not columns):
        raise MillweirError('columns takes a list of names, such as ["id", "_offset"]')
    bootstrap = bootstrap_servers or os.environ.get("MILLWEIR_BOOTSTRAP") or "127.0.0.1:9092"
    options = {f"kafka.{name}": str(value) for name, value in (settings or {}).items()}
    options = {"kafka.client.id": "millweir-read", **options, "kafka.bootstrap.servers": bootstrap}
    if schema_registry_url:
        options["schemaRegistryUrl"] = schema_registry_url
    brokers = replace(brokers_of(Options(options)), bootstrap_timeout_s=5)
    url = remote_storage_url
    history = None if url is None else History.at(url, "remote_storage_url")
    span = Span(brokers, topic, start, end, skip_lost=skip_lost, history=history)

    first_look = [*span.sample(FIRST_LOOK)]
    looked_at = pa.Table.from_batches(first_look) if first_look else None
    format_of = partial(format_in, looked_at, [topic], registry_in(Options(options)))
    options["valueFormat"] = format_of("value")
    options["keyFormat"] = "registry" if format_of("key") == "registry" else "bytes"
    # Nobody chose inferred columns, so no field may vanish unnoticed.
    options["unknownFields"] = "fail" if schema is None and columns is None else "ignore"
    values = ValueSettings.of(Options(options))
    assert values is not None
    known = _columns(span, values, schema, sample_size, first_look)
    names = columns or [
        name for name in known if name not in RECORD_COLUMNS or name in _usual(known)
    ]
    for name in names:
        if name not in known:
            raise MillweirError(
                f"the topic {topic!r} has no column {name}{suggestion(name, known)}"
            )
    wanted = pa.schema([known[name] for name in dict.fromkeys(names)])
    make_rows = partial(TypedRows, wanted, values, [topic], None)
    make_rows()  # refuses a schema that can't be read
    plain = pa.schema(field.remove_metadata() for field in wanted)
    batches = (pa.record_batch(rows.columns, schema=plain) for rows in _parsed(span, make_rows))
    return pa.RecordBatchReader.from_batches(plain, _explained(batches))


def _usual(known: Mapping[str, pa.Field]) -> Sequence[str]:
    has_fields = known.keys() - RECORD_COLUMNS.keys()
    return _USUAL_COLUMNS if has_fields else ("_value", *_USUAL_COLUMNS)


def _columns(
    span: Span,
    values: ValueSettings,
    schema: pa.Schema | None,
    sample_size: int | None,
    first_look: list[pa.RecordBatch],
) -> dict[str, pa.Field]:
    """Every column that `columns` may name: the values' fields, and those of the record."""
    parts: list[Part] = ["key"] if values.has_typed_key else []
    parts += ["value"] if schema is None else []
    formats = {part: values.format_of(part, [span.topic]) for part in parts}
    inferences = {part: format.inference() for part, format in formats.items()}
    own = dict(RECORD_COLUMNS)
    for records in span.sample(sample_size) if parts else first_look:
        for part, format in formats.items():
            inferences[part].add(format.values(records))
        for name in ("key", "value"):
            if not _is_text(records[name]):
                own[f"_{name}"] = pa.binary()
    if key := values.has_typed_key and inferences["key"].fields:
        own["_key"] = key[0].type if [each.name for each in key] == ["value"] else pa.struct(key)
    fields = [*(map(column_for, inferences["value"].fields) if schema is None else schema)]
    if schema is None and values.format == "json":  # also inside a column that was picked
        fields = [with_rule(field, Rule.CLOSED) for field in fields]
    if not fields and first_look and (framing := framing_of(first_look[0][:1].to_pylist()[0])):
        raise MillweirError(
            f"a value of {span.topic!r} {framing}, which the registry does not have; name the"
            " topic's registry with schema_registry_url"
        )
    known = {field.name: field for field in fields}
    return known | {name: pa.field(name, kind) for name, kind in own.items() if name not in known}


def _is_text(column: pa.Array) -> bool:
    try:
        column.cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def _parsed(span: Span, make_rows: Callable[[], TypedRows]) -> Iterator[pa.RecordBatch]:
    """Threads parse a few fetches ahead, since the native loops release the interpreter's lock."""
    own = threading.local()

    def parse(partition: TopicIdPartition, records: pa.RecordBatch) -> pa.RecordBatch:
        if not hasattr(own, "typed"):
            own.typed = make_rows()
        rows = own.typed.rows(partition, records)
        for name in {"_key", "_value"} & set(rows.schema.names):
            if rows[name].type == pa.string() and not _is_text(rows[name].view(pa.binary())):
                near = pc.min(records["offset"])
                raise Misfit(f"from offset {near} of {partition} on, a {name[1:]} is not UTF-8", "")
        return rows

    threads = min(pa.cpu_count(), _MAX_THREADS)
    ahead: deque[Future[pa.RecordBatch]] = deque()
    with ThreadPoolExecutor(threads, "millweir-read") as pool:
        for partition, records in span.records():
            ahead.append(pool.submit(parse, partition, records))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _explained(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rewords errors, so that they name `read`'s arguments and not Spark's options."""
    try:
        yield from filter(len, batches)
    except Misfit as misfit:
        raise MillweirError(
            f"{misfit.what}; infer the columns from all records with sample_size=None, give a"
            ' schema that fits, or read the values as they are with columns=["_value"]'
        ) from None
    except DataLoss as loss:
        raise MillweirError(f"{loss.what}; to read what is there, pass skip_lost=True") from None
