"""Where a query's rows go: a sink's options and columns, or text for a terminal."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StructType
from pyspark.sql.utils import is_remote

from millweir.buckets import address as buckets
from millweir.buckets.opening import open_bucket
from millweir.client.registry import NoRegistry
from millweir.failure import MillweirError
from millweir.formats.registry.framing import Part, subject_for
from millweir.pipelines.options import Options, registry_in
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS
from millweir.pipelines.sql.lake import catalog_options
from millweir.pipelines.sql.meaning import meaning
from millweir.pipelines.sql.usage import quoted
from millweir.tables.kinds import address_forms, is_directory, kind_of

Result: TypeAlias = DataFrame
GONE = "_millweir_gone"
"""A column that is true where the row's key is to be deleted."""

_TIME = "yyyy-MM-dd'T'HH:mm:ss[.SSSSSS]"
JSON_OPTIONS = {
    "ignoreNullFields": "false",
    "timestampFormat": _TIME + "XXX",
    "timestampNTZFormat": _TIME,
}


@dataclass(frozen=True, repr=False)  # An address may hold a password.
class Into:
    address: str
    table: str | None = None
    key: str | None = None
    format: str | None = None
    """Of a topic's values. By default its subject's, or JSON if it has none."""
    partition_by: str | None = None
    replace_where: str | None = None
    iceberg: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind != "topic" and kind_of(self.address) is None:
            raise MillweirError(f"--into takes topic:NAME, {address_forms()}")
        if self.format and self.kind != "topic":
            raise MillweirError("--into-format is for --into topic:NAME")
        is_in_a_lake = is_directory(self.address) or self.kind == "iceberg"
        if not is_in_a_lake and (self.partition_by, self.replace_where) != (None, None):
            raise MillweirError(
                "--partition-by and --replace-where are for Parquet, Delta and Iceberg tables"
            )
        if self.replace_where is not None and not self.replace_where.strip():
            raise MillweirError("--replace-where takes a condition, such as day = '2030-01-31'")
        if is_directory(self.address):  # a wrong address is reported before Spark starts
            open_bucket(self._place, f"--into {self.kind}:DIR")

    @property
    def _place(self) -> str:
        return self.address.partition(":")[2]

    @property
    def mode(self) -> str:
        """Of a query that runs once."""
        return "overwrite" if self.replace_where else "append"

    @property
    def kind(self) -> str:
        return self.address.partition(":")[0]

    @property
    def is_upserted(self) -> bool:
        return bool(self.key) and self.kind != "topic"

    def key_of(self, rows: DataFrame) -> list[str]:
        """As the rows spell their columns."""
        if not self.key:
            return ["_key"] if self.kind == "topic" and "_key" in rows.columns else []
        spelled = {name.lower(): name for name in rows.columns} | {n: n for n in rows.columns}
        found = [spelled.get(name, spelled.get(name.lower(), "")) for name in self.key_names]
        if "" in found:
            raise MillweirError(
                f"--key names {self.key_names[found.index('')]}, and the query has no such column,"
                f" only {', '.join(rows.columns)}"
            )
        return found

    @property
    def key_names(self) -> list[str]:
        return [name.strip() for name in self.key.split(",") if name.strip()] if self.key else []

    def prepared(
        self, rows: DataFrame, client: Mapping[str, str]
    ) -> tuple[DataFrame, dict[str, str]]:
        """The rows as the sink takes them, and its options."""
        if self.kind != "topic":
            options = {
                "into": self.address,
                "table": self.table,
                "key": ",".join(self.key_of(rows)),
                "partitionBy": self.partition_by,
                "replaceWhere": self.replace_where,
                **catalog_options(self.address, self.iceberg),
            }
            options["deleteWhen"] = GONE if GONE in rows.columns else None
            return rows, {name: value for name, value in options.items() if value}
        topic = self._place
        fields = [name for name in rows.columns if name not in (*RECORD_COLUMNS, GONE)]
        if not fields and "_value" not in rows.columns:
            raise MillweirError("the query has no column for a record's value; name one with AS")
        keys = self.key_names or self.key_of(rows)
        if fields and self.format != "json" and (self.format or _is_typed(client, topic, "value")):
            return self._typed(rows, fields, keys, client)
        value = _as_json(fields) if fields else f.col("_value")
        columns = [(f.when(~f.col(GONE), value) if GONE in rows.columns else value).alias("value")]
        if keys:
            columns.append(_as_text(rows, keys).alias("key"))
        return rows.select(columns), {"topic": topic}

    def _typed(
        self, rows: DataFrame, fields: list[str], keys: list[str], client: Mapping[str, str]
    ) -> tuple[DataFrame, dict[str, str]]:
        topic, columns = self._place, [f.col(quoted(name)) for name in fields]
        options = {"topic": topic, "valueFormat": "registry"}
        if GONE in rows.columns:
            columns.append(f.col(GONE).alias("_deleted"))
        if self.format:
            options["schemaType"] = self.format.removesuffix("-schema")
        if keys and (len(keys) > 1 or _is_struct(rows, keys) or _is_typed(client, topic, "key")):
            options["keyFormat"] = "registry"
            is_whole = keys == ["_key"] or _is_struct(rows, keys)
            key = f.col(quoted(keys[0])) if is_whole else f.struct(*map(quoted, keys))
            columns.append(key.alias("_key"))
        elif keys:
            columns.append(_as_text(rows, keys).alias("_key"))
        return rows.select(columns), options

    def checkpoint_for(self, query: str, cluster: str = "", latest: Collection[str] = ()) -> Path:
        """The same query finds it again. A local directory's goes when the directory does.

        Release 0.1 named it by the query's exact text. Such a one gets its new name as a link.
        """
        place = self._checkpoint_named(self.key_names, query_name(query, latest), cluster)
        by_text = self._checkpoint_named(self.key, query, cluster)
        if by_text.exists() and not place.exists():
            place.unlink(missing_ok=True)
            place.symlink_to(by_text.name)
        return place.resolve() if place.exists() else place

    def bucket_checkpoint_for(
        self, query: str, cluster: str, latest: Collection[str]
    ) -> str | None:
        """A URL inside the table, where any machine finds it, if the table is in a bucket."""
        if not (is_directory(self.address) and buckets.is_remote(self._place)):
            return None
        name = hashlib.sha256(repr((self.key_names, query_name(query, latest), cluster)).encode())
        table = buckets.parse_address(self._place, "--into")
        return f"{table}/_millweir/checkpoints/{name.hexdigest()[:16]}"

    def _checkpoint_named(self, key: object, *what: str) -> Path:
        name = hashlib.sha256(repr((self.table, key, what)).encode())
        if is_directory(self.address) and not buckets.is_remote(self._place):
            home = Path(self._place.removeprefix("file://"), "_millweir")
        else:
            name.update(self.address.encode())
            name.update(catalog_options(self.address, self.iceberg).get("catalog", "").encode())
            home = state_home()
        return (home / "checkpoints" / name.hexdigest()[:16]).expanduser().absolute()


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "millweir").expanduser()


