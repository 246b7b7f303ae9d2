"""Follows a schema's references, within the limits that hold for all three languages."""

from __future__ import annotations

from collections.abc import Callable

from millweir.schemas.schema import InvalidSchema, Linked, Reference, Schema

MAX_SCHEMA_BYTES = 1 << 20
MAX_LINKED_BYTES = 8 << 20
MAX_REFERENCES = 500
"""With those of the schemas that it refers to."""
MAX_REFERENCE_DEPTH = 32


def link(schema: Schema, find: Callable[[Reference], Schema]) -> Linked:
    """Where two references have one name, the first one met counts, as in Confluent's registry."""
    imports: list[tuple[str, Schema]] = []
    names: set[str] = set()
    size = len(schema.text.encode())

    def follow(referrer: Schema, depth: int) -> None:
        nonlocal size
        for reference in referrer.references:
            if reference.name in names:
                continue
            names.add(reference.name)
            if len(names) > MAX_REFERENCES:
                raise InvalidSchema(f"it refers to more than {MAX_REFERENCES} schemas in all")
            if depth > MAX_REFERENCE_DEPTH:
                raise InvalidSchema(f"its references go more than {MAX_REFERENCE_DEPTH} deep")
            found = find(reference)
            size += len(found.text.encode())
            if size > MAX_LINKED_BYTES:
                raise InvalidSchema(f"with its references it is over {MAX_LINKED_BYTES >> 20} MiB")
            follow(found, depth + 1)
            imports.append((reference.name, found))

    follow(schema, 1)
    return Linked(schema, tuple(imports))
