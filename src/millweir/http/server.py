"""Serves HTTP on the node's socket, and ends when nobody has come for a while."""

from __future__ import annotations

import logging
import socket
import time

import uvicorn

from millweir.http.app import application
from millweir.http.connection import MAX_UNPARSED, HttpConnection
from millweir.http.guard import OriginGuard
from millweir.http.monitoring.home import Home
from millweir.server.metadata.settings.monitoring import HTTP_ALLOWED_HOSTS, HTTP_IDLE_MS
from millweir.server.metadata.settings.security import uses_tls
from millweir.server.runtime.companion import Parent
from millweir.server.runtime.logs import start_logging

_MAX_CONNECTIONS = 512


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, guard: OriginGuard, idle_s: float) -> None:
        super().__init__(config)
        self._guard = guard
        self._idle_s = idle_s

    async def on_tick(self, counter: int) -> bool:
        is_idle = time.monotonic() - self._guard.last_request > self._idle_s
        return await super().on_tick(counter) or (is_idle and not self.server_state.connections)


def serve(parent: Parent) -> None:
    briefing = parent.briefing
    home = Home(briefing)
    start_logging(home.settings, home.node_id, "console")
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    names = [briefing.http_host, briefing.advertised[0], socket.gethostname()]
    guard = OriginGuard(application(home, parent), [*names, *home.settings[HTTP_ALLOWED_HOSTS]])
    config = uvicorn.Config(
        guard,
        http=HttpConnection,
        h11_max_incomplete_event_size=MAX_UNPARSED,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,  # or a client could name the host that its ACLs are checked for
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
    )
    config.load()
    if uses_tls(home.settings):
        from millweir.server.runtime.tls import server_context

        config.ssl = server_context(home.settings)
    server = _Server(config, guard, home.settings[HTTP_IDLE_MS] / 1000)
    server.run([socket.socket(fileno=briefing.http_descriptor)])
