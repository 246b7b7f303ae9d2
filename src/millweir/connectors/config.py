"""Reads a connectors file: `[sources.NAME]` and `[sinks.NAME]` tables."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import webencodings

from millweir.connectors.connector import Connector
from millweir.connectors.directory import DirectorySource
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.sinks.kinds import sink_connectors
from millweir.failure import MillweirError

_KINDS: dict[str, tuple[type[Connector], ...]] = {
    "sources": (DirectorySource, PostgresSource),
    "sinks": sink_connectors(),
}
# Narrow enough to be part of a topic's, a directory's and a replication slot's name.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")


def read_connectors(path: Path) -> dict[str, Connector]:
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "strict")
        return _connectors(tomllib.loads(re.sub(r"\r\n?", "\n", text)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MillweirError(f"{path}, line {line}, is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise MillweirError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise MillweirError(f"{path}: {error}") from None


def named(connectors: Mapping[str, Connector], name: str, path: Path) -> Connector:
    if name not in connectors:
        raise MillweirError(f"{path} has no connector {name}; it has {', '.join(connectors)}")
    return connectors[name]


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def kind_of(connector: Connector) -> str:
    """Such as "postgres source"."""
    role = "source" if isinstance(connector, _KINDS["sources"]) else "sink"
    return f"{connector.__struct_config__.tag} {role}"


def _connectors(document: dict[str, Any]) -> dict[str, Connector]:
    connectors: dict[str, Connector] = {}
    for section, tables in document.items():
        if section not in _KINDS or not isinstance(tables, dict):
            raise ValueError(f"{section} is neither [sources.NAME] nor [sinks.NAME]")
        for name, table in tables.items():
            if not is_name(name):
                raise ValueError(f"the name {name!r} must be up to 40 of a-z, 0-9, - and _")
            if name in connectors:
                raise ValueError(f"{name} names both a source and a sink; rename one")
            connectors[name] = _connector(f"[{section}.{name}]", table, _KINDS[section])
    if not connectors:
        raise ValueError("it has no [sources.NAME] or [sinks.NAME] table")
    return connectors


def _connector(where: str, table: object, kinds: tuple[type[Connector], ...]) -> Connector:
    by_tag = {str(kind.__struct_config__.tag): kind for kind in kinds}
    kind = by_tag.get(str(table.get("type"))) if isinstance(table, dict) else None
    if kind is None:
        raise ValueError(f"{where} needs a type, one of: {', '.join(by_tag)}")
    try:
        return msgspec.convert(table, kind)
    except (msgspec.ValidationError, MillweirError) as error:
        keys = ", ".join(kind.__struct_encode_fields__)
        raise ValueError(f"{where}: {error} (its keys are {keys})") from None
