"""`/healthz`: the node answers. `/readyz`: it also serves clients. Neither needs a user."""

from __future__ import annotations

import asyncio

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from millweir.http.local_node import LocalNode
from millweir.http.sign_in import Visitors


def probe_routes(node: LocalNode, visitors: Visitors) -> list[BaseRoute]:
    async def probe(request: Request) -> Response:
        # Not on the threads of `Visitors.run_as`, which may all be waiting for the cluster.
        ready = await asyncio.to_thread(node.is_ready)
        if ready is None:
            return PlainTextResponse("the node does not answer\n", 503)
        if not ready and request.url.path == "/readyz":
            return PlainTextResponse("the node is not serving clients\n", 503)
        return PlainTextResponse("ok\n")

    return [Route("/healthz", probe), Route("/readyz", probe)]
