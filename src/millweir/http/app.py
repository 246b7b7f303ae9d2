"""The routes. `/`, `/metrics`, `/healthz` and `/readyz` are public; `/api` is the page's own."""

from __future__ import annotations

import asyncio
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from millweir.client.cluster import Cluster
from millweir.client.errors import NoSuchPartition, NotSignedIn, Refused, Unreachable
from millweir.failure import MillweirError
from millweir.http.console import browsing, connectors, dead_letters, groups, overview, topics
from millweir.http.monitoring import metrics
from millweir.http.monitoring.home import Home
from millweir.http.monitoring.survey import ask
from millweir.http.visitors import Visitors
from millweir.protocol.errors import error_name
from millweir.server.node.monitoring.reports import GroupLag, NodeReport, ReadLag, ReadNode
from millweir.server.runtime.companion import Parent

T = TypeVar("T")

_STATIC = Path(__file__).with_name("console") / "static"
_MAX_BODY = 4 << 20
_READERS = 3
"""How many views may hold records at once."""

VIEWS: dict[str, Callable[[Cluster, Any], object]] = {
    "overview": overview.overview,
    "topics": topics.list_topics,
    "topic": topics.describe_topic,
    "create-topic": topics.create_topic,
    "produce": topics.produce,
    "records": browsing.browse,
    "groups": groups.list_groups,
    "group": groups.describe_group,
    "reset-offsets": groups.reset_offsets,
    "connectors": connectors.list_connectors,
    "dead-letter-topics": dead_letters.find_topics,
    "replay": dead_letters.replay,
}


class _Routes:
    def __init__(self, home: Home, parent: Parent) -> None:
        self._home = home
        self._parent = parent
        self._visitors = Visitors(home)
        self._readers = asyncio.Semaphore(_READERS)

    async def page(self, _: Request) -> Response:
        return FileResponse(_STATIC / "index.html")

    async def probe(self, request: Request) -> Response:
        # Not on the views' threads, which may all be waiting for the cluster.
        ready = await asyncio.to_thread(self._parent.is_ready)
        if ready is None:
            return PlainTextResponse("the node does not answer\n", 503)
        if not ready and request.url.path == "/readyz":
            return PlainTextResponse("the node is not serving clients\n", 503)
        return PlainTextResponse("ok\n")

    async def metrics(self, request: Request) -> Response:
        def read(cluster: Cluster) -> bytes:
            cluster_id = cluster.metadata([]).cluster_id or ""
            node = cluster.connection(self._home.node_id)
            report, lags = ask(node, ReadNode(), NodeReport), ask(node, ReadLag(), list[GroupLag])
            return metrics.exposition(cluster_id, report, lags)

        return Response(await self._as_visitor(request, read), media_type=metrics.CONTENT_TYPE)

    async def whoami(self, request: Request) -> Response:
        await self._as_visitor(request, lambda _: None)
        visitor = self._visitors.identify(request)
        is_new = request.url.path == "/api/sign-in" and visitor.password is not None
        token = self._visitors.start_session(visitor) if is_new else None
        return _json({"user": visitor.user, "token": token})

    async def sign_out(self, request: Request) -> Response:
        self._visitors.end_session(request)
        return _json({})

    async def view(self, request: Request) -> Response:
        view = VIEWS.get(request.path_params["name"])
        if view is None:
            raise HTTPException(404)
        self._visitors.identify(request)
        try:
            query = msgspec.json.decode(
                await _body(request), type=typing.get_type_hints(view)["query"]
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise MillweirError(f"the request is malformed: {error}") from None
        if view is browsing.browse:
            async with self._readers:
                return _json(await self._as_visitor(request, lambda c: view(c, query)))
        return _json(await self._as_visitor(request, lambda cluster: view(cluster, query)))

    async def _as_visitor(self, request: Request, work: Callable[[Cluster], T]) -> T:
        visitor = self._visitors.identify(request)

        def run() -> T:
            with self._visitors.connection(visitor) as cluster:
                return work(cluster)

        return await run_in_threadpool(run)


def application(home: Home, parent: Parent) -> Starlette:
    routes = _Routes(home, parent)
    return Starlette(
        routes=[
            Route("/", routes.page),
            Route("/metrics", routes.metrics),
            Route("/healthz", routes.probe),
            Route("/readyz", routes.probe),
            Route("/api/whoami", routes.whoami, methods=["POST"]),
            Route("/api/sign-in", routes.whoami, methods=["POST"]),
            Route("/api/sign-out", routes.sign_out, methods=["POST"]),
            Route("/api/{name}", routes.view, methods=["POST"]),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ],
        exception_handlers={MillweirError: _explain, ClientDisconnect: _explain},
    )


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY:
            raise HTTPException(413, f"a request holds at most {_MAX_BODY >> 20} MB")
    return body


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


async def _explain(request: Request, error: Exception) -> Response:
    status, headers = 400, {}
    if isinstance(error, NotSignedIn):
        status = 401
        if request.url.path == "/metrics":  # the page has a form of its own
            headers["www-authenticate"] = 'Basic realm="millweir", charset="UTF-8"'
    elif isinstance(error, Refused) and error_name(error.code).endswith("AUTHORIZATION_FAILED"):
        status = 403
    elif isinstance(error, NoSuchPartition):
        status = 404
    elif isinstance(error, Unreachable):
        status = 503
    return PlainTextResponse(f"{error}\n", status, headers)
