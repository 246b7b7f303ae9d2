"""A schema as Confluent's registry holds it, and what readers and writers ask of a registry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias
from uuid import UUID

from msgspec import Struct

from millweir.failure import MillweirError

SchemaType: TypeAlias = Literal["AVRO", "PROTOBUF", "JSON"]


class InvalidSchema(MillweirError):
    pass


class MissingReference(InvalidSchema):
    """The schema uses a type, an import or a `$ref` that neither it nor its references define."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message, name)
        self.name = name
        """What a `Reference` to it would be called."""

    def __str__(self) -> str:
        return str(self.args[0])


class Reference(Struct, frozen=True):
    name: str
    """As the schema that refers to it spells it: a type's full name, an import or a `$ref`."""
    subject: str
    version: int


class Schema(Struct, frozen=True):
    type: SchemaType
    text: str
    references: tuple[Reference, ...] = ()


class Linked(Struct, frozen=True):
    """A schema with all that it refers to, so that parsing it needs no network and no file."""

    schema: Schema
    imports: tuple[tuple[str, Schema], ...] = ()
    """By reference name, those of the imports too. Each comes after the ones that it needs."""


class Registered(Struct, frozen=True):
    id: int
    guid: UUID | None
    """None from a registry that has no GUIDs."""
    version: int
    linked: Linked


class NotRegistered(MillweirError):
    """The registry answered that it has no such schema, as opposed to not answering."""


class Registry(Protocol):
    """Is pickled for Spark's executors. Ids and GUIDs never change, so their answers are kept."""

    def by_id(self, id: int | UUID) -> Linked: ...

    def version(self, subject: str, number: int | None = None) -> Registered:
        """The latest, unless a number is given."""

    def versions(self, subject: str) -> Sequence[int]:
        """In rising order. Empty if there is no such subject."""

    def subjects_of(self, id: int | UUID) -> Sequence[str]:
        """Those that the user may see. Empty if the registry does not tell."""

    def register(self, subject: str, schema: Schema) -> Registered:
        """Finds the schema if the subject has it already, which needs no right to write."""
