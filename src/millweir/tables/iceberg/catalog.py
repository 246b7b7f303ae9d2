"""One table's entry in an Iceberg catalog: loading it, making it, and swapping its metadata.

A commit goes straight to the catalog. pyiceberg's transactions would repeat one that conflicts
without asking whether the other writer has brought the same batch.
"""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import requests
from pyiceberg import exceptions
from pyiceberg.catalog import AVAILABLE_CATALOGS, Catalog, CatalogType, infer_catalog_type
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.locations import LocationProvider, SimpleLocationProvider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.table.update import (
    AssertCurrentSchemaId,
    AssertRefSnapshotId,
    AssertTableUUID,
    TableRequirement,
    TableUpdate,
)
from pyiceberg.utils.config import Config
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from millweir.buckets.address import Address, is_remote, parse_address
from millweir.buckets.bucket import BucketError
from millweir.buckets.credentials import Credentials
from millweir.failure import MillweirError, require_extra, suggestion
from millweir.tables.address import TableAddress
from millweir.tables.iceberg.file_io import CLOUDS, SECRET, STORAGE, BucketIO

_TIMEOUT_S = 60
_NAME = re.compile(r"[^./\\?#%\x00-\x1f\x7f]+")  # each part becomes a part of a path and a URL
_IN_A_URL = re.compile(r"://[^/:@]*:(.*)@|(?:password|token|secret)=([^&]*)")
_READ_RETRIES = Retry(
    total=5,
    allowed_methods=["GET", "HEAD"],
    status_forcelist=[429, 500, 502, 503, 504],
    backoff_factor=0.25,
    raise_on_status=False,
)
_NEW_TABLE = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "20",
}
_REFUSALS = (
    exceptions.BadRequestError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.UnauthorizedError,
    exceptions.ValidationError,
    NotImplementedError,
    ValueError,
)


class CatalogError(MillweirError):
    """The catalog failed or did not answer. A commit that ends so may still happen, even later."""


class Conflict(MillweirError):
    """The table has changed since it was loaded."""


@dataclass(frozen=True, repr=False)
class State:
    """A table as it was when it was loaded."""

    name: str
    metadata: TableMetadata
    io: BucketIO
    loaded: Table

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def lineage(self) -> list[Snapshot]:
        """The current snapshot and those of its ancestors that are listed, newest first."""
        return list(ancestors_of(self.metadata.current_snapshot(), self.metadata))

    @property
    def current(self) -> Snapshot | None:
        return self.metadata.current_snapshot()

    @property
    def sequence(self) -> int:
        """The last sequence number that it gave a snapshot. Format version 1 has none."""
        return getattr(self.metadata, "last_sequence_number", 0)

    @property
    def paths(self) -> LocationProvider:
        return SimpleLocationProvider(self.metadata.location, self.metadata.properties)

    @property
    def tag(self) -> str:
        """Starts our files' names. A table that was renamed shares its place with the next."""
        return self.metadata.table_uuid.hex[-8:]

    def snapshots_after(self, sequence: int) -> list[Snapshot] | None:
        """On any branch. None if some have expired."""
        later = [each for each in self.metadata.snapshots if sequence_of(each) > sequence]
        return later if len(later) == self.sequence - sequence else None


def sequence_of(snapshot: Snapshot) -> int:
    return snapshot.sequence_number or 0


def summary_of(snapshot: Snapshot) -> Mapping[str, str]:
    if snapshot.summary is None:
        return {}
    return {"operation": snapshot.summary.operation.value, **snapshot.summary.additional_properties}


