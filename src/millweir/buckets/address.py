"""The URL of a place in an object store."""

import re
from typing import NamedTuple

from millweir.failure import MillweirError

FORMS = "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIRECTORY"

_CLOUDS = {"s3": "s3", "s3a": "s3", "gs": "gs", "az": "az", "abfs": "az", "abfss": "az"}
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<host>[^/]*)/?(?P<prefix>.*)", re.S)
_ONE_SLASH = re.compile(f"({'|'.join(_CLOUDS)}):/(?!/)", re.I)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_HADOOPS_AZURE = re.compile(r"(?P<container>[\w-]+)@(?P<account>\w+)\.dfs\.core\.windows\.net")
# Libraries disagree on whether these are text or a URL's syntax, and a query may be a secret.
_AMBIGUOUS = re.compile(r"[?#%\\\x00-\x1f\x7f]")


class Address(NamedTuple):
    cloud: str
    """s3, gs or az."""
    bucket: str
    prefix: str
    account: str = ""
    """Azure's storage account, if the URL names it."""

    def __str__(self) -> str:
        root = f"{self.cloud}://{self.bucket}"
        if self.account:
            root = f"abfss://{self.bucket}@{self.account}.dfs.core.windows.net"
        return f"{root}/{self.prefix}".rstrip("/")


def is_remote(place: str) -> bool:
    """Whether it is a URL other than file://, or is meant for one."""
    if url := _URL.fullmatch(place.strip()):
        return url["scheme"].lower() != "file"
    return _ONE_SLASH.match(place.strip()) is not None


def parse_address(place: str, what: str) -> Address:
    """`what` names the flag, option or key. No message repeats the URL, which may hold a secret."""
    if start := _ONE_SLASH.match(place.strip()):
        raise MillweirError(
            f"{what} takes two slashes after {start[1]}:, and has one; keep a URL out of Python's"
            " Path, which drops the other"
        )
    url = _URL.fullmatch(place.strip())
    if url is None or (cloud := _CLOUDS.get(url["scheme"].lower())) is None:
        raise MillweirError(f"{what} takes a directory, {FORMS}")
    bucket, account, prefix = url["host"], "", url["prefix"].rstrip("/")
    if cloud == "az" and (named := _HADOOPS_AZURE.fullmatch(bucket)):
        bucket, account = named.groups()
    if not _BUCKET.fullmatch(bucket) or _AMBIGUOUS.search(prefix):
        raise MillweirError(
            f"{what} takes a bucket's name and a path without ?, #, % or \\, as in"
            f" {cloud}://lake/orders; keys and an endpoint go in the environment"
        )
    if prefix and {"", ".", ".."} & set(prefix.split("/")):
        raise MillweirError(f"the path in {what} has an empty part, or . or ..; leave that out")
    return Address(cloud, bucket, prefix, account)
