"""Protobuf, for the registry and the codec. A schema is `.proto` text or a descriptor in base64."""

from __future__ import annotations

import base64
from functools import cached_property
from typing import Self

from google.protobuf.message import DecodeError

from millweir.schemas.protobuf.built_in import BUILT_IN
from millweir.schemas.protobuf.compatibility import Definitions, problems_reading
from millweir.schemas.protobuf.descriptors import File
from millweir.schemas.protobuf.linker import Linker
from millweir.schemas.protobuf.printer import as_text
from millweir.schemas.schema import InvalidSchema, Linked

_FILE_NAME = "default"
"""What Confluent's clients call a schema's own file."""


class ProtobufSchema:
    def __init__(self, linked: Linked) -> None:
        definition = _definition(linked.schema.text)
        if not definition:
            raise InvalidSchema("the schema is empty")
        if isinstance(definition, bytes):
            # Its text is what is stored, so the text must be a schema too, and the very same one.
            self._link(linked, definition)
            try:
                definition = self.canonical()
            except DecodeError:
                raise InvalidSchema("an option in the file descriptor is malformed") from None
        self._link(linked, definition)

    def _link(self, linked: Linked, definition: str | bytes) -> None:
        linker = Linker()
        for name, schema in linked.imports:
            if name not in BUILT_IN and name not in linker.files:
                try:
                    linker.add(name, _definition(schema.text))
                except InvalidSchema as error:
                    raise InvalidSchema(f"in the reference {name}, {error}") from None
        own_name = _FILE_NAME
        while own_name in linker.files:
            own_name += "_"
        self.file: File = linker.add(own_name, definition)
        self.pool = linker.pool
        self._files = linker.files

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.file, self._files.values())

    def canonical(self, *, normalize: bool = False) -> str:
        return as_text(self.file, self.pool, normalize=normalize)

    def formatted(self, format: str) -> str:
        if format == "serialized":
            return base64.b64encode(self.file.SerializeToString(deterministic=True)).decode()
        return self.canonical()

    def problems_reading(self, writer: Self) -> list[str]:
        return problems_reading(self.definitions, writer.definitions)


def _definition(text: str) -> str | bytes:
    """No statement of `.proto` text is base64: each has a `;` or a brace."""
    try:
        return base64.b64decode(text.strip(), validate=True)
    except ValueError:
        return text
