"""`consume --decode`: records whose keys and values are JSON, where they name a schema."""

from __future__ import annotations

from typing import Any

import msgspec

from millweir.client.registry import NoRegistry
from millweir.failure import MillweirError
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import HEADERS, Part
from millweir.formats.registry.text import Decoded, decoded
from millweir.formats.value_format import BadValue
from millweir.records.build import Record
from millweir.schemas.schema import Registry


class RecordDecoder:
    def __init__(self, registry: Registry, topic: str) -> None:
        self._topic = topic
        self._catalogs = {part: Catalog(registry, part, [topic]) for part in HEADERS}

    def value(self, partition: int, record: Record) -> bytes | None:
        found = self._decoded(partition, record, "value")
        return record.value if found is None else found.json

    def fields(self, partition: int, record: Record) -> dict[str, Any]:
        """To lay over the record's envelope. With them, `produce` does not take it for one."""
        fields: dict[str, Any] = {}
        for part in HEADERS:
            if found := self._decoded(partition, record, part):
                fields[part] = msgspec.Raw(found.json)
            fields[f"{part}_schema"] = found and found.id
        return fields

    def _decoded(self, partition: int, record: Record, part: Part) -> Decoded | None:
        catalog, data = self._catalogs[part], getattr(record, part)
        try:
            return decoded(catalog, data, record.headers, may_be_anything=part == "key")
        except (BadValue, NoRegistry) as error:
            raise MillweirError(
                f"at offset {record.offset} of {self._topic}-{partition}, {error}; name the"
                " topic's registry with --schema-registry-url, or see the bytes without --decode"
            ) from None
