"""A topic's columns as a table: by its registered schemas, inferred, or as the user gave them."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from millweir.failure import MillweirError
from millweir.formats.json.rules import Rule
from millweir.pipelines.options import CREDENTIALS, Options, registry_in
from millweir.pipelines.source.sample import Sample, with_record_columns
from millweir.pipelines.source.settings import ReadSettings, for_inferred_columns
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS
from millweir.pipelines.sql.described import Described
from millweir.protocol.names import topic_name_problem

_log = logging.getLogger("millweir.pipelines")
_COLUMNS = "millweir-columns-v2"
_FIRST_COLUMNS = "millweir-columns-v1"
_RETYPED = {
    ("timestamp", "timestamp_ntz"),
    ("timestamp", "string"),
    ("string", "timestamp"),
    ("string", "timestamp_ntz"),
    ("string", "decimal"),
    ("double", "decimal"),
}
"""What the same values were inferred as in version 1, and what they are now."""


class Columns(NamedTuple):
    schema: StructType
    options: dict[str, str]
    """For reading the topic, with its formats."""
    inferred: Rule | None = None
    """How to read them, if they are inferred from JSON."""
    may_hold_changes: bool = False
    """Whether `--latest` has to look out for a table's truncations."""
    described: Described | None = None


def first_look(
    topic: str, reading: Mapping[str, str], credentials: str = ""
) -> tuple[Sample, dict[str, str]]:
    """With the options for reading the topic in its formats, which never hold the credentials."""
    if problem := topic_name_problem(topic):
        raise MillweirError(problem)
    options = {**reading, "subscribe": topic}
    settings = ReadSettings.of(Options(options | {CREDENTIALS: credentials}))
    if settings.history:  # Before any sample, so that a message names the flag.
        settings = replace(settings, history=settings.history._replace(what="--remote-storage-url"))
    sample, registry = Sample(settings), registry_in(Options(options))
    options["valueFormat"] = sample.format("value", registry)
    if sample.format("key", registry) == "registry":
        options["keyFormat"] = "registry"
    if options["valueFormat"] != "registry" and (framing := sample.framing()):
        _log.warning(
            "millweir: a value of %s %s, by which it can't be read; if the topic has a registry of"
            " its own, name that with --schema-registry-url",
            *(topic, framing),
        )
    return sample, options


def columns_of(
    sample: Sample,
    reading: Mapping[str, str],
    checkpoint: Path,
    ddl: str | None,
    *,
    is_latest: bool,
) -> Columns:
    """Of a `first_look`. They are those of `ddl`, if it is given."""
    options, topic, format = dict(reading), reading["subscribe"], reading["valueFormat"]
    values = ReadSettings.of(Options(options)).values
    assert values is not None
    more = ["_deleted"] * is_latest
    changes = is_latest and sample.may_hold_changes()
    if ddl is not None:
        schema = StructType.fromDDL(ddl)
        if not isinstance(schema, StructType):
            raise MillweirError(f"write the schema of {topic} as in: id bigint, name string")
        of_record = from_arrow_schema(with_record_columns([], sample.key_type(values), *more))
        added = [each for each in of_record if each.name not in schema.names]
        return Columns(StructType([*schema, *added]), options, None, changes)
    options["unknownFields"] = for_inferred_columns(format)
    fields = sample.fields(values)
    more += ["_value"] * (not fields)
    schema = from_arrow_schema(with_record_columns(fields, sample.key_type(values), *more))
    file = checkpoint / _COLUMNS / topic
    first, described = checkpoint / _FIRST_COLUMNS / topic, None
    if sample.may_hold_changes() and not first.exists():
        described = Described.find(topic, values.registry, is_latest=is_latest)
    if described:
        schema = described.to_read(schema)
    if format == "registry":
        schema = _with_earlier(schema, file, has_state=(checkpoint / "state").exists())
        schema = _remembered(schema, file, is_inferred=bool(fields))
        return Columns(schema, options, None, is_latest and described is not None, described)
    rules = Rule.INFERRED
    if first.exists():
        earlier, rules = _remembered(schema, first, is_inferred=False), rules | Rule.ANY_ZONE
        schema = _as_before(schema, earlier) if fields else earlier
    schema = _remembered(schema, file, is_inferred=bool(fields))
    return Columns(schema, options, rules, changes, described)


def _as_before(now: StructType, before: StructType) -> StructType:
    """A stream's state and its table keep the types that they were made with."""

    def kept(kind: DataType, earlier: DataType) -> DataType:
        if isinstance(kind, StructType) and isinstance(earlier, StructType):
            return _as_before(kind, earlier)
        if isinstance(kind, ArrayType) and isinstance(earlier, ArrayType):
            return ArrayType(kept(kind.elementType, earlier.elementType))
        return earlier if (earlier.typeName(), kind.typeName()) in _RETYPED else kind

    kinds = {each.name: each.dataType for each in before}
    return StructType(
        [StructField(c.name, kept(c.dataType, kinds.get(c.name, c.dataType))) for c in now]
    )


def _with_earlier(schema: StructType, file: Path, *, has_state: bool) -> StructType:
    """A query may name a column that a new version renames, and its state can't change type."""
    earlier = _remembered(schema, file, is_inferred=False)
    kept = [earlier[c.name] if has_state and c.name in earlier.names else c for c in schema]
    gone = [c for c in earlier if c.name not in schema.names and c.name not in RECORD_COLUMNS]
    return StructType(kept + gone)


def _remembered(schema: StructType, file: Path, *, is_inferred: bool) -> StructType:
    """A stream keeps its columns when retention has left no record to infer them from."""
    with suppress(OSError, ValueError):  # the checkpoint may be on another machine
        if is_inferred:
            file.parent.mkdir(exist_ok=True)
            file.write_text(schema.json())
        else:
            return StructType.fromJson(json.loads(file.read_text()))
    return schema
