"""A type of sink connector for each kind of table, with the keys that say where the table is."""

from pathlib import Path
from typing import Annotated, cast

import msgspec

from millweir.connectors.connector import Connector, Context
from millweir.connectors.sinks.run import copy
from millweir.connectors.sinks.settings import SinkSettings
from millweir.paths import local_path
from millweir.tables.kinds import TABLE_KINDS, TableKind


class _SinkConnector(SinkSettings, kw_only=True):
    def run(self, context: Context) -> None:
        copy(self, context)


class _InDirectory(_SinkConnector, kw_only=True):
    path: str

    def __post_init__(self) -> None:
        super().__post_init__()
        local_path(self.path, "path")

    def destination(self, directory: Path) -> tuple[str, str | None]:
        return f"{self.__struct_config__.tag}:{directory / Path(self.path).expanduser()}", None


class _InDatabase(_SinkConnector, kw_only=True):
    url: str
    table: str

    def destination(self, directory: Path) -> tuple[str, str | None]:
        return self.url, self.table


def sink_connectors() -> tuple[type[Connector], ...]:
    return tuple(_connector(name, kind) for name, kind in TABLE_KINDS.items())


def _connector(name: str, kind: TableKind) -> type[Connector]:
    url = Annotated[str, msgspec.Meta(pattern=f"^({'|'.join(kind.schemes)})://")]
    base, fields = (_InDatabase, [("url", url)]) if kind.schemes else (_InDirectory, [])
    made = msgspec.defstruct(f"{kind.title}Sink", fields, bases=(base,), tag=name, kw_only=True)
    return cast(type[Connector], made)