def runs_here(spark: SparkSession) -> bool:
    """Whether all its tasks run on this machine, as this user."""
    return not is_remote() and (spark.sparkContext.master or "").startswith("local")


def query_name(query: str, latest: Collection[str], from_end: bool = False) -> str:
    return hashlib.sha256(repr((meaning(query), sorted(latest), from_end)).encode()).hexdigest()


def json_lines(rows: DataFrame) -> Iterator[str]:
    numbered = rows.toDF(*map(str, range(len(rows.columns))))  # names may repeat
    named = (f.col(str(number)).alias(name) for number, name in enumerate(rows.columns))
    for row in numbered.select(f.to_json(f.struct(*named), JSON_OPTIONS)).toLocalIterator():
        yield row[0]


def text_rows(rows: DataFrame) -> Iterator[tuple[str | None, ...]]:
    numbered = rows.toDF(*map(str, range(len(rows.columns))))
    texts = (f.col(name).cast("string").cast("binary") for name in numbered.columns)
    for row in numbered.select(*texts).toLocalIterator():
        yield tuple(None if cell is None else cell.decode(errors="replace") for cell in row)


def _as_json(names: list[str]) -> Column:
    return f.to_json(f.struct(*map(quoted, names)), JSON_OPTIONS)


def _as_text(rows: DataFrame, keys: list[str]) -> Column:
    if len(keys) > 1:
        return _as_json(keys)
    key = f.col(quoted(keys[0]))
    return (
        f.to_json(key, JSON_OPTIONS)
        if keys == ["_key"] and _is_struct(rows, keys)
        else key.cast("string")
    )


def _is_struct(rows: DataFrame, keys: list[str]) -> bool:
    kinds = [each.dataType for each in rows.select(*map(quoted, keys)).schema]
    return len(kinds) == 1 and isinstance(kinds[0], StructType)


def _is_typed(client: Mapping[str, str], topic: str, part: Part) -> bool:
    try:
        return bool(registry_in(Options(client)).versions(subject_for(topic, part)))
    except NoRegistry:
        return False
