"""A topic's columns as a table: by its registered schemas, inferred, or as the user gave them."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from millweir.failure import MillweirError
from millweir.pipelines.options import Options, registry_in
from millweir.pipelines.source.sample import Sample, with_record_columns
from millweir.pipelines.source.settings import ReadSettings, for_inferred_columns
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS

_log = logging.getLogger("millweir.pipelines")
_COLUMNS = "millweir-columns-v1"


def columns_of(
    topic: str, options: dict[str, str], checkpoint: Path, ddl: str | None, *, is_latest: bool
) -> StructType:
    """Those of `ddl`, if it is given. The formats that it finds are added to `options`."""
    sample, registry = Sample(ReadSettings.of(Options(options))), registry_in(Options(options))
    options["valueFormat"] = format = sample.format("value", registry)
    if sample.format("key", registry) == "registry":
        options["keyFormat"] = "registry"
    if format != "registry" and (framing := sample.framing()):
        _log.warning(
            "millweir: a value of %s %s, by which it can't be read; if the topic has a registry of"
            " its own, name that with --schema-registry-url",
            *(topic, framing),
        )
    values = ReadSettings.of(Options(options)).values
    assert values is not None
    more = ["_deleted"] * is_latest
    if ddl is not None:
        schema = StructType.fromDDL(ddl)
        if not isinstance(schema, StructType):
            raise MillweirError(f"write the schema of {topic} as in: id bigint, name string")
        described = from_arrow_schema(with_record_columns([], sample.key_type(values), *more))
        return StructType([*schema, *(c for c in described if c.name not in schema.names)])
    options["unknownFields"] = for_inferred_columns(format)
    fields = sample.fields(values)
    more += ["_value"] * (not fields)
    schema = from_arrow_schema(with_record_columns(fields, sample.key_type(values), *more))
    file = checkpoint / _COLUMNS / topic
    if format == "registry":
        schema = _with_earlier(schema, file, has_state=(checkpoint / "state").exists())
    return _remembered(schema, file, is_inferred=bool(fields))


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
