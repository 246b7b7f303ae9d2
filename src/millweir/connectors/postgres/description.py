"""Says in a record's header what its table's columns are: by a schema's GUID, or else in full."""

from __future__ import annotations

import logging
from contextlib import suppress

import msgspec

from millweir.client.cluster import Cluster
from millweir.client.registry import NoRegistry, RegistryRefused, RegistryUnavailable, registry_of
from millweir.connectors.postgres.forms import form_of, json_types
from millweir.formats.registry.framing import schema_header, subject_for
from millweir.schemas.captured import ANNOTATION, TABLE_HEADER, Table
from millweir.schemas.schema import Schema

_log = logging.getLogger(__name__)


def header_for(cluster: Cluster, topic: str, table: Table) -> tuple[str, bytes]:
    """Registers the schema as the latest of the topic's subject, unless it is there."""
    registry, subject = registry_of(cluster), subject_for(topic, "value")
    schema = Schema("JSON", msgspec.json.encode(json_schema(table)).decode())
    try:
        if not registry.versions(subject):
            # A table changes whatever a rule says.
            with suppress(RegistryRefused):
                registry.set_compatibility(subject, "NONE")
        guid = registry.register(subject, schema).guid
    except (NoRegistry, RegistryRefused, RegistryUnavailable) as error:
        _log.warning("each record of %s carries its table's columns, since %s", topic, error)
        guid = None
    return schema_header(guid) if guid else (TABLE_HEADER, msgspec.json.encode(table))


def json_schema(table: Table) -> dict[str, object]:
    # Any column may be null, as `before` may have the key alone.
    columns = {c.name: {"type": [*json_types(form_of(c.type)), "null"]} for c in table.columns}
    row = {"type": ["object", "null"], "properties": columns}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"{table.schema}.{table.name}",
        "type": "object",
        "properties": {
            "before": row,
            "after": row,
            "source": {"type": "object"},
            "op": {"type": "string", "enum": ["r", "c", "u", "d", "t"]},
            "ts_ms": {"type": "integer"},
        },
        "required": ["before", "after", "source", "op", "ts_ms"],
        ANNOTATION: table,
    }
