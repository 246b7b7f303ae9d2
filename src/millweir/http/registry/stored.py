"""The records of `_schemas`, in Confluent's format: JSON keys and values, one compacted partition.

A key's `magic` is its format's version. Compaction compares keys as bytes, so they are spelled
exactly as Confluent spells them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct

from millweir.records.build import Record
from millweir.schemas.schema import Reference, Schema, SchemaType

MAGIC = {"SCHEMA": 1, "CONFIG": 0, "MODE": 0, "DELETE_SUBJECT": 0, "CLEAR_SUBJECT": 0}
"""The kinds of record that are read, each with the newest version that is known."""
LAST_IDS_KEY = b'{"keytype": "NOOP", "magic": 0}'
"""Other registries pass over a NOOP. The spaces keep theirs from compacting this one away."""
LAST_IDS_VERSION = 1


class Key(Struct):
    keytype: str
    subject: str | None = None
    version: int = 0
    magic: int = 0


class _Json(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Metadata(_Json, frozen=True):
    tags: dict[str, list[str]] | None = None
    properties: dict[str, str] | None = None
    sensitive: list[str] | None = None

    def hashed(self) -> Iterator[str | None]:
        for path, tags in sorted((self.tags or {}).items()):
            yield from (path, *sorted(set(tags)))
        for pair in sorted((self.properties or {}).items()):
            yield from pair
        yield from sorted(set(self.sensitive or ()))


class Rule(_Json, frozen=True):
    name: str | None = None
    doc: str | None = None
    kind: str | None = None
    mode: str | None = None
    type: str | None = None
    tags: list[str] | None = None
    params: dict[str, str] | None = None
    expr: str | None = None
    on_success: str | None = None
    on_failure: str | None = None
    disabled: bool | None = None

    def hashed(self) -> Iterator[str | None]:
        yield from (self.name, self.doc, self.kind, self.mode, self.type)
        yield from sorted(set(self.tags or ()))
        for pair in sorted((self.params or {}).items()):
            yield from pair
        yield from (self.expr, self.on_success, self.on_failure, "\1" if self.disabled else None)


class RuleSet(_Json, frozen=True):
    """Kept for the clients, which are the ones to run the rules."""

    migration_rules: list[Rule] | None = None
    domain_rules: list[Rule] | None = None
    encoding_rules: list[Rule] | None = None
    enable_at: str | None = None

    def hashed(self) -> Iterator[str | None]:
        for rules in (self.migration_rules, self.domain_rules, self.encoding_rules):
            for rule in rules or ():
                yield from rule.hashed()
        yield self.enable_at


class Version(_Json, frozen=True, kw_only=True):
    """One version of a subject, as it is stored."""

    subject: str
    version: int
    id: int
    schema_type: SchemaType | None = None
    references: tuple[Reference, ...] | None = None
    metadata: Metadata | None = None
    rule_set: RuleSet | None = None
    schema: str
    deleted: bool | None = None
    """Always written. Some registries leave it out."""

    @property
    def content(self) -> Schema:
        return Schema(self.schema_type or "AVRO", self.schema, self.references or ())

    @property
    def guid(self) -> UUID:
        digest = hashlib.md5(self.schema.encode(), usedforsecurity=False)
        for reference in self.references or ():
            digest.update((reference.name + reference.subject).encode())
            digest.update((reference.version % 2**32).to_bytes(4))
        for extra in (self.metadata, self.rule_set):
            if extra is not None:
                digest.update(b"\1" + "".join(filter(None, extra.hashed())).encode())
        return UUID(bytes=digest.digest())


class Config(_Json, frozen=True):
    subject: str | None = None
    compatibility_level: str | None = None
    normalize: bool | None = None


class Mode(_Json, frozen=True):
    subject: str | None = None
    mode: str | None = None


class DeletedSubject(_Json, frozen=True):
    subject: str
    version: int
    """This one and all before it are soft-deleted."""


class LastIds(_Json, frozen=True):
    """Written with each hard delete, since compaction may then remove the highest id."""

    millweir_format: int
    last_ids: dict[str, int] = {}
    """By context."""


def record_of(value: Version | Config | Mode | DeletedSubject) -> Record:
    if isinstance(value, Version):
        return Record(_key("SCHEMA", value.subject, value.version), msgspec.json.encode(value))
    kind = {Config: "CONFIG", Mode: "MODE", DeletedSubject: "DELETE_SUBJECT"}[type(value)]
    return Record(_key(kind, value.subject), msgspec.json.encode(value))


def tombstone_of(value: Version | Config | Mode) -> Record:
    return Record(record_of(value).key, None)


def last_ids_record(last_ids: dict[str, int]) -> Record:
    return Record(LAST_IDS_KEY, msgspec.json.encode(LastIds(LAST_IDS_VERSION, last_ids)))


def spelled(key: Key) -> bytes:
    """As we and Confluent spell it."""
    return _key(key.keytype, key.subject or None, key.version if key.keytype == "SCHEMA" else None)


def _key(kind: str, subject: str | None, version: int | None = None) -> bytes:
    key: dict[str, Any] = {"keytype": kind, "subject": subject, "version": version}
    given = {name: value for name, value in key.items() if value is not None}
    return msgspec.json.encode({**given, "magic": MAGIC[kind]})
