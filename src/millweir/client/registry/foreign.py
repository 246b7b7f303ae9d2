"""Reaches someone else's registry by its URL, with the settings of Confluent's clients."""

from __future__ import annotations

import base64
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from millweir.client.errors import NotSignedIn, Unreachable
from millweir.failure import MillweirError
from millweir.security.client_settings import Security, Tls

if TYPE_CHECKING:
    import httpx

PREFIX = "schema.registry."
"""May stand before each setting's name, as it does among a Java client's."""
MAX_ANSWER_BYTES = 64 << 20
_USER_INFO, _TOKEN = "basic.auth.user.info", "bearer.auth.token"
_IMPLIED = ("basic.auth.credentials.source", "bearer.auth.credentials.source")
_CONNECT_S, _ANSWER_S = 5.0, 30.0
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


def is_registry_setting(name: str) -> bool:
    """Among a Kafka client's settings."""
    return name.startswith((PREFIX, "basic.auth.", "bearer.auth."))


class ForeignRegistry:
    def __init__(self, urls: str, settings: Mapping[str, Any]) -> None:
        values = {name.removeprefix(PREFIX): str(value) for name, value in settings.items()}
        for name in values:
            if name not in (_USER_INFO, _TOKEN, *_IMPLIED) and not _is_tls(name):
                raise MillweirError(
                    f"a schema registry's client has no setting {name}; it takes {_USER_INFO}, "
                    f"{_TOKEN} and those that start with ssl."
                )
        tls = {name: value for name, value in values.items() if _is_tls(name)}
        self._tls = Security.of({"security.protocol": "SSL", **tls}).tls or Tls()
        self._nodes = [_node(url.strip(), values) for url in urls.strip(", ").split(",")]
        self._http: httpx.Client | None = None

    def __str__(self) -> str:
        return f"the schema registry at {self._nodes[0][0]}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_http": None}

    def send(self, method: str, target: str, body: bytes) -> tuple[int, bytes]:
        import ssl

        import httpx

        from millweir.security.tls import cause_of, client_context

        if self._http is None:
            timeout = httpx.Timeout(_ANSWER_S, connect=_CONNECT_S)
            self._http = httpx.Client(verify=client_context(self._tls), timeout=timeout)
            weakref.finalize(self, self._http.close)
        url, proof = self._nodes[0]
        headers = {"accept": f"{_MEDIA_TYPE}, application/json", "content-type": _MEDIA_TYPE}
        if proof:
            headers["authorization"] = proof
        answer = bytearray()
        try:
            with self._http.stream(method, url + target, content=body, headers=headers) as response:
                for chunk in response.iter_bytes():
                    answer += chunk
                    if len(answer) > MAX_ANSWER_BYTES:
                        raise MillweirError(f"{self} sent over {MAX_ANSWER_BYTES >> 20} MiB")
        except httpx.InvalidURL as error:
            raise MillweirError(f"cannot ask {self}: {error}") from None
        except httpx.HTTPError as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, ssl.SSLError):
                cause = cause.__cause__ or cause.__context__
            if cause is not None and not isinstance(cause, ssl.SSLEOFError):
                raise NotSignedIn(
                    f"TLS with {self} failed: {cause_of(cause)}; see {PREFIX}ssl.ca.location and "
                    f"{PREFIX}ssl.certificate.location"
                ) from None
            raise Unreachable(str(error).lower() or "no answer came") from None
        return response.status_code, bytes(answer)

    def move_on(self) -> None:
        self._nodes = [*self._nodes[1:], self._nodes[0]]

    def close(self) -> None:
        if self._http is not None:
            self._http.close()
            self._http = None


def _is_tls(name: str) -> bool:
    return name.startswith(("ssl.", "enable.ssl."))


def _node(url: str, settings: Mapping[str, str]) -> tuple[str, str]:
    """The address without any password, and the header that signs in there.

    No error quotes the URL: where it is malformed, there is no telling which part is a password.
    """
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.path or parts.query or parts.fragment:
        raise MillweirError(
            "a schema registry's URL is written as http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], "
            "with %-escapes for the signs in a password"
        )
    in_url, _, host = parts.netloc.rpartition("@")
    address = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
    if token := settings.get(_TOKEN, "").strip():
        if not token.isascii() or not token.isprintable():
            raise MillweirError(f"{_TOKEN} has a character that no token has")
        return address, f"Bearer {token}"
    user_info = unquote(in_url) or settings.get(_USER_INFO, "")
    return address, user_info and f"Basic {base64.b64encode(user_info.encode()).decode()}"
