"""JSON Schema, for the registry and the codec."""

from __future__ import annotations

from typing import Self

import jsonschema_rs
import msgspec

from millweir.schemas.json.compatibility import problems_reading
from millweir.schemas.json.document import read_document
from millweir.schemas.json.graph import flattened, link
from millweir.schemas.schema import InvalidSchema, Linked

MAX_BACKTRACKING = 100_000


class JsonSchema:
    def __init__(self, linked: Linked) -> None:
        self._document = read_document(linked.schema.text)
        imports = {
            name: read_document(schema.text, self._document.draft)
            for name, schema in linked.imports
        }
        self.root = link(self._document, imports)

    def canonical(self, *, normalize: bool = False) -> str:
        encoder = msgspec.json.Encoder(
            decimal_format="number", order="sorted" if normalize else None
        )
        return encoder.encode(self._document.contents).decode()

    def formatted(self, format: str) -> str:
        return self.canonical()

    def problems_reading(self, writer: Self) -> list[str]:
        return problems_reading(self.root, writer.root)

    def validator(self) -> jsonschema_rs.Validator:
        """Checks values. As in the newer drafts, `format` describes a value and refuses none."""
        try:
            return jsonschema_rs.Draft202012Validator(
                flattened(self.root),
                validate_formats=False,
                pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKING),
                offline=True,
            )
        except jsonschema_rs.ValidationError as error:
            raise InvalidSchema(f"the schema can't check values: {error.message[:200]}") from None
