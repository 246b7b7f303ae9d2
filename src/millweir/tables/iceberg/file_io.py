"""pyiceberg's `FileIO` on our buckets, so that keys, retries and durability are the same."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

from millweir.buckets.address import is_remote, parse_address
from millweir.buckets.bucket import Bucket, Listed, NoSuchObject
from millweir.buckets.opening import open_bucket
from millweir.tables.data_files import StoredFile

STORAGE = "millweir.storage"
"""The catalog property that has, as JSON, each cloud's options from the driver."""
SECRET = re.compile("key|secret|token|credential|password")

_WHAT = "an Iceberg table's location"
_ROOT = re.compile(r"([^/]*//[^/]*)/?(.*)", re.S)
# For each of a bucket's options, the properties of a catalog or a table that give it.
_PROPERTIES = {
    "s3": {
        "aws_access_key_id": r"(s3|client)\.access-key-id",
        "aws_secret_access_key": r"(s3|client)\.secret-access-key",
        "aws_session_token": r"(s3|client)\.session-token",
        "aws_region": r"(s3|client)\.region",
        "aws_endpoint": r"s3\.endpoint",
    },
    "gs": {"google_bearer_token": r"gcs\.oauth2\.token"},
    "az": {
        "azure_storage_account_name": r"adls\.account-name",
        "azure_storage_account_key": r"adls\.account-key",
        "azure_storage_sas_key": r"adls\.sas-token(\..+)?",
        "azure_storage_client_id": r"adls\.client-id",
        "azure_storage_client_secret": r"adls\.client-secret",
        "azure_storage_tenant_id": r"adls\.tenant-id",
    },
}
CLOUDS = tuple(_PROPERTIES)


class BucketIO(FileIO):
    """Keys that a catalog hands out, or is configured with, come before the driver's own."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__()
        self._buckets: dict[str, Bucket] = {}
        self._options: dict[str, dict[str, str]] = json.loads(properties.get(STORAGE, "{}"))
        for cloud, patterns in _PROPERTIES.items():
            given = {
                option: properties[name]
                for name in sorted(properties)  # so s3. wins over client.
                for option, pattern in patterns.items()
                if re.fullmatch(pattern, name)
            }
            own = self._options.get(cloud, {})
            if any(map(SECRET.search, given)):  # one identity's key with another's token fails
                own = {name: value for name, value in own.items() if not SECRET.search(name)}
            self._options[cloud] = own | given

    def locate(self, location: str) -> tuple[Bucket, str]:
        """A file's bucket and key."""
        root, key, options = "/", os.path.abspath(location.removeprefix("file:")).lstrip("/"), {}
        if is_remote(location) and (url := _ROOT.fullmatch(location)):
            root, key = url.groups()
            options = self._options[parse_address(root, _WHAT).cloud]
        if root not in self._buckets:
            self._buckets[root] = open_bucket(root, _WHAT, options)
        return self._buckets[root], key

    def is_below(self, location: str, directory: str) -> bool:
        """However the two are spelled, such as with s3:// and s3a://."""
        (bucket, key), (home, start) = self.locate(location), self.locate(directory)
        return bucket.url == home.url and key.startswith(f"{start.rstrip('/')}/".lstrip("/"))

    def parquet(self, location: str, size: int) -> StoredFile:
        return StoredFile(*self.locate(location), size)

    def listed(self, directory: str, start: str = "", after: str = "") -> Iterator[Listed]:
        """The files in or below `directory` whose paths begin with `start`, in order.

        It skips those up to `start + after`. Each has its whole location as its key.
        """
        bucket, key = self.locate(directory)
        for each in bucket.list(key, f"{key}/{start}{after}" if start else ""):
            if not each.key.startswith(f"{key}/{start}"):
                return
            yield each._replace(key=directory + each.key.removeprefix(key))

    def delete_all(self, locations: Iterable[str]) -> None:
        for bucket, some in groupby(map(self.locate, sorted(locations)), lambda each: each[0]):
            bucket.delete(key for _, key in some)

    def new_input(self, location: str) -> InputFile:
        return _File(location, *self.locate(location))

    def new_output(self, location: str) -> OutputFile:
        return _File(location, *self.locate(location))

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.delete_all([location if isinstance(location, str) else location.location])


class _File(InputFile, OutputFile):
    """A metadata file. It is read or written in one request, and its name is never used twice."""

    def __init__(self, location: str, bucket: Bucket, key: str) -> None:
        super().__init__(location)
        self._bucket, self._key = bucket, key
        self._size: int | None = None

    def __len__(self) -> int:
        return len(self.open().getvalue()) if self._size is None else self._size

    def exists(self) -> bool:
        return self._bucket.stat(self._key) is not None

    def open(self, seekable: bool = True) -> io.BytesIO:
        if (found := self._bucket.get(self._key)) is None:
            raise NoSuchObject(f"cannot read {self.location}: there is no such object")
        return io.BytesIO(found.data)

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> "_Upload":
        return _Upload(self)

    def put(self, data: bytes) -> None:
        self._bucket.put(self._key, data)
        self._size = len(data)


class _Upload:
    """Not a `BytesIO`, which would be closed, and so stored, when it is collected."""

    def __init__(self, file: _File) -> None:
        self._file = file
        data = io.BytesIO()
        self.write, self.tell, self._written = data.write, data.tell, data.getvalue

    def close(self) -> None:
        self._file.put(self._written())

    def __enter__(self) -> "_Upload":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
