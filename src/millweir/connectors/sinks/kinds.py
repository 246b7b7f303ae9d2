"""A type of sink connector for each kind of table, with the keys that say where the table is."""

import dataclasses
from pathlib import Path
from typing import Annotated, ClassVar

import msgspec

from millweir.buckets.address import is_remote, parse_address
from millweir.connectors.connector import Connector, Context
from millweir.connectors.sinks.pattern import copy_matching
from millweir.connectors.sinks.run import copy
from millweir.connectors.sinks.settings import SinkSettings
from millweir.paths import local_path
from millweir.tables.address import TableAddress
from millweir.tables.spec import TableSpec

_DAY_MS = 86_400_000
_SQLITE = "sqlite:///"


class _Sink(SinkSettings, kw_only=True):
    def run(self, context: Context) -> None:
        (copy if self.topic_pattern is None else copy_matching)(self, context)


class _LakeSink(_Sink, kw_only=True):
    partition_by: tuple[str, ...] = ()
    keep_snapshots_days: Annotated[float, msgspec.Meta(ge=0, le=36_500)] | None = None

    def with_table_settings(self, spec: TableSpec) -> TableSpec:
        days = self.keep_snapshots_days
        keep_ms = None if days is None else round(days * _DAY_MS)
        return dataclasses.replace(spec, partition_by=self.partition_by, keep_snapshots_ms=keep_ms)


class _PathSink(_LakeSink, kw_only=True):
    PLACE: ClassVar[str] = "path"
    path: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _place(self.path, "path", Path())

    @property
    def is_in_a_bucket(self) -> bool:
        return is_remote(self.path)

    def address(self, directory: Path) -> TableAddress:
        return TableAddress(f"{self.__struct_config__.tag}:{_place(self.path, 'path', directory)}")


class ParquetSink(_PathSink, tag="parquet", kw_only=True):
    join_small_files: bool | None = None

    def with_table_settings(self, spec: TableSpec) -> TableSpec:
        spec = super().with_table_settings(spec)
        return dataclasses.replace(spec, joins_files=self.join_small_files)


class DeltaSink(_PathSink, tag="delta", kw_only=True):
    pass


class IcebergSink(_LakeSink, tag="iceberg", kw_only=True):
    table: str
    catalog: str | None = None
    """A URL, or a name in pyiceberg's configuration."""
    warehouse: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if "." not in self.table:
            raise ValueError("table takes a namespace and a name, as in shop.orders")
        self.address(Path())

    @property
    def is_in_a_bucket(self) -> bool:
        """A catalog that chooses the place is taken to choose a bucket."""
        return not self._has_own_warehouse or is_remote(self.warehouse or "")

    def address(self, directory: Path) -> TableAddress:
        catalog, warehouse = self.catalog, self.warehouse
        if catalog and (file := catalog.removeprefix(_SQLITE)) not in (catalog, "", ":memory:"):
            catalog = f"{_SQLITE}{directory / Path(file).expanduser()}"
        if warehouse and self._has_own_warehouse:
            warehouse = _place(warehouse, "warehouse", directory)
        return TableAddress(f"iceberg:{self.table}", catalog=catalog, warehouse=warehouse)

    @property
    def _has_own_warehouse(self) -> bool:
        """Whether `warehouse` is a place. To a REST catalog it may be a mere name."""
        is_sql = (self.catalog or "").startswith(("sqlite:", "postgres:", "postgresql"))
        return self.warehouse is not None and (is_sql or self.warehouse.startswith((".", "/")))


class PostgresSink(_Sink, tag="postgres", kw_only=True):
    url: Annotated[str, msgspec.Meta(pattern="^(postgresql|postgres)://")]
    table: str

    def address(self, directory: Path) -> TableAddress:
        return TableAddress(self.url, self.table)


def sink_connectors() -> tuple[type[Connector], ...]:
    return ParquetSink, DeltaSink, IcebergSink, PostgresSink


def _place(text: str, key: str, directory: Path) -> str:
    """A bucket's URL, or a path that starts in `directory`."""
    if is_remote(text):
        return str(parse_address(text, key))
    return text if text.startswith("file:///") else str(directory / local_path(text, key))
