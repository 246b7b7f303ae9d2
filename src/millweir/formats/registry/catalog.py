"""The schemas of some topics' keys or values: each one's codec, subject and other versions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from millweir.formats.registry.codec import Codec, codec
from millweir.formats.registry.framing import Part, SchemaId, prefix_size, schema_id, subject_for
from millweir.formats.value_format import BadValue
from millweir.schemas.schema import InvalidSchema, Linked, NotRegistered, Registry

MAX_VERSIONS = 100
"""Of a subject, the newest that are consulted for defaults and renamed fields."""
_LONG_SIZE = 8


class Version(NamedTuple):
    linked: Linked
    message: str | None
    """Which of a Protobuf file's messages."""
    codec: Codec


class Catalog:
    """An unknown id is a `BadValue`. A registry that does not answer is never one."""

    def __init__(self, registry: Registry, part: Part, topics: Sequence[str]) -> None:
        self.registry: Any = registry
        self.part = part
        self.own_subjects = [subject_for(topic, part) for topic in topics]
        self._codecs: dict[tuple[Linked, str | None], Version] = {}
        self._subjects: dict[str, list[Linked]] = {}

    def schema(self, id: SchemaId) -> Linked:
        try:
            return cast(Linked, self.registry.by_id(id))
        except NotRegistered:
            raise BadValue(f"names the schema {id}, which the registry does not have") from None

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
        for linked in self._versions_of(subject) if subject else ():
            if linked.schema.type == writer.linked.schema.type:
                with suppress(InvalidSchema):  # it lacks the message, or has no columns
                    found.append(self.version(linked, writer.message))
        return found

    def decode(self, data: bytes) -> tuple[SchemaId, Any]:
        if (id := schema_id(data)) is None:
            raise BadValue("does not begin with a schema's id")
        data = data[prefix_size(id) :]
        writer = self.writer_of(id, data).codec
        return id, writer.to_object(data, writer)

    def recognize(self, data: bytes) -> tuple[SchemaId, Any] | None:
        """Like `decode`, for bytes that may be anything."""
        with suppress(BadValue):
            id, value = self.decode(data)
            # A big-endian long of some millions looks like a small id and three bytes of data.
            if len(data) != _LONG_SIZE or {*self.own_subjects} & {*self.registry.subjects_of(id)}:
                return id, value
        return None

    def _versions_of(self, subject: str) -> list[Linked]:
        if subject not in self._subjects:
            found = []
            for number in reversed(self.registry.versions(subject)[-MAX_VERSIONS:]):
                with suppress(NotRegistered):  # deleted just now
                    found.append(self.registry.version(subject, number).linked)
            self._subjects[subject] = found
        return self._subjects[subject]
