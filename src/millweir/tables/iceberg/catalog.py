"""One table's entry in an Iceberg catalog: loading it, making it, and swapping its metadata.

A commit goes straight to the catalog. pyiceberg's transactions would repeat one that conflicts
without asking whether the other writer has brought the same batch.
"""

# mypy knows the fields of pyiceberg's models only by their names in JSON.
# mypy: disable-error-code="call-arg"

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial

import requests
from pyiceberg import exceptions
from pyiceberg.catalog import AVAILABLE_CATALOGS, Catalog, CatalogType
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.update import (
    AssertCurrentSchemaId,
    AssertRefSnapshotId,
    AssertTableUUID,
    TableRequirement,
    TableUpdate,
)
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from millweir.buckets.bucket import BucketError
from millweir.failure import MillweirError, suggestion
from millweir.tables.address import TableAddress
from millweir.tables.iceberg.configuration import TIMEOUT_S, configured, scrubbed, sqlite_file
from millweir.tables.iceberg.file_io import BucketIO
from millweir.tables.iceberg.lease import take_lease
from millweir.tables.iceberg.state import State

_NAME = re.compile(r"[^./\\?#%\x00-\x1f\x7f]+")  # each part becomes a part of a path and a URL
_READ_RETRIES = Retry(
    total=5,
    allowed_methods=["GET", "HEAD"],
    status_forcelist=[429, 500, 502, 503, 504],
    backoff_factor=0.25,
    raise_on_status=False,
)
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


class _Refused(MillweirError):
    """The catalog, or its client, found the request wrong."""


class Conflict(MillweirError):
    """The table has changed since it was loaded."""


class CatalogEntry:
    """A table's name in a catalog. Pickled, it has the driver's configuration and keys."""

    def __init__(self, address: TableAddress) -> None:
        self.name = address.place
        self._identifier = tuple(self.name.split("."))
        if len(self._identifier) < 2 or not all(map(_NAME.fullmatch, self._identifier)):
            raise MillweirError(
                "iceberg: takes a namespace and a table, as in iceberg:shop.orders, without /, \\,"
                " ?, # or %; the options catalog and warehouse say where they are"
            )
        self._catalog_name, self._properties = configured(address)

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

    def existing(self) -> State:
        """For a reader, which must not make the SQLite catalog that a mistyped path names."""
        if (file := sqlite_file(self._properties)) and not file.exists():
            raise MillweirError(
                f"there is no Iceberg table {self}, since there is no catalog at {file}; sqlite:"
                " takes three slashes before a relative path, and four with an absolute one"
            )
        if state := self.load():
            return state
        others = []
        with suppress(MillweirError), self._asking("list") as catalog:
            others = [".".join(each) for each in catalog.list_tables(self._identifier[:-1])]
        raise MillweirError(
            f"there is no Iceberg table {self} in its catalog{suggestion(self.name, others)}"
        )

    def reloaded(self, table: State) -> Iterator[State]:
        """The same table, loaded anew for each of a few tries."""
        for _ in range(3):
            if (now := self.load()) is None or now.tag != table.tag or now.current is None:
                raise MillweirError(f"the table {self} was dropped")
            yield now

    def create(
        self, schema: Schema, partitions: PartitionSpec, properties: dict[str, str]
    ) -> State:
        """Makes the table, or loads it if another task or job has just made it."""
        try:
            with self._asking("create") as catalog:
                for depth in range(1, len(self._identifier)):
                    # One that may not make namespaces may still make tables, and a race is no harm.
                    with suppress(Exception):
                        catalog.create_namespace(self._identifier[:depth])
                catalog.create_table(
                    self._identifier, schema, partition_spec=partitions, properties=properties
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
        # After any other failure the request may still be under way, so the lease must run out.
        release = take_lease(base)
        try:
            with self._asking("commit to") as catalog:
                after = catalog.commit_table(base.loaded, requirements, tuple(updates)).metadata
        except (Conflict, _Refused) as error:
            release()
            # A commit to another branch meets the requirements, but takes our sequence number.
            if (
                isinstance(error, _Refused)
                and (now := self.load())
                and now.sequence > base.sequence
            ):
                raise Conflict(str(error)) from None
            raise
        release()
        if base.deletes_old_metadata:
            before, kept = (
                {e.metadata_file for e in m.metadata_log} for m in (base.metadata, after)
            )
            with suppress(BucketError):  # the sweep finds them
                base.io.delete_all(before - kept)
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
            cause = scrubbed(
                str(getattr(error, "orig", error)) or type(error).__name__, self._properties
            )
            kind = _Refused if isinstance(error, _REFUSALS) else CatalogError
            raise kind(f"{start}: its catalog says {' '.join(cause.split())[:500]}") from None


@lru_cache(maxsize=16)  # A catalog keeps its connections, which a forked process must not share.
def _catalog(name: str, text: str, process: int) -> Catalog:
    properties = json.loads(text)
    if (kind := CatalogType(properties["type"])) == CatalogType.REST:
        return _RestCatalog(name, **properties)
    if file := sqlite_file(properties):
        file.parent.mkdir(parents=True, exist_ok=True)
    properties.setdefault("pool_pre_ping", "true")
    for _ in range(2):  # Tasks that start together race to make a new SQL catalog's two tables.
        with suppress(Exception):
            return AVAILABLE_CATALOGS[kind](name, properties)
    return AVAILABLE_CATALOGS[kind](name, properties)


class _RestCatalog(RestCatalog):
    def _create_session(self) -> requests.Session:
        """pyiceberg's own would wait for ever, and give up at the first hiccup."""
        session = super()._create_session()
        session.request = partial(session.request, timeout=TIMEOUT_S)  # type: ignore[method-assign]
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_READ_RETRIES))
        return session
