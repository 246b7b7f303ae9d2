"""The schemas of some topics' keys or values: each one's codec, subject and other versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from millweir.formats.registry.codec import Codec, codec
from millweir.formats.registry.framing import (
    LONG_SIZE,
    Part,
    SchemaId,
    prefix_size,
    schema_id,
    subject_for,
)
from millweir.formats.value_format import BadValue
from millweir.schemas import language
from millweir.schemas.schema import InvalidSchema, Linked, NotRegistered, Registered, Registry

MAX_VERSIONS = 100
"""Of a subject, the newest that are consulted for defaults and renamed fields."""
_MAX_UNKNOWN = 100
"""After so many ids that the registry lacks, the bytes are something else, such as hashes."""


class Version(NamedTuple):
    linked: Linked
    message: str | None
    """Which of a Protobuf file's messages."""
    codec: Codec

    @property
    def may_have_other_members(self) -> bool:
        """A JSON Schema need not name all of an object's."""
        names = [field.name for field in self.codec.fields]
        return self.linked.schema.type == "JSON" and names != ["value"]


@lru_cache(maxsize=1000)
def can_read(reader: Linked, writer: Linked) -> bool:
    return not language.parse(reader).problems_reading(language.parse(writer))


class Catalog:
    """An unknown id is a `BadValue`. A registry that does not answer is never one."""

    def __init__(self, registry: Registry, part: Part, topics: Sequence[str]) -> None:
        self.registry = registry
        self.part = part
        self.own_subjects = [subject_for(topic, part) for topic in topics]
        self._known: dict[SchemaId, Linked] = {}
        self._unknown: set[SchemaId] = set()
        self._codecs: dict[tuple[Linked, str | None], Version] = {}
        self._numbers = cache(registry.versions)
        self._numbered = cache(registry.version)

    def schema(self, id: SchemaId) -> Linked:
        try:
            linked = self._known[id] = self._known.get(id) or self.registry.by_id(id)
        except NotRegistered:
            raise BadValue(f"names the schema {id}, which the registry does not have") from None
        return linked

    def writer_of(self, id: SchemaId, data: bytes) -> Version:
        """`data` is what follows the id."""
        linked = self.schema(id)
        first = self.version(linked)
        if linked.schema.type != "PROTOBUF":
            return first
        protobuf: Any = first.codec
        return self.version(linked, protobuf.message_of(data))

    def version(self, linked: Linked, message: str | None = None) -> Version:
        if (linked, message) not in self._codecs:
            self._codecs[linked, message] = Version(linked, message, codec(linked, message))
        return self._codecs[linked, message]

    def subject_of(self, id: SchemaId) -> str | None:
        """The topic's own if it has this schema, or if none has: versions can be deleted."""
        subjects = self.registry.subjects_of(id)
        own = (each for each in self.own_subjects if each in subjects or not subjects)
        return next(own, None) or min(subjects, default=None)

    def versions_beside(self, id: SchemaId, writer: Version) -> list[Version]:
        """Those of its subject that are of its language, newest first. It may be among them."""
        subject, found = self.subject_of(id), []
        for linked in [each.linked for each in self.versions_of(subject)] if subject else ():
            if linked.schema.type == writer.linked.schema.type:
                with suppress(InvalidSchema):  # it lacks the message, or has no columns
                    found.append(self.version(linked, writer.message))
        return found

    def readers_of(self, id: SchemaId, writer: Version) -> Iterator[Version]:
        """The other versions that can read it, newest first."""
        others = (each for each in self.versions_beside(id, writer) if each != writer)
        return (each for each in others if can_read(each.linked, writer.linked))

    def decode(self, data: bytes) -> tuple[SchemaId, Any]:
        if (id := schema_id(data)) is None:
            raise BadValue("does not begin with a schema's id")
        data = data[prefix_size(id) :]
        writer = self.writer_of(id, data).codec
        return id, writer.to_object(data, writer)

    def recognize(self, data: bytes) -> tuple[SchemaId, Any] | None:
        """Like `decode`, for bytes that may be anything."""
        id = schema_id(data)
        if id is None or id in self._unknown:
            return None
        if id not in self._known and len(self._unknown) >= _MAX_UNKNOWN:
            return None
        if len(data) == LONG_SIZE and id not in self._own_ids:
            return None
        try:
            return self.decode(data)
        except BadValue:
            if id not in self._known:
                self._unknown.add(id)
            return None

    @cached_property
    def _own_ids(self) -> set[int]:
        return {each.id for subject in self.own_subjects for each in self.versions_of(subject)}

    def versions_of(self, subject: str) -> Iterator[Registered]:
        """Newest first, as they were at the first call."""
        for number in reversed(self._numbers(subject)[-MAX_VERSIONS:]):
            try:
                version = self._numbered(subject, number)
            except NotRegistered:  # deleted just now
                continue
            yield version