class CatalogEntry:
    """It is made on the driver, and takes that machine's configuration and keys to the others."""

    def __init__(self, address: TableAddress) -> None:
        self.name = address.place
        self._identifier = tuple(self.name.split("."))
        if len(self._identifier) < 2 or not all(map(_NAME.fullmatch, self._identifier)):
            raise MillweirError(
                "iceberg: takes a namespace and a table, as in iceberg:shop.orders, without /, \\,"
                " ?, # or %; the options catalog and warehouse say where they are"
            )
        self._catalog_name, properties = _configured(address)
        storage = {cloud: _storage(cloud, address.storage) for cloud in CLOUDS}
        self._properties = properties | {
            "py-io-impl": f"{BucketIO.__module__}.{BucketIO.__name__}",
            STORAGE: json.dumps(storage),
        }

    def __repr__(self) -> str:
        return self.name

    def load(self) -> State | None:
        with self._asking("load") as catalog:
            try:
                table = catalog.load_table(self._identifier)
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                return None
        io = table.io if isinstance(table.io, BucketIO) else BucketIO(table.io.properties)
        return State(self.name, table.metadata, io, table)

    def create(self, schema: Schema, partitions: PartitionSpec) -> State:
        """Or load it, if another task or job is first."""
        try:
            with self._asking("create") as catalog:
                for depth in range(1, len(self._identifier)):
                    # One that may not make namespaces may still make tables, and a race is no harm.
                    with suppress(Exception):
                        catalog.create_namespace(self._identifier[:depth])
                catalog.create_table(
                    self._identifier, schema, partition_spec=partitions, properties={**_NEW_TABLE}
                )
        except MillweirError:
            if state := self.load():
                return state
            raise
        if (state := self.load()) is None:
            raise CatalogError(f"the table {self} was dropped as soon as it was made")
        return state

    def commit(
        self, base: State, updates: Sequence[TableUpdate], more: Sequence[TableRequirement] = ()
    ) -> State:
        """Raises `Conflict` unless the table still has the snapshot and the schema of `base`."""
        requirements = (
            AssertTableUUID(uuid=base.metadata.table_uuid),
            AssertRefSnapshotId(ref="main", snapshot_id=base.current and base.current.snapshot_id),
            AssertCurrentSchemaId(current_schema_id=base.metadata.current_schema_id),
            *more,
        )
        with self._asking("commit to") as catalog:
            after = catalog.commit_table(base.loaded, requirements, tuple(updates)).metadata
        if after.properties.get("write.metadata.delete-after-commit.enabled") != "false":
            before, now = (
                {e.metadata_file for e in m.metadata_log} for m in (base.metadata, after)
            )
            with suppress(BucketError):  # the sweep finds them
                base.io.delete_all(before - now)
        return replace(base, metadata=after)

    @contextmanager
    def _asking(self, verb: str) -> Iterator[Catalog]:
        start = f"cannot {verb} the Iceberg table {self}"
        try:
            yield _catalog(self._catalog_name, json.dumps(self._properties), os.getpid())
        except MillweirError:
            raise
        except exceptions.CommitFailedException:
            raise Conflict(f"{start}: other writers keep changing it first") from None
        except Exception as error:  # each kind of catalog raises what its own client does
            if "No default path is set" in str(error):
                raise MillweirError(
                    f"{start}: its catalog has no warehouse; set the option warehouse to a"
                    " directory, or to a bucket such as s3://lake/warehouse"
                ) from None
            cause = self._scrubbed(str(getattr(error, "orig", error)) or type(error).__name__)
            kind = MillweirError if isinstance(error, _REFUSALS) else CatalogError
            raise kind(f"{start}: its catalog says {' '.join(cause.split())[:500]}") from None

    def _scrubbed(self, message: str) -> str:
        secrets = {form for each in _secrets(self._properties) for form in (each, unquote(each))}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            message = message.replace(secret, "***")
        return message


def _secrets(properties: Mapping[str, Any]) -> Iterator[str]:
    for name, value in properties.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif SECRET.search(name.lower()) or name.lower().startswith("header."):
            yield from (value, re.split("[: ]", value)[-1])
        else:
            yield from (part for found in _IN_A_URL.findall(value) for part in found)


