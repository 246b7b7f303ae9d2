"""What the registry needs from a schema language. Each one's library loads on first use."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Protocol, Self

from millweir.schemas.schema import Linked, SchemaType

LANGUAGES: dict[SchemaType, str] = {
    "AVRO": "millweir.schemas.avro.language:AvroSchema",
    "PROTOBUF": "millweir.schemas.protobuf.language:ProtobufSchema",
    "JSON": "millweir.schemas.json.language:JsonSchema",
}


class ParsedSchema(Protocol):
    def __init__(self, linked: Linked) -> None:
        """Raises `InvalidSchema`, with the place and the rule."""

    def canonical(self, *, normalize: bool = False) -> str:
        """The text that is stored. Two schemas with the same text and references are one."""

    def formatted(self, format: str) -> str:
        """For a request's `format`, such as `serialized`. An unknown one gives `canonical()`."""

    def problems_reading(self, writer: Self) -> list[str]:
        """Why this can't read all that `writer` writes. Each names the field and the rule."""


def parse(linked: Linked, *, strict: bool = True) -> ParsedSchema:
    """Registries hold Avro schemas with bad names and defaults, which only a new one can't have."""
    options = {"strict": strict} if linked.schema.type == "AVRO" else {}
    parsed: ParsedSchema = resolve_name(LANGUAGES[linked.schema.type])(linked, **options)
    return parsed
