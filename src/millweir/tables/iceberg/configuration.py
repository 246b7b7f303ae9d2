"""The properties with which pyiceberg opens a catalog, and the secrets among them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyiceberg.catalog import CatalogType, infer_catalog_type
from pyiceberg.utils.config import Config

from millweir.buckets.address import Address, is_remote, parse_address
from millweir.buckets.bucket import BucketError
from millweir.buckets.credentials import Credentials
from millweir.failure import MillweirError, require_extra, suggestion
from millweir.paths import local_path
from millweir.tables.address import TableAddress
from millweir.tables.iceberg.file_io import CLOUDS, SECRET, STORAGE, BucketIO

TIMEOUT_S = 60
_IN_A_URL = re.compile(r"://[^/:@]*:(.*)@|(?:password|token|secret)=([^&]*)")


def configured(address: TableAddress) -> tuple[str, dict[str, Any]]:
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
        if re.match("[^@?]*@[^@?]*@", uri):  # SQLAlchemy would look up a part of it as the host
            raise MillweirError("write @ as %40 in the user and password of a catalog's URL")
        require_extra("psycopg", "postgres", "an Iceberg catalog in PostgreSQL")
    if uri.startswith("sqlite:"):
        file, _, query = uri.removeprefix("sqlite:///").partition("?")
        if not uri.startswith("sqlite:///") or file in ("", ":memory:"):
            raise MillweirError("a SQLite catalog is sqlite:///PATH, as in sqlite:///catalog.db")
        uri = f"sqlite:///{Path(file).expanduser().absolute()}?{query or f'timeout={TIMEOUT_S}'}"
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
    return name, properties | {
        "py-io-impl": f"{BucketIO.__module__}.{BucketIO.__name__}",
        STORAGE: json.dumps({cloud: _storage(cloud, address.storage) for cloud in CLOUDS}),
    }


def sqlite_file(properties: Mapping[str, Any]) -> Path | None:
    uri = properties.get("uri", "").partition("?")[0]
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def _warehouse(place: str) -> str:
    if is_remote(place):
        parse_address(place, "the option warehouse")
        return place.strip()
    directory = os.path.abspath(local_path(place.removeprefix("file:"), "the option warehouse"))
    if re.search("[?#%]", directory):
        raise MillweirError(
            f"other engines would read the warehouse {directory} as a URL; choose a directory"
            " without ?, # or % in its path"
        )
    return f"file:///{directory.lstrip('/')}"


def _storage(cloud: str, given: Mapping[str, str]) -> dict[str, str]:
    start = {"s3": "aws_", "gs": "google_", "az": "azure_"}[cloud]
    own = {name: value for name, value in given.items() if name.startswith(start)}
    with suppress(BucketError):  # It is raised again if the table turns out to be in that cloud.
        return Credentials(Address(cloud, "", ""), own).options()
    return own


def scrubbed(message: str, properties: Mapping[str, Any]) -> str:
    secrets = {form for each in _secrets(properties) for form in (each, unquote(each))}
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