def _storage(cloud: str, given: Mapping[str, str]) -> dict[str, str]:
    start = {"s3": "aws_", "gs": "google_", "az": "azure_"}[cloud]
    own = {name: value for name, value in given.items() if name.startswith(start)}
    with suppress(BucketError):  # It is raised again if the table turns out to be in that cloud.
        return Credentials(Address(cloud, "", ""), own).options()
    return own


def _configured(address: TableAddress) -> tuple[str, dict[str, Any]]:
    """The catalog's name and properties, with local paths that hold in any working directory."""
    config, given = Config(), address.catalog or ""
    name = given or config.get_default_catalog_name()
    properties: dict[str, Any] = dict(config.get_catalog_config(name) or {})
    if ":" in given:
        name, properties = "default", {"uri": given}
    elif not properties:
        known = suggestion(given, config.get_known_catalogs())
        raise MillweirError(
            f"iceberg:{address.place} needs a catalog, and pyiceberg's configuration has none named"
            f" {name}{known or '.'} Set the option catalog to a REST catalog's URL or a"
            " postgresql:// one, or on one machine to sqlite:///lake/catalog.db with the option"
            " warehouse set to lake"
        )
    if address.warehouse:
        properties["warehouse"] = address.warehouse
    uri = re.sub("^postgres(ql)?://", "postgresql+psycopg://", properties.get("uri", ""))
    if uri.startswith("postgresql+psycopg:"):
        require_extra("psycopg", "postgres", "an Iceberg catalog in PostgreSQL")
    if uri.startswith("sqlite:"):
        file, _, query = uri.removeprefix("sqlite:///").partition("?")
        if not uri.startswith("sqlite:///") or file in ("", ":memory:"):
            raise MillweirError("a SQLite catalog is sqlite:///PATH, as in sqlite:///catalog.db")
        uri = f"sqlite:///{Path(file).expanduser().absolute()}?{query or f'timeout={_TIMEOUT_S}'}"
    properties |= {"uri": uri} if uri else {}
    try:
        kind = properties.get("type") or infer_catalog_type(name, properties)
        properties["type"] = CatalogType(kind.lower() if isinstance(kind, str) else kind).value
    except ValueError:
        raise MillweirError(
            "an Iceberg catalog's URL starts with http://, https://, postgresql:// or sqlite:///"
        ) from None
    # A REST catalog's warehouse may be a mere name.
    if properties["type"] == "sql" and (warehouse := properties.get("warehouse")):
        properties["warehouse"] = _warehouse(warehouse)
    return name, properties


def _warehouse(place: str) -> str:
    if is_remote(place):
        parse_address(place, "the option warehouse")
        return place.strip()
    directory = os.path.abspath(Path(place.removeprefix("file:")).expanduser())
    if re.search("[?#%]", directory):
        raise MillweirError(
            f"other engines would read the warehouse {directory} as a URL; choose a directory"
            " without ?, # or % in its path"
        )
    return f"file:///{directory.lstrip('/')}"


@lru_cache(maxsize=16)  # A catalog keeps its connections, which a forked process must not share.
def _catalog(name: str, text: str, process: int) -> Catalog:
    properties = json.loads(text)
    if (kind := CatalogType(properties["type"])) == CatalogType.REST:
        return _RestCatalog(name, **properties)
    if (uri := properties.get("uri", "")).startswith("sqlite:///"):
        Path(uri.removeprefix("sqlite:///")).parent.mkdir(parents=True, exist_ok=True)
    properties.setdefault("pool_pre_ping", "true")
    for _ in range(2):  # Tasks that start together race to make a new SQL catalog's two tables.
        with suppress(Exception):
            return AVAILABLE_CATALOGS[kind](name, properties)
    return AVAILABLE_CATALOGS[kind](name, properties)


class _RestCatalog(RestCatalog):
    def _create_session(self) -> requests.Session:
        """pyiceberg's own would wait for ever, and give up at the first hiccup."""
        session = super()._create_session()
        session.request = partial(session.request, timeout=_TIMEOUT_S)  # type: ignore[method-assign]
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_READ_RETRIES))
        return session
