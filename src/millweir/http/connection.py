"""One HTTP/1.1 connection: h11 parses its requests, and an ASGI application answers each in turn.

Unlike a stock ASGI server, it passes on the client's certificate and makes sure that a refusal
arrives. A socket that is closed with bytes unread is reset, and its client then sees the reset
instead of the response. So what a refused client still sends is read and dropped, for a while.
"""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from email.utils import formatdate
from http import HTTPStatus
from urllib.parse import unquote

import h11
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Scope

from millweir.http.guard import HEAD_TOO_LONG, MAX_HEAD

_log = logging.getLogger(__name__)

TLS = "millweir.tls"
"""The key, in a request's scope, of the `SSLObject`, which has the client's certificate."""

_MAX_UNPARSED = 2 * MAX_HEAD
"""h11 measures only a head that comes in pieces, so `OriginGuard` has the limit that decides."""
_READ_BYTES = 64 << 10
_HEAD_TIMEOUT_S = 20
_KEEP_ALIVE_S = 5
_LINGER_S = 10


class HttpConnection:
    def __init__(
        self, app: ASGIApp, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._app = app
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER, _MAX_UNPARSED)
        self._wants_body = True
        self._responded = asyncio.Event()

    async def serve(self) -> None:
        try:
            with suppress(OSError):  # The client has gone, or its time is up.
                try:
                    while await self._serve_request():
                        await self._await_next_request()
                except h11.RemoteProtocolError as error:
                    await self._refuse(error)
                if self._http.their_state in (h11.SEND_BODY, h11.ERROR):
                    await self._linger()
        except Exception:
            _log.exception("an HTTP request failed")
        finally:
            self._writer.close()

    async def _serve_request(self) -> bool:
        """Whether the connection can take another."""
        async with asyncio.timeout(_HEAD_TIMEOUT_S):
            request = await self._next_event()
        if not isinstance(request, h11.Request):
            return False
        self._wants_body = request.method != b"HEAD"
        await self._app(self._scope(request), self._receive, self._send)
        if self._http.our_state is h11.DONE:
            async with asyncio.timeout(_LINGER_S):
                while self._http.their_state is h11.SEND_BODY:  # What the application left unread.
                    await self._next_event()
        return self._http.our_state is h11.DONE and self._http.their_state is h11.DONE

    async def _await_next_request(self) -> None:
        self._http.start_next_cycle()
        self._wants_body = True
        self._responded.clear()
        if not self._http.trailing_data[0]:
            async with asyncio.timeout(_KEEP_ALIVE_S):
                self._http.receive_data(await self._reader.read(_READ_BYTES))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(_READ_BYTES))
        return event

    def _scope(self, request: h11.Request) -> Scope:
        raw_path, _, query = request.target.partition(b"?")
        about = self._writer.get_extra_info
        peer, own = about("peername"), about("sockname")
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": request.http_version.decode(),
            "scheme": "https" if about("ssl_object") else "http",
            "method": request.method.decode(),
            "path": unquote(raw_path),
            "raw_path": raw_path,
            "query_string": query,
            "headers": list(request.headers),
            # Never from a proxy's header, or a client could choose the host that its ACLs see.
            "client": peer and peer[:2],
            "server": own and own[:2],
            TLS: about("ssl_object"),
        }

    async def _receive(self) -> Message:
        if self._http.their_state is not h11.SEND_BODY:
            await self._responded.wait()
            return {"type": "http.disconnect"}
        try:
            if self._http.they_are_waiting_for_100_continue:
                await self._write(h11.InformationalResponse(status_code=100, headers=[]))
            event = await self._next_event()
        except h11.RemoteProtocolError as error:
            await self._refuse(error)
        except OSError:
            pass
        else:
            body = bytes(event.data) if isinstance(event, h11.Data) else b""
            return {"type": "http.request", "body": body, "more_body": isinstance(event, h11.Data)}
        self._responded.set()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._responded.is_set():
            return  # The body broke off, and the application is answering that.
        if message["type"] == "http.response.start":
            status = HTTPStatus(message["status"])
            headers = [(b"date", formatdate(usegmt=True).encode()), *message["headers"]]
            head = h11.Response(status_code=status.value, reason=status.phrase, headers=headers)
            await self._write(head)
            return
        if self._wants_body:
            await self._write(h11.Data(message.get("body", b"")))
        if not message.get("more_body"):
            await self._write(h11.EndOfMessage())
            self._responded.set()

    async def _write(self, event: h11.Event) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        if data := self._http.send(event):
            self._writer.write(data)
            await self._writer.drain()

    async def _refuse(self, error: h11.RemoteProtocolError) -> None:
        """Answers bytes that are not HTTP, unless a response has already begun."""
        status, text = 400, "the request is not valid HTTP\n"
        if self._http.our_state is h11.IDLE and error.error_status_hint == 431:
            status, text = 431, HEAD_TOO_LONG
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            response = PlainTextResponse(text, status, {"connection": "close"})
            await response({"type": "http"}, self._receive, self._send)

    async def _linger(self) -> None:
        if self._writer.is_closing():
            return
        if self._writer.can_write_eof():
            self._writer.write_eof()
        async with asyncio.timeout(_LINGER_S):
            while await self._reader.read(_READ_BYTES):
                pass
