"""The base of every source and sink connector: its keys in the TOML file, and `run`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec


def identity_of(name: str) -> str:
    """A connector's transactional id, and the group that shows a sink's lag."""
    return f"millweir-connector-{name}"


@dataclass
class Context:
    """What a running connector is given, and where it says how it is doing."""

    name: str
    bootstrap: str
    client: Mapping[str, str]
    """Settings for its Kafka clients."""
    directory: Path
    """Where relative paths start: beside the TOML file."""
    stopping: threading.Event = field(default_factory=threading.Event)
    registry: Mapping[str, str] = field(default_factory=dict)
    """Settings for the client of someone else's schema registry."""
    detail: str | None = None
    """None until this run has reported."""
    records: int = 0
    dead_letters: int = 0
    """In all of a sink's runs."""
    topics: tuple[str, ...] = ()
    """Set by a connector that learns its topics' exact names only as it runs."""
    is_failing: bool = False
    """Whether a part of its work fails and is tried again, while the rest goes on."""

    def report(self, detail: str, records: int = 0) -> None:
        """Say what it is doing, and how many more records it has committed."""
        self.detail = detail
        self.records += records


class Connector(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, kw_only=True):
    """A subclass's tag is its `type`, and its fields are its other keys."""

    def topics(self, name: str) -> tuple[str, ...]:
        """Those that it reads or writes, when it runs under this name."""
        raise NotImplementedError

    def run(self, context: Context) -> None:
        """Copy until `context.stopping` is set. After an exception it is run again."""
        raise NotImplementedError
