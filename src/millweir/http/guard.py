"""Keeps other sites' pages away from the HTTP port, whether or not it asks for passwords.

DNS rebinding needs a name that the attacker owns, so only addresses and our own names are served.
A cross-site request says so in `Origin` or `Sec-Fetch-Site`, and can't set `X-Millweir` without a
preflight, which is never granted. The schema registry's clients don't send that header, so its
routes take only methods and types of body that need a preflight too. Pages may load and run only
the package's own files.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_HEAD = 64 << 10
"""Generous, since a browser sends the cookies of every other port of the host."""
HEAD_TOO_LONG = f"a request's address and headers hold at most {MAX_HEAD >> 10} KB\n"
REGISTRY_ROOTS = (
    "associations",
    "compatibility",
    "config",
    "contexts",
    "mode",
    "schemas",
    "subjects",
)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]+)?")


class OriginGuard:
    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app = app
        self._names = {"localhost", *(name.lower().removesuffix(".") for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        size = sum(len(name) + len(value) + len(": \r\n") for name, value in scope["headers"])
        if size + len(scope["raw_path"]) + len(scope["query_string"]) > MAX_HEAD:
            return PlainTextResponse(HEAD_TOO_LONG, 431)
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            text = "this host name is not served; add it to the setting http.allowed.hosts\n"
            return PlainTextResponse(text, 421)
        is_read = scope["method"] in ("GET", "HEAD")
        if is_read and scope["path"] == "/":
            return None  # a link from anywhere may open the page, which does nothing by itself
        is_registry = scope["path"].removeprefix("/").partition("/")[0] in REGISTRY_ROOTS
        origin = headers.get("origin")
        if (
            (origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"))
            or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
            or not (is_read or is_registry or "x-millweir" in headers)
        ):
            return PlainTextResponse("requests from other sites are refused\n", 403)
        return None

    def _is_ours(self, host: str) -> bool:
        match = _HOST.fullmatch(host)
        if match is None:
            return False
        name = match[1] or match[2]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return True
