"""One HTTP connection: what uvicorn's protocol leaves out.

That is the client's certificate, a limit on a silent start, and refusals that arrive. A socket
that is closed with bytes unread is reset, and its client then sees the reset and not the answer.
So a client that is still sending is heard out, for a while.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

import h11
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from millweir.http.guard import HEAD_TOO_LONG, MAX_HEAD
from millweir.http.visitors import CERTIFICATE

MAX_UNPARSED = 2 * MAX_HEAD
"""h11 measures only a head that comes in pieces, so `Guard`'s limit is the one that decides."""

_FIRST_REQUEST_S = 20
_LINGER_S = 10


class _ClosedBy:
    """A transport, with another `close`."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport = transport
        self.close = close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpConnection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._wire = transport
        self._is_lingering = False
        super().connection_made(cast(asyncio.Transport, _ClosedBy(transport, self._close)))
        app, certificate = self.app, transport.get_extra_info("peercert")
        silence = self.loop.call_later(_FIRST_REQUEST_S, transport.close)

        async def with_certificate(scope: Scope, receive: Receive, send: Send) -> None:
            silence.cancel()
            await app({**scope, CERTIFICATE: certificate}, receive, send)

        self.app = with_certificate

    def data_received(self, data: bytes) -> None:
        if not self._is_lingering:
            super().data_received(data)

    def send_400_response(self, msg: str) -> None:
        status, text = HTTPStatus.BAD_REQUEST, "the request is not valid HTTP\n"
        if self.conn.our_state is h11.IDLE and len(self.conn.trailing_data[0]) > MAX_UNPARSED:
            status, text = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LONG
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            headers = [
                ("content-type", "text/plain; charset=utf-8"),
                ("content-length", str(len(text))),
                ("connection", "close"),
            ]
            head = h11.Response(status_code=status, headers=headers, reason=status.phrase)
            self._wire.write(self.conn.send(head) + text.encode())
        self._close()

    def shutdown(self) -> None:
        if self._is_lingering:
            self._wire.close()
        else:
            super().shutdown()

    def _close(self) -> None:
        if self._is_lingering:
            return
        if self._wire.is_closing() or self.conn.their_state not in (h11.SEND_BODY, h11.ERROR):
            self._wire.close()
            return
        self._is_lingering = True
        if self.cycle is not None and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self.flow.resume_reading()
        if self._wire.can_write_eof():
            with suppress(OSError):  # the client has gone
                self._wire.write_eof()
        self.loop.call_later(_LINGER_S, self._wire.close)

    def timeout_keep_alive_handler(self) -> None:
        if not self._is_lingering:
            super().timeout_keep_alive_handler()
