"""A bucket of S3, GCS or Azure, through obstore, which repeats a failed request for a while."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import AzureStore, GCSStore, S3Store

from millweir.buckets.address import Address
from millweir.buckets.bucket import BucketError, Data, Listed, NoSuchObject, Versioned
from millweir.buckets.credentials import Credentials

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode, PutResult

Store = S3Store | GCSStore | AzureStore

_STORES: dict[str, Any] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_STORES_CODE = re.compile(r"<Code>(\w+)</Code>")
_STORES_MESSAGE = re.compile(r"<Message>(.+?)</Message>")
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_REQUEST = re.compile(r"Error performing \w+ (https?://[^/\s]+)\S* in [^-]*- (.*)")
_SYSTEMS_CAUSE = re.compile(r'(?:message|error): "([^"]+)"')
_TLS = re.compile(r"InvalidMessage|InvalidCertificate|AlertReceived")


class CloudBucket:
    def __init__(
        self, address: Address, options: Mapping[str, str], patience_s: float, reads_back: bool
    ) -> None:
        self.address = address
        self.credentials = Credentials(address, options)
        self._patience_s = patience_s
        is_unsigned = reads_back and address.cloud == "s3"
        self._for_puts = {"aws_unsigned_payload": "true"} if is_unsigned else {}

    def __repr__(self) -> str:
        return self.url

    @property
    def url(self) -> str:
        return str(self.address)

    def get(self, key: str) -> Versioned | None:
        try:
            with self._asking("read", key) as store:
                found = store.get(key)
                version = _version(found.meta)
                return Versioned(bytes(found.bytes()), version)
        except NoSuchObject:
            return None

    def read(self, key: str, start: int, size: int) -> memoryview:
        if not size:
            return memoryview(b"")
        with self._asking("read", key) as store:
            return memoryview(store.get_range(key, start=start, length=size))

    def stat(self, key: str) -> Listed | None:
        try:
            with self._asking("read", key) as store:
                return _listed(store.head(key))._replace(key=key)
        except NoSuchObject:
            return None

    def put(self, key: str, data: Data) -> None:
        with self._asking("write", key, self._for_puts) as store:
            store.put(key, data, use_multipart=False)

    def swap(self, key: str, data: Data, expected: str | None) -> str | None:
        mode: PutMode = "create"
        if expected is not None:
            tag, _, generation = expected.partition(" ")
            mode = {"e_tag": tag, "version": generation} if generation else {"e_tag": tag}
        with self._asking("write", key) as store:
            try:
                return _version(store.put(key, data, mode=mode))
            except (AlreadyExistsError, PreconditionError):
                pass
        # A request that was repeated for want of a reply is refused because of its first try.
        found = self.get(key)
        return found.version if found and found.data == data else None

    def list(self, directory: str = "", after: str = "") -> Iterator[Listed]:
        with self._asking("list", directory) as store:
            for page in store.list(directory or None, offset=after or None, chunk_size=1000):
                # Azurite ignores the offset.
                yield from (each for each in map(_listed, page) if each.key > after)

    def objects(self, directory: str = "") -> Iterator[Listed]:
        with self._asking("list", directory) as store:
            found = store.list_with_delimiter(directory or None)["objects"]
        return iter(sorted(map(_listed, found)))

    def copy(self, key: str, to: str) -> None:
        try:
            with self._asking("copy", key) as store:
                store.copy(key, to)
        except BucketError as error:
            if "400 Bad Request" in str(error) and self.stat(key) is None:  # SeaweedFS's answer
                raise NoSuchObject(f"cannot copy {self}/{key}: there is no such object") from None
            raise

    def move(self, key: str, to: str) -> None:
        self.copy(key, to)
        self.delete([key])

    def directories(self, directory: str = "") -> Iterator[str]:
        with self._asking("list", directory) as store:
            found = store.list_with_delimiter(directory or None)["common_prefixes"]
        return (path.rpartition("/")[2] for path in found)

    def delete(self, keys: Iterable[str]) -> None:
        keys = [*keys]
        if not keys:
            return
        try:
            with self._asking("delete", keys[0]) as store:
                store.delete(keys)
        except NoSuchObject:  # GCS and Azure stop at the first that is missing
            for key in keys if len(keys) > 1 else ():
                self.delete([key])

    @contextmanager
    def _asking(self, verb: str, key: str, more: Mapping[str, str] = {}) -> Iterator[Store]:
        options = (*self.credentials.options().items(), *more.items())
        try:
            yield _store(self.address, options, self._patience_s)
        except (BaseError, OSError, ValueError) as error:
            text, _, details = self.credentials.scrubbed(str(error)).partition("\n\nDebug source")
            start = f"cannot {verb} {self.url}/{key}".rstrip("/")
            if _NO_BUCKET.search(text):
                raise BucketError(f"{start}: there is no bucket {self.address.bucket}") from None
            if isinstance(error, FileNotFoundError):
                raise NoSuchObject(f"{start}: there is no such object") from None
            if isinstance(error, PermissionDeniedError | UnauthenticatedError):
                code = "".join(f" ({each})" for each in _STORES_CODE.findall(text))
                text = f"the store refuses these credentials{code}; check the keys and their rights"
            raise BucketError(f"{start}: {_cause(' '.join(text.split()), details)}") from None


def _cause(text: str, details: str) -> str:
    """obstore's text is mostly its retries, and says why a connection failed only in `details`."""
    if (request := _REQUEST.search(text)) is None:
        return text
    endpoint, outcome = request.groups()
    if not outcome.startswith("HTTP error"):
        answer = outcome.removeprefix("Server returned non-2xx status code: ")
        if code := _STORES_CODE.search(answer):
            said = "".join(f": {each}" for each in _STORES_MESSAGE.findall(answer))
            answer = f"{answer.partition(':')[0]} ({code[1]}{said})"
        return f"{endpoint} answers {answer}"
    if tls := _TLS.search(details):
        return f"TLS with {endpoint} fails ({tls[0]}); check its scheme and its certificate"
    why = "it timed out" if "TimedOut" in details else "the connection was lost"
    why = next(iter(_SYSTEMS_CAUSE.findall(details)), why)
    return f"no answer from {endpoint} ({why}); check the endpoint and the network"


