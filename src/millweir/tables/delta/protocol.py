"""Delta's table features: those that millweir reads and writes, and what they ask of a writer."""

import re

from millweir.failure import MillweirError
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import Json, Snapshot

FIRST = {"minReaderVersion": 1, "minWriterVersion": 2}
_TIMESTAMP_NTZ = "timestampNtz"
# What each version brought, before tables listed their features.
_OF_READERS = {2: ["columnMapping"]}
_OF_WRITERS = {
    2: ["appendOnly", "invariants"],
    3: ["checkConstraints"],
    4: ["changeDataFeed", "generatedColumns"],
    5: ["columnMapping"],
    6: ["identityColumns"],
}
_LISTING_READER, _LISTING_WRITER = 3, 7
# A variant or an identity column is refused where a table has one, and not for the feature alone.
_READ = {"columnMapping", "deletionVectors", _TIMESTAMP_NTZ, "v2Checkpoint", "vacuumProtocolCheck"}
_READ |= {"variantType", "variantType-preview"}
_WRITTEN = _READ | {"domainMetadata"} | {each for some in _OF_WRITERS.values() for each in some}
_RULE = re.compile(
    r'"(nullable|containsNull|valueContainsNull)":\s*false|"delta\.(invariants|generationExpression)"'
)


def require_readable(snapshot: Snapshot) -> None:
    unknown = set(_reader_features(snapshot.protocol)) - _READ
    if (version := snapshot.protocol["minReaderVersion"]) > _LISTING_READER:
        unknown.add(f"reader version {version}")
    if _has_type(snapshot.metadata, "variant"):
        unknown.add("a variant column")
    _refuse(snapshot, unknown, "read")


def require_writable(snapshot: Snapshot) -> None:
    unknown = set(_writer_features(snapshot.protocol)) - _WRITTEN
    if (version := snapshot.protocol["minWriterVersion"]) > _LISTING_WRITER:
        unknown.add(f"writer version {version}")
    if '"delta.identity.' in snapshot.metadata["schemaString"]:
        unknown.add("an identity column")
    _refuse(snapshot, unknown, "write")
    require_readable(snapshot)


def has_rules(layout: Layout) -> bool:
    """Whether new rows must be checked: for nulls, constraints or generated columns."""
    has_constraints = any(name.startswith("delta.constraints.") for name in layout.properties)
    return has_constraints or _RULE.search(layout.metadata["schemaString"]) is not None


def protocol_for(metadata: Json, protocol: Json) -> Json:
    """The least that a table with this protocol needs once it has these columns."""
    if not _has_type(metadata, "timestamp_ntz") or _TIMESTAMP_NTZ in _reader_features(protocol):
        return protocol
    return {
        "minReaderVersion": _LISTING_READER,
        "minWriterVersion": _LISTING_WRITER,
        "readerFeatures": [*_reader_features(protocol), _TIMESTAMP_NTZ],
        "writerFeatures": [*_writer_features(protocol), _TIMESTAMP_NTZ],
    }


def is_set(properties: dict[str, str], name: str, *, default: bool = False) -> bool:
    return properties.get(name, str(default)).lower() == "true"


def _reader_features(protocol: Json) -> list[str]:
    if (version := protocol["minReaderVersion"]) >= _LISTING_READER:
        return protocol.get("readerFeatures") or []
    return _OF_READERS.get(version, [])


def _writer_features(protocol: Json) -> list[str]:
    if (version := protocol["minWriterVersion"]) >= _LISTING_WRITER:
        return protocol.get("writerFeatures") or []
    return [each for since, some in _OF_WRITERS.items() if since <= version for each in some]


def _has_type(metadata: Json, name: str) -> bool:
    return re.search(rf'"(type|\w+Type)":\s*"{name}"', metadata["schemaString"]) is not None


def _refuse(snapshot: Snapshot, unknown: set[str], verb: str) -> None:
    if unknown:
        raise MillweirError(
            f"the Delta table {snapshot.bucket} has {', '.join(sorted(unknown))}, which millweir"
            f" cannot {verb}; drop that from the table, or use another table"
        )
