"""Chooses the `ValueFormat` of a topic's keys or values: by its name, or by a look at records."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.json.format import JSON
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.format import RegistryFormat
from millweir.formats.registry.framing import Part
from millweir.formats.value_format import Inference, Parser, Records, ValueFormat, whole_column
from millweir.schemas.captured import EPOCH_HEADER
from millweir.schemas.schema import Registry

VALUE_FORMATS = ("json", "registry")
DEFAULT_FORMAT = "json"


class _PlainJson:
    needs_headers = False

    def __init__(self, part: Part) -> None:
        self._part = part

    def values(self, records: Records) -> pa.BinaryArray:
        return whole_column(records, self._part)

    def parser(self, fields: Iterable[pa.Field], *, strict: bool) -> Parser:
        return JSON.parser(fields, strict=strict)

    def inference(self, known: Iterable[pa.Field] = ()) -> Inference:
        return JSON.inference(known)


def value_format(
    name: str,
    registry: Registry,
    *,
    part: Part = "value",
    topics: Sequence[str] = (),
    warns: bool = False,
) -> ValueFormat:
    """With `warns`, a schema's field that has no column is logged."""
    if name == "registry":
        return RegistryFormat(Catalog(registry, part, topics), warns=warns)
    return _PlainJson(part)


def detect_format(
    records: Records, registry: Registry, *, part: Part = "value", topics: Sequence[str] = ()
) -> str:
    """The registry is asked only if some of the records look framed."""
    if "headers" in records.schema.names:
        names, _ = pc.list_flatten(whole_column(records, "headers")).flatten()
        if pc.equal(names, EPOCH_HEADER).true_count:  # changes from PostgreSQL, as plain JSON
            return DEFAULT_FORMAT
    is_framed = RegistryFormat(Catalog(registry, part, topics)).recognizes(records)
    return "registry" if is_framed else DEFAULT_FORMAT