@lru_cache(maxsize=32)  # A store keeps its connections open.
def _store(address: Address, options: tuple[tuple[str, str], ...], patience_s: float) -> Store:
    config = dict(options)
    client = {"allow_http": allows_http(config), "timeout": "10m", "read_timeout": "60s"}
    retries = {
        "max_retries": 100,
        "retry_timeout": timedelta(seconds=patience_s),
        "backoff": {
            "init_backoff": timedelta(milliseconds=50),
            "max_backoff": timedelta(seconds=2),
            "base": 2,
        },
    }
    store: Store = _STORES[address.cloud](
        address.bucket,
        prefix=address.prefix or None,
        config=config,
        client_options=client,
        retry_config=retries,
        credential_provider=_aws_keys(config),
    )
    return store


def _aws_keys(options: Mapping[str, str]) -> Callable[[], object] | None:
    """As options alone, they would be sent with any session token in this machine's environment."""
    if not {"aws_access_key_id", "aws_secret_access_key"} <= options.keys():
        return None
    return lambda: {
        "access_key_id": options["aws_access_key_id"],
        "secret_access_key": options["aws_secret_access_key"],
        "token": options.get("aws_session_token"),
        "expires_at": None,
    }


def allows_http(options: Mapping[str, str]) -> bool:
    """An endpoint that a person spelled with http:// needs no second setting."""
    return any(value.startswith("http://") for name, value in options.items() if "endpoint" in name)


def _version(of: "ObjectMeta | PutResult") -> str:
    """GCS compares an object's generation, and the others its tag."""
    return f"{of['e_tag']} {of['version'] or ''}"


def _listed(meta: "ObjectMeta") -> Listed:
    return Listed(meta["path"], meta["size"], int(meta["last_modified"].timestamp() * 1000))
