"""The registry on the HTTP port: each request goes to the node, as the user who sent it."""

from __future__ import annotations

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from millweir.client.cluster import Cluster
from millweir.client.errors import NotSignedIn
from millweir.failure import MillweirError
from millweir.http.guard import REGISTRY_ROOTS
from millweir.http.local_node import LocalNode
from millweir.http.sign_in import Visitors
from millweir.protocol.messages.registry import (
    BODY_TOO_LARGE,
    MAX_BODY_BYTES,
    RegistryRequest,
    RegistryResponse,
)
from millweir.server.node.registry.messages import Answer, error_answer
from millweir.server.runtime.registry_channel import MAX_ANSWER_S

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_BODY_TYPES = (
    MEDIA_TYPE,
    "application/vnd.schemaregistry+json",
    "application/json",
    "application/octet-stream",
)
"""No page can send these to another site without a preflight, which is never granted."""
_METHODS = ["GET", "POST", "PUT", "DELETE"]
_THREADS = 8
"""For reads, and as many for the rest. That leaves the console most of the threads."""
_BODY_S = 30


def registry_routes(node: LocalNode, visitors: Visitors) -> list[BaseRoute]:
    reads, others = asyncio.Semaphore(_THREADS), asyncio.Semaphore(_THREADS)

    async def pass_on(request: Request) -> Answer | RegistryResponse:
        method = "GET" if request.method == "HEAD" else request.method
        body = bytearray()
        if method in ("POST", "PUT"):
            await visitors.authenticate(request)  # A stranger's body is not even read.
            body_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if body_type not in _BODY_TYPES:
                return error_answer(415, f"send the header Content-Type: {MEDIA_TYPE}")
            async with asyncio.timeout(_BODY_S):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        return error_answer(413, BODY_TOO_LARGE)
        target = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        asked = RegistryRequest(method, target, bytes(body), MAX_ANSWER_S * 1000)

        def call(cluster: Cluster) -> RegistryResponse:
            return cluster.retry(lambda: cluster.connection(node.id)).call(asked)

        async with reads if method == "GET" else others:
            return await visitors.run_as(request, call)

    async def serve(request: Request) -> Response:
        try:
            answer = await pass_on(request)
        except NotSignedIn as error:
            answer = error_answer(40101, str(error))
        except MillweirError as error:
            answer = error_answer(503, str(error))
        except TimeoutError:
            answer = error_answer(408, f"the request's body did not arrive in {_BODY_S} s")
        return Response(answer.body, answer.status, media_type=MEDIA_TYPE)

    paths = [f"/{root}{rest}" for root in REGISTRY_ROOTS for rest in ("", "/{rest:path}")]
    return [Route(path, serve, methods=_METHODS) for path in paths]
