"""A column's PostgreSQL type, which travels in its Arrow field to a PostgreSQL table."""

import msgspec
import pyarrow as pa

from millweir.schemas.captured import Type

_KEY = b"millweir.postgres"


def with_source_type(field: pa.Field, kind: Type) -> pa.Field:
    return field.with_metadata({_KEY: msgspec.json.encode(kind)})


def source_type(field: pa.Field) -> Type | None:
    text = (field.metadata or {}).get(_KEY)
    return msgspec.json.decode(text, type=Type) if text else None
