"""Avro as a language of the registry."""

from typing import Self

from millweir.schemas.avro.parser import parse_tree
from millweir.schemas.avro.resolution import problems
from millweir.schemas.avro.text import schema_text
from millweir.schemas.schema import Linked


class AvroSchema:
    def __init__(self, linked: Linked, *, strict: bool = True) -> None:
        """Without `strict`, it takes the names and defaults that other registries let through."""
        self._root, self._imported = parse_tree(linked, strict=strict)

    def canonical(self, *, normalize: bool = False) -> str:
        return schema_text(self._root, self._imported, normalize=normalize)

    def formatted(self, format: str) -> str:
        """`resolved` spells out the types of the references, so that the text stands alone."""
        return schema_text(self._root) if format.lower() == "resolved" else self.canonical()

    def problems_reading(self, writer: Self) -> list[str]:
        return problems(self._root, writer._root)
