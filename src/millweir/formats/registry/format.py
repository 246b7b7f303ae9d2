"""Keys or values that name their schema in a registry, as a `ValueFormat`."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import schema_id
from millweir.formats.registry.groups import by_prefix, with_headers
from millweir.formats.registry.inference import RegistryInference
from millweir.formats.registry.parser import RegistryParser
from millweir.formats.value_format import Inference, Parser, Records, whole_column

_MAX_IDS_TRIED = 10
_MAX_VALUES_TRIED = 3


class RegistryFormat:
    needs_headers = True

    def __init__(self, catalog: Catalog, *, warns: bool = False) -> None:
        """With `warns`, a parser logs each field that it has no column for."""
        self._catalog = catalog
        self._warns = warns

    def values(self, records: Records) -> pa.BinaryArray:
        values = whole_column(records, self._catalog.part)
        if "headers" not in records.schema.names:
            return values
        return with_headers(values, whole_column(records, "headers"), self._catalog.part)

    def parser(self, fields: Iterable[pa.Field], *, strict: bool) -> Parser:
        return RegistryParser(self._catalog, fields, strict=strict, warns=self._warns)

    def inference(self, known: Iterable[pa.Field] = ()) -> Inference:
        return RegistryInference(self._catalog, known)

    def recognizes(self, records: Records) -> bool:
        """One framed value is enough, as plain ones can be read beside it. Keys must all be."""
        groups = list(by_prefix(self.values(records)))
        framed = [group.values for prefix, group in groups if schema_id(prefix) is not None]
        if not framed or (self._catalog.part == "key" and len(framed) < len(groups)):
            return False
        enough = all if self._catalog.part == "key" else any
        return enough(
            any(map(self._catalog.recognize, values[:_MAX_VALUES_TRIED].to_pylist()))
            for values in sorted(framed, key=len, reverse=True)[:_MAX_IDS_TRIED]
        )
