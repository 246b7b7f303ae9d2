"""A record's key, value and headers as the page shows them: decoded, as text, or as bytes."""

from __future__ import annotations

import base64
from functools import cached_property

from msgspec import Struct

from millweir.client.cluster import Cluster
from millweir.client.registry import registry_of
from millweir.failure import MillweirError
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import (
    HEADERS,
    Part,
    SchemaId,
    framed,
    schema_id,
)
from millweir.formats.registry.text import Decoded, decoded
from millweir.records.build import Record

_MAX_SHOWN_BYTES = 64 * 1024


class Content(Struct, omit_defaults=True):
    size: int
    text: str | None = None
    base64: str | None = None
    is_cut: bool = False
    schema: SchemaId | None = None
    """By which `text` was decoded."""


class TopicDecoder:
    """For one request, with its visitor's rights. What can't be decoded is shown as it is."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._registry = registry_of(cluster)
        self._catalogs = {part: Catalog(self._registry, part, [topic]) for part in HEADERS}
        self._refused: set[SchemaId | None] = set()

    def content(self, record: Record, part: Part) -> Content | None:
        if (found := self.decoded(record, part)) is None:
            return as_content(getattr(record, part))
        return as_content(found.json, found.id)

    def decoded(self, record: Record, part: Part) -> Decoded | None:
        data = getattr(record, part)
        whole = None if data is None else framed(data, record.headers, part)
        if whole is None or schema_id(whole) in self._refused:
            return None
        try:
            return decoded(self._catalogs[part], data, record.headers, may_be_anything=True)
        except MillweirError:
            self._refused.add(schema_id(whole))
            return None

    @cached_property
    def has_schemas(self) -> bool:
        """Whether anything can be decoded: a record may name the schema of any subject."""
        try:
            return bool(self._registry.subjects(deleted=True))
        except MillweirError:
            return False


def as_content(data: bytes | None, schema: SchemaId | None = None) -> Content | None:
    if data is None:
        return None
    head, is_cut = data[:_MAX_SHOWN_BYTES], len(data) > _MAX_SHOWN_BYTES
    try:
        text = head.decode()
    except UnicodeDecodeError as error:
        splits_a_character = is_cut and error.start >= len(head) - 3
        text = head[: error.start].decode() if splits_a_character else "\0"
    if "\0" in text:
        return Content(len(data), base64=base64.b64encode(head).decode(), is_cut=is_cut)
    return Content(len(data), text=text, is_cut=is_cut, schema=schema)
